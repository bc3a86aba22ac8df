"""A text's attributes and blocks. A part of the tree is converted only when it is asked for."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import tree_sitter_hcl
from tree_sitter import Language, Node, Parser

from planwave.hcl.conversion import Converter
from planwave.hcl.errors import HclSyntaxError
from planwave.hcl.expressions import Constant, Expression, Template
from planwave.hcl.respelling import respell

_LANGUAGE = Language(tree_sitter_hcl.language())


@dataclass(frozen=True, repr=False)
class _Source:
    written: bytes
    code: bytes  # with the comments blanked
    converter: Converter


@dataclass(frozen=True, repr=False)
class Attribute:
    _source: _Source
    _node: Node

    @property
    def text(self) -> str:
        """The value as written, but for comments."""
        return self._source.converter.text(self._node).strip()

    @property
    def lines(self) -> tuple[int, int]:
        return _lines(self._source, self._node)

    @property
    def expression(self) -> Expression:
        try:
            return self._source.converter.expression(self._node)
        except RecursionError:
            raise self.error("it is nested too deeply") from None
        except (ValueError, OverflowError):
            raise self.error("syntax not understood") from None

    def references(self) -> Iterator[tuple[tuple[str, ...], int, int]]:
        """Each run of names that begins a reference, such as `var.a` and `var.a.b`, with its bytes' span."""
        text, pending = self._source.converter.text, [(self._node, frozenset[str]())]
        while pending:
            node, in_loops = pending.pop()
            if node.type == "variable_expr" and text(node) not in in_loops:
                names: tuple[str, ...] = (text(node),)
                step = node.next_sibling
                while step and step.type == "get_attr":
                    names += (text(step).strip()[1:].strip(),)
                    yield names, node.start_byte, step.end_byte
                    step = step.next_sibling
            for child in node.children:
                pending.append((child, in_loops))
                if child.type in ("for_intro", "template_for_start"):
                    in_loops |= {text(each) for each in child.children if each.type == "identifier"}

    def error(self, problem: str) -> HclSyntaxError:
        return HclSyntaxError(self._source.written, self._node.start_byte, problem)


class Block:
    """A whole file is a block too, with no kind and no labels."""

    def __init__(self, source: _Source, node: Node) -> None:
        self._source, self._node = source, node
        children = node.children
        self._body = next((child for child in children if child.type == "body"), None)
        try:
            words = [source.converter.label(child) for child in children if child.type in ("identifier", "string_lit")]
        except (ValueError, OverflowError):
            raise HclSyntaxError(source.written, node.start_byte) from None
        self.kind, self.labels = words[0] if words else "", tuple(words[1:])

    @property
    def text(self) -> str:
        return self._source.converter.text(self._node)

    @property
    def lines(self) -> tuple[int, int]:
        return _lines(self._source, self._node)

    def error(self, problem: str) -> HclSyntaxError:
        return HclSyntaxError(self._source.written, self._node.start_byte, problem)

    @property
    def span(self) -> tuple[int, int]:
        return self._node.start_byte, self._node.end_byte

    @cached_property
    def attributes(self) -> dict[str, Attribute]:
        found: dict[str, Attribute] = {}
        for node in self._members:
            if node.type == "attribute":
                name, _, value = node.children
                attribute = Attribute(self._source, value)
                if found.setdefault(self._source.converter.text(name), attribute) is not attribute:
                    raise attribute.error("an argument is set a second time")
        return found

    @cached_property
    def blocks(self) -> list["Block"]:
        return [Block(self._source, node) for node in self._members if node.type == "block"]

    @cached_property
    def _members(self) -> list[Node]:
        members = self._body.children if self._body else []
        code = self._source.code
        for before, after in pairwise(members):
            if code.find(b"\n", before.end_byte, after.start_byte) < 0:  # the grammar does not ask for one
                raise HclSyntaxError(self._source.written, after.start_byte)
        return members


def parse_file(text: str) -> Block:
    """Raises ValueError, as may reading the result."""
    written = text.removeprefix("\ufeff").encode() + b"\n"
    plain, code = respell(written)
    root = Parser(_LANGUAGE).parse(plain).root_node
    if root.has_error or any(child.type != "body" for child in root.children):
        raise HclSyntaxError(written, _first_error(root).start_byte)
    return Block(_Source(written, code, Converter(code)), root)


def parse_expression(text: str) -> Expression:
    """Raises ValueError."""
    respell(f"[{text}\n]\n".encode())  # brackets that match in both forms cannot be closed by the text
    return parse_file(f"value = ({text}\n)").attributes["value"].expression


def parse_template(text: str) -> Expression:
    """A string of the JSON syntax. Raises ValueError."""
    if "${" not in text and "%{" not in text:
        return Constant(text)
    marker = heredoc_marker(text)
    heredoc = parse_file(f"value = <<{marker}\n{text}.\n{marker}").attributes["value"].expression
    assert isinstance(heredoc, Template)
    *parts, last = heredoc.parts
    return Template(tuple(part for part in (*parts, str(last).removesuffix(".\n")) if part != ""))


def heredoc_marker(text: str) -> str:
    """A word that the text does not hold."""
    return "E" * (max(map(len, re.findall("E+", text)), default=0) + 1)


def _lines(source: _Source, node: Node) -> tuple[int, int]:
    """The first and the last. The tree's own are those of the respelled text."""
    return source.written.count(b"\n", 0, node.start_byte) + 1, source.written.count(b"\n", 0, node.end_byte) + 1


def _first_error(node: Node) -> Node:
    """An error's node may begin with sound attributes and blocks."""
    while inner := next((child for child in node.children if child.has_error), None):
        node = inner
    return next((child for child in node.children if child.type not in ("attribute", "block", "body")), node)
