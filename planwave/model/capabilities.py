"""What a service and a token can do, as `validate` finds it out."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Protocol, runtime_checkable

from planwave.vocabulary import Frozen
from planwave.workspace import Workspace


class Support(StrEnum):
    YES = "yes"
    PARTLY = "partly"  # in some workspaces
    NO = "no"
    UNKNOWN = "unknown"  # there was nothing to try it on, or the server did not answer or does not say


class Capability(Frozen):
    name: str
    title: str
    support: Support
    detail: str | None = None
    without: str | None = None  # what planwave does without it; None if it is supported


class ServerCheck(Frozen):
    host: str
    organization: str
    server: str
    api_version: str | None
    requests_per_second: int | None  # the limit that the server announces
    token_source: str
    token_kind: str
    sample: tuple[str, ...]  # the workspaces in which the reads were tried
    capabilities: tuple[Capability, ...]


@runtime_checkable
class ChecksServer(Protocol):
    async def check_server(self, workspaces: Sequence[Workspace]) -> ServerCheck | None:
        """Only reads. It is given the whole selection, and returns None if none of it is its own."""
