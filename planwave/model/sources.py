"""A workspace's code. The pin, a review, `resume`, `--changed` and `--since` all go by this one definition."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from planwave.secrets.hashes import keyed_hash

# The settings that hold no secret and are the same in any clone, so that a review can bind them.
PORTABLE_SETTINGS = ("engine", "environment", "Terragrunt", "stack")


@dataclass(frozen=True)
class Sources:
    """Its hashes would confirm a guess at a secret, so they are never stored or published as they are."""

    files: Mapping[str, str] = field(default_factory=dict)  # by absolute path, a hash of the content
    settings: Mapping[str, str] = field(default_factory=dict)  # by a name for people, such as "engine", a hash
    read: frozenset[str] = frozenset()  # the files that it is known to read; the others only may be
    writes: frozenset[str] = frozenset()  # absolute globs of the files that it is declared to write
    gaps: tuple[str, ...] = ()  # "what: why" for each thing that may hide further files
    private: frozenset[str] = frozenset()  # the files that may belong to one job or machine, such as credentials
    fetched: Mapping[str, str] = field(default_factory=dict)  # by module or provider, what the last `init` got
    unlocked: frozenset[str] = frozenset()  # the providers among those whose version our own `init` chose
    remote: frozenset[str] = frozenset()  # the remote modules that its own code names, each with its version
    moving: tuple[str, ...] = ()  # "what: why" for each thing that the next `init` may get in another version

    def __or__(self, other: "Sources") -> "Sources":
        return Sources(
            files={**self.files, **other.files},
            settings={**self.settings, **other.settings},
            read=self.read | other.read,
            writes=self.writes | other.writes,
            gaps=(*self.gaps, *other.gaps),
            private=self.private | other.private,
            fetched={**self.fetched, **other.fetched},
            unlocked=self.unlocked | other.unlocked,
            remote=self.remote | other.remote,
            moving=(*self.moving, *other.moving),
        )

    def digest(self, folder: Path | None) -> str:
        """Of all but what is fetched, so `init` does not change it. Paths count from the workspace's folder."""
        start = os.path.realpath(folder or "/")
        files = {os.path.relpath(path, start): each for path, each in self.files.items()}
        return keyed_hash([files, dict(self.settings)])


def digest_of_modules(fetched: Mapping[str, str]) -> str | None:
    """Of the versions of the remote modules in `Sources.fetched`. A commit does not fix those that may move."""
    modules = {name: version for name, version in fetched.items() if name.startswith("module ")}
    return hash_of(modules)[:16] if modules else None


def hash_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()
