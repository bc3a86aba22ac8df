"""Runs the engine in a root module's own folder."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from planwave.errors import BadInput, RunEnded
from planwave.model.backend import Run
from planwave.model.exec_command import exec_command
from planwave.modules.parse import parse
from planwave.options import Overrides
from planwave.plan import Plan
from planwave.tofu.apply import finish_apply, start_apply
from planwave.tofu.engine.choice import EngineChooser
from planwave.tofu.engine.tofu_files import as_terraform_reads, terraform_problem
from planwave.tofu.init import forget_moving_modules, init
from planwave.tofu.plan import finish_plan, refuse_over_errored_state, start_plan
from planwave.tofu.preview.tracing import refuse_a_pending_backend
from planwave.tofu.running.run_dir import RunDirectory
from planwave.tofu.settings.credentials import fetch_credentials
from planwave.tofu.target import Target
from planwave.vocabulary import Outputs, Phase
from planwave.workspace import Workspace, spec_of


@dataclass(frozen=True, repr=False)
class LocalSetup:
    """What all runs on this machine share."""

    home: Path
    overrides: Overrides
    secret_env: Mapping[str, str]
    engines: EngineChooser
    # By identity, the first credentials, as a plan keeps its values.
    logins: dict[str, dict[str, str]] = field(default_factory=dict)

    async def credentials(self, workspace: Workspace, run_dir: RunDirectory) -> dict[str, str]:
        """A login that fails cannot fail an apply that has begun, after which the state is read only for masking."""
        spec = spec_of(workspace)
        if not run_dir.has_started("apply"):
            credentials = await fetch_credentials(workspace.name, spec, run_dir, self.secret_env)
            self.logins.setdefault(workspace.identity, credentials)
            return credentials
        if run_dir.secrets_to_come.exists():
            with contextlib.suppress(RunEnded):
                return await fetch_credentials(workspace.name, spec, run_dir, self.secret_env)
        return {}

    async def module_target(
        self, workspace: Workspace, run_dir: RunDirectory, inputs: Outputs, text_vars: Mapping[str, str]
    ) -> Target:
        spec = spec_of(workspace)
        await self.engines.program_for(spec)
        try:
            module, engine = await parse(spec.path), await self.engines.engine_for(spec)
        except BadInput as error:
            raise RunEnded(run_dir.redactor(" ".join(error.problems))) from error
        return Target.prepare(
            workspace,
            await as_terraform_reads(module) if engine.is_terraform else module,
            engine,
            run_dir,
            self.home,
            inputs=inputs,
            text_vars=text_vars,
            secret_env=self.secret_env,
            credentials=await self.credentials(workspace, run_dir),
        )

    def offering_exec(self, target: Target, fleet: Path | None) -> Target:
        """In a fleet, a reason offers `planwave exec` for running the engine by hand."""
        if fleet is None:
            return target
        return replace(target, exec_command=exec_command(target.name, fleet, self.overrides, target.module))


class ModuleLauncher:
    """For one attempt."""

    def __init__(self, setup: LocalSetup, run: Run, run_dir: RunDirectory) -> None:
        self._setup, self._run, self._run_dir = setup, run, run_dir
        self._target: Target | None = None

    async def target(self) -> Target:
        if self._target is None:
            workspace, request = self._run.workspace, self._run.request
            target = await self._setup.module_target(workspace, self._run_dir, request.inputs, request.text_vars)
            self._target = self._setup.offering_exec(target, request.fleet)
        return self._target

    async def start_plan(self) -> Target:
        run, target = self._run, await self.target()
        run.add_timing("parse", target.module.seconds)
        refuse_over_errored_state(target)
        # Also in `preflight`, but a worker's engine is not known there.
        if problem := await terraform_problem(target.module, target.engine):
            raise RunEnded(problem)
        if foresight := run.request.plan.foresight:
            refuse_a_pending_backend(target.spec.path, foresight)
        if run.request.attempt:  # only then does it hold the workspace
            await forget_moving_modules(target)
        run.add_timing("init", (await init(target, upgrade_for=upgrade_for(run))).seconds)
        await start_plan(target, run.request.plan)
        return target

    async def finish_plan(self) -> Plan:
        return (await finish_plan(await self.target(), self._run.request.plan)).plan

    async def start_apply(self) -> None:
        if spec_of(self._run.workspace).env_command:  # what it printed for the plan may have expired
            self._target = None
        await start_apply(await self.target())
        self._run.report(Phase.APPLYING)

    async def finish_apply(self) -> None:
        await finish_apply(await self.target())


def upgrade_for(run: Run) -> str | None:
    return run.request.rollout_id if run.request.plan.upgrade else None
