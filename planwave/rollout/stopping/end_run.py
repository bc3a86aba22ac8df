"""Ends a run and waits, within limits, until it is over."""

import asyncio
import logging
import math
import time
from collections.abc import Callable

from planwave.model.backend import ApplyStatus, Backend, Run, StopLevel
from planwave.rollout.stopping.stop import Stop

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0


async def end_run(
    backend: Backend,
    run: Run,
    stop_level: StopLevel,
    stop: Stop,
    *,
    grace: float,
    force: bool = False,
    assumed: ApplyStatus = ApplyStatus.UNCONFIRMED,
    on_told: Callable[[], None] = lambda: None,
) -> ApplyStatus:
    """Returns the last status seen, or `assumed` if the backend never answered. The first try is never abandoned.

    A discard that finds the run confirmed returns at once, as the apply is not ours to end.
    """
    apply_status, pause, complained = assumed, _FIRST_PAUSE, False
    grace_ends = time.monotonic() + grace
    while True:
        try:
            apply_status = await backend.stop(run, stop_level)
            if not apply_status.is_going or (apply_status is ApplyStatus.APPLYING and stop_level is StopLevel.DISCARD):
                return apply_status
        except Exception as error:  # whatever it is, it must not keep the other runs from being ended
            if not complained:
                run.say(f"Cannot end the run yet: {error}", logging.WARNING)
            complained = True
        on_told()
        now = time.monotonic()
        may_kill = stop_level is StopLevel.INTERRUPT or (
            stop_level is StopLevel.DISCARD and apply_status is ApplyStatus.UNCONFIRMED
        )
        if may_kill and now >= min(stop.kill_at, grace_ends if force else math.inf):
            run.say("The run has not stopped, so it is being forced to.", logging.WARNING)
            stop_level, grace_ends = StopLevel.KILL, now + max(grace, 60.0)
        elif now >= min(grace_ends, stop.give_up_at):
            return apply_status
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, _LONGEST_PAUSE)
