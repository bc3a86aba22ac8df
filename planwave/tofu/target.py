"""A workspace made ready for the engine, for the length of one attempt."""

import contextlib
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Self

from planwave.engine_output import diagnosis
from planwave.engine_output.engine_log import Diagnostic
from planwave.engine_output.plain_errors import read_plain_errors
from planwave.environment.variables import credentials_in, engine_environment
from planwave.errors import RunEnded
from planwave.model.backend import LogStream
from planwave.specs.module import ParsedModule
from planwave.system.files import make_private_folder, write_private
from planwave.system.process import CANNOT_START, ProcessStatus
from planwave.tofu.encryption import encryption_environment, uses_encryption
from planwave.tofu.engine.features import takes_var_files
from planwave.tofu.engine.program import Engine
from planwave.tofu.running import failures
from planwave.tofu.running.command import Command
from planwave.tofu.running.run_dir import RunDirectory, ignore
from planwave.tofu.schema_cache.commands import Call, quickest
from planwave.tofu.settings.given_settings import GivenSettings
from planwave.tofu.settings.variables import Variables, resolve, sensitive_values, write_var_files
from planwave.vocabulary import Outcome, Outputs
from planwave.workspace import TofuSpec, Workspace, data_dir_of, spec_of

_BLOCK = 4096
_MOST_ERROR_BYTES = 2**20


def _errors_of(command: Command) -> list[Diagnostic]:
    """Without `-json`, the log knows only the first line of each error."""
    if not command.log.errors:
        with contextlib.suppress(OSError), (command.folder / "err").open("rb") as file:
            return read_plain_errors(file.read(_MOST_ERROR_BYTES).decode(errors="replace")) or command.errors
    return command.errors


