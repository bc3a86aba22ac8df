"""The states of an attempt, and what it comes to once its run has been ended."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from planwave.checks.results import Continue, Deferred, Ending, Finished, Hold, PlanAgain, StepResult
from planwave.model.backend import ApplyStatus
from planwave.vocabulary import Outcome


class State(Enum):
    NEW = auto()  # this process has not started the plan, or taken it over
    PLANNING = auto()
    PLANNED = auto()  # the plan is in the record
    CHECKED = auto()
    APPROVED = auto()
    APPLYING = auto()
    APPLIED = auto()
    ENDED = auto()


_ENDS: dict[type, State] = {Finished: State.ENDED}
_MAY_STOP = _ENDS | {Hold: State.ENDED, PlanAgain: State.ENDED}
_MAY_WAIT = _MAY_STOP | {Deferred: State.ENDED}

# Once an apply has been confirmed, nothing can hold it, defer it or have it planned again.
TRANSITIONS: dict[State, dict[type, State]] = {
    State.NEW: {Continue: State.PLANNING, **_MAY_WAIT},
    State.PLANNING: {Continue: State.PLANNED, **_MAY_WAIT},
    State.PLANNED: {Continue: State.CHECKED, **_MAY_WAIT},
    State.CHECKED: {Continue: State.APPROVED, **_MAY_STOP},
    State.APPROVED: {Continue: State.APPLYING, **_MAY_STOP},
    State.APPLYING: {Continue: State.APPLIED, **_ENDS},
    State.APPLIED: _ENDS,
    State.ENDED: {},
}


def advance(state: State, result: StepResult) -> State:
    if (after := TRANSITIONS[state].get(type(result))) is None:
        raise ValueError(f"an attempt that is {state.name.lower()} cannot come to {result}")
    return after


@dataclass(frozen=True)
class EndedRun:
    """What became of the run of an attempt that was ended early."""

    cause: Finished
    apply_status: ApplyStatus = ApplyStatus.NOT_APPLIED
    was_interrupted: bool = False  # we broke off a wait, for a stop or a timeout


def is_leftover(state: State, ending: Ending, found: ApplyStatus | None, *, confirmed_elsewhere: bool) -> bool:
    """Whether the ending is that of an earlier process's run, which was over when we `found` it."""
    if found is None or found.is_going:
        return False
    if state in (State.NEW, State.PLANNING):
        return True
    # From here on a hold is this process's own, and so is a failure of an apply that it has confirmed.
    was_confirmed = found is not ApplyStatus.NOT_APPLIED or confirmed_elsewhere
    return not isinstance(ending, Hold) and (state is State.PLANNED or was_confirmed)


def result_after(ending: Ending, run: EndedRun, *, is_leftover: bool, partly_applied: bool) -> Finished | PlanAgain:
    """`partly_applied` is by an earlier attempt."""
    final = _final_result(run.cause, run.apply_status, partly_applied_before=partly_applied)
    if run.was_interrupted or run.apply_status.leaves_run_open or final.outcome.is_success:
        return final
    if isinstance(ending, PlanAgain) and run.apply_status is ApplyStatus.NOT_APPLIED:
        return replace(ending, otherwise=final)
    return PlanAgain(final.reason, otherwise=final) if is_leftover else final


def _final_result(cause: Finished, apply_status: ApplyStatus, *, partly_applied_before: bool) -> Finished:
    """What really became of the run outranks why we ended it."""
    match apply_status:
        case ApplyStatus.APPLIED:
            return Finished(Outcome.APPLIED)
        case ApplyStatus.APPLYING:
            return Finished(Outcome.UNKNOWN, f"{cause.reason}; the apply had not stopped when we gave up")
        case ApplyStatus.UNKNOWN if cause.outcome is not Outcome.UNKNOWN:
            return Finished(Outcome.UNKNOWN, f"{cause.reason}; the apply's end was never seen")
        case ApplyStatus.UNKNOWN:
            return cause
        case ApplyStatus.STATE_UNSAVED:
            return Finished(Outcome.FAILED, cause.reason)
        case ApplyStatus.UNCONFIRMED:
            outcome = Outcome.FAILED if cause.outcome.is_success else cause.outcome
            return Finished(outcome, f"{cause.reason}; its run could not be ended")
    if apply_status is ApplyStatus.PARTLY_APPLIED or partly_applied_before:
        if cause.outcome in (Outcome.HELD, Outcome.SKIPPED):
            return Finished(Outcome.FAILED, f"partly applied, then {cause.outcome}: {cause.reason}")
        if cause.outcome is Outcome.CANCELLED:
            return Finished(Outcome.CANCELLED, f"{cause.reason}; partly applied")
    return cause
