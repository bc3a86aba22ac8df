"""YAML as mappings, lists and text that remember their lines. Scalars get their meaning from the key they are under."""

import re
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import Node, ScalarNode, SequenceNode

from planwave.errors import BadInput
from planwave.fleet_file.limits import MAX_DEPTH, MAX_EXPANDED_CHARACTERS, MAX_VALUES, MAX_WRITTEN_VALUES

_BEFORE_A_VALUE = re.compile(r'[\[{]|(?:[,\n]|:\s|":|- )\s*')
_TAG = re.compile(r"(?:&\S+\s+)?(!\S*)")
_NO_ANCHOR = "this alias has no anchor before it; put a glob that starts with * in quotes"
_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
_IN_OUR_WORDS = {"found undefined alias": _NO_ANCHOR, "maximum depth": _TOO_DEEP}


class UnquotedText(str):
    """A scalar that was written without quotes."""


class Line(int):
    """With its column, it tells what is written once and used in many places, through an anchor or a matrix."""

    column: int


class Table(dict[str, Any]):
    lines: dict[str, Line]


class Items(list[Any]):
    lines: list[Line]


class _Read(NamedTuple):
    """The sizes are those with aliases written out."""

    value: Any
    values: int = 1
    characters: int = 0
    depth: int = 0


def read_document(text: str, source: str) -> Any:
    """None if the text holds nothing. Messages never quote the text, which may hold a secret."""
    # Counted beforehand, since the parser would need a minute to get that far.
    if len(_BEFORE_A_VALUE.findall(text)) > MAX_WRITTEN_VALUES:
        raise BadInput(f"{source}: over the limit of {MAX_WRITTEN_VALUES:,} values; use a `matrix` or `var_files`")
    parser = YAML(typ="base", pure=True)
    parser.max_depth = MAX_DEPTH + 1  # a scalar counts as a level
    try:
        with warnings.catch_warnings(action="ignore"):
            documents = [node for node in parser.compose_all(text) if node.value != ""]
        reader = _Reader(text, source)
        if len(documents) > 1:
            raise reader.refusal(documents[1], "a second YAML document; remove the --- before it")
        return reader.read(documents[0]).value if documents else None
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = mark.line + 1 if mark else text.count("\n", 0, getattr(error, "position", 0)) + 1
        problem = getattr(error, "problem", None) or "a control character"
        advice = "indent with spaces, not tabs" if "\\t" in problem else "check indentation, brackets and quotes"
        known = (why for start, why in _IN_OUR_WORDS.items() if problem.startswith(start))
        why = next(known, f"not valid YAML ({problem}); {advice}")
        raise BadInput(f"{source}:{line}: {why}") from None
    except (ValueError, AssertionError, OverflowError):  # the scanner's reply to a bad escape or %YAML line
        raise BadInput(f"{source}: not valid YAML; check escapes such as \\U and any %YAML line") from None


def line_of(document: Any, path: Iterable[str | int]) -> int:
    """The line of the deepest part of the path that exists."""
    line = 1
    for step in path:
        is_item = isinstance(document, Items) and isinstance(step, int) and step < len(document)
        if is_item or (isinstance(document, Table) and step in document):
            line, document = document.lines[step], document[step]
    return line


def _line(node: Node) -> Line:
    line = Line(node.start_mark.line + 1)
    line.column = node.start_mark.column
    return line


class _Reader:
    def __init__(self, text: str, source: str) -> None:
        self._text, self._source = text, source
        self._collections: dict[Node, _Read | None] = {}  # None while it is being read

    def refusal(self, node: Node, why: str) -> BadInput:
        return BadInput(f"{self._source}:{_line(node)}: {why}")

    def read(self, node: Node) -> _Read:
        if (tag := _TAG.match(self._text, node.start_mark.index)) and tag[1] != "!!str":
            raise self.refusal(node, "YAML tags are not supported; put a value that starts with ! in quotes")
        if isinstance(node, ScalarNode):
            # JSON writes a character beyond the basic plane as two escapes.
            text = node.value.encode("utf-16", "surrogatepass").decode("utf-16")
            return _Read(text if node.style or tag else UnquotedText(text), characters=len(text))
        if node not in self._collections:
            self._collections[node] = None
            self._collections[node] = self._collection(node)
        if (found := self._collections[node]) is None:
            raise self.refusal(node, _NO_ANCHOR)
        return found

    def _collection(self, node: Node) -> _Read:
        is_list = isinstance(node, SequenceNode)
        parts = [
            self.read(part) for part in (node.value if is_list else (each for pair in node.value for each in pair))
        ]
        values, characters = 1 + sum(part.values for part in parts), sum(part.characters for part in parts)
        if (depth := 1 + max((part.depth for part in parts), default=0)) > MAX_DEPTH:
            raise self.refusal(node, _TOO_DEEP)
        if values > MAX_VALUES or characters > MAX_EXPANDED_CHARACTERS:
            limit = f"{MAX_VALUES:,} values or {MAX_EXPANDED_CHARACTERS // 2**20} MiB"
            raise self.refusal(node, f"with its aliases expanded this is over the limit of {limit}; use `defaults`")
        items = Items(part.value for part in parts)
        items.lines = list(map(_line, node.value)) if is_list else []
        return _Read(items if is_list else self._table(node, items[::2], items[1::2]), values, characters, depth)

    def _table(self, node: Node, names: list[Any], items: list[Any]) -> Table:
        table, merged = Table(), []
        table.lines = {}
        for (key, _), name, item in zip(node.value, names, items, strict=True):
            if not isinstance(name, str):
                raise self.refusal(key, "a key must be text; put a value that starts with { or [ in quotes")
            if isinstance(name, UnquotedText) and name == "<<":
                merged += item if isinstance(item, Items) else [item]
                if not all(isinstance(other, Table) for other in merged):
                    raise self.refusal(key, "<< merges a mapping or a list of mappings")
            elif name in table:
                raise self.refusal(key, f"duplicate key {str(name)!r}, also on line {table.lines[name]}; keep one")
            else:
                table[str(name)], table.lines[str(name)] = item, _line(key)
        for other in merged:
            for name in [name for name in other if name not in table]:
                table[name], table.lines[name] = other[name], other.lines[name]
        return table
