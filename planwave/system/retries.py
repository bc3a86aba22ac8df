"""Asks again after a pause: when a call fails, or until its answer is the one awaited."""

import math
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from tenacity import (
    AsyncRetrying,
    retry_if_exception_type,
    retry_if_result,
    stop_after_attempt,
    wait_chain,
    wait_exponential,
    wait_fixed,
)

T = TypeVar("T")


async def retried(call: Callable[[], Awaitable[T]], fault: type[Exception], pauses: Sequence[float]) -> T:
    """Raises the fault that follows the last pause."""
    wait, stop = wait_chain(*map(wait_fixed, pauses)), stop_after_attempt(len(pauses) + 1)
    return await _run(AsyncRetrying(retry=retry_if_exception_type(fault), wait=wait, stop=stop, reraise=True), call)


async def polled(
    read: Callable[[], Awaitable[T]],
    until: Callable[[T], bool],
    *,
    first_pause: float,
    growth: float = 2,
    longest_pause: float = math.inf,
    deadline: float = math.inf,
) -> T:
    """The first answer that satisfies `until`, or else the one at the deadline, which is by `time.monotonic`."""
    pause = wait_exponential(first_pause, longest_pause, growth)
    policy = AsyncRetrying(
        retry=retry_if_result(lambda answer: not until(answer) and time.monotonic() < deadline),
        wait=lambda state: min(pause(state), deadline - time.monotonic()),
    )
    return await _run(policy, read)


async def _run(policy: AsyncRetrying, call: Callable[[], Awaitable[T]]) -> T:
    async def attempt() -> T:  # tenacity awaits only a coroutine function, which a lambda is not
        return await call()

    return await policy(attempt)
