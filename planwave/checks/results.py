"""What a check, or a step of an attempt, can come to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from planwave.errors import RunEnded
from planwave.vocabulary import Outcome


@dataclass(frozen=True)
class Continue:
    """Nothing stands in the way."""


@dataclass(frozen=True)
class Finished:
    outcome: Outcome
    reason: str = ""
    retryable: bool = False

    @classmethod
    def of(cls, error: RunEnded) -> Self:
        return cls(error.outcome, error.reason, error.retryable)


@dataclass(frozen=True)
class Hold:
    """A person must act. The reason says how."""

    reason: str
    awaits_review: bool = False  # it lacks nothing but an approval, so its report can serve as a review
    is_declined: bool = False
    is_frozen: bool = False


@dataclass(frozen=True)
class Deferred:
    """No true plan can be made until another workspace has been applied."""

    reason: str
    awaited: tuple[str, ...] = ()  # as WORKSPACE.OUTPUT, where that is known

    @classmethod
    def until(cls, awaited: Sequence[str], why_no_preview: str = "") -> Self:
        remark = f"; no preview: {why_no_preview}" if why_no_preview else ""
        return cls(f"waits on {', '.join(awaited)}{remark}", tuple(awaited))


@dataclass(frozen=True)
class PlanAgain:
    """No outcome yet: this plan is discarded, and the next attempt is no retry."""

    reason: str
    after_others: bool = False  # the workspace goes back to the scheduler first
    otherwise: Finished | None = None  # if no other plan may be made; by default a failure


Ending = Finished | Hold | Deferred | PlanAgain
StepResult = Continue | Ending


def as_finished(ending: Ending) -> Finished:
    """What the workspace comes to if no attempt follows."""
    match ending:
        case Hold():
            return Finished(Outcome.HELD, ending.reason)
        case Deferred():
            return Finished(Outcome.DEFERRED, ending.reason)
        case PlanAgain():
            return ending.otherwise or Finished(Outcome.FAILED, ending.reason)
    return ending
