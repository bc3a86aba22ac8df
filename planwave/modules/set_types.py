"""Where a variable's `type` would turn a set into a list, and the type that keeps it. No I/O."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from planwave.engine_output.values import element_type, split_type
from planwave.hcl.expressions import Constant, Expression, FunctionCall, Name, ObjectOf, Parenthesized, TupleOf
from planwave.hcl.syntax import parse_expression

ANY = "dynamic"
# A string, a comment, or the type `any`.
_ANY_IN_TEXT = re.compile(r'"(?:[^"\\]|\\.)*"|#[^\n]*|//[^\n]*|/\*.*?\*/|(?<![\w.-])(any)(?![\w-]|\s*[=:])', re.DOTALL)


def read_constraint(written: str | None) -> Any:
    """In the engine's JSON form of types. What cannot be read counts as `any`, which promises no conversion."""
    try:
        return _read(parse_expression(written or "any"))
    except ValueError:
        return ANY


def has_any(constraint: Any) -> bool:
    """If not, the engine converts every part of a value to the declared type."""
    return ANY in _kinds_in(constraint)


def holds_a_set(value_type: Any) -> bool:
    return "set" in _kinds_in(value_type)


def loses_a_set(value_type: Any, constraint: Any) -> bool:
    """Whether a set lies where the constraint says `any`. Nothing in a variable file can make a set."""
    return any(holds_a_set(found) for _, found in _under_any(value_type, constraint))


def constraint_keeping_sets(value_type: Any, written: str | None) -> str:
    """The constraint, with each `any` that a set lies under spelt out. Raises ValueError if that cannot be done."""
    text = {"list": "list(any)", "map": "map(any)"}.get(written or "", written or "any")
    # Each `any` is named by its place, so that the rest of the text can stay as it is written.
    numbered = _ANY_IN_TEXT.sub(lambda match: f"{ANY}{match.start()}" if match[1] else match[0], text)
    types_at = defaultdict(list)
    for place, found in _under_any(value_type, read_constraint(numbered)):
        if place == ANY:
            raise ValueError("planwave cannot read the variable's type")
        types_at[int(place.removeprefix(ANY))].append(found)
    return _ANY_IN_TEXT.sub(
        lambda match: _spell(types_at[match.start()]) if match.start() in types_at else match[0], text
    )


def _under_any(value_type: Any, constraint: Any) -> Iterator[tuple[str, Any]]:
    """Each `any` of the constraint, with the type of each part of the value that it takes."""
    if isinstance(constraint, str) and constraint.startswith(ANY):
        yield constraint, value_type
        return
    kind, inner = split_type(value_type)
    wanted_kind, wanted = split_type(constraint)
    keys: Any = [0]
    if kind in ("object", "tuple") and isinstance(inner, dict | list):
        keys = inner if isinstance(inner, dict) else range(len(inner))
    elif wanted_kind in ("object", "tuple"):  # a map given to an object, or a list to a tuple
        keys = wanted if isinstance(wanted, dict) else range(len(wanted))
    for key in keys if inner is not None else ():
        yield from _under_any(element_type(value_type, key), element_type(constraint, key))


def _spell(types: list[Any]) -> str:
    """The one type that the engine would convert all of these to. It works out what has no set by itself."""
    known = [each for each in types if each not in (None, ANY)]
    kinds, inners = {split_type(each)[0] for each in known}, [split_type(each)[1] for each in known]
    if len(kinds) == 1 and inners[0] is None:
        return str(known[0])
    if not any(map(holds_a_set, known)):
        return "any"
    if kinds == {"tuple"} and len(set(map(len, inners))) == 1:
        return f"tuple([{', '.join(_spell(list(each)) for each in zip(*inners, strict=True))}])"
    if kinds == {"object"} and len(set(map(frozenset, inners))) == 1:
        names = sorted(inners[0], key=lambda name: name == "for")  # in first place, it would open an expression
        if names == ["for"] or not all(name.replace("-", "_").isidentifier() and name[0] != "-" for name in names):
            raise ValueError("an object in it has an attribute whose name no type can spell")
        attributes = (f"{name} = {_spell([each[name] for each in inners])}" for name in names)
        return f"object({{{', '.join(attributes)}}})"
    elements = [element for each in known for element in _element_types(each)]
    if kinds <= {"map", "object"}:
        return f"map({_spell(elements)})"
    if kinds <= {"set", "tuple"} and "set" in kinds:
        return f"set({_spell(elements)})"
    return f"list({_spell(elements)})" if kinds <= {"list", "set", "tuple"} else "any"


def _element_types(value_type: Any) -> list[Any]:
    kind, inner = split_type(value_type)
    return list(inner.values()) if kind == "object" else list(inner) if kind == "tuple" else [inner]


def _kinds_in(value_type: Any) -> set[str | None]:
    kind, inner = split_type(value_type)
    if isinstance(inner, dict):
        return {kind}.union(*map(_kinds_in, inner.values()))
    if kind == "tuple" and isinstance(inner, list):
        return {kind}.union(*map(_kinds_in, inner))
    return {kind} if inner is None else {kind} | _kinds_in(inner)


def _read(constraint: Expression) -> Any:
    match constraint:
        case Name("any"):
            return ANY
        case Name("list" | "map" as kind):  # from before Terraform 0.12
            return [kind, ANY]
        case Name(name) if name in ("string", "number", "bool") or name.startswith(ANY):
            return name
        case Parenthesized(inner) | FunctionCall("optional", (inner, *_)):
            return _read(inner)
        case FunctionCall("list" | "set" | "map" as kind, (inner,)):
            return [kind, _read(inner)]
        case FunctionCall("tuple", (TupleOf(items),)):
            return ["tuple", [_read(item) for item in items]]
        case FunctionCall("object", (ObjectOf(pairs),)):
            return ["object", {key.value: _read(inner) for key, inner in pairs if isinstance(key, Constant)}]
    raise ValueError("it is no type")
