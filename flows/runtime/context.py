"""What the command line hands to a flow beside its parameters, which Prefect stores in clear."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from flows.runtime.prepare import LoadedFleet
from planwave.errors import PlanwaveError
from planwave.journal.rollouts import Journal
from planwave.rollout.stop import Stop
from planwave.ui import Approver, Observer

PreparedT = TypeVar("PreparedT")
ReportT = TypeVar("ReportT")


@dataclass
class CommandContext(Generic[PreparedT, ReportT]):
    """A flow that no command started gets an empty one."""

    # A command takes a flow's first steps itself, to refuse bad input before it imports Prefect. The flow goes on from
    # there: its parameters then record what the command parsed, and are not parsed again.
    loaded: LoadedFleet | None = None
    prepared: PreparedT | None = None
    journal: Journal | None = None  # of the rollout to continue
    observer: Observer = field(default_factory=Observer)
    approver: Approver | None = None
    confirm_cleanup: Callable[[ReportT], Awaitable[bool]] | None = None
    stop: Stop = field(default_factory=Stop)
    has_ui: bool = True
    # Filled in by the flow, so that the command has them even if Prefect's server has gone.
    report: ReportT | None = None
    is_finished: bool = False  # only Prefect's own records remain to be written
    error: PlanwaveError | None = None
    flow_run_id: str | None = None
    task_runs: int = 0


_current: ContextVar[CommandContext[Any, Any]] = ContextVar("command")


def current_command() -> CommandContext[Any, Any]:
    return _current.get(None) or CommandContext()


@contextmanager
def started_by(command: CommandContext[Any, Any]) -> Iterator[None]:
    token = _current.set(command)
    try:
        yield
    finally:
        _current.reset(token)
