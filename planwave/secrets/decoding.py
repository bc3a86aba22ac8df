"""Undoes the encodings that an engine can give to a text, so that a secret is recognised through any mix of them."""

import binascii
import contextlib
import re
import zlib
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from urllib.parse import unquote_plus

Span = tuple[int, int]

_LONGEST_UNPACKED = 8 * 1024 * 1024
_GZIP = b"\x1f\x8b\x08"
# Those of JSON, HCL, Go's %q and YAML together. They never give one letter two meanings.
_LETTERS = dict(zip("0abtnvfreN_LP", "\0\a\b\t\n\v\f\r\x1b\x85\xa0\u2028\u2029", strict=True))
_CHARSETS = (
    *("utf-8", "utf-16-le", "utf-16-be", "cp1250", "cp1251", "cp1252"),
    *("latin-1", "iso8859-2", "iso8859-15", "shift_jis", "gb18030", "euc-kr"),
)


@dataclass(frozen=True)
class Escaping:
    """An encoding that replaces pieces of a text and leaves the rest."""

    sign: re.Pattern[str]  # a text without it was not encoded in this way
    piece: re.Pattern[str]
    meaning: Callable[[str], str]

    def decode(self, text: str) -> str:
        return self.piece.sub(lambda match: self.meaning(match[0]), text)

    def locate(self, spans: list[Span], text: str) -> Iterator[Span]:
        """Where spans of the decoded text lie in the encoded one."""
        decoded_ends, surplus = [0], [0]
        for match in self.piece.finditer(text):
            surplus.append(surplus[-1] + len(match[0]) - len(self.meaning(match[0])))
            decoded_ends.append(match.end() - surplus[-1])
        for start, end in spans:
            yield (
                start + surplus[bisect_right(decoded_ends, start) - 1],
                end + surplus[bisect_right(decoded_ends, end) - 1],
            )


def _unescape(piece: str) -> str:
    if len(piece) == 2:
        return _LETTERS.get(piece[1], piece[1])
    if len(piece) == 12:
        return bytes.fromhex(piece.replace("\\u", "")).decode("utf-16-be")
    return chr(min(int(piece[2:], 16), 0x10FFFF))


_HEX = "[0-9a-fA-F]"
_BACKSLASH = re.compile(
    rf"\\(?:u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}|u{_HEX}{{4}}|U{_HEX}{{8}}|x{_HEX}{{2}}|.)"
)
_PERCENT = re.compile(rf"%[0-9A-F]{{2}}(?:%[89AB]{_HEX})*|\+")
_FOLD = re.compile(r"\n +(?:\\(?= ))?")  # yamlencode breaks a long string at a space
ESCAPINGS = (
    Escaping(re.compile(r"\\"), _BACKSLASH, _unescape),
    Escaping(re.compile("%[0-9A-F]{2}"), _PERCENT, unquote_plus),
    Escaping(re.compile("\n "), _FOLD, lambda piece: " "),
)


def base64_readings(run: str) -> Iterator[bytes]:
    """What a run of base64 characters may stand for. It may begin with characters that are not part of it."""
    for skipped in range(4):
        digits = run[skipped:].rstrip("=")
        raw = binascii.a2b_base64(digits[: len(digits) - (len(digits) % 4 == 1)] + "==")
        if (start := raw.find(_GZIP)) >= 0:
            with contextlib.suppress(zlib.error):
                raw = zlib.decompressobj(wbits=31).decompress(raw[start:], _LONGEST_UNPACKED)
        yield raw.replace(b"\0", b"")  # which makes UTF-16 readable


def in_charsets(text: str) -> Iterator[str]:
    """As `base64_readings` gives a text that `textencodebase64` has encoded, with one character for each byte."""
    for charset in _CHARSETS:
        with contextlib.suppress(UnicodeError):
            yield text.encode(charset).replace(b"\0", b"").decode("latin-1")


def is_mostly_text(raw: bytes) -> bool:
    return raw.decode(errors="replace").count("\ufffd") * 8 < len(raw)
