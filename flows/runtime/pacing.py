"""Keeps a rollout within its Prefect API's rate limits. Nothing here waits unless the API has some."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

import httpx
from prefect.settings import get_current_settings

from flows.server.cloud_limits import STARTER, stated_limits
from flows.server.internals import intercept_sending, queued_records
from planwave.rollout.stop import Stop
from tasks.budget import current_budget

_BACKLOG_SECONDS = 5.0
_PATIENCE_SECONDS = 600.0  # with an API that keeps refusing
_DEFAULT_BACK_OFF, _SHORTEST_BACK_OFF, _LONGEST_BACK_OFF = 5.0, 0.1, 120.0


def is_prefect_cloud() -> bool:
    settings = get_current_settings()
    return (settings.api.url or "").startswith(settings.cloud.api_url)


def pace_prefects_client() -> None:
    if limits := stated_limits() or (STARTER if is_prefect_cloud() else None):
        current_budget().limit_to(*limits)
    intercept_sending(_send_request, _send_logs, _before_event)


async def wait_for_backlog(stop: Stop) -> None:
    """Before a workspace starts. Otherwise the UI would fall ever further behind, and the queues fill the memory."""
    budget, deadline = current_budget(), time.monotonic() + _PATIENCE_SECONDS
    while budget.is_limited and not stop.reason and time.monotonic() < deadline:
        if queued_records() + budget.records_in_hand <= _BACKLOG_SECONDS * budget.records.per_second:
            return
        await asyncio.sleep(0.25)


async def _send_request(request: httpx.Request, send: Callable[[], Awaitable[httpx.Response]]) -> httpx.Response:
    """A 429 holds back every sender, and does not use up Prefect's five retries, after which it would drop logs."""
    budget, deadline = current_budget(), time.monotonic() + _PATIENCE_SECONDS
    while True:
        await budget.requests.take()
        response = await send()
        if response.status_code != httpx.codes.TOO_MANY_REQUESTS or time.monotonic() > deadline:
            return response
        await response.aclose()
        if not budget.is_limited and stated_limits() is None:
            budget.limit_to(*STARTER)
        refused = budget.records if request.url.path.endswith("/logs/") else budget.requests
        refused.back_off(_retry_after(response))
        await refused.take(0)


async def _send_logs(records: Sequence[bytes], send: Callable[[Sequence[bytes]], Awaitable[None]]) -> None:
    budget = current_budget()
    budget.records_in_hand += len(records)
    try:
        while records:
            size = math.ceil(min(len(records), budget.records.per_second / 2))
            await budget.records.take(size)
            await send(records[:size])
            budget.records_in_hand -= size
            records = records[size:]
    finally:
        budget.records_in_hand -= len(records)


async def _before_event() -> None:
    await current_budget().records.take()


def _retry_after(response: httpx.Response) -> float:
    with suppress(KeyError, ValueError):
        return max(_SHORTEST_BACK_OFF, min(_LONGEST_BACK_OFF, float(response.headers["Retry-After"])))
    return _DEFAULT_BACK_OFF
