"""Ends the command when its work is done and Prefect's server is gone. Prefect's client would retry for minutes."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NoReturn, TypeVar

T = TypeVar("T")

_PAUSE, _ANSWER_LIMIT, _MOST_SILENCES = 2.0, 5.0, 4


async def unless_server_is_gone(flow: Awaitable[T], is_over: Callable[[], bool], conclude: Callable[[], int]) -> T:
    """`conclude` prints the result and gives the exit code. It is called only to leave the process there and then."""
    running, silences = asyncio.ensure_future(flow), 0
    while not (await asyncio.wait([running], timeout=_PAUSE))[0]:
        silences = silences + 1 if is_over() and not await server_answers() else 0
        if silences == _MOST_SILENCES:
            leave(conclude())
    return running.result()


async def server_answers() -> bool:
    import httpx
    from prefect.client.orchestration import get_client
    from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings

    with suppress(Exception), temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}):
        async with asyncio.timeout(_ANSWER_LIMIT), get_client() as client:
            error = await client.api_healthcheck()
            return error is None or (isinstance(error, httpx.HTTPStatusError) and error.response.status_code == 429)
    return False


def leave(code: int) -> NoReturn:
    """Without Prefect's exit handlers, which wait to send its logs and events."""
    from flows.cli.app import deliver

    os._exit(deliver(code))
