"""Keeps requests under a server's rate limit."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class RateLimiter:
    """At most `limit` requests in any `window` seconds, first come first served.

    A request keeps its place until one window after its reply. So the server sees no more than the limit even when
    a busy event loop or network bunches requests up, and whether its own window is fixed or sliding.
    """

    def __init__(self, limit: int, window: float) -> None:
        self.per_second = limit / window
        self._window = window
        self._places = asyncio.Semaphore(limit)
        self._paused_until = 0.0

    @classmethod
    def at_rate(cls, per_second: float) -> "RateLimiter":
        limit = max(1, int(per_second))
        return cls(limit, limit / per_second)

    def pause(self, seconds: float) -> None:
        """Somebody else has used up the budget that we share."""
        self._paused_until = max(self._paused_until, asyncio.get_running_loop().time() + seconds)

    @asynccontextmanager
    async def place(self) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()
        await self._places.acquire()
        try:
            while (remaining := self._paused_until - loop.time()) > 0:
                await asyncio.sleep(remaining)
            yield
        finally:
            loop.call_later(self._window, self._places.release)
