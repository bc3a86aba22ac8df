"""The backend for all that runs on this machine: root modules as they are, and units through Terragrunt.

A launcher starts and follows each plan and apply. `stop` and `close` need none, as they go by the run's folder alone.
"""

import asyncio
import contextlib
import hashlib
import os
import shutil
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import astuple, replace
from pathlib import Path

from planwave.errors import BadInput, RecordError, RunEnded
from planwave.local.events import Replay
from planwave.local.in_folders import InFolders
from planwave.local.job import WorkerJob, remove_finished_jobs
from planwave.model.backend import ApplyStatus, Conditions, FoundRun, Run, StopLevel
from planwave.model.sources import Sources, hash_of
from planwave.modules.parse import parse
from planwave.modules.sources import places_among, read_sources
from planwave.options import Options, Overrides
from planwave.plan import NO_CHANGES, Plan
from planwave.plan.states import PlanFailed
from planwave.secrets.redaction import Redactor
from planwave.specs.backend_settings import EngineSettings
from planwave.states.contents import contents_before_plan
from planwave.states.local_outputs import local_state
from planwave.states.names import local_file_of
from planwave.system.process import ProcessStage
from planwave.terragrunt.as_by_hand import unit_problem
from planwave.terragrunt.call import TerragruntCalls
from planwave.terragrunt.dependencies import OutputsLacking, outputs_by_unit
from planwave.terragrunt.launcher import UnitLauncher
from planwave.terragrunt.preparation import UnitPreparer, UnitSetup
from planwave.terragrunt.program import choose_terragrunt
from planwave.terragrunt.reading import opened_for_reading
from planwave.terragrunt.sources import unit_sources
from planwave.terragrunt.stop import stop_calls
from planwave.terragrunt.working_folder import noted_place
from planwave.tofu.derived_secrets import learn_from_outputs
from planwave.tofu.engine.choice import EngineChooser
from planwave.tofu.graph import ResourceGraph, graph
from planwave.tofu.init import init
from planwave.tofu.launcher import ModuleLauncher, upgrade_for
from planwave.tofu.plan import refuse_over_errored_state
from planwave.tofu.preflight import local_problems
from planwave.tofu.running.run_dir import RunDirectory
from planwave.tofu.settings.credentials import values_from_env
from planwave.tofu.settings.given_settings import Asked
from planwave.tofu.settings.variables import declares
from planwave.tofu.state import reading as state
from planwave.tofu.state.named_workspace import refuse_a_slip
from planwave.tofu.state.reads import states_read
from planwave.tofu.stop import remove_private_files
from planwave.tofu.target import Target
from planwave.vocabulary import Operation, Outcome, Outputs, Phase
from planwave.workspace import Workspace, spec_of


class _OpenRun:
    """What this process holds for a run until it is closed. All of it can be rebuilt from the run's directory."""

    def __init__(self, setup: UnitSetup, run: Run) -> None:
        self.run = run
        self.run_dir = RunDirectory(run.directory, run.redactor, run.open_log)
        self.calls = TerragruntCalls(self.run_dir)
        self.launcher = (
            UnitLauncher(setup, run, self.calls) if run.workspace.unit else ModuleLauncher(setup, run, self.run_dir)
        )
        self.nothing_to_plan = run.directory / "nothing-to-plan"
        self.outputs: Outputs | None = None  # where a plan or an apply has told us
        self._has_reported = False
        self._said: set[str] = set()

    def say_once(self, text: str, level: int) -> None:
        if text not in self._said:
            self._said.add(text)
            self.run.say(text, level)

    def report_resources(self) -> None:
        log = self.run_dir.command("apply").log
        if not self._has_reported:
            self._has_reported = True
            for address, seconds in log.resource_times.items():
                self.run.add_resource_time(address, seconds)
            for address in log.failed_creations:
                self.run.mark_tainted(address)


