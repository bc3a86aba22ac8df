"""How a command calls a flow, with the Prefect API and the signal handlers that this needs."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import wraps
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from flows.cli.exiting import deliver
from flows.server import Api, prefect_api, tune_client
from flows.server.internals import ended_by_exception, keep_sigterm_handler, with_body
from planwave.errors import PlanwaveError
from planwave.report.console import make_console
from planwave.report.terminal import print_lines
from planwave.rollout.stopping.signals import stopping_on_signals
from planwave.rollout.stopping.stop import Stop, Stopped

if TYPE_CHECKING:
    from prefect import Flow
    from prefect.client.schemas.objects import State

T = TypeVar("T")

_PAUSE, _ANSWER_LIMIT, _MOST_SILENCES = 2.0, 5.0, 4
_UNRECORDED = "Prefect did not record the end of the flow run ({}). planwave's own records are whole."


def tell(text: str) -> None:
    print_lines([[text]], make_console(stderr=True))


@contextmanager
def prefect_for_command() -> Iterator[Api]:
    # planwave prints what matters itself, and Prefect's lines would tear the live view.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    with prefect_api() as api:
        tune_client(has_ui=api.source != "private")
        yield api


@asynccontextmanager
async def prefect_if(needed: object) -> AsyncIterator[None]:
    """For commands that need Prefect only to load a block."""
    if not needed:
        yield
        return
    with prefect_for_command() as api:
        await api.ready()
        yield


def run_stoppable(work: Callable[[], Awaitable[T]], stop: Stop, say: Callable[[str], None] = tell) -> T:
    async def guarded() -> T:
        with stopping_on_signals(stop, say):
            return await work()

    try:
        return asyncio.run(guarded())
    except Stopped as stopped:
        tell(str(stopped))
        raise KeyboardInterrupt from None


async def run_as_flow(
    public: "Flow[..., Any]",
    parameters: Mapping[str, Any],
    body: "Callable[[Callable[[T], None]], Awaitable[State[Any]]]",
    stop: Stop,
    conclude: Callable[[T], int],
) -> T:
    """Runs `body` in a flow run of the `public` flow, whose parameters are only recorded, for the UI and for a retry.

    `body` hands its result to the function that it is given, so that the command has it even if Prefect's server has
    gone. `conclude` prints a result and gives the exit code. It is called only to leave in that case.
    """
    from flows.runtime.states import refused

    results: list[T] = []
    errors: list[PlanwaveError] = []

    @wraps(public.fn)
    async def closure(*_: Any, **__: Any) -> "State[Any]":
        try:
            return await body(results.append)
        except PlanwaveError as error:
            errors.append(error)
            return refused(error)

    def leave() -> NoReturn:
        """Without Prefect's exit handlers, which wait to send its logs and events."""
        code = conclude(results[0])
        tell(_UNRECORDED.format("its server does not answer"))
        os._exit(deliver(code))

    flow = with_body(public, closure)
    keep_sigterm_handler()
    running, silences = asyncio.ensure_future(_trouble_with(flow(**parameters, return_state=True))), 0
    # Prefect's client would try for minutes to tell a dead server that the work is done.
    while not (await asyncio.wait([running], timeout=_PAUSE))[0]:
        silences = silences + 1 if results and not await _server_answers() else 0
        if silences == _MOST_SILENCES:
            leave()
    trouble = running.result()
    if errors:
        raise errors[0]
    if not results:
        raise Stopped("Cancelled.") if stop.cancelled else PlanwaveError(f"Prefect could not run the flow: {trouble}")
    if trouble:
        if not await _server_answers():
            leave()
        tell(_UNRECORDED.format(trouble))
    return results[0]


async def _trouble_with(run: Awaitable[Any]) -> str | None:
    """What went wrong around the flow, if anything. What happened in it reaches the command another way."""
    try:
        state = await run
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return str(state.message) if state.is_crashed() or ended_by_exception(state) else None


async def _server_answers() -> bool:
    import httpx
    from prefect.client.orchestration import get_client
    from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings

    with suppress(Exception), temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}):
        async with asyncio.timeout(_ANSWER_LIMIT), get_client() as client:
            error = await client.api_healthcheck()
            return error is None or (isinstance(error, httpx.HTTPStatusError) and error.response.status_code == 429)
    return False
