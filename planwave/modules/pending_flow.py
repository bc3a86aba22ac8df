"""Which values in a root module and its children depend on an output that is not known yet. In doubt, a value does."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import JsonValue

from planwave.hcl import expressions as forms
from planwave.modules.secret_flow import Body

_KEEP_THE_SHAPE = {"merge", "concat", "tolist", "tomap", "sensitive", "nonsensitive", "try"}
ITEM = "[]"  # any element of a list
_DEEPEST = 16


class Dependence(NamedTuple):
    path: tuple[str | None, ...]  # None is any key
    upstream: str


Dependences = frozenset[Dependence]
_Names = Mapping[str, Dependences]  # those that a loop binds

NONE: Dependences = frozenset()


def where_unknown(mask: JsonValue, upstream: str) -> Dependences:
    if isinstance(mask, dict):
        return NONE.union(*(under(key, where_unknown(part, upstream)) for key, part in mask.items()))
    if isinstance(mask, list):
        return under(ITEM, NONE.union(*(where_unknown(part, upstream) for part in mask)))
    return frozenset([Dependence((), upstream)] if mask else [])


def under(key: str | None, found: Iterable[Dependence]) -> Dependences:
    return frozenset(each._replace(path=(key, *each.path)[:_DEEPEST]) for each in found)


def at(key: object, found: Dependences) -> Dependences:
    """Those of one element, or of any if the key is None. A list may lack its step, as a block or `count` adds none."""
    kept: set[Dependence] = set(found if key is None else ())
    for each in found:
        step, inner = each.path[:1], each._replace(path=each.path[1:])
        if isinstance(key, int):
            kept.add(inner if step == (ITEM,) else each)
        elif key is None or step in ((), (key,), (None,)):
            kept.add(inner)
        elif step == (ITEM,):
            kept |= at(key, frozenset([inner]))
    return frozenset(kept)


def upstreams_at(path: Iterable[object], found: Dependences) -> list[str]:
    for key in path:
        found = at(key, found)
    return sorted({each.upstream for each in found})


def whole(found: Iterable[Dependence]) -> Dependences:
    return frozenset(each._replace(path=()) for each in found)


def _of_itself(found: Dependences) -> Dependences:
    """Those that leave even a collection's length open."""
    return frozenset(each for each in found if not each.path)


