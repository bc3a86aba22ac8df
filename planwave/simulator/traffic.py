"""Requests as a stream: the record of them, the rate limits on them, and the faults scripted for them."""

import json
import re
from collections import Counter, defaultdict, deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from planwave.simulator.settings import Settings

_RUN_LIST = re.compile(r"(workspaces|organizations)/([^/]+)/runs(/queue)?")


@dataclass(slots=True)
class Fault:
    """Spoil requests whose path beneath the API base matches `path` in full. Two more paths are `log` and `upload`."""

    method: str
    path: str
    # None drops the connection.
    status: int | None = 502
    # None is for ever.
    times: int | None = 1
    skip: int = 0
    # The request takes effect, and only its reply is spoiled.
    after_effect: bool = False
    # Seconds before the spoiled reply.
    delay: float = 0.0
    # The wait that a 429 asks for.
    reset: float = 0.1
    hits: int = 0


@dataclass(slots=True)
class Exchange:
    method: str
    # Beneath the API base; on the archive host, the kind of object.
    path: str
    query: dict[str, str]
    headers: dict[str, str] = field(repr=False)
    body: bytes
    at: float
    # None if the connection was dropped.
    status: int | None = None

    @property
    def json(self) -> Any:
        return json.loads(self.body) if self.body else None


@dataclass(frozen=True, slots=True)
class RateLimitStatus:
    limit: int
    remaining: int
    reset: float
    granted: bool


class Traffic:
    def __init__(self, settings: Settings, keep_requests: bool) -> None:
        self.settings = settings
        self.faults: list[Fault] = []
        self.api: deque[Exchange] = deque(maxlen=None if keep_requests else 0)
        self.archive: deque[Exchange] = deque(maxlen=None if keep_requests else 0)
        self.totals: Counter[str] = Counter()
        self.by_route: Counter[str] = Counter()
        self.token_reached_archive = False
        self._granted: defaultdict[Hashable, deque[float]] = defaultdict(deque)

    def fault_for(self, exchange: Exchange) -> Fault | None:
        for fault in self.faults:
            if fault.method not in ("*", exchange.method) or not re.fullmatch(fault.path, exchange.path):
                continue
            if fault.skip:
                fault.skip -= 1
            elif fault.times is None or fault.hits < fault.times:
                fault.hits += 1
                return fault
        return None

    def admit(self, user: str, exchange: Exchange) -> RateLimitStatus | None:
        """Spend from each limit that applies, and report the last one that was asked."""
        settings, allowance = self.settings, None
        if settings.requests_per_second is not None:
            allowance = self._spend(user, settings.requests_per_second, 1, exchange.at)
            if not allowance.granted:
                return allowance
        listing = _RUN_LIST.fullmatch(exchange.path)
        if (
            listing
            and settings.run_lists_per_minute is not None
            and (not listing[3] or settings.queue_counts_as_run_list)
        ):
            scope = {"user": "", "endpoint": listing[1], "workspace": listing[2]}[settings.run_list_bucket]
            return self._spend((user, scope), settings.run_lists_per_minute, 60, exchange.at)
        return allowance

    def _spend(self, bucket: Hashable, limit: int, window: float, now: float) -> RateLimitStatus:
        expiries = self._granted[bucket]
        while expiries and expiries[0] <= now:
            expiries.popleft()
        if granted := len(expiries) < limit:
            expiries.append(window + (now - now % window if self.settings.rate_window == "fixed" else now))
        return RateLimitStatus(limit, max(0, limit - len(expiries)), expiries[0] - now if expiries else window, granted)
