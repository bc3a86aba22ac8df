"""Keeps what JSON in Python would lose of an engine's values: a number's digits, and a collection's type. No I/O.

A type is in the engine's JSON form, such as "string", ["list", "number"] or ["object", {"a": "bool"}].
"""

import json
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from planwave.hcl.templates import escape_templates
from planwave.vocabulary import Output

_EXAMPLES = {"string": '""', "number": "0", "bool": "false"}


def load_exactly(text: str | bytes) -> Any:
    """JSON, with each fraction as a `Decimal`."""
    return json.loads(text, parse_float=Decimal)


def output_from(entry: Mapping[str, Any]) -> Output:
    """From an entry with `value`, `type` and `sensitive`, read by `load_exactly`."""
    text = as_exact_json(entry["value"])
    value = json.loads(text)
    loses_digits = load_exactly(json.dumps(value)) != load_exactly(text)
    return Output(
        value, bool(entry.get("sensitive")), type=entry.get("type"), exact_json=text if loses_digits else None
    )


def exact_value(output: Output) -> Any:
    return output.value if output.exact_json is None else load_exactly(output.exact_json)


def hcl_literal(value: Any, value_type: Any = None) -> str:
    """For a variable file. With a type, lists, maps and nulls keep it; a set becomes a list.

    Such a file may call no function, but a conditional converts its result to the type that both branches share.
    """
    kind, inner = split_type(value_type)
    if isinstance(value, str):
        # HCL has no \b or \f, and no surrogate pairs.
        escaped = re.sub(r'["\\\x00-\x1f\x7f]', _escape, value)
        return f'"{escape_templates(escaped)}"'
    if isinstance(value, list):
        items = (hcl_literal(item, element_type(value_type, index)) for index, item in enumerate(value))
        text = f"[{', '.join(items)}]"
        if kind in ("list", "set"):
            return f"(true ? {text} : [{'' if value else _example(inner)}])"
        return text
    if isinstance(value, dict):
        pairs = (
            f"{hcl_literal(key)} = {hcl_literal(item, element_type(value_type, key))}" for key, item in value.items()
        )
        text = f"{{{', '.join(pairs)}}}"
        if kind == "map":
            return f"(true ? {text} : {{{'' if value else f'k = {_example(inner)}'}}})"
        return text
    if value is None and kind not in (None, "dynamic"):
        return f"(true ? null : {_example(value_type)})"
    return as_exact_json(value)


def split_type(value_type: Any) -> tuple[str | None, Any]:
    """Its kind, and the type or types of its elements."""
    match value_type:
        case str():
            return value_type, None
        case [str(kind), inner, *_]:
            return kind, inner
    return None, None


def element_type(value_type: Any, key: int | str) -> Any:
    """None if the type does not say."""
    match split_type(value_type):
        case ("list" | "set" | "map", inner):
            return inner
        case ("object", dict(attributes)):
            return attributes.get(key)
        case ("tuple", list(elements)) if isinstance(key, int) and key < len(elements):
            return elements[key]
    return None


def _example(value_type: Any) -> str:
    """Some value of that type."""
    match split_type(value_type):
        case ("list" | "set", _):
            return hcl_literal([], value_type)
        case ("map", _):
            return hcl_literal({}, value_type)
        case ("tuple", list(elements)):
            return f"[{', '.join(map(_example, elements))}]"
        case ("object", dict(attributes)):
            return f"{{{', '.join(f'{hcl_literal(key)} = {_example(each)}' for key, each in attributes.items())}}}"
        case (kind, _):
            return _EXAMPLES.get(kind or "", "null")


def as_exact_json(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(as_exact_json, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{json.dumps(key)}: {as_exact_json(item)}' for key, item in value.items())}}}"
    return str(value) if isinstance(value, Decimal) else json.dumps(value)


def _escape(match: re.Match[str]) -> str:
    named = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}
    return named.get(match[0], f"\\u{ord(match[0]):04x}")
