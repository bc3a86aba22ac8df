"""The engine's common functions on strings. A case in which Python might differ from it is not evaluated."""

import hashlib
import posixpath
import re
from collections.abc import Callable

from planwave.hcl.errors import EvaluationError, NotEvaluated
from planwave.hcl.values import Value, join_texts, to_integer, to_list, to_string

_VERB = re.compile(r"%(?:%|(0?)([1-9]\d?)?([sdv]))|%")
_SHARED_REGEX = re.compile(
    r"(?>(?:\\[dDwWsS]|\\[^\w\s]|\(\?:|\((?!\?)|\[(?![:\[])|\{\d{1,2}(?:,\d{0,2})?\}|[^\\(\[{])*)"
)
_UNSAFE_REGEX = re.compile(r"\)[*+{]|[*+?}]\+|\[\^?\]|--|&&|~~|\|\|")
_MAX_BACKTRACKING = 10**6
_SPACES = " \t\n\v\f\r\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))


def simple_text(value: Value) -> str:
    """Text in which each code point is one character, with one upper and one lower case."""
    text = to_string(value)
    if not text.isascii() or "\r" in text:
        raise NotEvaluated
    return text


def _on_strings(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda *arguments: function(*map(to_string, arguments))


def _format(template: Value, *arguments: Value) -> str:
    unused = list(reversed(arguments))

    def fill(verb: re.Match[str]) -> str:
        if verb[0] == "%%":
            return "%"
        if not verb[3] or not unused:
            raise NotEvaluated
        value, width = unused.pop(), int(verb[2] or 0)
        if verb[3] == "d":
            return f"{to_integer(value):{verb[1]}{width or ''}d}"
        is_short_number = isinstance(value, int) and abs(value) < 10**6  # %v gives others an exponent
        if verb[1] or (verb[3] == "v" and not (isinstance(value, str) or is_short_number)):
            raise NotEvaluated
        return simple_text(value).rjust(width) if width else to_string(value)

    text = _VERB.sub(fill, to_string(template))
    if unused:
        raise EvaluationError("too many arguments")
    return join_texts([text])


def _formatlist(template: Value, *arguments: Value) -> Value:
    lengths = {len(argument) for argument in arguments if isinstance(argument, list)}
    if len(lengths) != 1 or max(lengths) * len(to_string(template)) > 100_000:
        raise NotEvaluated
    shared = [argument for argument in arguments if not isinstance(argument, list)]
    if max(lengths) * sum(len(to_string(argument)) for argument in shared) > 100_000:
        raise NotEvaluated
    rows = ([item[row] if isinstance(item, list) else item for item in arguments] for row in range(max(lengths)))
    return [_format(template, *row) for row in rows]


def _join(separator: Value, first: Value, *others: Value) -> str:
    return join_texts([to_string(item) for items in (first, *others) for item in to_list(items)], to_string(separator))


def _substr(value: Value, offset: Value, length: Value) -> str:
    text, start, count = simple_text(value), to_integer(offset), to_integer(length)
    if start < 0 and count == 0:
        raise NotEvaluated
    return text[start:] if count < 0 else text[start:][:count]


def _matches(pattern: str, text: str) -> list[re.Match[str]]:
    """Only for patterns that Go and Python read alike, and that cannot make Python backtrack for long."""
    repeats = min(len(re.findall(r"[*+]|,\d*\}", pattern)), 20)
    choices = min(len(re.findall(r"(?<!\()\?|\|", pattern)), 20)
    starts = 1 if pattern.startswith("^") and "|" not in pattern else len(text) + 1
    if (
        not (text.isascii() and text.isprintable() and _SHARED_REGEX.fullmatch(pattern))
        or _UNSAFE_REGEX.search(pattern)
        or starts * (len(text) + 1) ** repeats * 2**choices > _MAX_BACKTRACKING
    ):
        raise NotEvaluated
    try:
        found = list(re.finditer(pattern, text))
    except re.error:
        raise NotEvaluated from None
    if not all(match[0] for match in found):
        raise NotEvaluated  # the two differ on where an empty match may stand
    return found


def _regexall(pattern: str, text: str) -> list[Value]:
    return [list(match.groups()) or match[0] for match in _matches(pattern, text)]


def _regex(pattern: str, text: str) -> Value:
    if found := _regexall(pattern, text):
        return found[0]
    raise EvaluationError("the pattern does not match")


def _replace(text: str, old: str, new: str) -> str:
    if not (len(old) > 1 and old[0] == old[-1] == "/"):
        return join_texts(text.split(old) if old else ["", *text, ""], new)
    pieces = re.split(r"\$(?:([1-9])(?!\w)|\{([1-9])\})", new)
    if any("$" in piece for piece in pieces[::3]) or len(pieces) > 100:
        raise NotEvaluated
    parts, position = [], 0
    for match in _matches(old[1:-1], text):
        parts += [text[position : match.start()], pieces[0]]
        groups = dict(enumerate(match.groups(""), 1))
        for bare, braced, after in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
            parts += [groups.get(int(bare or braced), ""), after]
        position = match.end()
    return join_texts([*parts, text[position:]])


def clean_path(path: str) -> str:
    return posixpath.normpath(re.sub("^/+", "/", path))


STRING_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "basename": _on_strings(lambda path: posixpath.basename(path.rstrip("/")) or ("/" if path else ".")),
    "chomp": _on_strings(lambda text: text.rstrip("\r\n")),
    "dirname": _on_strings(lambda path: clean_path(posixpath.dirname(path))),
    "endswith": _on_strings(lambda text, end: text.endswith(end)),
    "format": _format,
    "formatlist": _formatlist,
    "join": _join,
    "lower": lambda text: simple_text(text).lower(),
    "md5": _on_strings(lambda text: hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()),
    "regex": _on_strings(_regex),
    "regexall": _on_strings(_regexall),
    "replace": _on_strings(_replace),
    "sha1": _on_strings(lambda text: hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()),
    "sha256": _on_strings(lambda text: hashlib.sha256(text.encode()).hexdigest()),
    "split": _on_strings(lambda separator, text: text.split(separator) if separator else list(text)),
    "startswith": _on_strings(lambda text, start: text.startswith(start)),
    "strcontains": _on_strings(lambda text, part: part in text),
    "substr": _substr,
    "title": lambda text: re.sub(r"\b[a-z]", lambda letter: letter[0].upper(), simple_text(text)),
    "trim": _on_strings(lambda text, characters: text.strip(characters)),
    "trimprefix": _on_strings(lambda text, prefix: text.removeprefix(prefix)),
    "trimspace": _on_strings(lambda text: text.strip(_SPACES)),
    "trimsuffix": _on_strings(lambda text, suffix: text.removesuffix(suffix)),
    "upper": lambda text: simple_text(text).upper(),
}
