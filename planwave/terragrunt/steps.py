"""A unit's plan and apply: Terragrunt does all that comes before and after, and the engine runs as for any module."""

import contextlib
from collections.abc import AsyncIterator

from planwave.backend import PlanRequest
from planwave.errors import RunEnded
from planwave.files import file_name_for, write_private
from planwave.model import Operation
from planwave.plan import Plan
from planwave.terragrunt.as_by_hand import as_for_command, refuse_unless_as_planned, unit_problem
from planwave.terragrunt.by_command import command_for
from planwave.terragrunt.call import TerragruntCall
from planwave.terragrunt.planned_files import note_planned_files
from planwave.terragrunt.preparation import APPLY_MARKER, UnitPreparer
from planwave.terragrunt.stop import is_planned, mark_planned
from planwave.terragrunt.target import UnitTarget
from planwave.terragrunt.working_folder import folder_with_errored_state
from planwave.tofu import failures
from planwave.tofu.apply import finish_apply, start_apply
from planwave.tofu.plan import finish_plan, start_plan
from planwave.tofu.process import ProcessStage
from planwave.tofu.run_dir import RunDirectory


def has_started(run_dir: RunDirectory, name: str) -> bool:
    return run_dir.has(name) and run_dir.command(name).status().stage is not ProcessStage.NOT_STARTED


def refuse_over_errored_state(unit: UnitPreparer) -> None:
    """Before Terragrunt starts, as it may clear its cache for a new version of the source."""
    if folder := folder_with_errored_state(unit.launch.folder, unit.home, unit.workspace.identity):
        raise RunEnded(failures.errored_state_reason(folder, unit.launch.by_hand))


async def upgrade_unit(unit: UnitPreparer, rollout_id: str) -> None:
    """Once for each rollout, so that a retry or a resume keeps its versions."""
    marker = unit.home / "data" / file_name_for(unit.workspace.identity) / "upgraded-by"
    if not (marker.exists() and marker.read_text() == rollout_id):
        refuse_over_errored_state(unit)
        await unit.init("init-upgrade", "-upgrade")
        write_private(marker, rollout_id.encode())


async def start_unit_plan(unit: UnitPreparer, request: PlanRequest, name: str = "plan") -> UnitTarget:
    run_dir = unit.run_dir
    run_dir.refuse_if_discarded()
    refuse_over_errored_state(unit)
    # With `-destroy`, Terragrunt upholds `prevent_destroy`.
    arguments = ["plan", *(["-destroy"] if request.operation is Operation.DESTROY else []), f"-out={run_dir.plan_file}"]
    async with unit.prepared(name, arguments, arguments[-1]) as handed:
        command, rendered = command_for(request.operation), await unit.rendered()
        if problem := unit_problem(unit.unit, rendered, request.operation):
            raise RunEnded(f"{problem}.")
        target = await as_for_command(unit, name, handed, rendered, request.operation)
        unit.note_place(name, rendered)
        note_planned_files(target, unit.unit, rendered, command, was_rehearsed=target is not handed)
        await start_plan(target, request, name=name)
    return target


async def finish_unit_plan(unit: UnitPreparer, request: PlanRequest) -> Plan:
    run_dir = unit.run_dir
    target, command = await unit.target("plan"), run_dir.command("plan")
    if (await command.follow()).code == 1 and failures.needs_init(command.errors):
        await unit.call("plan").follow()
        if not has_started(run_dir, "plan-again"):
            # Terragrunt does not notice every reason for one.
            await unit.init("init-again")
            await start_unit_plan(unit, request, "plan-again")
        target = await unit.target("plan-again")
    async with _with_hooks(unit.call(unit.last_plan)), unit.turn(unit.last_plan):
        plan = (await finish_plan(target, request)).plan
    mark_planned(run_dir)
    return plan


async def start_unit_apply(unit: UnitPreparer) -> None:
    run_dir = unit.run_dir

    def last_check() -> None:
        run_dir.refuse_if_discarded()
        refuse_over_errored_state(unit)
        if not (is_planned(run_dir) and run_dir.plan_file.exists()):
            raise RunEnded("There is no saved plan to apply.", retryable=True)

    if not has_started(run_dir, "apply"):
        # The engine applies the saved plan either way, but Terragrunt chooses the hooks by this word.
        planned = unit.call(unit.last_plan).engine_call
        command = "destroy" if planned and "-destroy" in planned.arguments else "apply"
        async with unit.prepared("apply", [command, "-auto-approve", APPLY_MARKER], APPLY_MARKER, last_check) as target:
            await refuse_unless_as_planned(unit, target, command)
            await start_apply(target)


async def finish_unit_apply(unit: UnitPreparer) -> None:
    if unit.call("apply").status().stage is ProcessStage.NOT_STARTED:
        raise RunEnded("The apply never started.", retryable=True)
    await start_unit_apply(unit)  # the wait for its hooks may have been cancelled
    async with _with_hooks(unit.call("apply"), unit.run_dir, "The apply succeeded, but what follows it did not. "):
        await finish_apply(await unit.target("apply"))


@contextlib.asynccontextmanager
async def _with_hooks(
    call: TerragruntCall, applied: RunDirectory | None = None, preface: str = ""
) -> AsyncIterator[None]:
    """Waits for Terragrunt too. The engine's failure stands, whatever an `errors` block makes of it."""
    try:
        yield
    except RunEnded:
        await call.finish(may_log=not (applied and applied.awaits_secrets))
        raise
    may_log = not (applied and applied.awaits_secrets)
    if (status := await call.finish(may_log=may_log)).code != 0:
        failure = call.failure(status, may_quote=may_log)
        raise RunEnded(preface + failure.reason, outcome=failure.outcome)
