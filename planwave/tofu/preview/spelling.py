"""Foreseen values in the engine's own terms: as an expression, and as a state. No I/O."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from planwave.engine_output.values import as_exact_json, element_type, exact_value, hcl_literal, split_type
from planwave.hcl.evaluator import Evaluator
from planwave.hcl.syntax import parse_expression
from planwave.hcl.type_constraints import convert
from planwave.hcl.values import UNKNOWN, SetValue, Value, from_json, to_json
from planwave.modules.set_types import read_constraint
from planwave.plan.diff import Marked
from planwave.plan.foresight import Foreseen

NOT_KNOWN = "jsondecode(timestamp())"  # in a plan, neither its value nor its type is known, and it adds no resource
_PRIMITIVES = ("string", "number", "bool")


def as_expression(foreseen: Foreseen, written_type: str | None = None) -> str:
    """It keeps what is known, such as a list's length, and gets the defaults of a variable's type."""
    value = _as_value(Marked(foreseen.output.value, unknown=foreseen.unknown))
    if written_type:
        value = convert(value, parse_expression(written_type), Evaluator())
    return _spell(value, read_constraint(written_type))


def as_state(outputs: Mapping[str, Foreseen]) -> str:
    """With those that are known."""
    known = {name: each.output for name, each in outputs.items() if not each.unknown and each.output.value is not None}
    entries = {
        name: {"value": exact_value(each), "type": each.type or type_of(each.value), "sensitive": each.sensitive}
        for name, each in known.items()
    }
    return as_exact_json({"version": 4, "serial": 1, "lineage": "preview", "outputs": entries, "resources": []})


def type_of(value: Any) -> Any:
    if isinstance(value, dict):
        return ["object", {key: type_of(part) for key, part in value.items()}]
    if isinstance(value, list):
        return ["tuple", list(map(type_of, value))]
    return {str: "string", bool: "bool", type(None): "dynamic"}.get(type(value), "number")


def _as_value(part: Marked) -> Value:
    if part.unknown is True:
        return UNKNOWN
    if not part.has_unknown:
        return from_json(part.value)
    if isinstance(part.value, list):
        return [_as_value(part[key]) for key in part.keys]
    return {str(key): _as_value(part[key]) for key in part.keys}


def _spell(value: Value, constraint: Any) -> str:
    kind, inner = split_type(constraint)
    if value is UNKNOWN:
        return f"to{kind}({NOT_KNOWN})" if kind in _PRIMITIVES else NOT_KNOWN
    if isinstance(value, list):
        text = f"[{', '.join(_spell(item, element_type(constraint, at)) for at, item in enumerate(value))}]"
    elif isinstance(value, dict):
        pairs = (f"{hcl_literal(key)} = {_spell(item, element_type(constraint, key))}" for key, item in value.items())
        text = f"{{{', '.join(pairs)}}}"
    else:
        return hcl_literal(to_json(value) if isinstance(value, Fraction) else value)
    is_collection = isinstance(value, SetValue) or (kind in ("list", "map") and inner in _PRIMITIVES)
    return f"to{kind}({text})" if is_collection else text
