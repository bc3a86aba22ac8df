"""How a value is written for people. Whatever a view leaves out, the place where two values differ stays in sight."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import chain
from os.path import commonprefix
from typing import Any

WIDE, NARROW = 2000, 400  # characters for one value: in a view that has room, and in a summary
# Around a placeholder. JSON has no such character, so a value that spells "{workspace}" is never taken for a pattern.
MARK = "\0"

_SHOWN_WHOLE = 200
_CONTEXT = 24
_PLACEHOLDER = re.compile(f"{MARK}[^{MARK}]*{MARK}")
# Printable by Unicode's rules, yet blank or without a width; and a Greek or Cyrillic letter within a Latin word.
_DECEPTIVE = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
    r"|(?<=[A-Za-z])[\u0370-\u052f]|[\u0370-\u052f](?=[A-Za-z])"
)

_Span = tuple[int, int]


class LongNumber(float):
    """Has more digits than a float keeps. The engine computes with about 150."""

    digits: str

    def __repr__(self) -> str:
        return self.digits

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = float.__hash__


def parse_number(digits: str) -> float:
    """The `parse_float` for a JSON plan."""
    if Decimal(repr(float(digits))) == Decimal(digits):
        return float(digits)
    number = LongNumber(digits)
    number.digits = digits
    return number


def with_all_digits(value: Any) -> Any:
    """For `json.dumps`, which would round."""
    if isinstance(value, dict):
        return {key: with_all_digits(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(with_all_digits, value))
    return value.digits if isinstance(value, LongNumber) else value


def spelled(value: Any) -> str:
    """As JSON, with sorted keys and all digits."""
    if isinstance(value, dict):
        return f"{{{', '.join(f'{spelled(key)}: {spelled(value[key])}' for key in sorted(value))}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(spelled, value))}]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str | int | None) else repr(value)


def visible(text: str) -> str:
    """Escapes what cannot be seen, or looks like something else."""
    if text.isascii() and text.isprintable():
        return text
    is_composed = unicodedata.is_normalized("NFC", text)
    text = _DECEPTIVE.sub(lambda found: json.dumps(found[0])[1:-1], text)
    return "".join(
        each if each.isprintable() and (is_composed or each.isascii()) else json.dumps(each)[1:-1] for each in text
    )


def from_difference(text: str, other: str) -> str:
    """The end of the text, from the first place at which the other differs."""
    return text[_shared_start(text, other) :]


def abridged(text: str, others: Iterable[str], room: int) -> str:
    """Leaves out the stretches that a long text shares with all the others.

    The first difference from each is always kept, and the rest as far as there is room. If there is none, a checksum
    tells the text from any other.
    """
    if len(text) <= min(room, _SHOWN_WHOLE):
        return text
    found = [_differences(text, other, 0) for other in dict.fromkeys(others) if other and other != text]
    found = found or [iter([(0, len(text))])]
    firsts = [next(spans) for spans in found]
    kept, is_whole = bytearray(len(text)), True

    def keep(start: int, end: int) -> int:
        start, end = max(start - _CONTEXT, 0), min(end + _CONTEXT, len(text))
        added = kept.count(0, start, end)
        kept[start:end] = b"\1" * (end - start)
        return added

    room -= sum(keep(start, start) for start, _ in firsts)
    for start, end in chain(firsts, *found):
        if kept.count(0, start, end) > room:
            keep(start, start + max(room, 0))
            is_whole = False
            break
        room -= keep(start, end)
    for placeholder in _PLACEHOLDER.finditer(text):
        if 1 in kept[placeholder.start() : placeholder.end()]:
            kept[placeholder.start() : placeholder.end()] = b"\1" * len(placeholder[0])
    shown = "".join(text[run.start() : run.end()] if run[1] else "…" for run in re.finditer(b"(\1+)|\0+", kept))
    if is_whole:
        return shown
    checksum = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
    return f"{shown} (cut from {len(text):,} characters, checksum {checksum})"


def _shared_start(text: str, other: str) -> int:
    return len(commonprefix([text, other]))  # noqa: RUF071 (these are no paths)


def _differences(text: str, other: str, offset: int) -> Iterator[_Span]:
    """In order. A span is empty where only the other has something. difflib would take quadratic time."""
    start = _shared_start(text, other)
    if start == len(text) == len(other):
        return
    end = _shared_start(text[start:][::-1], other[start:][::-1])
    text, other, offset = text[start : len(text) - end], other[start : len(other) - end], offset + start
    if len(text) <= 2 * _CONTEXT or not other:
        yield offset, offset + len(text)
        return
    middle = len(text) // 2
    landmark = text[middle : middle + _CONTEXT]
    theirs = middle if other.startswith(landmark, middle) else other.find(landmark)
    theirs = len(other) // 2 if theirs < 0 else theirs
    yield from _differences(text[:middle], other[:theirs], offset)
    yield from _differences(text[middle:], other[theirs:], offset + middle)
