"""Wait for a condition, never for a time."""

import asyncio
import inspect
import time


def wait_until(condition, what="the condition", timeout=120):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


async def eventually(condition, what="the condition", timeout=120):
    """The condition may be a coroutine function."""
    deadline = time.monotonic() + timeout
    while True:
        result = condition()
        if result := (await result if inspect.isawaitable(result) else result):
            return result
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        await asyncio.sleep(0.02)
