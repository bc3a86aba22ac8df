"""For waits outside any workspace, which a stop may simply cut short."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from planwave.errors import PlanwaveError
from planwave.rollout.stop import Stop

T = TypeVar("T")


class Stopped(PlanwaveError):
    """Cancelled before anything was started."""


async def unless_stopped(stop: Stop, work: Awaitable[T]) -> T:
    """Stays in the caller's task, so the work may enter context managers that the caller leaves."""
    asked = asyncio.Event()
    if stop.cancelled:
        asked.set()
    try:
        async with asyncio.timeout(None) as limit:

            async def cut_short() -> None:
                await asked.wait()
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
