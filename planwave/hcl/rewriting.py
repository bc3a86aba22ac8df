"""Replaces references in a configuration file of either syntax. Native code keeps its line numbers."""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from planwave.hcl.json_syntax import blocks, load_document
from planwave.hcl.source_text import decode_source
from planwave.hcl.syntax import Attribute, Block, heredoc_marker, parse_file

Replacements = Mapping[tuple[str, ...], str]  # by a reference's leading names, such as ("var", "vpc_id")

_Edit = tuple[int, int, str]
_OF_ADDRESSES = ("depends_on", "ignore_changes", "replace_triggered_by")  # these name objects, and take no values


def rewrite(content: bytes, replacements: Replacements, unvalidated: Collection[str], *, is_json: bool) -> bytes:
    """The variables that are named in `unvalidated` lose their `validation` blocks. Raises ValueError."""
    text = decode_source(content)
    if is_json:
        return json.dumps(_in_document(load_document(text), replacements, unvalidated)).encode()
    text = text.replace("\r\n", "\n")
    edits: list[_Edit] = []
    for block in parse_file(text).blocks:
        if block.kind == "variable" and set(block.labels) & set(unvalidated):
            edits += [(*inner.span, "") for inner in block.blocks if inner.kind == "validation"]
        elif block.kind != "terraform":
            edits += _in_block(block, replacements)
    return _edited(text.encode(), edits)


def _in_block(block: Block, replacements: Replacements) -> Iterator[_Edit]:
    for name, attribute in block.attributes.items():
        if name not in _OF_ADDRESSES or block.kind == "locals":
            yield from _in_attribute(attribute, replacements)
    for inner in block.blocks:
        yield from _in_block(inner, replacements)


def _in_attribute(attribute: Attribute, replacements: Replacements) -> Iterator[_Edit]:
    for names, start, end in attribute.references():
        if names in replacements:
            yield start, end, replacements[names]


def _edited(content: bytes, edits: list[_Edit]) -> bytes:
    pieces, done = [], 0
    for start, end, text in sorted(edits):
        pieces += [content[done:start], text.encode(), b"\n" * content.count(b"\n", start, end)]
        done = end
    return b"".join([*pieces, content[done:]])


def _in_document(document: dict[str, Any], replacements: Replacements, unvalidated: Collection[str]) -> dict[str, Any]:
    for group in blocks(document.get("variable")):
        for name, body in [(label, each) for label in group for each in blocks(group[label])]:
            if (validation := body.pop("validation", None)) and name not in unvalidated:
                body["validation"] = _in_json(validation, replacements)
    return {
        kind: value if kind in ("terraform", "variable") else _in_json(value, replacements)
        for kind, value in document.items()
    }


def _in_json(value: Any, replacements: Replacements) -> Any:
    if isinstance(value, dict):
        return {_in_json(key, replacements): _in_json(each, replacements) for key, each in value.items() if key != "//"}
    if isinstance(value, list):
        return [_in_json(each, replacements) for each in value]
    if not (isinstance(value, str) and "{" in value and any(names[-1] in value for names in replacements)):
        return value
    marker = heredoc_marker(value)
    opening, closing = f"value = <<{marker}\n", f".\n{marker}"
    text = opening + value + closing
    edits = list(_in_attribute(parse_file(text).attributes["value"], replacements))
    return _edited(text.encode(), edits).decode().removeprefix(opening).removesuffix(closing)
