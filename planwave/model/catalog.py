"""How the fleet looks up workspaces that live in a service."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from planwave.workspace import Workspace


@dataclass(frozen=True)
class Query:
    """Everything given must match; an empty query matches all."""

    names: tuple[str, ...] = ()  # any of these names, ids or globs
    exclude: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()  # "plain" or "key=value"
    project: str | None = None


class Catalog(Protocol):
    """Raises `BadInput` for a bad token, an unknown organization or project, or an unreachable host."""

    async def find(self, query: Query) -> list[Workspace]:
        """Exactly the matches, by name, with `spec` and `tags` filled in and no edges."""

    async def trigger_sources(self, workspaces: Sequence[Workspace]) -> dict[str, list[str]]:
        """For each workspace's name, the names of those whose applies queue a run in it."""
