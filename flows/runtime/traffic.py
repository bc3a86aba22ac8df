"""Saves Prefect's client and its server the work that tells a reader nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from prefect.client.schemas.objects import TaskRun

from flows.runtime.pacing import is_prefect_cloud
from flows.server.internals import leave_out_pending_events, stretch_log_interval

_MANY_STEPS, _STRETCH = 3, 4.0

_is_step: ContextVar[bool] = ContextVar("is_step", default=False)
_running: set[object] = set()


@contextmanager
def with_less_traffic() -> Iterator[None]:
    """Around a step's task."""
    leave_out_pending_events(_is_pending_for_no_time)
    stretch_log_interval(_log_interval_factor)
    token = _is_step.set(True)
    _running.add(step := object())
    try:
        yield
    finally:
        _running.remove(step)
        _is_step.reset(token)


def _is_pending_for_no_time(task_run: TaskRun) -> bool:
    """A step runs at once. Whether Prefect Cloud does without the event is not known."""
    return _is_step.get() and not is_prefect_cloud()


def _log_interval_factor() -> float:
    """A request costs the server far more than a record, and nobody follows several workspaces line by line."""
    return _STRETCH if len(_running) >= _MANY_STEPS else 1.0
