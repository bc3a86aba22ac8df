"""Runs the engine for a unit: Terragrunt does all that comes before and after, and the engine runs as for a module."""

import contextlib
import time
from collections.abc import AsyncIterator
from dataclasses import replace

from planwave.errors import RunEnded
from planwave.model.backend import PlanRequest, Run
from planwave.modules.pending_flow import NONE, Dependences
from planwave.plan import Plan
from planwave.system.files import write_private
from planwave.terragrunt.as_by_hand import as_for_command, refuse_unless_as_planned, unit_problem
from planwave.terragrunt.cached_state import lead_to_real_cache
from planwave.terragrunt.call import TerragruntCall, TerragruntCalls
from planwave.terragrunt.config.by_command import command_for
from planwave.terragrunt.planned_files import note_planned_files
from planwave.terragrunt.preparation import APPLY_MARKER, UnitPreparer, UnitSetup
from planwave.terragrunt.preview.reads import with_reads_of_inputs
from planwave.terragrunt.preview.stand_ins import answers_for, pending_inputs, refuse_other_outputs, with_pending_inputs
from planwave.terragrunt.working_folder import folder_with_errored_state
from planwave.tofu.apply import finish_apply, start_apply
from planwave.tofu.plan import finish_plan, start_plan
from planwave.tofu.running import failures
from planwave.tofu.target import Target
from planwave.vocabulary import Operation, Phase
from planwave.workspace import data_dir_of, spec_of


