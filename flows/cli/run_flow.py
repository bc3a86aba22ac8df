"""How a command calls a flow, with the Prefect API and the signal handlers that this needs."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager
from importlib import import_module
from typing import Any, Literal, TypeVar

from flows.cli.server_outage import leave, server_answers, unless_server_is_gone
from flows.runtime.context import CommandContext, PreparedT, ReportT, started_by
from flows.server import Api, prefect_api, tune_client
from flows.server.internals import ended_by_exception, keep_sigterm_handler
from planwave.errors import PlanwaveError
from planwave.report.console import make_console
from planwave.report.terminal import print_lines
from planwave.rollout.signals import stopping_on_signals
from planwave.rollout.stop import Stop, Stopped, unless_stopped

T = TypeVar("T")

_UNRECORDED = "Prefect did not record the end of the flow run ({}). planwave's own records are whole."


def tell(text: str) -> None:
    print_lines([[text]], make_console(stderr=True))


@contextmanager
def prefect_for_command() -> Iterator[Api]:
    tune_client()
    # planwave prints what matters itself, and Prefect's lines would tear the live view.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    with prefect_api() as api:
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


async def run_flow(
    name: Literal["rollout", "cleanup"],
    parameters: Mapping[str, Any],
    preparing: AbstractAsyncContextManager[PreparedT],
    command: CommandContext[PreparedT, ReportT],
    api: Api,
    conclude: Callable[[ReportT], int],
) -> ReportT:
    """`conclude` prints a report and gives the exit code. It is called only to leave when the server is gone."""

    def conclude_alone() -> int:
        assert command.report is not None
        code = conclude(command.report)
        tell(_UNRECORDED.format("its server does not answer"))
        return code

    stop = command.stop
    async with AsyncExitStack() as stack:
        if command.loaded and command.loaded.uses_blocks:
            await unless_stopped(stop, api.ready())
        # The server boots, and bad input is refused, before the seconds that importing Prefect takes.
        command.prepared = await unless_stopped(stop, stack.enter_async_context(preparing))
        flow = getattr(import_module(f"flows.{name}_flow"), name)
        await unless_stopped(stop, api.ready())
        command.has_ui = api.ui_url is not None
        keep_sigterm_handler()
        with started_by(command):
            running = _trouble_with(flow(**parameters, return_state=True))
            trouble = await unless_server_is_gone(running, lambda: command.is_finished, conclude_alone)
        was_cancelled = stop.cancelled
    if command.error:
        raise command.error
    if command.report is None or not (command.is_finished or was_cancelled):
        raise Stopped("Cancelled.") if was_cancelled else PlanwaveError(f"Prefect could not run the flow: {trouble}")
    if trouble:
        if not await server_answers():
            leave(conclude_alone())
        tell(_UNRECORDED.format(trouble))
    return command.report


async def _trouble_with(run: Awaitable[Any]) -> str | None:
    """What went wrong around the flow, if anything. What happened in it reaches the command another way."""
    try:
        state = await run
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return str(state.message) if state.is_crashed() or ended_by_exception(state) else None
