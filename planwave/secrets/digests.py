"""Finds secrets in a text by their keyed hashes, for a process that was never told the secrets themselves."""

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from planwave.secrets.decoding import Span
from planwave.secrets.hashes import keyed_hash


@dataclass(frozen=True)
class SecretDigests:
    salt: str = field(default_factory=lambda: os.urandom(16).hex())
    entries: frozenset[tuple[int, str]] = frozenset()  # each text's length and hash
    is_damaged: bool = False  # or made with another key; any text may then be a secret
    is_keyed: bool = True  # else only salted, for a run that machines with different keys take turns at

    @classmethod
    def load(cls, content: bytes) -> Self:
        try:
            stored = json.loads(content)
            entries = frozenset((int(size), str(digest)) for size, digest in stored["entries"])
            loaded = cls(str(stored["salt"]), entries, is_keyed=bool(stored.get("key_check")))
            if loaded._key_check != stored.get("key_check"):
                raise ValueError("it was made with another key")
            return loaded
        except (ValueError, LookupError, TypeError):
            return cls(salt="", is_damaged=True)

    def dump(self) -> bytes:
        return json.dumps({"salt": self.salt, "key_check": self._key_check, "entries": sorted(self.entries)}).encode()

    def __bool__(self) -> bool:
        return bool(self.entries) or self.is_damaged

    def including(self, texts: Iterable[str]) -> Self:
        return replace(self, entries=self.entries | set(map(self._entry, texts)))

    def excluding(self, texts: Iterable[str]) -> Self:
        return replace(self, entries=self.entries - set(map(self._entry, texts)))

    def spans(self, text: str) -> list[Span]:
        if self.is_damaged:
            return [(0, len(text))] if text else []
        return [
            (start, start + length)
            for length in self.lengths
            for start in range(len(text) - length + 1)
            if self._entry(text[start : start + length]) in self.entries
        ]

    @cached_property
    def lengths(self) -> set[int]:
        return {length for length, _ in self.entries}

    @property
    def _key_check(self) -> str | None:
        return keyed_hash(["check", self.salt]) if self.is_keyed else None

    @cached_property
    def _prefix(self) -> str:
        return keyed_hash(self.salt) if self.is_keyed else self.salt

    def _entry(self, text: str) -> tuple[int, str]:
        return len(text), hashlib.blake2s((self._prefix + text).encode(errors="replace")).hexdigest()
