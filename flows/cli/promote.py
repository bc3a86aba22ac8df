"""`promote`. A call with nothing to do starts no Prefect."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

from flows.cli.arguments import options_from, overrides_from
from flows.cli.flags import Display
from flows.cli.output import print_json
from flows.cli.rollout import verbosity_of
from flows.cli.run_flow import prefect_for_command, prefect_if, run_as_flow, run_stoppable
from flows.runtime.blocks import PrefectBlocks
from flows.server import Api
from planwave.fleet_diff.review import NO_DIFF, fleet_diff
from planwave.prepare import load
from planwave.promotion.steps import Promotion, begin
from planwave.record.rollouts import Journal
from planwave.report.console import make_console
from planwave.report.exit_code import exit_code
from planwave.report.files import check_report_paths, write_reports
from planwave.report.live import watch
from planwave.report.prompt import TerminalApprover, can_prompt
from planwave.report.terminal import print_lines, print_summary
from planwave.rollout.hooks import Hooks
from planwave.rollout.stopping.stop import unless_stopped


def promote(values: Mapping[str, Any], display: Display) -> int:
    loaded = load(options_from(values), overrides_from(values))
    check_report_paths(display.report or ())

    async def choose() -> Promotion:
        async with prefect_if(loaded.uses_blocks):
            return await begin(loaded, PrefectBlocks(), can_ask=can_prompt())

    promotion = asyncio.run(choose())
    if not promotion.has_work:
        return _conclude(promotion, display)
    with prefect_for_command() as api, ExitStack() as screen:
        view = screen.enter_context(watch(verbosity_of(display)))
        hooks = Hooks(observer=view, approver=TerminalApprover(view))

        def conclude(promotion: Promotion) -> int:
            screen.close()
            return _conclude(promotion, display)

        def warn(text: str) -> None:
            hooks.say(text, logging.WARNING)

        return conclude(run_stoppable(lambda: _in_a_flow(promotion, hooks, api, conclude), hooks.stop, warn))


async def _in_a_flow(promotion: Promotion, hooks: Hooks, api: Api, conclude: Callable[[Promotion], int]) -> Promotion:
    from flows.promote_flow import state_of, take_steps
    from flows.rollout_flow import rollout
    from flows.runtime.supervisor import supervised

    async def body(hand_over: Callable[[Promotion], None]) -> Any:
        async with supervised(hooks, has_ui=api.ui_url is not None) as supervisor:
            await take_steps(promotion, supervisor)
            hand_over(promotion)
            api.expect(supervisor.flow_run.id, supervisor.task_runs)
        return state_of(promotion)

    await unless_stopped(hooks.stop, api.ready())
    parameters = promotion.loaded.config.flags.model_dump(mode="json", exclude_unset=True)
    return await run_as_flow(rollout, parameters, body, hooks.stop, conclude)


def _conclude(promotion: Promotion, display: Display) -> int:
    report, config, console = promotion.report, promotion.loaded.config, make_console(stderr=display.json)
    ids = {row.name: each.rollout_id for each in promotion.reports for row in each.workspaces}
    diff = fleet_diff(
        report.workspaces,
        lambda name: Journal(config.home, ids[name]).changes_of(name),
        lambda name: Journal(config.home, ids[name]).diff_of(name),
    )
    try:
        write_reports(report, display.report or (), NO_DIFF if config.flags.no_diffs else diff)
    finally:
        if display.json:
            waves = [each.model_dump(mode="json") for each in promotion.look.choices]
            rollouts = [each.rollout_id for each in promotion.reports]
            print_json(report.model_dump(mode="json") | {"rollouts": rollouts, "waves": waves})
        for each in promotion.reports:
            if each.workspaces or each.reason:
                print_summary(each, console, Journal(config.home, each.rollout_id).fleet_diff(each.workspaces))
                print_lines([[]], console)
        print_lines([[str(each)] for each in promotion.look.choices], console)
    return exit_code(report)
