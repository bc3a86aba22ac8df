"""Paths as the record holds them: the same in every clone of a repository."""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from planwave.fleet_file.home import Home
from planwave.system import git

BY_FOLDER = ("module:", "terragrunt:")  # the identities that name a folder, and not a state
_TOP = "<clone>"
# Values, such as outputs, are data and stay as they are.
_WITH_PATHS = {
    *("fleet", "workspaces_from", "folder", "identity", "state"),
    *("reason", "warning", "warnings", "waiting_for", "end_with", "message", "what", "why"),
}


@dataclass(frozen=True)
class Clone:
    top: Path  # of the repository; without one, the fleet's folder
    label: str = ""  # tells it from other repositories, where the records lie outside it and so may be theirs too

    @classmethod
    def of(cls, fleet: Path, home: Home) -> Self:
        root, top = _root_of(fleet), git.top_of(_root_of(fleet))
        if home.record:
            return cls(top, _repository_name(top)) if top else cls(root)
        folder = Path(os.path.realpath(home.folder.parent), home.folder.name)
        if folder.is_relative_to(top or root):
            return cls(top or root)
        return cls(top, _repository_name(top) or top.name) if top else cls(root, os.path.relpath(root, folder))

    @classmethod
    def around(cls, home: Home) -> Self:
        if home.record and home.fleet:
            return cls.of(home.fleet, home)
        return cls(git.top_of(home.folder) or Path(os.path.realpath(home.folder.parent)))

    def may_be(self, label: str) -> bool:
        """A repository with no origin cannot be told from any other."""
        return label == self.label or not (label and self.label)

    def folder_of(self, fleet: Path) -> str:
        return os.path.relpath(_root_of(fleet), self.top)

    def name_of(self, path: Path | str) -> str:
        return (self.label and f"{self.label}//") + os.path.relpath(path, self.top)

    def name_of_fleet(self, fleet: Path) -> str:
        """Two fleet files in one folder share a home, and often the names of their workspaces."""
        is_default = fleet.is_dir() or not fleet.suffix or fleet.name in ("planwave.yaml", "planwave.yml")
        return self.name_of(_root_of(fleet) if is_default else _root_of(fleet) / fleet.name)

    def key_of(self, identity: str) -> str:
        kind, _, rest = identity.partition(":")
        return f"{kind}:{self.name_of(rest)}" if identity.startswith(BY_FOLDER) else identity

    def hide(self, text: str) -> str:
        """A local state keeps its path: it is that file, and not its like in another clone."""
        if self.top == self.top.parent:
            return text
        return re.sub(rf"(?<![\w./-])(?<!local:){re.escape(str(self.top))}(?![\w-]|\.\w)", _TOP, text)

    def show(self, text: str) -> str:
        return text.replace(_TOP, str(self.top))

    def hide_in(self, document: bytes) -> bytes:
        return _edited(document, json.dumps(str(self.top), ensure_ascii=False)[1:-1], self.hide)

    def show_in(self, document: bytes) -> bytes:
        return _edited(document, _TOP, self.show)


def _edited(document: bytes, sign: str, edit: Callable[[str], str]) -> bytes:
    def walk(value: Any, field: str) -> Any:
        if isinstance(value, dict) and field not in ("outputs", "settings"):
            return {name: walk(each, name) for name, each in value.items()}
        if isinstance(value, list) and field != "settings":
            return [walk(each, field) for each in value]
        return edit(value) if isinstance(value, str) and field in _WITH_PATHS else value

    if sign.encode(errors="replace") in document:
        with suppress(ValueError):  # whoever parses it next says that it is damaged
            return json.dumps(walk(json.loads(document), ""), separators=(",", ":")).encode()
    return document


def _root_of(fleet: Path) -> Path:
    return Path(os.path.realpath(fleet if fleet.is_dir() or not (fleet.suffix or fleet.is_file()) else fleet.parent))


@lru_cache(maxsize=64)
def _repository_name(top: Path) -> str:
    """The end of its origin's address, which is the same over ssh and https."""
    address = (git.git_says(top, "config", "remote.origin.url") or "").strip()
    return re.split("[/:]", address.removesuffix("/").removesuffix(".git").removesuffix("/"))[-1]
