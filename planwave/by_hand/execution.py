"""`planwave exec`: one command of the engine, in a workspace as a rollout would set it up."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace

from planwave.by_hand.arguments import EngineArguments
from planwave.by_hand.foreground import Foreground, LineReader
from planwave.by_hand.reading import outputs_reader
from planwave.by_hand.state_record import recording_state
from planwave.cleanup.orphans import refuse_while_applying
from planwave.errors import BadInput, PlanwaveError, RecordError, RunEnded
from planwave.local.backend import LocalBackend
from planwave.model.backend import Backend
from planwave.model.exec_command import exec_command
from planwave.record.clones import Clone
from planwave.record.documents import WorkspaceRecord
from planwave.record.last_states import LastStates
from planwave.record.leases import held_by_hand
from planwave.record.migration import open_record, open_work_folder
from planwave.record.rollout_documents import Entry
from planwave.rollout.outputs import UpstreamOutputs
from planwave.rollout.spec import RolloutSpec
from planwave.rollout.started_by import this_job
from planwave.secrets.redaction import Redactor, mark_secrets
from planwave.states.errored_state import find_errored_state
from planwave.tofu.engine.features import takes_var_files_by_hand
from planwave.tofu.init import backend_arguments, forget_init, init
from planwave.tofu.remote_execution import SERVICE_BACKENDS
from planwave.tofu.settings.sets import remove_leftover_overrides, set_refusal
from planwave.tofu.state.named_workspace import missing_reason, others_if_missing, without_creating
from planwave.tofu.target import Target
from planwave.vocabulary import LogLine, Output, Outputs
from planwave.workspace import OutputRef, Workspace

_FOR_AUTOMATION = ("TF_INPUT", "TF_IN_AUTOMATION")
_PACED = ("plan", "apply", "destroy", "refresh", "import")


@dataclass(frozen=True)
class Execution:
    spec: RolloutSpec
    backends: Mapping[str, Backend]
    arguments: EngineArguments
    foreground: Foreground

    async def run(self, entry: Entry, say: LineReader, readers: tuple[LineReader, LineReader] | None = None) -> int:
        """Gives the engine's exit code. `say` gets init's lines and our own, and `readers` the engine's, masked."""
        config, workspace, redactor = self.spec.config, self.spec.workspaces[entry.name], Redactor()
        backend = self.backends[workspace.backend]
        assert isinstance(backend, LocalBackend)

        def log(lines: Sequence[LogLine]) -> None:
            for line in lines:
                say(line.text)

        def masking(read: LineReader) -> Callable[[str], None]:
            return lambda line: read(redactor(line))

        # One that only reads needs no right to write to a team's record.
        writes = self.arguments.may_change_state or not open_record(config.home).is_shared
        open_work_folder(config.home.folder, to_write=True)
        record = open_record(config.home, to_write=writes)
        clone = Clone.of(config.flags.fleet, config.home)
        async with AsyncExitStack() as stack:
            lock = stack.enter_context(held_by_hand(record, entry, clone, this_job(), only_looks=not writes))
            await asyncio.to_thread(refuse_while_applying, config.home, entry)
            inputs = await self._inputs(workspace, redactor, masking(say))
            target = await stack.enter_async_context(backend.open(workspace, inputs, redactor))
            self._check(workspace, target, say)
            command = exec_command(workspace.name, config.flags.fleet, config.overrides, target.module)
            target = replace(target, exec_command=command)
            if self.arguments.needs_init:
                await init(target, log)
            elif self.arguments.subcommand == "init":
                forget_init(target)
                stack.callback(forget_init, target)  # a reader of its outputs may have run init meanwhile
            target = await self._in_its_workspace(target, stack)
            if self.arguments.may_change_state:
                with suppress(RecordError):
                    record.change(workspace.key, _note_change)
            if self.arguments.may_change_state and self.arguments.needs_init:
                last_states = LastStates(config.home, config.flags.fleet)
                await stack.enter_async_context(recording_state(last_states, backend, workspace, target))
            argv = [str(target.engine.path), *self.arguments.with_own(self._own_arguments(target))]
            masked = (masking(readers[0]), masking(readers[1])) if readers else None
            env = _environment(target, can_ask=readers is None)
            remove_leftover_overrides(target.module)
            return await self.foreground.run(argv, target.spec.path, env, [lock], masked)

    async def _in_its_workspace(self, target: Target, stack: AsyncExitStack) -> Target:
        arguments, backend = self.arguments, target.module.backend
        if arguments.subcommand == "init" and not (backend and backend.backend in SERVICE_BACKENDS):
            return replace(target, env={name: value for name, value in target.env.items() if name != "TF_WORKSPACE"})
        if not arguments.opens_state or arguments.may_create_workspace:
            return target
        if arguments.works_on_an_empty_state:
            return await stack.enter_async_context(without_creating(target, "exec"))
        if (existing := await others_if_missing(target, "exec")) is not None:
            raise RunEnded(missing_reason(target, existing))
        return target

    def _check(self, workspace: Workspace, target: Target, say: LineReader) -> None:
        arguments = self.arguments
        if workspace.unit and (arguments.needs_every_input or arguments.subcommand in ("init", "console")):
            raise BadInput(
                f"{workspace.name} is a Terragrunt unit, whose `{arguments.subcommand}` needs its hooks and real "
                f"dependencies. Use a rollout, or run: {target.by_hand} {arguments.subcommand}"
            )
        if arguments.needs_every_input and target.variables.refusals:
            raise RunEnded(" ".join(target.variables.refusals))
        sets = {
            name: each for name, each in target.variables.set_types.items() if name not in arguments.variables_given
        }
        if sets and arguments.needs_every_input and not arguments.applies_saved_plan:
            raise RunEnded(set_refusal(sets, "`exec` runs the engine in the module's own folder"))
        if arguments.needs_every_input and (errored := find_errored_state(target.spec.path)):
            say(f"Warning: an apply left its state in {errored}. Unless you have pushed that, the engine ignores it.")

    def _own_arguments(self, target: Target) -> list[str]:
        subcommand, engine = self.arguments.subcommand, target.engine
        if self.arguments.applies_saved_plan:
            # The plan has all other values, and refuses ours where its own came from a person's -var.
            has_ephemeral = any(variable.ephemeral for variable in target.module.variables.values())
            own = target.variable_arguments("apply") if has_ephemeral else []
        else:
            own = target.var_arguments if takes_var_files_by_hand(engine.name, engine.version, subcommand) else []
        if subcommand == "init":
            return [*own, *backend_arguments(target)]
        return [*own, *target.pacing_arguments] if subcommand in _PACED else own

    async def _inputs(self, workspace: Workspace, redactor: Redactor, say: LineReader) -> Outputs:
        given = self.arguments.variables_given | set(self.spec.config.overrides.var)
        is_needed = self.arguments.needs_every_input and not self.arguments.applies_saved_plan
        inputs = {}
        with outputs_reader(self.spec, self.backends) as reader:
            await reader.learn_secrets(workspace, redactor)
            for variable, source in workspace.inputs.items():
                try:
                    inputs[variable] = await _value_of(
                        reader, workspace, source, may_plan=is_needed and variable not in given
                    )
                except PlanwaveError as error:
                    problem = redactor(f"The input {variable!r} has no value: {str(error).rstrip('.')}.")
                    if variable not in given and is_needed:
                        raise RunEnded(f"{problem} To do without it, add -var {variable}=VALUE.") from None
                    if variable not in given:
                        say(f"Warning: {problem}")
        return mark_secrets(inputs, redactor)


def _note_change(known: WorkspaceRecord) -> None:
    """Neither `--changed` nor a later wave may then take the record's word for what it runs."""
    known.success = None
    if last := known.last_run:
        known.applies[known.applies.index(last)] = last.model_copy(update={"is_changed_by_hand": True})


async def _value_of(reader: UpstreamOutputs, workspace: Workspace, source: OutputRef, *, may_plan: bool) -> Output:
    """Only a plan of the upstream tells a null output from one that has yet to be applied."""
    if output := await reader.value_of(source):
        return output
    if may_plan:
        found = await reader.inputs_for(replace(workspace, inputs={"wanted": source}), Redactor())
        if isinstance(found, dict):
            return found["wanted"]
    raise RunEnded(f"the state of {source.workspace} has no output {source.output!r}")


def _environment(target: Target, *, can_ask: bool) -> dict[str, str]:
    debugging = {name: value for name, value in os.environ.items() if name.startswith("TF_LOG")}
    env = {name: value for name, value in target.env.items() if not (can_ask and name in _FOR_AUTOMATION)}
    return debugging | env | target.given.cli_args  # the command is the person's own, so these act as by hand
