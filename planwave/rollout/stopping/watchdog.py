"""Runs a wait while watching the stop, the clocks and silence."""

import asyncio
import math
import random
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from planwave.errors import RunEnded
from planwave.model.backend import StopLevel
from planwave.options import Limits
from planwave.rollout.recorder import WorkspaceRecorder
from planwave.rollout.stopping.stop import Stop
from planwave.system.concurrency import meanwhile
from planwave.vocabulary import Outcome, Phase
from planwave.wording.durations import format_duration

T = TypeVar("T")

_CLOCKS = {
    Phase.QUEUED: "queue",
    Phase.PREPARING: "plan",
    Phase.PLANNING: "plan",
    Phase.AWAITING_APPROVAL: "approval",
    Phase.APPLYING: "apply",
}


class Interrupted(RunEnded):
    """We broke off the wait; the run itself may well be going on."""

    def __init__(self, reason: str, outcome: Outcome, stop_level: StopLevel) -> None:
        super().__init__(reason, outcome=outcome)
        self.stop_level = stop_level


class Watchdog:
    def __init__(self, recorder: WorkspaceRecorder, limits: Limits, stop: Stop) -> None:
        self._recorder = recorder
        self._limits = limits
        self._stop = stop

    async def watch(self, start: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Raises `Interrupted` instead of starting the work, or after cancelling it."""
        self.raise_if_due()
        changed = self._recorder.changed
        async with meanwhile(start()) as work:
            work.add_done_callback(lambda _: changed.set())
            with self._stop.waking(changed):
                while not work.done():
                    seconds = min(self.raise_if_due(), self._check_for_stall())
                    changed.clear()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(None if math.isinf(seconds) else seconds):
                            await changed.wait()
            return work.result()

    def raise_if_stopped(self) -> None:
        if reason := (stop := self._stop).reason:
            stop_level = StopLevel.INTERRUPT if stop.interrupts_applies else StopLevel.DISCARD
            raise Interrupted(reason, Outcome.CANCELLED if stop.cancelled else Outcome.SKIPPED, stop_level)

    def raise_if_due(self) -> float:
        """Returns the seconds left on the clock that is running."""
        recorder, stop = self._recorder, self._stop
        confirmed = recorder.is_confirmed
        if stop.interrupts_applies or not confirmed:
            self.raise_if_stopped()
        if (clock := _CLOCKS.get(recorder.row.phase)) is None:
            return math.inf
        limit: float = getattr(self._limits, f"{clock}_timeout")
        left = limit - sum(recorder.seconds_in(phase) for phase, name in _CLOCKS.items() if name == clock)
        if left > 0:
            return left
        reason = f"{clock} timeout: still {recorder.row.phase.replace('_', ' ')} after {format_duration(limit)}"
        if recorder.row.waiting_for:
            reason += f", waiting for {recorder.row.waiting_for}"
        outcome = Outcome.HELD if clock == "approval" else Outcome.FAILED
        raise Interrupted(reason, outcome, StopLevel.INTERRUPT if confirmed else StopLevel.DISCARD)

    def _check_for_stall(self) -> float:
        """Returns the seconds until it needs another look."""
        recorder, limit = self._recorder, self._limits.stall_after
        if _CLOCKS.get(recorder.row.phase) in (None, "approval") or not limit:
            return math.inf
        left = recorder.quiet_since + limit - time.monotonic()
        if left > 0:
            return left
        recorder.flag_stall(f"No output for {format_duration(limit)} while {recorder.row.phase}. It may be stuck.")
        return math.inf


def backoff(retry: int, limits: Limits, chance: random.Random) -> float:
    """Seconds before the given retry, counted from 1: doubling, with jitter, between the minimum and the maximum."""
    ceiling = min(limits.backoff_min * 2.0**retry, max(limits.backoff_max, limits.backoff_min))
    return chance.uniform(max(limits.backoff_min, ceiling / 2), ceiling)
