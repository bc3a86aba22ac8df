"""The backend for all that runs on this machine: root modules as they are, and units through Terragrunt."""

import asyncio
import contextlib
import os
import shutil
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from planwave.backend import ApplyStatus, Run, StopLevel
from planwave.errors import BadInput, RunEnded
from planwave.model import Operation, Outputs, Phase
from planwave.options import Options
from planwave.plan import NO_CHANGES, Plan
from planwave.redaction import Redactor
from planwave.sources import Sources, hash_of
from planwave.terragrunt import steps
from planwave.terragrunt.as_by_hand import unit_problem
from planwave.terragrunt.call import Launch, OpenLog, TerragruntCall
from planwave.terragrunt.dependencies import OutputsLacking
from planwave.terragrunt.in_folders import InFolders
from planwave.terragrunt.preparation import UnitPreparer
from planwave.terragrunt.program import choose_terragrunt, terragrunt_environment
from planwave.terragrunt.reading import opened_for_reading
from planwave.terragrunt.sources import unit_sources
from planwave.terragrunt.stop import is_planned, stop_unit
from planwave.terragrunt.working_folder import noted_place
from planwave.tofu.backend import TofuBackend, own_files
from planwave.tofu.module import ParsedModule
from planwave.tofu.parse import parse
from planwave.tofu.process import ProcessStage
from planwave.tofu.run_dir import RunDirectory, ignore
from planwave.tofu.target import Target, spec_of
from planwave.workspace import TofuSpec, Workspace

_NOTHING_TO_PLAN = "nothing-to-plan"