class UnitLauncher:
    """For one attempt."""

    def __init__(self, setup: UnitSetup, run: Run, calls: TerragruntCalls) -> None:
        self._setup, self._run, self._calls, self._run_dir = setup, run, calls, calls.run_dir
        self._planned = self._run_dir.folder / "terragrunt-planned"  # with no mock, and its hooks succeeded
        self._preparer: UnitPreparer | None = None
        self._pending: Dependences | None = None

    @property
    def is_ready(self) -> bool:
        """Terragrunt has just made the unit ready, so it need not run again for a reading of the state."""
        return self._planned.exists() and self._run_dir.inputs.exists()

    async def target(self) -> Target:
        return await (await self._unit()).target("plan")

    @contextlib.asynccontextmanager
    async def ready_target(self) -> AsyncIterator[Target]:
        unit = await self._unit()
        target = await unit.target("apply" if self._run_dir.has("apply") else unit.last_plan)
        async with unit.turn(unit.last_plan):
            yield target

    async def refuse_over_errored_state(self) -> None:
        _refuse_over_errored_state(await self._unit())

    async def start_plan(self) -> Target:
        """Raises `OutputsLacking` if it needs an output that does not exist."""
        unit, request, started = await self._unit(), self._run.request, time.monotonic()
        await lead_to_real_cache(
            spec_of(unit.workspace), unit.launch.engine.path if request.operation.applies else None
        )
        self._pending_inputs(unit)  # it may rule a preview out, before Terragrunt acts on a stand-in
        await unit.fetch_again()
        # Once for each rollout, so that a retry or a resume keeps its versions.
        marker = data_dir_of(self._setup.home, unit.workspace) / "upgraded-by"
        if request.plan.upgrade and not (marker.exists() and marker.read_text() == request.rollout_id):
            _refuse_over_errored_state(unit)
            await unit.init("init-upgrade", "-upgrade")
            write_private(marker, request.rollout_id.encode())
        target = await self._start_plan(unit, "plan")
        self._run.add_timing("init", time.monotonic() - started)
        return target

    async def finish_plan(self) -> Plan:
        unit = await self._unit()
        target, command = await unit.target("plan"), self._run_dir.command("plan")
        if (await command.follow()).code == 1 and failures.needs_init(command.errors):
            await self._calls["plan"].follow()
            if not self._run_dir.has_started("plan-again"):
                # Terragrunt does not notice every reason for one.
                await unit.init("init-again")
                await self._start_plan(unit, "plan-again")
            target = await unit.target("plan-again")
        async with self._with_hooks(self._calls[unit.last_plan]), unit.turn(unit.last_plan):
            plan = (await finish_plan(*self._to_plan(unit, target))).plan
            await unit.note_outputs(target)
        seen = self._calls[unit.last_plan].outputs_seen()
        plan = with_reads_of_inputs(plan, self._run.request.plan, unit.unit, unit.launch.env, seen)
        self._planned.touch(0o600)
        return plan

    async def start_apply(self) -> None:
        self._run.report(Phase.APPLYING)  # its hooks are part of it
        self._preparer = None  # what an `env_command` printed for the plan may have expired
        await self._start_apply(await self._unit())

    async def finish_apply(self) -> None:
        unit = await self._unit()
        if self._calls["apply"].is_unstarted:
            raise RunEnded("The apply never started.", retryable=True)
        await self._start_apply(unit)  # the wait for its hooks may have been cancelled
        async with self._with_hooks(self._calls["apply"]):
            await finish_apply(target := await unit.target("apply"))
            await unit.note_outputs(target)

    async def _unit(self) -> UnitPreparer:
        if self._preparer is None:
            workspace, request = self._run.workspace, self._run.request
            self._preparer = await UnitPreparer.of(
                self._setup, workspace, self._calls, request.inputs, request.text_vars
            )
            if request.plan.foresight:
                launch, answers = self._preparer.launch, list(answers_for(request.plan.foresight))
                self._preparer.launch = replace(launch, known=lambda: [*answers, *launch.known()])
        return self._preparer

    def _pending_inputs(self, unit: UnitPreparer) -> Dependences:
        if self._pending is None and (foresight := self._run.request.plan.foresight):
            self._pending = pending_inputs(unit.unit, unit.unit.rendered, unit.launch.env, foresight)
        return self._pending or NONE

    def _to_plan(self, unit: UnitPreparer, target: Target) -> tuple[Target, PlanRequest]:
        request = self._run.request.plan
        if request.foresight is None:
            return target, request
        refuse_other_outputs(request.foresight, self._calls["plan"].outputs_seen())
        target, foresight = with_pending_inputs(target, request.foresight, self._pending_inputs(unit))
        return target, replace(request, foresight=foresight)

    async def _start_plan(self, unit: UnitPreparer, name: str) -> Target:
        request = self._run.request.plan
        self._run_dir.refuse_if_discarded()
        _refuse_over_errored_state(unit)
        # With `-destroy`, Terragrunt upholds `prevent_destroy`.
        mode, out = ["-destroy"] if request.operation is Operation.DESTROY else [], f"-out={self._run_dir.plan_file}"
        async with unit.prepared(name, ["plan", *mode, out], out) as handed:
            command, rendered = command_for(request.operation), await unit.rendered()
            if problem := unit_problem(unit.unit, rendered, request.operation):
                raise RunEnded(f"{problem}.")
            target = await as_for_command(unit, name, handed, rendered, request.operation)
            unit.note_place(name, rendered)
            note_planned_files(target, unit.unit, rendered, command, was_rehearsed=target is not handed)
            await start_plan(*self._to_plan(unit, target), name=name)
        return target

    async def _start_apply(self, unit: UnitPreparer) -> None:
        def last_check() -> None:
            self._run_dir.refuse_if_discarded()
            _refuse_over_errored_state(unit)
            if not (self._planned.exists() and self._run_dir.plan_file.exists()):
                raise RunEnded("There is no saved plan to apply.", retryable=True)

        if not self._run_dir.has_started("apply"):
            # The engine applies the saved plan either way, but Terragrunt chooses the hooks by this word.
            planned = self._calls[unit.last_plan].engine_call
            command = "destroy" if planned and "-destroy" in planned.arguments else "apply"
            arguments = [command, "-auto-approve", APPLY_MARKER]
            async with unit.prepared("apply", arguments, APPLY_MARKER, last_check) as target:
                await refuse_unless_as_planned(unit, target, command)
                await start_apply(target)

    @contextlib.asynccontextmanager
    async def _with_hooks(self, call: TerragruntCall) -> AsyncIterator[None]:
        """Waits for Terragrunt too. The engine's failure stands, whatever an `errors` block makes of it."""
        is_apply = call.name == "apply"
        try:
            yield
        except RunEnded:
            await call.finish(may_log=not (is_apply and self._run_dir.awaits_secrets))
            raise
        may_log = not (is_apply and self._run_dir.awaits_secrets)
        if (status := await call.finish(may_log=may_log)).code != 0:
            failure = call.failure(status, may_quote=may_log)
            preface = "The apply succeeded, but what follows it did not. " if is_apply else ""
            raise RunEnded(preface + failure.reason, outcome=failure.outcome)


def _refuse_over_errored_state(unit: UnitPreparer) -> None:
    """Before Terragrunt starts, as it may clear its cache for a new version of the source."""
    if folder := folder_with_errored_state(unit.launch.folder, unit.setup.home, unit.workspace.identity):
        raise RunEnded(failures.errored_state_reason(folder, unit.launch.by_hand))
