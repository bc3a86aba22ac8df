"""`.terraformignore`, as the CLI reads it. The rules look like git's, but differ, so no gitignore library fits."""

import re
from dataclasses import dataclass
from pathlib import Path

from planwave.upload.layout import CannotUpload

FILE_NAME = ".terraformignore"

_DEFAULTS = (".terraform/", "!.terraform/modules/", ".git/")
_TOKEN = re.compile(r"\*\*/?|\\.|\[[^\]]+\]|.", re.DOTALL)


@dataclass(frozen=True)
class _Rule:
    pattern: re.Pattern[str]
    includes: bool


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
                raise CannotUpload(f"{file}:{number}: {line!r} is no valid pattern: {error.msg}") from None

    def exclude(self, path: str) -> bool:
        return next((not rule.includes for rule in reversed(self._rules) if rule.pattern.fullmatch(path)), False)

    def exclude_all_in(self, folder: str) -> bool:
        """Only where no later rule could bring something back."""
        for rule in reversed(self._rules):
            if rule.includes or rule.pattern.fullmatch(f"{folder}/"):
                return not rule.includes
        return False


def _rule(line: str) -> _Rule:
    text = line.removeprefix("!")
    text += "**" if text.endswith("/") else ""
    tokens = _TOKEN.findall(text[1:] if text.startswith("/") else f"**/{text}")
    parts = [_expression(token, is_last=position == len(tokens)) for position, token in enumerate(tokens, 1)]
    return _Rule(re.compile("".join(parts), re.DOTALL), line.startswith("!"))


def _expression(token: str, *, is_last: bool) -> str:
    if token.startswith("**"):
        return ".*" if is_last else "(?:.*/)?"
    if len(token) > 2:
        return token  # a class of characters
    return {"*": "[^/]*", "?": "[^/]"}.get(token) or re.escape(token[-1])