class LocalBackend(TofuBackend, InFolders):
    def describe(self) -> str:
        return super().describe() + "".join(f"; Terragrunt: {program}" for program in sorted(self._terragrunts))

    async def preflight(self, workspaces: Sequence[Workspace], options: Options) -> list[str]:
        problems = []
        for workspace in workspaces:
            if unit := workspace.unit:
                self._units[spec_of(workspace).path] = spec_of(workspace)
                if problem := unit_problem(unit, unit.rendered, options.operation):
                    problems.append(f"{workspace.name}: {problem}.")
        try:
            for settings in {
                spec.unit.settings for spec in self._units.values() if spec.unit and self._runs_engine_here
            }:
                self._terragrunts.add(await choose_terragrunt(settings))
        except BadInput as error:
            problems += error.problems
        return problems + await super().preflight(workspaces, options)

    async def create(self, run: Run) -> None:
        if run.workspace.unit is None:
            return await super().create(run)
        with own_files():
            if run.run_id is None:
                run.identify(f"{run.request.rollout_id}-{run.request.attempt}")
            if steps.has_started(self._opened(run).run_dir, "plan") or _has_nothing_to_plan(run):
                return None
            run.report(Phase.PREPARING)
            unit = await self._unit(run)
            started = time.monotonic()
            try:
                await unit.fetch_again()
                if run.request.plan.upgrade:
                    await steps.upgrade_unit(unit, run.request.rollout_id)
                target = await steps.start_unit_plan(unit, run.request.plan)
            except OutputsLacking as lacking:
                return await self._do_without_outputs(run, lacking)
            run.add_timing("init", time.monotonic() - started)
            if target.variables.left_out:
                run.say(f"Not passed, as the module does not declare them: {', '.join(target.variables.left_out)}")
            run.report(Phase.PLANNING)
            return None

    async def await_plan(self, run: Run) -> Plan:
        return NO_CHANGES if _has_nothing_to_plan(run) else await super().await_plan(run)

    async def confirm(self, run: Run) -> None:
        if run.workspace.unit is None or not run.request.operation.applies:
            return await super().confirm(run)
        with own_files():
            self._opened(run).outputs = None
            run.report(Phase.APPLYING)
            # What an `env_command` printed for the plan may have expired.
            return await steps.start_unit_apply(await self._unit(run, anew=True))

    async def await_apply(self, run: Run) -> None:
        if not self._calls(run):
            return await super().await_apply(run)
        with own_files():
            run.report(Phase.APPLYING)
            if run.workspace.unit is None:
                return await self._await_from_files(run)
            try:
                await steps.finish_unit_apply(await self._unit(run))
            except RunEnded:
                self._opened(run).report_resources()
                raise
            return self._opened(run).note_applied()

    async def stop(self, run: Run, stop_level: StopLevel) -> ApplyStatus:
        with own_files():
            if not (calls := self._calls(run)):
                return await super().stop(run, stop_level)
            opened = self._opened(run)
            apply_status = await stop_unit(opened.run_dir, calls, stop_level, opened.say_once)
            if not apply_status.is_going and opened.run_dir.has("apply"):
                opened.report_resources()
            return apply_status

    async def close(self, run: Run) -> None:
        with own_files():
            calls = self._calls(run)
            if any(call.name == "apply" and call.status().stage is ProcessStage.RUNNING for call in calls):
                return
            for call in calls:
                call.remove_output()
        self._known_calls.pop(run.directory, None)
        self._preparers.pop(run.directory, None)
        await super().close(run)

    async def is_empty(self, run: Run) -> bool:
        if run.workspace.unit:
            steps.refuse_over_errored_state(await self._unit(run))
        return await super().is_empty(run)

    async def sources(self, workspace: Workspace) -> Sources | None:
        if (unit := workspace.unit) is None:
            return await super().sources(workspace)
        spec = spec_of(workspace)
        folders = dict.fromkeys([spec.path, (unit.rendered and unit.rendered.source) or spec.path])
        modules, engine = [await parse(folder) for folder in folders], await self._engine_title(spec)
        terragrunt = await choose_terragrunt(unit.settings)
        with own_files():
            found = await asyncio.to_thread(
                unit_sources, workspace, modules, engine=engine, terragrunt=terragrunt, home=self._home
            )
        return found | Sources(settings={"--var": hash_of(self._overrides.var)})

    @contextlib.asynccontextmanager
    async def open(
        self, workspace: Workspace, inputs: Outputs | None = None, redactor: Redactor | None = None
    ) -> AsyncIterator[Target]:
        """A unit is opened for reading only: Terragrunt's hooks and our check for mocks go with the four steps."""
        if workspace.unit is None:
            async with super().open(workspace, inputs, redactor) as target:
                yield target
            return
        async with self._scratch(Redactor() if redactor is None else redactor) as (run_dir, calls):
            unit = await self._preparer(workspace, run_dir, lambda name: ignore, inputs or {}, self._overrides.var)
            async with opened_for_reading(replace(unit, calls=calls)) as target:
                yield target

    @contextlib.asynccontextmanager
    async def _reading(self, run: Run) -> AsyncIterator[Target]:
        if run.workspace.unit is None:
            async with super()._reading(run) as target:
                yield target
        elif (
            run.directory in self._open
            and (run.directory / "inputs").exists()
            and is_planned(self._opened(run).run_dir)
        ):
            # Terragrunt has just made the unit ready, so it need not run again.
            unit = await self._unit(run)
            target = await unit.target("apply" if unit.run_dir.has("apply") else unit.last_plan)
            async with self._scratch(run.redactor) as (run_dir, _), unit.turn(unit.last_plan):
                yield replace(target, run_dir=run_dir)
        else:
            inputs = {name: each for name, each in run.request.inputs.items() if not each.withheld}
            async with self.open(run.workspace, inputs, run.redactor) as target:
                yield target

    def _state_identity(self, workspace: Workspace) -> str:
        place = noted_place(self._home, workspace.identity) if workspace.unit else None
        return (place and place.identity) or workspace.identity

    async def _target(self, run: Run) -> Target:
        return await (await self._unit(run)).target("plan") if run.workspace.unit else await super()._target(run)

    async def _finish_plan(self, run: Run) -> Plan:
        if run.workspace.unit is None:
            return await super()._finish_plan(run)
        return await steps.finish_unit_plan(await self._unit(run), run.request.plan)

    async def _do_without_outputs(self, run: Run, lacking: OutputsLacking) -> None:
        operation = run.request.operation
        if operation is Operation.PLAN:
            raise lacking.deferred()
        if operation is Operation.APPLY or not await self.is_empty(run):
            raise lacking
        run.say(f"Its state is empty, so it can do without {lacking.what}.")
        (run.directory / _NOTHING_TO_PLAN).touch(0o600)

    async def _await_from_files(self, run: Run) -> None:
        """`cancel` and `cleanup` do not have the unit's settings."""
        while (apply_status := await self.stop(run, StopLevel.LOOK)).is_going:
            await asyncio.sleep(0.1)
        if apply_status is not ApplyStatus.APPLIED:
            raise RunEnded("The apply did not succeed, and its log says why.")

    @contextlib.asynccontextmanager
    async def _scratch(self, redactor: Redactor) -> AsyncIterator[tuple[RunDirectory, dict[str, TerragruntCall]]]:
        run_dir = RunDirectory(self._home / "scratch" / os.urandom(8).hex(), redactor, lambda name: ignore)
        calls: dict[str, TerragruntCall] = {}
        try:
            with own_files():
                yield run_dir, calls
        finally:
            while (
                await stop_unit(run_dir, list(calls.values()), StopLevel.INTERRUPT, lambda text, level: None)
            ).is_going:
                await asyncio.sleep(0.05)
            shutil.rmtree(run_dir.folder, ignore_errors=True)

    async def _module_at(self, path: Path) -> ParsedModule:
        """A unit's module is whole only once Terragrunt has fetched and generated it, so it may declare anything."""
        return (
            ParsedModule(path=path, problems=("not made yet",))
            if path in self._units
            else await super()._module_at(path)
        )

    @cached_property
    def _units(self) -> dict[Path, TofuSpec]:
        return {}

    @cached_property
    def _terragrunts(self) -> set[Path]:
        return set()

    @cached_property
    def _known_calls(self) -> dict[Path, tuple[RunDirectory, dict[str, TerragruntCall]]]:
        return {}

    @cached_property
    def _preparers(self) -> dict[Path, UnitPreparer]:
        return {}

    def _calls_by_name(self, run: Run) -> dict[str, TerragruntCall]:
        run_dir = self._opened(run).run_dir
        if run.directory not in self._known_calls or self._known_calls[run.directory][0] is not run_dir:
            self._known_calls[run.directory] = run_dir, {}
        return self._known_calls[run.directory][1]

    def _calls(self, run: Run) -> list[TerragruntCall]:
        """Those that any process has started for this run. None for a root module."""
        if not (names := TerragruntCall.names_in(run.directory)):
            return []
        known = self._calls_by_name(run)
        for name in set(names) - known.keys():
            known[name] = TerragruntCall(self._opened(run).run_dir, name, run.open_log)
        return [known[name] for name in names]

    async def _unit(self, run: Run, *, anew: bool = False) -> UnitPreparer:
        run_dir, request, known = self._opened(run).run_dir, run.request, self._preparers.get(run.directory)
        if anew or known is None or known.run_dir is not run_dir:
            unit = await self._preparer(run.workspace, run_dir, run.open_log, request.inputs, request.text_vars)
            self._preparers[run.directory] = replace(unit, calls=self._calls_by_name(run))
        return self._preparers[run.directory]

    async def _preparer(
        self,
        workspace: Workspace,
        run_dir: RunDirectory,
        open_log: OpenLog,
        inputs: Outputs,
        text_vars: Mapping[str, str],
    ) -> UnitPreparer:
        spec = spec_of(workspace)
        assert spec.unit is not None
        try:
            terragrunt, engine = await choose_terragrunt(spec.unit.settings), await self._engines.engine_for(spec)
        except BadInput as error:
            raise RunEnded(run_dir.redactor(" ".join(error.problems))) from error
        credentials = await self._credentials(workspace, run_dir)
        env = terragrunt_environment({**self._secret_env, **spec.env, **credentials})
        own = spec.unit.workspace
        # As by hand, a dependency is read in the unit's own workspace, unless the fleet gives it another.
        others = {folder: name or "default" for folder, name in spec.unit.upstream_workspaces if name != (own or "")}
        launch = Launch(terragrunt, engine, spec.path, env | ({"TF_WORKSPACE": own} if own else {}), others)
        return UnitPreparer(
            workspace,
            spec.unit,
            launch,
            run_dir,
            open_log,
            self._home,
            self._secret_env,
            credentials,
            inputs,
            text_vars,
        )


def _has_nothing_to_plan(run: Run) -> bool:
    return (run.directory / _NOTHING_TO_PLAN).exists()
