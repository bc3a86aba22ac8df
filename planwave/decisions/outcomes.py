"""What a workspace's outcome is, given why its run was ended and what had become of it."""

import random
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from planwave.backend import ApplyStatus
from planwave.errors import RunEnded
from planwave.exit_codes import EXIT_CANCELLED, EXIT_CHANGES, EXIT_FAILED
from planwave.model import Operation, Outcome
from planwave.options import Limits
from planwave.report.model import Report, Status
from planwave.setting_changes import SettingResult


@dataclass(frozen=True)
class AttemptResult:
    outcome: Outcome
    reason: str = ""
    retryable: bool = False

    @classmethod
    def of(cls, error: RunEnded) -> Self:
        return cls(error.outcome, error.reason, error.retryable)


def leaves_run_open(apply_status: ApplyStatus) -> bool:
    """Whether later rollouts must look at this run before they touch its workspace."""
    return apply_status.is_going or apply_status in (ApplyStatus.UNKNOWN, ApplyStatus.STATE_UNSAVED)


def final_result(cause: AttemptResult, apply_status: ApplyStatus, *, partly_applied_before: bool) -> AttemptResult:
    """What really became of the run outranks why we ended it."""
    match apply_status:
        case ApplyStatus.APPLIED:
            return AttemptResult(Outcome.APPLIED)
        case ApplyStatus.APPLYING:
            return AttemptResult(Outcome.UNKNOWN, f"{cause.reason}; the apply had not stopped when we gave up")
        case ApplyStatus.UNKNOWN if cause.outcome is not Outcome.UNKNOWN:
            return AttemptResult(Outcome.UNKNOWN, f"{cause.reason}; the apply's end was never seen")
        case ApplyStatus.UNKNOWN:
            return cause
        case ApplyStatus.STATE_UNSAVED:
            return AttemptResult(Outcome.FAILED, cause.reason)
        case ApplyStatus.UNCONFIRMED:
            return AttemptResult(_unapplied(cause.outcome), f"{cause.reason}; its run could not be ended")
    if apply_status is ApplyStatus.PARTLY_APPLIED or partly_applied_before:
        if cause.outcome in (Outcome.HELD, Outcome.SKIPPED):
            return AttemptResult(Outcome.FAILED, f"partly applied, then {cause.outcome}: {cause.reason}")
        if cause.outcome is Outcome.CANCELLED:
            return AttemptResult(Outcome.CANCELLED, f"{cause.reason}; partly applied")
    return cause


def unsaved_state_advice(
    folder: Path | None, copy: Path | None = None, exec_command: str = "planwave exec WORKSPACE --"
) -> str:
    """`folder` is the module's, if its `errored.tfstate` is whole and this apply's. `copy` is planwave's own."""
    release = "run `planwave release` on the workspace"
    kept = f"A whole copy is kept in {copy}. " if copy else ""
    if folder:
        return (
            f"{kept}Push {folder / 'errored.tfstate'} with: {exec_command} state push errored.tfstate. Then {release}"
        )
    if copy:
        return f"{kept}Push it with: {exec_command} state push {shlex.quote(str(copy))}. Then {release}"
    return f"Push the errored state with the engine's `state push`, then {release}"


def _unapplied(outcome: Outcome) -> Outcome:
    return Outcome.FAILED if outcome.is_success else outcome


def backoff(retry: int, limits: Limits, chance: random.Random) -> float:
    """Seconds before the given retry, counted from 1: doubling, with jitter, between the minimum and the maximum."""
    ceiling = min(limits.backoff_min * 2.0**retry, max(limits.backoff_max, limits.backoff_min))
    return chance.uniform(max(limits.backoff_min, ceiling / 2), ceiling)


def exit_code(report: Report, *, detailed: bool = False) -> int:
    """Failure beats changes, and changes beat clean."""
    if report.status is Status.CANCELLED:
        return EXIT_CANCELLED
    if report.status is not Status.SUCCEEDED:
        return EXIT_FAILED
    found_changes = any(row.outcome in (Outcome.PLANNED, Outcome.DEFERRED) for row in report.workspaces)
    found_changes |= any(each.result is SettingResult.PREVIEWED for row in report.workspaces for each in row.settings)
    return EXIT_CHANGES if found_changes and (detailed or report.operation is Operation.DRIFT) else 0
