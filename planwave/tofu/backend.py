"""The backend that runs OpenTofu or Terraform on this machine."""

import asyncio
import contextlib
import os
import shutil
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path

from planwave.backend import ApplyStatus, FoundRun, LogStream, Run, StopLevel
from planwave.backend_settings import EngineSettings
from planwave.errors import BadInput, RecordError, RunEnded
from planwave.fleet.state_names import local_file_of
from planwave.model import Outcome, Outputs, Phase
from planwave.options import Options, Overrides
from planwave.plan import Plan
from planwave.plan.states import PlanFailed, contents_of_file
from planwave.redaction import Redactor
from planwave.secret_hashes import keyed_hash
from planwave.sources import Sources
from planwave.tofu import preflight, state
from planwave.tofu.apply import finish_apply, start_apply
from planwave.tofu.credentials import credential_problems, fetch_credentials, values_from_env
from planwave.tofu.derived_secrets import learn_from_outputs
from planwave.tofu.engine_choice import EngineChooser, UnmetRequirement
from planwave.tofu.exec_command import exec_command
from planwave.tofu.given_settings import Asked, GivenSettings, settings_problems
from planwave.tofu.graph import ResourceGraph, graph
from planwave.tofu.init import forget_moving_modules, init
from planwave.tofu.lost_apply import expect_apply, notice_lost_apply
from planwave.tofu.module import ParsedModule
from planwave.tofu.named_workspace import refuse_a_slip
from planwave.tofu.parse import parse
from planwave.tofu.plan import finish_plan, refuse_over_errored_state, start_plan
from planwave.tofu.process import ProcessStage
from planwave.tofu.run_dir import RunDirectory, ignore
from planwave.tofu.sources import places_among, read_sources
from planwave.tofu.state_contents import contents_before_plan
from planwave.tofu.state_reads import states_read
from planwave.tofu.stop import remove_private_files, stop_commands
from planwave.tofu.target import Target, spec_of
from planwave.tofu.tofu_files import as_terraform_reads, terraform_problem
from planwave.tofu.variables import declares
from planwave.workspace import TofuSpec, Workspace


@dataclass
class _Open:
    """What this process holds for a run until it is closed. All of it can be rebuilt from the run's directory."""

    run: Run
    run_dir: RunDirectory
    target: Target | None = None
    outputs: Outputs | None = None  # where a plan or an apply has told us
    reported: bool = False
    said: set[str] = field(default_factory=set)

    def say_once(self, text: str, level: int) -> None:
        if text not in self.said:
            self.said.add(text)
            self.run.say(text, level)

    def note_applied(self) -> None:
        self.report_resources()
        self.outputs = state.outputs_printed_by_apply(self.run_dir.command("apply").folder / "out")

    def report_resources(self) -> None:
        log = self.run_dir.command("apply").log
        if not self.reported:
            self.reported = True
            for address, seconds in log.resource_times.items():
                self.run.add_resource_time(address, seconds)
            for address in log.failed_creations:
                self.run.mark_tainted(address)