@dataclass
class PendingFlow:
    """Each address is without instance keys. A method may raise RecursionError."""

    modules: Mapping[str, Mapping[str, Body]]  # by their prefix in addresses
    sources: Mapping[str, Dependences]  # by the address of a variable or a data source
    through_resources: bool = False  # what a provider computes depends on all of a resource's arguments
    _found: dict[tuple[str, str], Dependences] = field(default_factory=dict)

    def of(self, address: str) -> Dependences:
        """A resource's, in its arguments; an output's, in its value."""
        prefix = max((each for each in self.modules if address.startswith(each)), key=len)
        return self._named(prefix, address.removeprefix(prefix))

    def in_providers(self) -> Iterator[tuple[str, Dependence]]:
        for prefix, named in self.modules.items():
            for name, body in named.items():
                for each in sorted(self._named(prefix, name) if body.kind == "provider" else (), key=str):
                    yield body.labels[0], each

    def trace(self, item: object, prefix: str = "", names: _Names | None = None) -> Dependences:
        bound = names or {}

        def of(*parts: object, also: _Names | None = None) -> Dependences:
            return NONE.union(*(self.trace(part, prefix, {**bound, **(also or {})}) for part in parts))

        match item:
            case forms.Name() | forms.Index():
                return self._reference(item, prefix, bound)
            case forms.Parenthesized(inner) | forms.Template((forms.Expression() as inner,)):
                return of(inner)
            case forms.TupleOf(items):
                return under(ITEM, of(*items))
            case forms.FunctionCall(function, items) if function in _KEEP_THE_SHAPE:
                return of(*items)
            case forms.FunctionCall("lookup", (collection, key, *default), False):
                return of(forms.Index(collection, key), *default)
            case forms.ObjectOf(pairs):
                entries = (under(_written(key), of(value)) | whole(of(key)) for key, value in pairs)
                return NONE.union(*entries)
            case forms.Conditional(condition, if_true, if_false):
                return whole(of(condition)) | of(if_true, if_false)
            case forms.Splat(collection, each):
                found = of(collection)
                return under(ITEM, of(each, also={forms.SPLAT_ITEM.name: at(0, found)})) | _of_itself(found)
            case forms.For(loop_names, collection, value, key, condition):
                found = of(collection)
                inside = dict.fromkeys(loop_names, NONE) | {loop_names[-1]: at(None, found)}
                made = under(ITEM if key is None else None, of(value, also=inside))
                return made | whole(of(key, condition, also=inside)) | _of_itself(found)
        return whole(of(*forms.parts_of(item)))

    def _reference(self, item: forms.Expression, prefix: str, bound: _Names) -> Dependences:
        keys: list[object] = []
        in_keys = NONE
        while isinstance(item, forms.Index):
            keys.insert(0, item.key.value if isinstance(item.key, forms.Constant) else None)
            in_keys, item = in_keys | whole(self.trace(item.key, prefix, bound)), item.collection
        if not isinstance(item, forms.Name):
            found = self.trace(item, prefix, bound)
        elif item.name in bound:
            found = bound[item.name]
        else:
            taken = 2 if item.name in ("data", "ephemeral") else 1
            name, keys = ".".join([item.name, *map(str, keys[:taken])]), keys[taken:]
            found = self._value_of(prefix, name, keys)
        for key in keys:
            found = at(key, found)
        return found | in_keys

    def _value_of(self, prefix: str, name: str, keys: list[object]) -> Dependences:
        body, found = self.modules[prefix].get(name), self.sources.get(prefix + name, NONE)
        if body is None:
            return found
        if body.kind == "module":
            # Only the output that is asked for, as two modules may each use an output of the other.
            child, is_repeated = f"{prefix}{name}.", bool(body.arguments.keys() & {"count", "for_each"})
            asked = next(iter(keys[is_repeated:]), None)
            outputs = [each.labels[0] for each in self.modules.get(child, {}).values() if each.kind == "output"]
            parts = (under(each, self._named(child, f"output.{each}")) for each in outputs if asked in (None, each))
            found = NONE.union(*parts)
        elif body.kind in ("variable", "local"):
            return found | self._named(prefix, name)
        elif body.kind != "resource" or self.through_resources:
            found |= whole(self._named(prefix, name))
        else:
            found = self._named(prefix, name)
            found |= under("output", at("input", found)) if body.labels[0] == "terraform_data" else NONE
        return under(None, found) if "for_each" in body.arguments else found

    def _named(self, prefix: str, name: str) -> Dependences:
        if (prefix, name) not in self._found:
            self._found[prefix, name] = NONE  # for code that refers to itself
            if body := self.modules[prefix].get(name):
                self._found[prefix, name] = self._in_definition(prefix, body)
        return self._found[prefix, name]

    def _in_definition(self, prefix: str, body: Body) -> Dependences:
        if body.kind in ("local", "output"):
            return self.trace(body.arguments.get("value"), prefix)
        if body.kind != "variable":
            return self._in_body(body, prefix, self._iterating("each", body, prefix, {}))
        if not prefix:
            return NONE
        *above, _, label = prefix.removesuffix(".").split(".")
        caller = "".join(f"{each}." for each in above)
        call = self.modules[caller][f"module.{label}"]
        return self.trace(call.arguments.get(body.labels[0]), caller, self._iterating("each", call, caller, {}))

    def _iterating(self, name: str, body: Body, prefix: str, bound: _Names) -> _Names:
        return {**bound, name: under("value", at(None, self.trace(body.arguments.get("for_each"), prefix, bound)))}

    def _in_body(self, body: Body, prefix: str, bound: _Names) -> Dependences:
        arguments = ((name, each) for name, each in body.arguments.items() if name not in ("for_each", "depends_on"))
        found = NONE.union(*(under(name, self.trace(each, prefix, bound)) for name, each in arguments))
        for block in body.blocks:
            if block.kind == "dynamic":
                written = block.arguments.get("iterator", forms.Name(block.labels[0]))
                inside = self._iterating(_written(written) or forms.dotted_name(written) or "", block, prefix, bound)
                repeats = _of_itself(self.trace(block.arguments.get("for_each"), prefix, bound))
                parts = (self._in_body(content, prefix, inside) for content in block.blocks)
                found |= under(block.labels[0], NONE.union(repeats, *parts))
            elif block.kind not in ("provisioner", "connection", "lifecycle"):
                found |= under(block.kind, self._in_body(block, prefix, bound))
        return found


def _written(key: forms.Expression) -> str | None:
    return str(key.value) if isinstance(key, forms.Constant) else None