@dataclass(frozen=True, repr=False)
class Target:
    """What every operation but `parse` takes. Each command runs at most once on it, so a new plan needs a new one."""

    name: str
    spec: TofuSpec
    module: ParsedModule
    engine: Engine
    run_dir: RunDirectory
    data_dir: Path
    env: Mapping[str, str]
    variables: Variables
    given: GivenSettings = field(kw_only=True)
    exec_command: str | None = field(default=None, kw_only=True)  # None outside a fleet
    credential_names: frozenset[str] = frozenset()  # those in `env` that may differ from one call to the next
    # Of a unit, whose spec's path is the engine's working folder in Terragrunt's cache.
    extra_variables: Sequence[str] = ()  # from `extra_arguments`, as are the flags
    extra_flags: Sequence[str] = ()
    terragrunt_command: str | None = None

    @classmethod
    def prepare(
        cls,
        workspace: Workspace,
        module: ParsedModule,
        engine: Engine,
        run_dir: RunDirectory,
        home: Path,
        *,
        inputs: Outputs,
        text_vars: Mapping[str, str],
        secret_env: Mapping[str, str],
        credentials: Mapping[str, str] | None = None,
    ) -> Self:
        spec = spec_of(workspace)
        data_dir = make_private_folder(data_dir_of(home, workspace))
        env = engine_environment(os.environ, {**secret_env, **spec.env, **(credentials or {})}, data_dir)
        if spec.workspace:
            env["TF_WORKSPACE"] = spec.workspace
        resolved = resolve(module, workspace.vars, inputs, text_vars)
        # Any of these may be what another workspace takes with `from_env`.
        run_dir.learn_credentials(credentials_in(os.environ))
        run_dir.learn(
            [
                *sensitive_values(module, resolved, env, spec.var_files),
                *(output.value for output in inputs.values() if output.sensitive),
                *(output.exact_json for output in inputs.values() if output.sensitive),
                *secret_env.values(),
                *credentials_in(spec.backend_config),
                *credentials_in(spec.env),
            ]
        )
        env |= encryption_environment(engine, module, resolved, spec.var_files, env)
        given = GivenSettings(workspace, spec, module, text_vars, secret_env, credentials or {}, engine.path)
        names = frozenset(credentials or ())
        return cls(workspace.name, spec, module, engine, run_dir, data_dir, env, resolved, names, given=given)

    def __repr__(self) -> str:
        return f"Target({self.name})"

    @cached_property
    def var_arguments(self) -> list[str]:
        files = [*self.spec.var_files, *write_var_files(self.variables, self.run_dir.inputs)]
        return [*self.extra_variables, *(f"-var-file={path}" for path in files)]

    def variable_arguments(self, command: str) -> list[str]:
        """All variables, if this engine accepts any for that command, such as "apply" or "state pull"."""
        return self.var_arguments if takes_var_files(self.engine.name, self.engine.version, command) else []

    @property
    def apply_env(self) -> Mapping[str, str]:
        """The plan holds its variables, and OpenTofu refuses the newer value that an `env_command` may print."""
        module, printed = self.module, self.credential_names - self.spec.from_env.keys()
        planned = printed & {f"TF_VAR_{name}" for name, each in module.variables.items() if not each.ephemeral}
        is_needed_early = module.has_computed_sources or (module.backend and module.backend.computed)
        if not planned or is_needed_early or uses_encryption(module, self.env):
            planned = frozenset()
        by_hand = ["apply", "destroy"] if self.destroy_marker.exists() else ["apply"]
        env = self.given.environment_for(self.env, "apply", by_hand)
        return {name: value for name, value in env.items() if name not in planned}

    @property
    def engine_data(self) -> Path:
        """The data directory that the engine goes by, which for a unit is Terragrunt's and not `data_dir`."""
        return self.spec.path / self.env.get("TF_DATA_DIR", ".terraform")

    @property
    def destroy_marker(self) -> Path:
        """Exists if the saved plan is for a destroy."""
        return self.run_dir.inputs / "destroys"

    @property
    def pacing_arguments(self) -> list[str]:
        parallelism = [f"-parallelism={self.spec.parallelism}"] if self.spec.parallelism else []
        lock_timeout = [f"-lock-timeout={self.spec.lock_timeout:f}s"] if self.spec.lock_timeout else []
        return [*self.extra_flags, *parallelism, *lock_timeout]

    @property
    def by_hand(self) -> str:
        """How a person runs the engine against this same state."""
        if command := self.terragrunt_command or self.exec_command:
            return command
        settings = [
            f"{name}={shlex.quote(self.env[name])}" for name in ("TF_DATA_DIR", "TF_WORKSPACE") if name in self.env
        ]
        return " ".join([*settings, shlex.join([str(self.engine.path), f"-chdir={self.spec.path}"])])

    async def start(
        self, name: str, arguments: Sequence[str], log: LogStream | None = None, env: Mapping[str, str] | None = None
    ) -> Command:
        """Start the command of that name, unless it has been started before."""
        command = self.run_dir.command(name, log)
        call = Call(self.engine, arguments, self.spec.path, env or self.env)
        argv, env = call.argv, call.env
        if self.spec.schema_cache and command.is_unstarted:
            scratch, pull = self.run_dir.inputs / f"schemas-{name}", partial(self._pull_state, f"state-types-{name}")
            argv, env = await quickest(call, command, scratch, pull)
        await command.start(argv, self.spec.path, env)
        return command

    async def _pull_state(self, name: str, plan: Call) -> bytes | None:
        """The state that this plan will read. None after a failure, which the plan will then meet and report."""
        arguments = [f"-chdir={plan.folder}", "state", "pull", *self.variable_arguments("state pull")]
        command = await self.start(name, arguments, ignore, plan.env)
        status = await command.follow()
        if command.was_interrupted:
            raise self.failure(command, status)
        self.run_dir.refuse_if_discarded()
        return (command.folder / "out").read_bytes() if status.code == 0 else None

    async def capture(self, name: str, arguments: Sequence[str], log: LogStream | None = None) -> bytes:
        """A command's standard output, none of which is logged."""
        command = await self.start(name, arguments, log)
        if (status := await command.follow()).code != 0:
            raise self.failure(command, status)
        # The engine exits with 0 although a full disk has cut its answer short, so prove that there is room.
        write_private(command.folder / "room", bytes(_BLOCK))
        return (command.folder / "out").read_bytes()

    def failure(self, command: Command, status: ProcessStatus, *, applying: bool = False) -> RunEnded:
        redact, errors = self.run_dir.redactor, _errors_of(command)
        if command.was_interrupted:
            return RunEnded(f"The {command.folder.name} was interrupted.", outcome=Outcome.CANCELLED)
        if held := failures.held_lock_reason(errors, self.by_hand):
            return RunEnded(redact(held), retryable=True)
        how = "was killed" if status.code is None else f"exited with status {status.code}"
        reason = diagnosis.reason_for(errors, redact) or f"The engine {how} during {command.folder.name}."
        retryable = status.code not in CANNOT_START and diagnosis.is_retryable(errors, applying=applying)
        return RunEnded(reason, retryable=retryable)
