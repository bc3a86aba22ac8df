"""What the workspaces of one rollout share, and the places where a flow plugs in."""

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import methodcaller
from typing import TYPE_CHECKING, NamedTuple, Protocol

from planwave.backend import Backend, LogStream
from planwave.journal.claims import Claims
from planwave.journal.last_states import LastStates
from planwave.journal.rollouts import Journal
from planwave.journal.successes import Successes
from planwave.model import LogLine
from planwave.rollout.approvals import ApprovalQueue
from planwave.rollout.code_pin import CodePin
from planwave.rollout.cycles import Cycles
from planwave.rollout.late_order import LateOrder
from planwave.rollout.outputs import UpstreamOutputs
from planwave.rollout.recorder import WorkspaceRecorder
from planwave.rollout.slots import Slots
from planwave.rollout.spec import RolloutSpec
from planwave.rollout.stop import Stop
from planwave.rollout.wave_gate import WaveGate
from planwave.ui import Approver, Observer
from planwave.workspace import Workspace

if TYPE_CHECKING:
    from planwave.rollout.attempt import Attempt

Step = Callable[["Attempt"], Awaitable[None]]


class Steps(NamedTuple):
    """How the four steps are run, in their order. A flow gives each a Prefect task."""

    create: Step = methodcaller("create")
    await_plan: Step = methodcaller("await_plan")
    confirm: Step = methodcaller("confirm")
    await_apply: Step = methodcaller("await_apply")


class ConcurrencyLeases(Protocol):
    """A second lock on a workspace, for rollouts that share no disk."""

    async def try_acquire(self, workspace: Workspace) -> str | None:
        """None once we are in; else who is in the way."""

    async def release(self, workspace: Workspace) -> None:
        """Also called when we never got in."""


def _ignore(lines: Sequence[LogLine]) -> None: ...


@dataclass(frozen=True)
class Hooks:
    steps: Steps = field(default_factory=Steps)
    log: LogStream = _ignore  # the rollout's own log
    observer: Observer = field(default_factory=Observer)
    approver: Approver | None = None
    leases: ConcurrencyLeases | None = None
    stop: Stop = field(default_factory=Stop)

    def log_about(self, name: str) -> LogStream:
        """For what is said of a workspace between its steps."""

        def write(lines: Sequence[LogLine]) -> None:
            self.log([LogLine(f"{name}: {line.text}", line.level) for line in lines])

        return write

    def say(self, text: str, level: int = logging.INFO) -> None:
        line = LogLine(text, level)
        self.log([line])
        self.observer.said(line)


@dataclass(frozen=True)
class RolloutContext:
    spec: RolloutSpec
    backends: Mapping[str, Backend]
    journal: Journal
    hooks: Hooks
    claims: Claims
    successes: Successes
    last_states: LastStates
    upstream_outputs: UpstreamOutputs
    late_order: LateOrder
    cycles: Cycles
    pin: CodePin
    gate: WaveGate
    slots: Slots
    approvals: ApprovalQueue | None
    recorders: Mapping[str, WorkspaceRecorder]
    active: Mapping[str, object]  # by name, the workspaces that have started and not finished
    warn: Callable[[str], None]  # once, in the log and in the report
    runs_may_exist: bool  # an earlier process ran this rollout and left no journal
