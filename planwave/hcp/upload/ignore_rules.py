"""`.terraformignore`, as the CLI reads it. The rules look like git's, but differ, so no gitignore library fits."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from planwave.hcp.upload.layout import CannotUpload

FILE_NAME = ".terraformignore"

_DEFAULTS = (".terraform/", "!.terraform/modules/", ".git/")
_TOKEN = re.compile(r"\*\*/?|\\.|.", re.DOTALL)
_TRANSLATED = {"*": "[^/]*", "?": "[^/]", ".": r"\.", "$": r"\$"}  # the rest is a regular expression as it stands
# Go rejects these, and the CLI then drops the line in silence, or it reads them otherwise than Python.
_NOT_AS_IN_GO = re.compile(r"[*+}]\+|\[\[|\[:|\{,|\\[1-9ZuUN]")


@dataclass(frozen=True)
class _Rule:
    pattern: re.Pattern[str]
    includes: bool

    def matches(self, path: str) -> bool:
        return self.pattern.search(unicodedata.normalize("NFC", path)) is not None


class IgnoreRules:
    """Paths count from the archive's top. The last rule that matches decides."""

    def __init__(self, top: Path) -> None:
        file = top / FILE_NAME
        try:
            lines = file.read_text("utf-8-sig", "surrogateescape").split("\n") if file.exists() else []
        except OSError as error:
            raise CannotUpload(f"{file} cannot be read: {error.strerror}. Fix its permissions") from None
        self._rules = [_rule(line) for line in _DEFAULTS]
        for number, line in enumerate(map(str.strip, lines), 1):
            try:
                self._rules += [_rule(line)] if line and not line.startswith("#") else []
            except re.error as error:
                raise CannotUpload(
                    f"{file}:{number}: {line!r} is no valid pattern: {error.msg}. Put a backslash before a character "
                    "that stands for itself"
                ) from None

    def exclude(self, path: str) -> bool:
        return next((not rule.includes for rule in reversed(self._rules) if rule.matches(path)), False)

    def exclude_all_in(self, folder: str) -> bool:
        """Only where no later rule could bring something back."""
        for rule in reversed(self._rules):
            if rule.includes or rule.matches(f"{folder}/"):
                return not rule.includes
        return False


def _rule(line: str) -> _Rule:
    text = unicodedata.normalize("NFC", line.removeprefix("!"))
    text += "**" if text.endswith("/") else ""
    tokens = _TOKEN.findall(text[1:] if text.startswith("/") else f"**/{text}")
    if odd := _NOT_AS_IN_GO.search("".join("_" if re.fullmatch(r"\\\W", token) else token for token in tokens)):
        raise re.error(f"{odd[0]} is not supported")
    parts = [_expression(token, is_last=position == len(tokens)) for position, token in enumerate(tokens, 1)]
    return _Rule(re.compile(rf"^{''.join(parts)}\Z", re.ASCII), line.startswith("!"))


def _expression(token: str, *, is_last: bool) -> str:
    if token.startswith("**"):
        return ".*" if is_last else "(?:.*/)?"
    return _TRANSLATED.get(token, token)
