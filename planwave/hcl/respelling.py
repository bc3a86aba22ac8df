"""Respells HCL, byte for byte, in the part of the language that tree-sitter-hcl reads rightly.

That grammar ignores line breaks, and does not know `1e3`, `!!x` or `x[ * ]`. It also reads text one character at a
time, so blanking strings and heredocs makes it faster. Offsets do not move: a node's text is taken from the original.
"""

import re
from dataclasses import dataclass

from planwave.hcl.errors import HclSyntaxError

_MAX_TEMPLATE_DEPTH = 100  # the grammar's scanner keeps its stack in a buffer of a fixed size
_NAME = rb"[A-Za-z_\x80-\xff][\w\x80-\xff-]*+"
# Groups repeat as `(?>(?:...)*)`, since before Python 3.11.5 `(?:...)*+` keeps the text of a turn that failed.
_TOKEN = re.compile(
    rb"""(?>(?: [A-Za-z_][\w-]*+(?![\x80-\xff]|\s*::) | [ \t\n=,?+*%&|>~]++ | \r\n | \d++(?!\.?\d*[eE][+-]?\d)
           | != | <(?!<) | /(?![/*]) | :(?!:) | \.(?!\s+\*) )*)
    (?: (?P<string>"[^"\\$%\n]*+") | (?P<splat>\[\s*\*\s*\]|\.\s+\*) | (?P<open>[{(\[]) | (?P<close>[})\]])
      | (?P<comment>(?:\#|//)[^\n]*+|/\*.*?\*/) | (?P<quote>") | (?P<heredoc><<-?(?P<marker>NAME)\r?\n)
      | (?P<sign>[-!]) | (?P<number>\d+\.?\d*[eE][+-]?\d+) | (?P<name>NAME(?:\s*::\s*NAME)*) | (?P<end>\Z)
      | (?P<other>.) )""".replace(b"NAME", _NAME),
    re.VERBOSE | re.DOTALL,
)
_NO_SEQUENCE = rb"\$\$\{|%%\{|[$%](?!\{)"
_QUOTED_TEXT = re.compile(
    rb'(?>(?:[^"\\$%\n]++|\\[nrt"\\]|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}|' + _NO_SEQUENCE + rb")*)"
)
_HEREDOC_TEXT = re.compile(rb"(?>(?:[^$%\n]++|" + _NO_SEQUENCE + rb")*)")
_FOR = re.compile(rb"(?>(?:\s|(?:#|//)[^\n]*+|(?>/\*.*?\*/))*)for(?![\w\x80-\xff-])", re.DOTALL)
_CLOSERS = dict(zip(b"{([", b"})]", strict=True))


@dataclass(frozen=True, slots=True)
class _Opening:
    offset: int
    closer: int
    marker: bytes | None = None  # in a template's sequence: what ends the template, a quote or a heredoc's word


def respell(source: bytes) -> tuple[bytes, bytes]:
    """The text for the grammar, and the source with its comments blanked. The source must end in a line break."""
    respeller = _Respeller(source)
    respeller.run()
    return bytes(respeller.plain), bytes(respeller.code)


class _Respeller:
    def __init__(self, source: bytes) -> None:
        self.source = source
        self.plain = bytearray(source)
        self.code = bytearray(source)
        self._openings: list[_Opening] = []
        self._last_sign = -2

    def run(self) -> None:
        position = 0
        while (token := _TOKEN.match(self.source, position)) and (kind := token.lastgroup or "") != "end":
            start, position = token.span(kind)
            if kind == "string":
                self._fill(start + 1, position - 1)
            elif kind == "open":
                self._separate_items(start)
                self._openings.append(_Opening(start, _CLOSERS[self.source[start]]))
            elif kind == "close":
                position = self._close(start)
            elif kind == "comment":
                self.plain[start:position] = self.code[start:position] = b" " * (position - start)
            elif kind in ("quote", "heredoc"):
                self.plain[start:position] = b'"'.ljust(position - start)
                position = self._template(position, token["marker"] or b'"')
            elif kind == "sign":
                self._sign(start)
            elif kind == "splat":
                self.plain[start:position] = b"".join(token[kind].split()).ljust(position - start)
            elif kind == "number":
                self._fill(start, position, b"1")
            elif kind == "name" and re.sub(r"-|\s*::\s*", "_", token[kind].decode(), flags=re.ASCII).isidentifier():
                self._fill(start, position, b"x")
            else:
                raise HclSyntaxError(self.source, start)
        if self._openings:
            raise HclSyntaxError(self.source, self._openings[-1].offset)

    def _fill(self, start: int, end: int, byte: bytes = b" ") -> None:
        self.plain[start:end] = byte * (end - start)

    def _previous(self, offset: int) -> int:
        """Where the last thing before this offset ends."""
        offset -= 1
        while offset >= 0 and self.plain[offset] in b" \t\r\n":
            offset -= 1
        return offset

    def _separate_items(self, start: int) -> None:
        """A line break ends an object's item, but the grammar would read `x` and `(key) = 1` below it as a call."""
        previous = self._previous(start)
        line_break = self.plain.find(b"\n", previous + 1, start)
        if line_break < 0 or previous < 0 or self.plain[previous] in b"{,":
            return
        if self._openings:
            inner = self._openings[-1]
            if self.source[inner.offset] != ord("{") or _FOR.match(self.source, inner.offset + 1):
                return
        self.plain[line_break] = ord(",")

    def _sign(self, start: int) -> None:
        """Of several signs in a row, the grammar gets the first."""
        self._separate_items(start)
        if self._previous(start) == self._last_sign:
            self._fill(start, start + 1)
        else:
            self._last_sign = start

    def _close(self, start: int) -> int:
        if not self._openings or self._openings[-1].closer != self.source[start]:
            raise HclSyntaxError(self.source, start)
        marker = self._openings.pop().marker
        return self._template(start + 1, marker) if marker else start + 1

    def _template(self, start: int, marker: bytes) -> int:
        """Blanks text up to the next sequence or the template's end, and returns where code goes on."""
        end, is_last = self._quoted_text(start) if marker == b'"' else self._heredoc_text(start, marker)
        self._fill(start, end)
        if is_last:
            self.plain[end] = ord('"')
            return end + 1
        if self.source[end : end + 2] not in (b"${", b"%{"):
            raise HclSyntaxError(self.source, start - 1)
        if len(self._openings) > _MAX_TEMPLATE_DEPTH // 2 and self._template_depth() > _MAX_TEMPLATE_DEPTH:
            raise HclSyntaxError(self.source, end, "it is nested too deeply")
        self._openings.append(_Opening(end, ord("}"), marker))
        return end + 2

    def _template_depth(self) -> int:
        return 2 * sum(opening.marker is not None for opening in self._openings)  # a template, and its sequence

    def _quoted_text(self, start: int) -> tuple[int, bool]:
        end = _end_of(_QUOTED_TEXT, self.source, start)
        return end, self.source.startswith(b'"', end)

    def _heredoc_text(self, position: int, marker: bytes) -> tuple[int, bool]:
        source = self.source
        while True:
            end = _end_of(_HEREDOC_TEXT, source, position)
            if not source.startswith(b"\n", end):
                return end, False
            if source[position - 1] == ord("\n") and source[position:end].strip() == marker:
                return end - 1, True
            position = end + 1


def _end_of(pattern: re.Pattern[bytes], source: bytes, start: int) -> int:
    match = pattern.match(source, start)
    return match.end() if match else start