class TofuBackend:
    _runs_engine_here = True
    asked: Asked | None = None  # set by `exec` and `outputs`, whose options name no real operation

    def __init__(
        self,
        home: Path,
        engine: EngineSettings | None = None,
        overrides: Overrides | None = None,
        secret_env: Mapping[str, str] | None = None,
    ) -> None:
        self._home = home.absolute()
        self._overrides = overrides or Overrides()
        self._secret_env = dict(secret_env or {})
        self._engines = EngineChooser(engine or EngineSettings(), self._overrides, self._home, self._secret_env)
        self._open: dict[Path, _Open] = {}
        self._logins: dict[str, dict[str, str]] = {}  # by identity, the first credentials, as a plan keeps its values

    def describe(self) -> str:
        """Which engine was chosen, once `preflight` has run."""
        return f"Engine: {', '.join(dict.fromkeys(map(str, self._engines.programs.values()))) or 'none chosen yet'}"

    async def preflight(self, workspaces: Sequence[Workspace], options: Options) -> list[str]:
        """Given workspaces of other backends too, it assumes that they may declare any `--var`."""
        ours = [workspace for workspace in workspaces if isinstance(workspace.spec, TofuSpec)]
        if not ours:
            return []
        problems = list(preflight.flag_problems(options, ours[0].name))
        modules = {
            path: await self._module_at(path) for path in dict.fromkeys(spec_of(workspace).path for workspace in ours)
        }
        for workspace in ours:
            problems += preflight.workspace_problems(workspace, modules[spec_of(workspace).path])
        if len(ours) == len(workspaces):
            problems += preflight.undeclared_flag_problems(self._overrides.var, list(modules.values()))
        problems += await self.engine_problems([spec.path for spec in map(spec_of, ours) if spec.engine is None])
        given = [await self._given(workspace, modules[spec_of(workspace).path]) for workspace in ours]
        problems += settings_problems(given, self.asked or Asked.of(options))
        if not self._runs_engine_here:
            return problems
        problems += preflight.unspellable_problems("The OpenTofu block", self._secret_env)
        problems += [each for workspace in ours for each in credential_problems(workspace.name, spec_of(workspace))]
        return problems or await self._version_problems(ours, modules)

    async def engine_problems(self, modules: Collection[Path]) -> list[str]:
        """Why nothing could run these modules, which have no engine of their own."""
        try:
            for path in modules:
                await self._engines.program_for(TofuSpec(path))
        except BadInput as error:
            return list(error.problems)
        return []

    async def create(self, run: Run) -> None:
        with own_files():
            run_dir = self._opened(run).run_dir
            if run.run_id is None:
                run.identify(f"{run.request.rollout_id}-{run.request.attempt}")
            if run_dir.has("plan") and run_dir.command("plan").status().stage is not ProcessStage.NOT_STARTED:
                return
            run.report(Phase.PREPARING)
            target = await self._target(run)
            run.add_timing("parse", target.module.seconds)
            refuse_over_errored_state(target)
            # Also in `preflight`, but a worker's engine is not known there.
            if problem := await terraform_problem(target.module, target.engine):
                raise RunEnded(problem)
            if target.variables.left_out:
                run.say(f"Not passed, as the module does not declare them: {', '.join(target.variables.left_out)}")
            if run.request.attempt:  # only then does it hold the workspace
                await forget_moving_modules(target)
            run.add_timing("init", (await init(target, upgrade_for=upgrade_for(run))).seconds)
            await start_plan(target, run.request.plan)
            run.report(Phase.PLANNING)

    async def await_plan(self, run: Run) -> Plan:
        with own_files():
            run.report(Phase.PLANNING)
            target = await self._target(run)
            has_unresolved = run.workspace.may_read_unknown_states
            try:
                plan = await self._finish_plan(run)
            except RunEnded as error:
                if error.outcome is not Outcome.FAILED:
                    raise
                reads = await states_read(target, None, has_unresolved=has_unresolved)
                raise PlanFailed(error.reason, reads, retryable=error.retryable) from error
            plan = replace(plan, state=await asyncio.to_thread(contents_before_plan, target.run_dir.plan_file))
            if not target.run_dir.has("apply"):
                plan = replace(plan, reads=await states_read(target, plan, has_unresolved=has_unresolved))
                self._opened(run).outputs = state.outputs_in_saved_plan(target.run_dir.plan_file)
            expect_apply(run, target.run_dir)
            return plan

    async def plan_json(self, run: Run) -> bytes:
        """What `show` has printed for `await_plan`, here or on a worker."""
        run_dir = RunDirectory(run.directory, run.redactor, lambda name: ignore)
        try:
            return state.document_in(await asyncio.to_thread((run_dir.command("show").folder / "out").read_bytes))
        except OSError as error:
            raise RunEnded(f"its JSON cannot be read: {error.strerror}") from None

    async def confirm(self, run: Run) -> None:
        if not run.request.operation.applies:
            raise RunEnded(f"A {run.request.operation} run cannot be applied.")
        with own_files():
            opened = self._opened(run)
            opened.outputs = None
            if spec_of(run.workspace).env_command:  # what it printed for the plan may have expired
                opened.target = None
            await start_apply(await self._target(run))
        run.report(Phase.APPLYING)

    async def await_apply(self, run: Run) -> None:
        with own_files():
            run.report(Phase.APPLYING)
            try:
                await finish_apply(await self._target(run))
            except RunEnded:
                self._opened(run).report_resources()
                raise
            self._opened(run).note_applied()

    async def stop(self, run: Run, stop_level: StopLevel) -> ApplyStatus:
        with own_files():
            opened = self._opened(run)
            apply_status = await stop_commands(opened.run_dir, stop_level, opened.say_once)
            if not apply_status.is_going and opened.run_dir.has("apply"):
                opened.report_resources()
            return apply_status

    async def close(self, run: Run) -> None:
        with own_files():
            await remove_private_files(self._opened(run).run_dir)
        self._open.pop(run.directory, None)

    async def outputs(self, run: Run, *, reveal: bool) -> Outputs:
        opened = self._open.get(run.directory)
        outputs = opened.outputs if opened and not run.request.is_reattached else None
        if outputs is None or (reveal and any(output.withheld for output in outputs.values())):
            async with self._reading(run) as target:
                outputs = await state.read_outputs(target)
                await learn_from_outputs(target, outputs)
        elif outputs:
            await learn_from_outputs(await self._target(run), outputs)
        run.redactor.add([output.value for output in outputs.values() if output.sensitive])
        return outputs

    async def is_empty(self, run: Run) -> bool:
        async with self._reading(run) as target:
            refuse_over_errored_state(target)
            await refuse_a_slip(target, run.request.operation)
            return not await state.holds_resources(target)

    async def sources(self, workspace: Workspace) -> Sources | None:
        spec = spec_of(workspace)
        engine = await self._engine_title(spec)
        module, data = await parse(spec.path), self._home / "data"
        with own_files():
            return await asyncio.to_thread(
                read_sources, workspace, module, engine=engine, text_vars=self._overrides.var, data=data
            )

    async def conditions(self, run: Run) -> str | None:
        if not self._runs_engine_here:
            return None
        workspace, spec, contents = run.workspace, spec_of(run.workspace), None
        if file := local_file_of(self._state_identity(workspace)):
            contents = await asyncio.to_thread(contents_of_file, Path(file))
        elif run.directory in self._open and not self._opened(run).run_dir.has("apply"):
            planned_from = await asyncio.to_thread(contents_before_plan, self._opened(run).run_dir.plan_file)
            contents = None if planned_from.resources is None else planned_from
        if contents is None or (spec.env_command and workspace.identity not in self._logins):
            async with self._reading(run) as target:
                contents = contents or await state.pull_contents(target)
        login = self._logins.get(workspace.identity, {})
        # The rest of what a login prints is new each time.
        lasting = places_among(login) | {name: value for name, value in login.items() if name.startswith("TF_VAR_")}
        return keyed_hash([astuple(contents), self._secret_env, lasting | values_from_env(spec)])

    async def unfinished_runs(self) -> list[FoundRun]:
        """None: a local run is known through its rollout's journal alone."""
        return []

    async def resource_graph(self, workspace: Workspace, log: LogStream | None = None) -> ResourceGraph:
        """Runs init if it is due, and `graph` unless its answer is cached."""
        async with self.open(workspace) as target:
            await init(target, log)
            return await graph(target, log)

    @contextlib.asynccontextmanager
    async def open(
        self, workspace: Workspace, inputs: Outputs | None = None, redactor: Redactor | None = None
    ) -> AsyncIterator[Target]:
        """A target for the single operations. Leaving interrupts what still runs on it, and waits for that."""
        folder = self._home / "scratch" / os.urandom(8).hex()
        run_dir = RunDirectory(folder, Redactor() if redactor is None else redactor, lambda name: ignore)
        try:
            with own_files():
                yield await self._prepare(workspace, run_dir, inputs or {}, self._overrides.var)
        finally:
            while (
                apply_status := await stop_commands(run_dir, StopLevel.INTERRUPT, lambda text, level: None)
            ).is_going:
                await asyncio.sleep(0.05)
            await remove_private_files(run_dir)
            if apply_status not in (ApplyStatus.UNKNOWN, ApplyStatus.STATE_UNSAVED):
                shutil.rmtree(folder, ignore_errors=True)

    @contextlib.asynccontextmanager
    async def _reading(self, run: Run) -> AsyncIterator[Target]:
        """In a folder of its own, as the state must be read afresh each time, also for a run that is closed."""
        module = await parse(spec_of(run.workspace).path)
        inputs = {
            name: each for name, each in run.request.inputs.items() if declares(module, name) and not each.withheld
        }
        async with self.open(run.workspace, inputs, run.redactor) as opened:
            target = self._offering_exec(opened, run)
            await init(target, upgrade_for=upgrade_for(run))
            yield target

    async def _given(self, workspace: Workspace, module: ParsedModule) -> GivenSettings:
        spec, engine = spec_of(workspace), None
        with contextlib.suppress(BadInput):  # `engine_problems` says why
            engine = (await self._engines.program_for(spec)).path if spec.unit and self._runs_engine_here else None
        return GivenSettings(workspace, spec, module, self._overrides.var, self._secret_env, engine=engine)

    def _state_identity(self, workspace: Workspace) -> str:
        return workspace.identity

    async def _module_at(self, path: Path) -> ParsedModule:
        return await parse(path)

    async def _finish_plan(self, run: Run) -> Plan:
        return (await finish_plan(await self._target(run), run.request.plan)).plan

    async def _engine_title(self, spec: TofuSpec) -> str:
        try:
            return await self._engines.title_for(spec)
        except BadInput:
            return "none"  # the preflight or the run says why

    def _opened(self, run: Run) -> _Open:
        opened = self._open.get(run.directory)
        if opened is None or opened.run is not run:
            opened = self._open[run.directory] = _Open(run, RunDirectory(run.directory, run.redactor, run.open_log))
        notice_lost_apply(run, opened.run_dir)
        return opened

    async def _target(self, run: Run) -> Target:
        opened, request = self._opened(run), run.request
        if opened.target is None:
            target = await self._prepare(run.workspace, opened.run_dir, request.inputs, request.text_vars)
            opened.target = self._offering_exec(target, run)
        return opened.target

    def _offering_exec(self, target: Target, run: Run) -> Target:
        if (fleet := run.request.fleet) is None:
            return target
        return replace(target, exec_command=exec_command(target.name, fleet, self._overrides, target.module))

    async def _prepare(
        self, workspace: Workspace, run_dir: RunDirectory, inputs: Outputs, text_vars: Mapping[str, str]
    ) -> Target:
        spec = spec_of(workspace)
        await self._engines.program_for(spec)
        try:
            module, engine = await parse(spec.path), await self._engines.engine_for(spec)
        except BadInput as error:
            raise RunEnded(run_dir.redactor(" ".join(error.problems))) from error
        return Target.prepare(
            workspace,
            await as_terraform_reads(module) if engine.is_terraform else module,
            engine,
            run_dir,
            self._home,
            inputs=inputs,
            text_vars=text_vars,
            secret_env=self._secret_env,
            credentials=await self._credentials(workspace, run_dir),
        )

    async def _credentials(self, workspace: Workspace, run_dir: RunDirectory) -> dict[str, str]:
        """A login that fails cannot fail an apply that has begun, after which the state is read only for masking."""
        spec = spec_of(workspace)
        if not run_dir.has("apply") or run_dir.command("apply").status().stage is ProcessStage.NOT_STARTED:
            credentials = await fetch_credentials(workspace.name, spec, run_dir, self._secret_env)
            self._logins.setdefault(workspace.identity, credentials)
            return credentials
        if run_dir.secrets_to_come.exists():
            with contextlib.suppress(RunEnded):
                return await fetch_credentials(workspace.name, spec, run_dir, self._secret_env)
        return {}

    async def _version_problems(
        self, workspaces: Sequence[Workspace], modules: Mapping[Path, ParsedModule]
    ) -> list[str]:
        problems: list[str] = []
        for workspace in workspaces:
            spec = spec_of(workspace)
            module = modules[spec.path]
            try:
                if module.has_tofu_files and (engine := await self._engines.engine_for(spec)).is_terraform:
                    if (problem := await terraform_problem(module, engine)) and problem not in problems:
                        problems.append(problem)
                    module = await as_terraform_reads(module)
                await self._engines.check(workspace.name, spec, module)
            except UnmetRequirement as error:
                problems += error.problems
            except BadInput as error:
                return [*problems, *error.problems]
        return problems


def upgrade_for(run: Run) -> str | None:
    return run.request.rollout_id if run.request.plan.upgrade else None


@contextlib.contextmanager
def own_files() -> Iterator[None]:
    try:
        yield
    except TimeoutError:  # an OSError too, but the caller's
        raise
    except OSError as error:
        raise RecordError(f"Cannot use the run's files: {error}. Check the disk's space and permissions.") from error
