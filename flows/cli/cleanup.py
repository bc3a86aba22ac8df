"""`cleanup` at the terminal."""

from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from flows.cli.arguments import options_from
from flows.cli.output import print_json
from flows.cli.run_flow import prefect_for_command, run_as_flow, run_stoppable, tell
from flows.runtime.blocks import PrefectBlocks
from planwave.cleanup.scope import prepare_cleanup
from planwave.cleanup.sweep import CleanupReport
from planwave.cleanup.views import HEADERS, table_rows
from planwave.exit_codes import EXIT_CANCELLED, EXIT_FAILED
from planwave.option_parsing import settings_from
from planwave.options import CleanupOptions
from planwave.prepare import load
from planwave.report.console import make_console
from planwave.report.prompt import can_prompt, confirm
from planwave.report.terminal import print_lines, print_table
from planwave.rollout.stopping.stop import Stop, unless_stopped


def clean_up(values: Mapping[str, Any], *, as_json: bool) -> int:
    options = settings_from(CleanupOptions, values)
    loaded, stop = load(options_from(values)), Stop()

    async def ask(found: CleanupReport) -> bool:
        _print_runs(found, stderr=True)
        return await unless_stopped(stop, confirm(f"End the {len(found.runs)} listed run(s)?"))

    async def prepare_and_run() -> CleanupReport:
        from flows.cleanup_flow import cleanup, run, supervised
        from flows.runtime.heartbeat import liveness_in_prefect

        async def body(hand_over: Callable[[CleanupReport], None]) -> Any:
            async with supervised(stop):
                state = await run(work, options, stop, ask if can_prompt() else None)
                hand_over(work.report)
            return state

        await unless_stopped(stop, api.ready())
        async with AsyncExitStack() as stack:
            preparing = prepare_cleanup(loaded, options, liveness_in_prefect, PrefectBlocks())
            work = await unless_stopped(stop, stack.enter_async_context(preparing))
            return await run_as_flow(cleanup, values, body, stop, conclude)

    conclude = partial(_conclude, stop=stop, as_json=as_json)
    with prefect_for_command() as api:
        return conclude(run_stoppable(prepare_and_run, stop))


def _conclude(report: CleanupReport, *, stop: Stop, as_json: bool) -> int:
    if as_json:
        print_json(report.model_dump(mode="json"))
    else:
        _print_runs(report, stderr=False)
    for text in (*report.warnings, *report.advice):
        tell(text)
    return EXIT_CANCELLED if stop.cancelled else EXIT_FAILED if report.left_going else 0


def _print_runs(report: CleanupReport, *, stderr: bool) -> None:
    console = make_console(stderr)
    if rows := table_rows(report):
        print_table(HEADERS, rows, console)
    print_lines([[f"{report.headline}."]], console)
