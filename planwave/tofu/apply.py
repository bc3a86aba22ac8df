"""The apply operation: the saved plan, only that, and at most once."""

import contextlib
from dataclasses import dataclass

from planwave.engine_output import diagnosis
from planwave.errors import RunEnded
from planwave.model.backend import ApplyStatus, LogStream
from planwave.plan import Counts
from planwave.states.errored_state import read_state
from planwave.system.files import write_private
from planwave.system.process import ProcessStage, ProcessStatus
from planwave.tofu.generated_secrets import learn_from_state, note_secrets_to_come, pull_state
from planwave.tofu.graph import forget_graph
from planwave.tofu.plan import refuse_over_errored_state
from planwave.tofu.running import failures
from planwave.tofu.running.run_dir import WITHHELD, RunDirectory
from planwave.tofu.state.named_workspace import refuse_to_apply_a_preview
from planwave.tofu.state.real_state import link_real_state
from planwave.tofu.state.rescue import StateRescue, free_reserved_room, prepare_rescue
from planwave.tofu.target import Target
from planwave.vocabulary import Outcome, Outputs

_COMPARE = "Compare the state with what exists, then run `planwave release`."
_STATE_SAVED = (ApplyStatus.APPLIED, ApplyStatus.PARTLY_APPLIED)


@dataclass(frozen=True)
class ApplyResult:
    counts: Counts
    outputs: Outputs | None  # sensitive ones are withheld; None if the engine gave none
    resource_seconds: dict[str, float]
    seconds: float


async def apply(target: Target, log: LogStream | None = None) -> ApplyResult:
    """Apply what `plan` saved on this target. Raises `RunEnded` unless it succeeds."""
    await start_apply(target, log)
    return await finish_apply(target, log)


async def start_apply(target: Target, log: LogStream | None = None) -> None:
    run_dir = target.run_dir

    def last_check() -> None:
        run_dir.refuse_if_discarded()
        refuse_over_errored_state(target)
        refuse_to_apply_a_preview(target)
        if not run_dir.plan_file.exists():
            raise RunEnded("There is no saved plan to apply.", retryable=True)
        note_secrets_to_come(run_dir)
        link_real_state(target, will_write=True)
        prepare_rescue(target)
        forget_graph(target)

    variables = target.variable_arguments("apply")
    arguments = ["apply", "-json", "-input=false", "-no-color", *target.pacing_arguments, *variables]
    argv = [str(target.engine.path), *arguments, str(run_dir.plan_file)]
    await run_dir.command("apply", log).start(argv, target.spec.path, target.apply_env, last_check=last_check)


async def finish_apply(target: Target, log: LogStream | None = None) -> ApplyResult:
    command = target.run_dir.command("apply", log)
    status = await command.follow()
    if status.stage is ProcessStage.NOT_STARTED and not command.is_expected:
        raise RunEnded(f"The apply's files are gone. {_COMPARE}", outcome=Outcome.UNKNOWN)
    if status.stage is ProcessStage.NOT_STARTED:
        raise RunEnded("The apply never started.", retryable=True)
    run_dir = target.run_dir
    apply_status = read_apply_status(run_dir, status)
    if run_dir.awaits_secrets and apply_status in _STATE_SAVED:
        learn_from_state(run_dir, await pull_state(target))
    run_dir.log_held_text(secrets_are_known=False)
    if apply_status is ApplyStatus.APPLIED:
        read = command.log
        # An output that is not marked may still be a copy of a secret.
        outputs = None if run_dir.awaits_secrets else read.outputs
        return ApplyResult(read.counts or Counts(), outputs, read.resource_times, command.seconds)
    if apply_status is ApplyStatus.STATE_UNSAVED:
        raise RunEnded(_unsaved_reason(target))
    if apply_status is ApplyStatus.UNKNOWN:
        raise RunEnded(_unknown_reason(target, status), outcome=Outcome.UNKNOWN)
    failure = target.failure(command, status, applying=True)
    if run_dir.awaits_secrets and not command.was_interrupted:
        places = ", ".join(dict.fromkeys(filter(None, (error.address or error.place for error in command.errors))))
        reason = run_dir.redactor(f"The apply failed{places and f' at {places}'}. {WITHHELD}")
        raise RunEnded(reason, retryable=failure.retryable)
    raise failure


