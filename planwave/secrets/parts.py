"""The parts of a secret that are worth masking by themselves, in text whose origin cannot be followed."""

import binascii
import contextlib
import re
import string
from collections import defaultdict
from collections.abc import Collection, Iterator
from os.path import commonprefix
from urllib.parse import unquote

from ahocorasick_rs import AhoCorasick

from planwave.secrets.decoding import ESCAPINGS, Span

_SHORTEST_PART, _SHORTEST_FRAGMENT = 4, 6
_LONGEST_TOKEN = 256  # what is longer is a key or a certificate, and shares its header with public ones
_LABEL = r"(?:pass(?:word|wd|phrase)?|pwd|secret|token|sig|auth|(?:account|access|api|private|secret)[_-]?key)"
_LABELLED = re.compile(
    r"""://(?:[^:/@\s]*:)?([^\s"]{1,256})@"""
    r"|\A[\w.@-]+:(?!\d+\Z)([^:/\s]+)\Z"
    r"|\b(?:Bearer|Basic) ([\w.~+/=-]+)"
    rf"""|{_LABEL}(?:["'] *:|: | *=) *(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|(?!true\b|false\b|null\b)([^\s,;&"'{{\[]+))""",
    re.IGNORECASE,
)
# Such a secret is mostly made of names, which the rest of a log has too.
_HAS_STRUCTURE = re.compile(r"\s|://|;\w+=|^[/{[]|^arn:|\.[a-z]{2,}$")
_RANDOM_WORD = re.compile(r"\b(?=\w*[a-z])(?=\w*[A-Z])(?=\w*\d)\w{8,}|\b[0-9a-f]{24,}")
_SEPARATOR = re.compile(r"""[-_./:,;='"\s]|[^ -~]""")
_ORDINARY = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)  # `lower` may change a text's length


def parts_of(secret: str) -> set[str]:
    """The password in a URL, a connection string or a document, also in base64."""
    readings = {secret}
    with contextlib.suppress(ValueError):
        if (text := binascii.a2b_base64(secret, strict_mode=True).decode()).replace("\n", "").isprintable():
            readings.add(text)
    found = {match[match.lastindex or 0] for text in readings for match in _LABELLED.finditer(text)}
    found |= {decode(part) for part in found for decode in (unquote, ESCAPINGS[0].decode)}
    return {part.strip() for part in (readings | found) - {secret} if len(part.strip()) >= _SHORTEST_PART}


class Fragments:
    """Finds what a text shares with a token or a password, in any case, unless that is a word or a number."""

    def __init__(self, secrets: Collection[str]) -> None:
        places: defaultdict[str, list[tuple[str, int]]] = defaultdict(list)
        for token in set(_tokens_in(secrets)):
            lowered = token.translate(_LOWER)
            for start in range(len(token) - _SHORTEST_FRAGMENT + 1):
                window = token[start : start + _SHORTEST_FRAGMENT]
                if not (_SEPARATOR.search(window) or _ORDINARY.fullmatch(window)):
                    places[window.lower()].append((lowered, start))
        self._places = list(places.values())
        self._windows = AhoCorasick(list(places))

    def spans(self, text: str) -> Iterator[Span]:
        """The text must hold no lone surrogate."""
        if not self._places:
            return
        text = text.lower() if text.isascii() else text.translate(_LOWER)
        for number, at, _ in self._windows.find_matches_as_indexes(text, overlapping=True):
            for token, start in self._places[number]:
                before = commonprefix([token[:start][::-1], text[max(0, at - start) : at][::-1]])  # noqa: RUF071
                after = commonprefix([token[start:], text[at : at + len(token)]])  # noqa: RUF071
                yield at - len(before), at + len(after)


def _tokens_in(secrets: Collection[str]) -> Iterator[str]:
    lines = {line.strip() for secret in secrets if "\n" in secret for line in secret.splitlines()}
    for secret in secrets:
        if "\n" not in secret and secret not in lines:
            tokens = _RANDOM_WORD.findall(secret) if _HAS_STRUCTURE.search(secret) else [secret]
            yield from (token for token in tokens if len(token) <= _LONGEST_TOKEN)
