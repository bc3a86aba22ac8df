"""`plan`, `apply`, `destroy`, `drift` and `resume`."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from flows.cli.arguments import options_from, overrides_from
from flows.cli.flags import Display
from flows.cli.output import print_report
from flows.cli.run_flow import prefect_for_command, prefect_if, run_flow, run_stoppable, tell
from flows.runtime.context import CommandContext
from flows.runtime.prepare import LoadedFleet, PreparedRollout, connect_to, load, prepare, refuse_conflicts
from planwave.decisions.meant_rollout import to_resume
from planwave.decisions.outcomes import exit_code
from planwave.errors import BadInput
from planwave.fleet.home import home_of
from planwave.journal.history import find_meant
from planwave.journal.rollouts import Journal, is_rollout_id
from planwave.model import Confirmer, LogLine, Operation
from planwave.option_parsing import settings_from
from planwave.options import Approval, Options, Reporting, RunArguments
from planwave.report.files import check_report_paths
from planwave.report.live import Verbosity, watch
from planwave.report.model import Report, Status
from planwave.report.prompt import TerminalApprover, can_prompt
from planwave.rollout.start import recorded_flags, recorded_overrides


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
    journal.refuse_if_alive()
    header = journal.header()
    if header.status is Status.SUCCEEDED:
        tell(f"Rollout {journal.id} has succeeded. There is nothing to resume.")
        check_report_paths(display.report or ())
        return _conclude(journal.report(), home, display, reporting.no_diffs or bool(header.flags.get("no_diffs")))
    anew = approval if header.operation.applies else Approval(force=approval.force)
    flags = Options.layered(recorded_flags(header, anew), settings_from(RunArguments, values), reporting)
    return _run(load(flags, recorded_overrides(journal)), journal, display)


async def _flags_from_markers(where: LoadedFleet, rollout_id: str) -> Options:
    async with prefect_if(where.uses_blocks), connect_to(where) as opened:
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


def _run(loaded: LoadedFleet, journal: Journal | None, display: Display) -> int:
    refuse_conflicts(loaded, can_ask=can_prompt())
    check_report_paths(display.report or ())
    verbosity = Verbosity.QUIET if display.quiet else Verbosity.VERBOSE if display.verbose else Verbosity.NORMAL
    with prefect_for_command() as api:
        with ExitStack() as screen:
            view = screen.enter_context(watch(verbosity))
            command: CommandContext[PreparedRollout, Report] = CommandContext(
                loaded, journal=journal, observer=view, approver=TerminalApprover(view)
            )

            def conclude(report: Report) -> int:
                screen.close()
                return _conclude(report, loaded.config.home, display, loaded.config.flags.no_diffs)

            parameters = loaded.config.flags.model_dump(mode="json", exclude_unset=True)
            report = run_stoppable(
                lambda: run_flow("rollout", parameters, prepare(loaded, journal), command, api, conclude),
                command.stop,
                lambda text: view.said(LogLine(text, logging.WARNING)),
            )
        if command.flow_run_id:
            api.expect(command.flow_run_id, command.task_runs)
        return _conclude(report, loaded.config.home, display, loaded.config.flags.no_diffs)


def _conclude(report: Report, home: Path, display: Display, no_diffs: bool) -> int:
    journal = Journal(home, report.rollout_id)
    print_report(report, journal, display.report or (), as_json=display.json, no_diffs=no_diffs)
    return exit_code(report, detailed=display.detailed_exitcode)
