"""Wait for a condition, never for a time."""

import asyncio
import inspect
import time


def _pauses(shortest, what, timeout):
    """They grow with the time waited, since each look takes CPU from the work that is awaited."""
    start = time.monotonic()
    while (waited := time.monotonic() - start) < timeout:
        yield min(max(shortest, waited / 20), 0.25)
    raise AssertionError(f"gave up waiting for {what}")


def wait_until(condition, what="the condition", timeout=120):
    pauses = _pauses(0.05, what, timeout)
    while not (result := condition()):
        time.sleep(next(pauses))
    return result


async def eventually(condition, what="the condition", timeout=120):
    """The condition may be a coroutine function."""
    pauses = _pauses(0.02, what, timeout)
    while True:
        result = condition()
        if result := (await result if inspect.isawaitable(result) else result):
            return result
        await asyncio.sleep(next(pauses))
