"""HCL's JSON syntax, in which a key may be repeated and an object may be written as a list of objects."""

import json
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Any

from planwave.hcl.expressions import Constant, Expression, ObjectOf, TupleOf
from planwave.hcl.source_text import decode_source
from planwave.hcl.syntax import Block, parse_file, parse_template
from planwave.hcl.values import parse_number

Body = dict[str, Any]

_ALL_LINES = (0, 2**31)
# How many labels each kind of block has: in a file, where any other has one, and within a block.
_LABELS = {
    "resource": 2,
    "data": 2,
    "ephemeral": 2,
    "action": 2,
    "terraform": 0,
    "locals": 0,
    "removed": 0,
    "import": 0,
}
_IN_RESOURCES = {"dynamic": 1, "provisioner": 1, "content": 0, "connection": 0, "lifecycle": 0}
_INNER_LABELS: dict[str, dict[str, int]] = {
    "terraform": {"backend": 1, "cloud": 0, "required_providers": 0},
    "check": {"data": 2},
    **{kind: {} for kind in ("locals", "module", "variable", "backend", "cloud", "required_providers")},
}


class JsonAttribute:
    lines = _ALL_LINES

    def __init__(self, value: object, *, is_template: bool) -> None:
        self._value, self._is_template = value, is_template
        self.text = str(value)

    @property
    def expression(self) -> Expression:
        return expression_of(self._value, templates=self._is_template)


class JsonBlock:
    """It reads as a `syntax.Block` does. Only the engine's own kinds of block can be told from arguments."""

    lines = _ALL_LINES

    def __init__(self, body: Body, kind: str = "", labels: tuple[str, ...] = ()) -> None:
        self.body, self.kind, self.labels = body, kind, labels

    @property
    def text(self) -> str:
        """Its keys and values, with no escapes."""
        return "\n".join(map(str, leaves_in(self.body)))

    @cached_property
    def attributes(self) -> dict[str, JsonAttribute]:
        others = {"//", *(block.kind for block in self.blocks)}
        is_template = self.kind != "variable"
        return {
            name: JsonAttribute(each, is_template=is_template) for name, each in self.body.items() if name not in others
        }

    @cached_property
    def blocks(self) -> list["JsonBlock"]:
        found = []
        for kind, value in self.body.items():
            count = _INNER_LABELS.get(self.kind, _IN_RESOURCES).get(kind) if self.kind else _LABELS.get(kind, 1)
            bodies: list[tuple[tuple[str, ...], Body]] = [((), body) for body in blocks(value) if count is not None]
            for _ in range(count or 0):
                bodies = [
                    ((*labels, key), each) for labels, body in bodies for key in body for each in blocks(body[key])
                ]
            found += [JsonBlock(body, kind, labels) for labels, body in bodies]
        return found

    def error(self, problem: str) -> ValueError:
        return ValueError(problem)


AnyBlock = Block | JsonBlock


@lru_cache(maxsize=256)
def parse_code(content: bytes, *, is_json: bool) -> AnyBlock:
    """A configuration file in either syntax. Raises ValueError or RecursionError, as may reading the result."""
    text = decode_source(content)
    if not is_json:
        return parse_file(text.replace("\r\n", "\n"))
    document = load_document(text)
    json.dumps(document, ensure_ascii=False).encode()  # refuses half of a surrogate pair, which no path can hold
    return JsonBlock(document)


def leaves_in(value: object) -> Iterator[object]:
    """Keys too."""
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            pending += [*item, *item.values()]
        elif isinstance(item, list | tuple):
            pending += item
        else:
            yield item


def load_document(text: str) -> Body:
    document = json.loads(text, object_pairs_hook=_merge)
    parts = document if isinstance(document, list) else [document]
    if not all(isinstance(part, dict) for part in parts):
        raise ValueError("a configuration is an object")
    return _merge(pair for part in parts for pair in part.items())


def blocks(value: object) -> list[Body]:
    """A block may be written as one object or as a list of them."""
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict)]


def expression_of(value: Any, *, templates: bool = True) -> Expression:
    """Strings are templates, except where the engine wants a constant. Raises ValueError."""
    if isinstance(value, dict):
        pairs = ([expression_of(part, templates=templates) for part in pair] for pair in value.items())
        return ObjectOf(tuple((key, item) for key, item in pairs))
    if isinstance(value, list):
        return TupleOf(tuple(expression_of(item, templates=templates) for item in value))
    if isinstance(value, str) and templates:
        return parse_template(value)
    return Constant(parse_number(repr(value)) if isinstance(value, float) else value)


def _merge(pairs: Iterable[tuple[str, Any]]) -> Body:
    merged: Body = {}
    for key, value in pairs:
        earlier = blocks(merged[key]) if key in merged else []
        merged[key] = earlier + blocks(value) if earlier else value
    return merged
