"""How many log records and events this process may send to a Prefect API. Prefect Cloud counts them together."""

import asyncio
import math
import time

from prefect.settings import get_current_settings

from planwave.rollout.stopping.stop import Stop

# The rest is left for the UI, workers and `serve`, which count against the same account.
_SHARE = 0.8
_BURST_SECONDS = 1.0
_POLL_SECONDS = 0.25


class Budget:
    """Unlimited until told otherwise. What has begun spends freely, and what would begin waits for that."""

    def __init__(self) -> None:
        self.per_second = math.inf
        self.waiting_batches = 0  # of log lines, each of which will be a record
        self._spent_until = -math.inf

    @property
    def is_limited(self) -> bool:
        return self.per_second < math.inf

    def limit_to(self, records_per_minute: float) -> None:
        self.per_second = _SHARE * records_per_minute / 60

    def spend(self, records: int) -> None:
        self._spent_until = max(self._spent_until, time.monotonic()) + records / self.per_second

    async def take(self, records: int, stop: Stop) -> None:
        while not stop.reason and (wait := self._spent_until - _BURST_SECONDS - time.monotonic()) > 0:
            await asyncio.sleep(min(wait, _POLL_SECONDS))
        self.spend(records)


_budgets: dict[str | None, Budget] = {}


def current_budget() -> Budget:
    """It outlasts a flow run, as the API's count does."""
    return _budgets.setdefault(get_current_settings().api.url, Budget())