class LocalBackend(InFolders):
    def __init__(
        self,
        home: Path,
        engine: EngineSettings | None = None,
        overrides: Overrides | None = None,
        secret_env: Mapping[str, str] | None = None,
    ) -> None:
        self._home, overrides, secret_env = home.absolute(), overrides or Overrides(), dict(secret_env or {})
        engines = EngineChooser(engine or EngineSettings(), overrides, self._home, secret_env)
        self._setup = UnitSetup(self._home, overrides, secret_env, engines)
        self._terragrunts: set[Path] = set()
        self._open: dict[Path, _OpenRun] = {}
        self._replays: dict[WorkerJob, Replay] = {}

    def describe(self) -> str:
        engines = ", ".join(dict.fromkeys(map(str, self._setup.engines.programs.values()))) or "none chosen yet"
        return f"Engine: {engines}" + "".join(f"; Terragrunt: {program}" for program in sorted(self._terragrunts))

    async def preflight(
        self, workspaces: Sequence[Workspace], options: Options, asked: Asked | None = None, *, is_here: bool = True
    ) -> list[str]:
        """`asked` is for `exec` and `outputs`, whose options name no real operation. Workers do not run it here."""
        units = {workspace.name: workspace.unit for workspace in workspaces if workspace.unit}
        found = {name: unit_problem(unit, unit.rendered, options.operation) for name, unit in units.items()}
        problems = [f"{name}: {problem}." for name, problem in found.items() if problem]
        try:
            for settings in {unit.settings for unit in units.values() if is_here}:
                self._terragrunts.add(await choose_terragrunt(settings))
        except BadInput as error:
            problems += error.problems
        asked = asked or Asked.of(options)
        return problems + await local_problems(self._setup, workspaces, options, asked, is_here=is_here)

    async def create(self, run: Run) -> None:
        with _own_files():
            opened = self._opened(run)
            if run.run_id is None:
                run.identify(f"{run.request.rollout_id}-{run.request.attempt}")
            if opened.run_dir.has_started("plan") or opened.nothing_to_plan.exists():
                return
            run.report(Phase.PREPARING)
            try:
                target = await opened.launcher.start_plan()
            except OutputsLacking as lacking:
                if run.request.operation is Operation.PLAN:
                    raise lacking.deferred() from None
                if run.request.operation is Operation.APPLY or not await self.is_empty(run):
                    raise
                run.say(f"Its state is empty, so it can do without {lacking.what}.")
                opened.nothing_to_plan.touch(0o600)
                return
            if target.variables.left_out:
                run.say(f"Not passed, as the module does not declare them: {', '.join(target.variables.left_out)}")
            run.report(Phase.PLANNING)

    async def await_plan(self, run: Run) -> Plan:
        with _own_files():
            opened, has_unresolved = self._opened(run), run.workspace.may_read_unknown_states
            if opened.nothing_to_plan.exists():
                return NO_CHANGES
            run.report(Phase.PLANNING)
            target, run_dir = await opened.launcher.target(), opened.run_dir
            try:
                plan = await opened.launcher.finish_plan()
            except RunEnded as error:
                if error.outcome is not Outcome.FAILED:
                    raise
                reads = await states_read(target, None, has_unresolved=has_unresolved)
                raise PlanFailed(error.reason, reads, retryable=error.retryable) from error
            plan = replace(plan, state=await asyncio.to_thread(contents_before_plan, run_dir.plan_file))
            if not run_dir.has("apply"):
                reads = await states_read(target, plan, has_unresolved=has_unresolved)
                if (foresight := run.request.plan.foresight) and foresight.states:
                    # It has read stand-ins for some states, so what is known of those must not be forgotten.
                    reads = reads.model_copy(update={"is_complete": False})
                plan = replace(plan, reads=reads)
                opened.outputs = state.outputs_in_saved_plan(run_dir.plan_file)
            if run.request.operation.applies and not run.request.is_confirmed:
                run_dir.command("apply").expect()  # before the confirmation is recorded
            return plan

    def fetched_outputs(self, run: Run) -> dict[Path, Outputs]:
        with _own_files():
            return outputs_by_unit(self._opened(run).calls["plan"].outputs_seen())

    async def plan_json(self, run: Run) -> bytes:
        """What `show` has printed for `await_plan`, here or on a worker."""
        shown = RunDirectory(run.directory, run.redactor).command("show").folder / "out"
        try:
            return state.document_in(await asyncio.to_thread(shown.read_bytes))
        except OSError as error:
            raise RunEnded(f"its JSON cannot be read: {error.strerror}") from None

    async def confirm(self, run: Run) -> None:
        if not run.request.operation.applies:
            raise RunEnded(f"A {run.request.operation} run cannot be applied.")
        with _own_files():
            opened = self._opened(run)
            opened.outputs = None
            await opened.launcher.start_apply()

    async def await_apply(self, run: Run) -> None:
        with _own_files():
            opened = self._opened(run)
            run.report(Phase.APPLYING)
            if run.workspace.unit is None and opened.calls.names():  # `cancel` and `cleanup` lack a unit's settings
                while (apply_status := await self.stop(run, StopLevel.LOOK)).is_going:
                    await asyncio.sleep(0.1)
                if apply_status is not ApplyStatus.APPLIED:
                    raise RunEnded("The apply did not succeed, and its log says why.")
                return
            try:
                await opened.launcher.finish_apply()
            except RunEnded:
                opened.report_resources()
                raise
            opened.report_resources()
            opened.outputs = state.outputs_printed_by_apply(opened.run_dir.command("apply").folder / "out")

    async def stop(self, run: Run, stop_level: StopLevel) -> ApplyStatus:
        """Also a run that a worker is busy with, for which it needs no Prefect."""
        jobs = WorkerJob.all_in(run.directory)
        busy = [job for job in jobs if job.is_being_run]
        for job in jobs:
            self.replay(job, run).catch_up()
        if not busy:
            return await self.stop_here(run, stop_level)
        # The signal, and the reading of the engine's output, are left to the worker.
        run_dir = RunDirectory(run.directory, run.redactor)
        if stop_level >= StopLevel.DISCARD:
            for job in busy:
                job.request_stop(stop_level)
            if run_dir.has("plan"):
                await run_dir.discard()
        return ApplyStatus.APPLYING if run_dir.has("apply") else ApplyStatus.UNCONFIRMED

    async def stop_here(self, run: Run, stop_level: StopLevel) -> ApplyStatus:
        with _own_files():
            opened = self._opened(run)
            apply_status = await stop_calls(opened.calls, stop_level, opened.say_once)
            if not apply_status.is_going and opened.run_dir.has("apply"):
                opened.report_resources()
            return apply_status

    def replay(self, job: WorkerJob, run: Run) -> Replay:
        """What a worker has said of the run reaches it once."""
        if job not in self._replays or self._replays[job].run is not run:
            self._replays[job] = Replay(job, run)
        return self._replays[job]

    async def close(self, run: Run) -> None:
        with _own_files():
            opened = self._opened(run)
            calls = opened.calls.started()
            if not any(call.name == "apply" and call.status().stage is ProcessStage.RUNNING for call in calls):
                for call in calls:
                    call.remove_output()
                await remove_private_files(opened.run_dir)
                self._open.pop(run.directory, None)
        for job in WorkerJob.all_in(run.directory):
            self._replays.pop(job, None)
        remove_finished_jobs(run.directory)

    async def outputs(self, run: Run, *, reveal: bool) -> Outputs:
        opened = self._open.get(run.directory)
        outputs = opened.outputs if opened and not run.request.is_reattached else None
        if outputs is None or (reveal and any(output.withheld for output in outputs.values())):
            async with self._reading(run) as target:
                outputs = await state.read_outputs(target)
                await learn_from_outputs(target, outputs)
        elif outputs:
            await learn_from_outputs(await self._opened(run).launcher.target(), outputs)
        run.redactor.add([output.value for output in outputs.values() if output.sensitive])
        return outputs

    async def is_empty(self, run: Run) -> bool:
        if run.workspace.unit and isinstance(launcher := self._opened(run).launcher, UnitLauncher):
            await launcher.refuse_over_errored_state()
        async with self._reading(run) as target:
            refuse_over_errored_state(target)
            await refuse_a_slip(target, run.request.operation)
            return not await state.holds_resources(target)

    async def sources(self, workspace: Workspace) -> Sources | None:
        spec, unit, text_vars = spec_of(workspace), workspace.unit, self._setup.overrides.var
        try:
            engine = await self._setup.engines.title_for(spec)
        except BadInput:
            engine = "none"  # the preflight or the run says why
        folders = dict.fromkeys([spec.path, (unit and unit.rendered and unit.rendered.source) or spec.path])
        modules = [await parse(folder) for folder in folders]
        with _own_files():
            if unit is None:
                return await asyncio.to_thread(
                    read_sources, workspace, modules[0], engine=engine, text_vars=text_vars, data=self._home / "data"
                )
            terragrunt = await choose_terragrunt(unit.settings)
            found = await asyncio.to_thread(
                unit_sources, workspace, modules, engine=engine, terragrunt=terragrunt, home=self._home
            )
        return found | Sources(settings={"--var": hash_of(text_vars)})

    async def conditions(self, run: Run) -> Conditions | None:
        workspace, spec, contents, checksum = run.workspace, spec_of(run.workspace), None, None
        place = noted_place(self._home, workspace.identity) if workspace.unit else None
        if local_file_of(identity := (place and place.identity) or workspace.identity):
            # Not its time: an apply that changes nothing writes the same file again.
            checksum = await asyncio.to_thread(lambda: hashlib.sha256(local_state(identity)).hexdigest())
        elif run.directory in self._open and not (run_dir := self._opened(run).run_dir).has("apply"):
            planned_from = await asyncio.to_thread(contents_before_plan, run_dir.plan_file)
            contents = None if planned_from.resources is None else planned_from
        if not (checksum or contents) or (spec.env_command and workspace.identity not in self._setup.logins):
            async with self._reading(run) as target:
                contents = contents if checksum or contents else await state.pull_contents(target)
        login = self._setup.logins.get(workspace.identity, {})
        # The rest of what a login prints is new each time.
        lasting = places_among(login) | {name: value for name, value in login.items() if name.startswith("TF_VAR_")}
        values = [astuple(contents) if contents else checksum, self._setup.secret_env, lasting | values_from_env(spec)]
        is_blank = checksum == hashlib.sha256().hexdigest()
        return Conditions(values, contents.lineage if contents else None if is_blank else checksum)

    async def unfinished_runs(self) -> list[FoundRun]:
        """None: a local run is known through its rollout's journal alone."""
        return []

    async def resource_graph(self, workspace: Workspace) -> ResourceGraph:
        """Runs init if it is due, and `graph` unless its answer is cached."""
        async with self.open(workspace) as target:
            await init(target)
            return await graph(target)

    @contextlib.asynccontextmanager
    async def open(
        self, workspace: Workspace, inputs: Outputs | None = None, redactor: Redactor | None = None
    ) -> AsyncIterator[Target]:
        """A target for the single operations. Leaving interrupts what still runs on it, and waits for that.

        A unit is opened for reading only: Terragrunt's hooks and our check for mocks go with the four steps.
        """
        setup, inputs = self._setup, inputs or {}
        async with self._scratch(Redactor() if redactor is None else redactor) as calls:
            if workspace.unit is None:
                yield await setup.module_target(workspace, calls.run_dir, inputs, setup.overrides.var)
                return
            unit = await UnitPreparer.of(setup, workspace, calls, inputs, setup.overrides.var)
            async with opened_for_reading(unit) as target:
                yield target

    @contextlib.asynccontextmanager
    async def _reading(self, run: Run) -> AsyncIterator[Target]:
        """In a folder of its own, as the state must be read afresh each time, also for a run that is closed."""
        launcher = self._opened(run).launcher if run.directory in self._open else None
        if isinstance(launcher, UnitLauncher) and launcher.is_ready:
            async with self._scratch(run.redactor) as calls, launcher.ready_target() as target:
                yield replace(target, run_dir=calls.run_dir)
            return
        inputs = {name: each for name, each in run.request.inputs.items() if not each.withheld}
        if run.workspace.unit is None:
            module = await parse(spec_of(run.workspace).path)
            inputs = {name: each for name, each in inputs.items() if declares(module, name)}
        async with self.open(run.workspace, inputs, run.redactor) as target:
            target = self._setup.offering_exec(target, run.request.fleet)
            await init(target, upgrade_for=upgrade_for(run))
            yield target

    @contextlib.asynccontextmanager
    async def _scratch(self, redactor: Redactor) -> AsyncIterator[TerragruntCalls]:
        calls = TerragruntCalls(RunDirectory(self._home / "scratch" / os.urandom(8).hex(), redactor))
        try:
            with _own_files():
                yield calls
        finally:
            while (apply_status := await stop_calls(calls, StopLevel.INTERRUPT, lambda text, level: None)).is_going:
                await asyncio.sleep(0.05)
            await remove_private_files(calls.run_dir)
            if not apply_status.leaves_run_open:
                shutil.rmtree(calls.run_dir.folder, ignore_errors=True)

    def _opened(self, run: Run) -> _OpenRun:
        opened = self._open.get(run.directory)
        if opened is None or opened.run is not run:
            opened = self._open[run.directory] = _OpenRun(self._setup, run)
        # A confirmed apply counts as started unless its folder proves otherwise, which deleting files can never do.
        if run.request.is_confirmed:
            opened.run_dir.command("apply").count_as_started_unless_expected()
        return opened


@contextlib.contextmanager
def _own_files() -> Iterator[None]:
    try:
        yield
    except TimeoutError:  # an OSError too, but the caller's
        raise
    except OSError as error:
        raise RecordError(f"Cannot use the run's files: {error}. Check the disk's space and permissions.") from error
