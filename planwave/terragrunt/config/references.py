"""Which parts of its dependencies' outputs can reach what a unit hands to the engine. In doubt, a part can."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from planwave.hcl import expressions as forms
from planwave.hcl.expressions import parts_of
from planwave.terragrunt.config.files import members
from planwave.terragrunt.config.scope import ConfigScope

Keys = tuple[str, ...]  # a way into a value, as far as it is spelled out


def dependency_references(
    scopes: Sequence[ConfigScope], variables: Collection[str] | None, exists: Callable[[Keys], bool]
) -> set[Keys]:
    """Each begins beneath `dependency`. Given `variables`, only the unit's own inputs for those count."""
    found: set[Keys] = set()
    for scope in scopes:
        reader, is_own = _Reader(scope, exists), scope is scopes[0]
        if scope.body is None:
            return {()}
        for name, value in members(scope.body):
            if name == "inputs" and is_own and variables is not None:
                found.update(each for variable in variables for each in reader.reached(value, (variable,)))
            elif not (name == "locals" and is_own):  # another file's may be read from outside
                found.update(reader.reached(value, ()))
    return found


@dataclass(frozen=True)
class _Reader:
    scope: ConfigScope
    exists: Callable[[Keys], bool]
    within: frozenset[str] = frozenset()  # the locals that are being followed

    def reached(self, item: object, wanted: Keys) -> Iterator[Keys]:
        """What the part `wanted` of that expression's value may be made of."""
        match item:
            case forms.Name("dependency"):
                yield wanted
            case forms.Name("local"):
                for name in set(wanted[:1] or self.scope.locals) & self.scope.locals.keys() - self.within:
                    inner = _Reader(self.scope, self.exists, self.within | {name})
                    yield from inner.reached(self.scope.locals[name], wanted[1:])
            case forms.Index(_, forms.Constant("dependency")):  # of a configuration that is read or exposed
                yield wanted
            case forms.Index(collection, key) | forms.FunctionCall("lookup", (collection, key, *_), False):
                step = self.scope.evaluate(key)
                yield from self.reached(collection, (step, *wanted) if isinstance(step, str) else ())
                yield from self.reached(item.arguments[1:] if isinstance(item, forms.FunctionCall) else key, ())
            case forms.Parenthesized(inner):
                yield from self.reached(inner, wanted)
            case forms.ObjectOf(items) if wanted:
                for key, value in items:
                    if not isinstance(key, forms.Constant):
                        yield from self.reached((key, value), ())
                    elif str(key.value) == wanted[0]:
                        yield from self.reached(value, wanted[1:])
            case forms.FunctionCall("merge", arguments, False):
                for argument in arguments:
                    yield from self.reached(argument, wanted)
            case forms.FunctionCall("try", arguments, False):
                # Any part of an argument may be what makes it fail, so all of it counts.
                for argument in arguments:
                    yield from self.reached(argument, wanted if forms.dotted_name(argument) else ())
                    root, *keys = (forms.dotted_name(argument) or "").split(".")
                    if root == "dependency" and self.exists(tuple(keys)):
                        break
            case forms.Conditional(condition, if_true, if_false):
                yield from self.reached(condition, ())
                holds = self.scope.evaluate(condition)
                yield from self.reached(if_true, wanted) if holds is not False else ()
                yield from self.reached(if_false, wanted) if holds is not True else ()
            case _:
                for part in parts_of(item):
                    yield from self.reached(part, ())