def read_apply_status(run_dir: RunDirectory, status: ProcessStatus) -> ApplyStatus:
    """For an apply that was started and whose output has been read. Once it is over, this secures what it left."""
    if status.stage is ProcessStage.RUNNING:
        return ApplyStatus.APPLYING
    rescue = StateRescue.of(run_dir.folder)
    apply_status = _settle(run_dir, status, rescue)
    if run_dir.awaits_secrets:
        path = rescue.copy or (rescue.local_state if apply_status in _STATE_SAVED else None)
        learn_from_state(run_dir, read_state(path) if path else None)
    return apply_status


def _settle(run_dir: RunDirectory, status: ProcessStatus, rescue: StateRescue) -> ApplyStatus:
    """An end is written down, as the output will go."""
    command, verdict = run_dir.command("apply"), run_dir.folder / "fate"
    errors = [] if command.is_cut_short else command.errors
    apply_status = None
    with contextlib.suppress(FileNotFoundError, ValueError):
        apply_status = ApplyStatus(verdict.read_text())
    if apply_status is None and status.code != 0 and (diagnosis.lost_state(errors) or not errors):
        rescue.rescue(command.log.created_ids, was_killed=status.code != 1)
    free_reserved_room(run_dir)
    rescue.restore_in_module()
    if apply_status is None:
        began, has_copy = command.log.began_changing, rescue.copy is not None
        apply_status = failures.classify_apply(
            status,
            errors,
            began=began,
            interrupted=command.was_interrupted,
            errored_state=has_copy,
        )
        if status.code != 0 and apply_status is not ApplyStatus.UNKNOWN:
            with contextlib.suppress(OSError):  # a full disk must not hide the outcome
                write_private(verdict, apply_status.encode())
    # Whoever is told this status asks for `errored.tfstate` to be pushed, so that must be whole and this apply's.
    if apply_status is ApplyStatus.STATE_UNSAVED and not rescue.is_in_module:
        return ApplyStatus.UNKNOWN
    return apply_status


def _unsaved_reason(target: Target) -> str:
    rescue = StateRescue.of(target.run_dir.folder)
    errors = target.run_dir.command("apply").errors
    is_full = any("no space left" in str(error) or "quota exceeded" in str(error) for error in errors)
    return (
        f"Failed to save state. A whole copy is kept in {rescue.copy}"
        f"{f', and in {rescue.errored}' if rescue.is_in_module else ''}. "
        f"{'Make room on the disk and push' if is_full else 'When the backend works again, push'} it: "
        f"{rescue.push_command(target.by_hand)}. Then run `planwave release`."
    )


def _unknown_reason(target: Target, status: ProcessStatus) -> str:
    run_dir = target.run_dir
    command, rescue = run_dir.command("apply"), StateRescue.of(run_dir.folder)
    if rescue.copy:
        return _unsaved_reason(target)
    if rescue.kept_output.exists():
        return (
            f"Failed to save state. The engine printed it into {rescue.kept_output}. "
            "Make room on the disk and run `planwave resume`, which makes a state file of it."
        )
    if diagnosis.lost_state(command.errors):
        cause = WITHHELD if run_dir.awaits_secrets else diagnosis.reason_for(command.errors, run_dir.redactor)
        what = f"{cause} The state may not have been saved, and no whole copy was found."
    elif status.code is None:
        what = "The apply is gone and left no exit status."
    else:
        what = f"The apply ended with status {status.code} and may not have saved its state."
    return f"{what} {_COMPARE}"
