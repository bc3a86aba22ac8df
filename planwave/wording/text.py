"""Keeps words from users and servers as words, and the small phrases that every view shares."""

import re
from collections.abc import Iterable, Mapping, Sequence

from planwave.grouping import grouped

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_BREAKS = re.compile(r"[\t\r\n]+")
# Controls, line separators, marks that reorder text, and lone surrogates, which no encoding can write.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def one_line(text: str) -> str:
    """Drops colours and spells out other control characters, so that nothing can act or hide."""
    if text.isprintable():
        return text
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], _BREAKS.sub(" ", _COLOUR.sub("", text)))


def safe_lines(text: str) -> list[str]:
    return [one_line(line.rstrip("\r").expandtabs(4)) for line in text.rstrip("\n").split("\n")]


def clip(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def whole_lines(text: str, most: int, note: str) -> str:
    """Cuts a diff between lines, since half of one may look like no change. The note has `{}` for what is left out."""
    if len(text) <= most:
        return text
    end = text.rfind("\n", 0, most + 1) + 1
    return text[:end] + note.format(count(text.rstrip("\n").count("\n", end) + 1, "more line"))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(items: Sequence[str], most: int = 3) -> str:
    """Such as "a, b, c and 97 more"."""
    rest = len(items) - most
    return ", ".join(items) if rest <= 0 else f"{', '.join(items[:most])} and {rest:,} more"


def by_cause(causes: Mapping[str, Iterable[str]], most: int = 3) -> list[str]:
    """From each workspace's causes, one line for each cause with the workspaces that it concerns."""
    names = grouped((cause, name) for name, own in causes.items() for cause in own)
    return [f"{some(each, most)}: {cause}" for cause, each in names.items()]


def format_size(size: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B"


def web_url(url: str | None) -> str | None:
    """The address, if it is fit to become a link."""
    return url if url and re.fullmatch(r"(?i:https?)://[\w.:\[\]-]+[\w\-.~:/?#@!$&*+,;=%]*", url, re.ASCII) else None
