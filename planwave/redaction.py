"""Keeps known secrets out of text."""

import json
import re
from collections.abc import Iterator

from pydantic import JsonValue

from planwave.model import SENSITIVE

# A shorter secret is masked only where it stands alone, or "1" would blot out half of a log.
_SHORTEST_MASKED_ANYWHERE = 4


class Redactor:
    def __init__(self) -> None:
        self._secrets: set[str] = set()
        self._pattern: re.Pattern[str] | None = None

    def __bool__(self) -> bool:
        return bool(self._secrets)

    def export(self) -> bytes:
        """For `restore` in a later process, which must mask the same secrets in the rest of a log."""
        return json.dumps(sorted(self._secrets)).encode()

    def restore(self, exported: bytes) -> None:
        self._secrets.update(json.loads(exported))
        self._pattern = None

    def add(self, value: JsonValue) -> None:
        """Learn every string and number inside a sensitive value."""
        self._secrets.update(_spellings(value))
        self._pattern = None

    def __call__(self, text: str) -> str:
        if not self._secrets:
            return text
        if self._pattern is None:
            longest_first = sorted(self._secrets, key=len, reverse=True)
            self._pattern = re.compile("|".join([re.escape(SENSITIVE), *map(_expression, longest_first)]))
        return self._pattern.sub(SENSITIVE, text)

    def finds(self, value: JsonValue) -> bool:
        """Whether a secret is anywhere in the value, its keys included."""
        text = json.dumps(value, ensure_ascii=False)
        return self(text) != text


def _expression(secret: str) -> str:
    escaped = re.escape(secret)
    return escaped if len(secret) >= _SHORTEST_MASKED_ANYWHERE else rf"(?<!\w){escaped}(?!\w)"


def _spellings(value: JsonValue) -> Iterator[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _spellings(item)
    elif value is not None and not isinstance(value, bool):
        text = str(value)
        # Logs arrive line by line, and plans and errors quote with JSON's escapes.
        for part in {text, *text.splitlines()}:
            if any(character.isalnum() for character in part) or len(part.strip()) >= _SHORTEST_MASKED_ANYWHERE:
                yield from (part.strip(), json.dumps(part)[1:-1], json.dumps(part, ensure_ascii=False)[1:-1])
