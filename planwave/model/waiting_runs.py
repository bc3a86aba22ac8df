"""Runs that somebody else made and left waiting for a confirmation, as `--adopt-waiting` finds them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol, runtime_checkable

from planwave.options import Options
from planwave.vocabulary import Frozen
from planwave.workspace import Workspace


class WaitingRun(Frozen):
    """Found when a rollout begins, and the only run that it may confirm in that workspace."""

    run_id: str
    url: str
    created_at: datetime
    author: str
    message: str = ""  # its first line
    commit: str | None = None
    objection: str | None = None  # why this rollout will not confirm it, whatever its plan


def stale_reason(upstream: str) -> str:
    return f"its run was planned before the outputs of {upstream} last changed; discard it and queue a new run"


@dataclass(frozen=True)
class CurrentRuns:
    """All by the workspace's name."""

    waiting: dict[str, WaitingRun] = field(default_factory=dict)
    working: dict[str, str] = field(default_factory=dict)  # the status of a run that does not wait for anybody
    errored: set[str] = field(default_factory=set)


@runtime_checkable
class FindsWaitingRuns(Protocol):
    async def current_runs(
        self, selected: Sequence[Workspace], fleet: Mapping[str, Workspace], options: Options
    ) -> CurrentRuns:
        """Only reads. It is given its own workspaces alone, and finds their upstreams in `fleet`."""
