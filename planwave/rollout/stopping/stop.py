"""A request to stop, as a flag that ordinary code reads. It is never an exception thrown into that code."""

import asyncio
import math
import time
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from planwave.errors import PlanwaveError

# Prefect and Kubernetes both kill a process 30 s after asking it to stop, and the report is still to be written.
HURRIED_SECONDS = 20.0
_FORCE_AFTER = 10.0


class Stop:
    """Requests only ever add up: a later one can make a stop harsher, never milder."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self.cancelled = False  # somebody asked for it, as opposed to a spent budget or a full disk
        self.is_only_paused = False
        self.interrupts_applies = False
        self.interrupt_at = -math.inf  # until then, whoever sent us SIGTERM may be on the way to the engines
        self.give_up_at = math.inf
        self.kill_at = math.inf
        self._listeners: set[asyncio.Event] = set()

    def halt(self, reason: str) -> None:
        """Start nothing more and discard unconfirmed plans. Running applies finish."""
        self.reason = self.reason or reason
        self._wake()

    def pause(self, reason: str) -> None:
        """Like a drain, but a rollout with nothing left to hold back ends as if nobody had asked."""
        is_first = self.reason is None or self.is_only_paused
        self.cancel(reason, drain=True)
        self.is_only_paused = is_first

    def cancel(self, reason: str, *, drain: bool = False, force: bool = False, hurry: bool = False) -> None:
        now = time.monotonic()
        if not self.cancelled:
            self.reason, self.cancelled = reason, True
        self.is_only_paused = False
        self.interrupts_applies |= not drain
        if force:
            self.kill_at = min(self.kill_at, now + _FORCE_AFTER)
        if hurry:
            self.give_up_at = min(self.give_up_at, now + HURRIED_SECONDS)
        self._wake()

    @contextmanager
    def waking(self, event: asyncio.Event) -> Iterator[None]:
        self._listeners.add(event)
        try:
            yield
        finally:
            self._listeners.discard(event)

    def _wake(self) -> None:
        for event in self._listeners:
            event.set()


T = TypeVar("T")


class Stopped(PlanwaveError):
    """Cancelled before anything was started."""


async def unless_stopped(stop: Stop, work: Awaitable[T]) -> T:
    """Only a cancel cuts the work short: a rollout that has halted by itself still has its report to give.

    Stays in the caller's task, so the work may enter context managers that the caller leaves.
    """
    asked = asyncio.Event()
    try:
        async with asyncio.timeout(None) as limit:

            async def cut_short() -> None:
                while not stop.cancelled:
                    await asked.wait()
                    asked.clear()
                limit.reschedule(0)

            with stop.waking(asked):
                cutting = asyncio.create_task(cut_short())
                try:
                    return await work
                finally:
                    cutting.cancel()
    except TimeoutError:
        if not stop.cancelled:
            raise
        raise Stopped("Cancelled. Nothing was started.") from None
