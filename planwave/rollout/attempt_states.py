"""The states of an attempt, and what it comes to once its run has been ended."""

from enum import Enum, auto

from planwave.backend import ApplyStatus
from planwave.checks.results import Continue, Deferred, Finished, Hold, PlanAgain, StepResult
from planwave.model import Outcome


class AttemptState(Enum):
    NEW = auto()  # this process has not started the plan, or taken it over
    PLANNING = auto()
    PLANNED = auto()  # the plan is in the record
    CHECKED = auto()
    APPROVED = auto()
    APPLYING = auto()
    APPLIED = auto()
    ENDED = auto()


_S = AttemptState
_ENDS: dict[type, AttemptState] = {Finished: _S.ENDED}
_MAY_STOP = _ENDS | {Hold: _S.ENDED, PlanAgain: _S.ENDED}
_MAY_WAIT = _MAY_STOP | {Deferred: _S.ENDED}

TRANSITIONS: dict[AttemptState, dict[type, AttemptState]] = {
    _S.NEW: {Continue: _S.PLANNING, **_MAY_WAIT},
    _S.PLANNING: {Continue: _S.PLANNED, **_MAY_WAIT},
    _S.PLANNED: {Continue: _S.CHECKED, **_MAY_WAIT},
    _S.CHECKED: {Continue: _S.APPROVED, **_MAY_STOP},
    _S.APPROVED: {Continue: _S.APPLYING, **_MAY_STOP},
    _S.APPLYING: {Continue: _S.APPLIED, **_ENDS},
    _S.APPLIED: _ENDS,
    _S.ENDED: {},
}


def advance(state: AttemptState, result: StepResult) -> AttemptState:
    if (after := TRANSITIONS[state].get(type(result))) is None:
        raise ValueError(f"an attempt that is {state.name.lower()} cannot come to {result}")
    return after


def is_leftover(state: AttemptState, ending: StepResult, *, was_confirmed: bool) -> bool:
    """Of an earlier process's run that was over when we found it: whether this end says nothing about a new plan."""
    if state in (_S.NEW, _S.PLANNING):
        return True
    # From here on a hold is this process's own, and so is a failure of an apply that it has confirmed.
    return not isinstance(ending, Hold) and (state is _S.PLANNED or was_confirmed)


def final_result(cause: Finished, apply_status: ApplyStatus, *, partly_applied_before: bool) -> Finished:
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
