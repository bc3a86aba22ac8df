"""`plan`, `apply`, `destroy`, `drift`, `resume` and `promote`."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path
from typing import Any

from flows.cli.arguments import options_from, overrides_from
from flows.cli.flags import Display
from flows.cli.output import print_json, print_report
from flows.cli.run_flow import prefect_for_command, prefect_if, run_as_flow, run_stoppable, tell
from flows.pool.across_machines import across_machines
from flows.runtime.blocks import PrefectBlocks
from flows.server import Api, configured_api_url
from flows.server.discovery import find_published
from flows.server.internals import is_prefect_loaded
from planwave.errors import BadInput
from planwave.fleet_diff.review import NO_DIFF, fleet_diff
from planwave.fleet_file.home import Home, home_of
from planwave.model.report import Report, Status
from planwave.option_parsing import settings_from
from planwave.options import Approval, Options, Reporting, RunArguments
from planwave.prepare import LoadedFleet, PreparedRollout, connect_to, load, prepare
from planwave.promotion.steps import Promotion, begin
from planwave.record.history import find_meant
from planwave.record.meant_rollout import nothing_to_resume, to_resume
from planwave.record.rollouts import Journal, is_rollout_id
from planwave.report.console import make_console
from planwave.report.exit_code import exit_code
from planwave.report.files import check_report_paths, write_reports
from planwave.report.live import Verbosity, watch
from planwave.report.prompt import TerminalApprover, can_prompt
from planwave.report.terminal import print_lines, print_summary
from planwave.rollout.hooks import Hooks
from planwave.rollout.start import recorded_flags, recorded_overrides
from planwave.rollout.stopping.stop import unless_stopped
from planwave.vocabulary import Confirmer, Operation


def start(values: Mapping[str, Any], display: Display) -> int:
    return _run(load(options_from(values), overrides_from(values)), None, display)


def resume(
    rollout_id: str | None, fleet: Path, organization: str | None, values: Mapping[str, Any], display: Display
) -> int:
    home, approval = home_of(fleet), settings_from(Approval, values)
    reporting = settings_from(Reporting, values)
    if rollout_id and is_rollout_id(rollout_id) and not (journal := Journal(home, rollout_id)).exists:
        where = load(options_from({"fleet": fleet, "organization": organization}))
        flags = asyncio.run(_flags_from_markers(where, rollout_id))
        journal.note_flags_lost()
        return _run(load(Options.layered(flags, approval, reporting)), journal, display)
    journal = find_meant(home, rollout_id, "resume", to_resume)
    journal.refuse_if_alive(tell)
    header = journal.header()
    if header.status is Status.SUCCEEDED:
        tell(nothing_to_resume(journal.id))
        check_report_paths(display.report or ())
        return _conclude(journal.report(), home, display, reporting.no_diffs or bool(header.flags.get("no_diffs")))
    anew = approval if header.operation.applies else Approval(force=approval.force)
    flags = Options.layered(recorded_flags(header, anew), settings_from(RunArguments, values), reporting)
    return _run(load(flags, recorded_overrides(journal)), journal, display)


def verbosity_of(display: Display) -> Verbosity:
    return Verbosity.QUIET if display.quiet else Verbosity.VERBOSE if display.verbose else Verbosity.NORMAL


def _run(loaded: LoadedFleet, journal: Journal | None, display: Display) -> int:
    config = loaded.config
    # Workers cannot reach a private server.
    pools = across_machines if is_prefect_loaded() or configured_api_url() or find_published() else None
    preparing = prepare(loaded, journal, can_ask=can_prompt(), blocks=PrefectBlocks(), pools=pools)
    check_report_paths(display.report or ())
    with prefect_for_command() as api, ExitStack() as screen:
        view = screen.enter_context(watch(verbosity_of(display)))
        hooks = Hooks(observer=view, approver=TerminalApprover(view))

        def conclude(report: Report) -> int:
            screen.close()
            return _conclude(report, config.home, display, config.flags.no_diffs)

        async def prepare_and_run() -> Report:
            async with AsyncExitStack() as stack:
                if loaded.uses_blocks:
                    await unless_stopped(hooks.stop, api.ready())
                prepared = await unless_stopped(hooks.stop, stack.enter_async_context(preparing))
                return await run_in_a_flow(prepared, journal, hooks, api, conclude)

        return conclude(run_stoppable(prepare_and_run, hooks.stop, lambda text: hooks.say(text, logging.WARNING)))


async def run_in_a_flow(
    prepared: PreparedRollout, resumed: Journal | None, hooks: Hooks, api: Api, conclude: Callable[[Report], int]
) -> Report:
    # Only now: the server has been booting, and bad input is refused, before the seconds that importing Prefect takes.
    import prefect.flow_engine  # noqa: F401  (or it would load after the wait for the server)

    from flows.rollout_flow import rollout, run
    from flows.runtime.run_journal import journal_of
    from flows.runtime.states import final_state
    from flows.runtime.supervisor import supervised

    config = prepared.spec.config

    async def body(hand_over: Callable[[Report], None]) -> Any:
        async with supervised(hooks, has_ui=api.ui_url is not None) as supervisor:
            journal = resumed or journal_of(supervisor.flow_run, config)
            report = await run(prepared, journal, supervisor, ran_before=resumed is not None)
            hand_over(report)
            api.expect(supervisor.flow_run.id, supervisor.task_runs)
        return final_state(report, returns_report=False)

    await unless_stopped(hooks.stop, api.ready())
    parameters = config.flags.model_dump(mode="json", exclude_unset=True)
    return await run_as_flow(rollout, parameters, body, hooks.stop, conclude)


def _conclude(report: Report, home: Home, display: Display, no_diffs: bool) -> int:
    journal = Journal(home, report.rollout_id)
    print_report(report, journal, display.report or (), as_json=display.json, no_diffs=no_diffs)
    return exit_code(report, detailed=display.detailed_exitcode)


async def _flags_from_markers(where: LoadedFleet, rollout_id: str) -> Options:
    async with prefect_if(where.uses_blocks), connect_to(where, PrefectBlocks()) as opened:
        found = [run for backend in opened.backends.values() for run in await backend.unfinished_runs()]
    runs = [run for run in found if run.marker and run.marker.rollout_id == rollout_id]
    if not runs:
        raise BadInput(
            f"{where.config.home} has no rollout {rollout_id}, and no unfinished HCP Terraform run carries its marker. "
            "Check the id with `planwave status --all`, or pass --fleet or --organization."
            + ("" if all(run.has_message for run in found) else " Some runs have no message, which OTF never keeps.")
        )
    tell(
        f"The records of {rollout_id} are not here, so only its {len(runs)} unfinished run(s) are resumed. "
        "Start a new rollout for the rest."
    )
    only_plans = all(run.marker and run.marker.confirmer is Confirmer.NOBODY for run in runs)
    operation = Operation.PLAN if only_plans else Operation.DESTROY if runs[0].is_destroy else Operation.APPLY
    names = tuple(dict.fromkeys(run.workspace.name for run in runs))
    # Its variables and targets are lost with its records, so a new attempt would not be the same run.
    return where.config.flags.model_copy(update={"operation": operation, "select": names, "retries": 0})


def promote(values: Mapping[str, Any], display: Display) -> int:
    """A call with nothing to do starts no Prefect."""
    loaded = load(options_from(values), overrides_from(values))
    check_report_paths(display.report or ())

    async def choose() -> Promotion:
        async with prefect_if(loaded.uses_blocks):
            return await begin(loaded, PrefectBlocks(), can_ask=can_prompt())

    promotion = asyncio.run(choose())
    if not promotion.has_work:
        return _conclude_promotion(promotion, display)
    with prefect_for_command() as api, ExitStack() as screen:
        view = screen.enter_context(watch(verbosity_of(display)))
        hooks = Hooks(observer=view, approver=TerminalApprover(view))

        def conclude(promotion: Promotion) -> int:
            screen.close()
            return _conclude_promotion(promotion, display)

        def warn(text: str) -> None:
            hooks.say(text, logging.WARNING)

        return conclude(run_stoppable(lambda: _promote_in_a_flow(promotion, hooks, api, conclude), hooks.stop, warn))


async def _promote_in_a_flow(
    promotion: Promotion, hooks: Hooks, api: Api, conclude: Callable[[Promotion], int]
) -> Promotion:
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


def _conclude_promotion(promotion: Promotion, display: Display) -> int:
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
