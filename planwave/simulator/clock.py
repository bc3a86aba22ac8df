"""Time as the simulator sees it: seconds since the epoch, from a function that can be replaced."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

Clock = Callable[[], float]


def real_clock() -> Clock:
    """Wall time that never steps back."""
    offset = time.time() - time.monotonic()
    return lambda: offset + time.monotonic()


@dataclass
class FakeClock:
    now: float = 1_800_000_000.0

    def __call__(self) -> float:
        return self.now

    def advance(self, seconds: float) -> None:
        self.now += seconds


def timestamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def short_timestamp(moment: float) -> str:
    """The service's other format, which it uses in `status-timestamps`."""
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="seconds")
