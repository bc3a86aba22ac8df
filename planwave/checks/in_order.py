"""Every check, in the order in which an attempt meets them. A new one is a file in this folder and a line here."""

from collections.abc import Awaitable, Callable
from enum import Enum, auto

from planwave.checks import (
    auto_approval,
    code_pin,
    earlier_waves,
    freeze,
    fresh_inputs,
    newer_commit,
    person,
    policies,
    rollback_guard,
    same_commit,
    settings,
    state,
    upload_review,
    waiting_run,
)
from planwave.checks.facts import Facts
from planwave.checks.results import Deferred, Hold, PlanAgain

Check = Callable[[Facts], Awaitable[Hold | Deferred | PlanAgain | None]]


class Moment(Enum):
    # Before the plan.
    BEFORE_LOCK = auto()  # nothing has been touched
    BEFORE_ATTEMPT = auto()  # a hold counts as no attempt, so the row keeps the last plan
    BEFORE_PLAN = auto()
    # After the plan, in every operation, with changes or without.
    BEFORE_RECORDING = auto()  # a plan that is held here is never shown, so no review can approve it
    AFTER_PLAN = auto()
    # Before an apply that planwave confirms.
    APPROVAL = auto()  # once for each plan, and it may take hours
    BEFORE_APPLY = auto()  # at the last moment


CHECKS: dict[Moment, tuple[Check, ...]] = {
    Moment.BEFORE_LOCK: (waiting_run.check,),
    Moment.BEFORE_ATTEMPT: (
        freeze.before_attempt,
        code_pin.before_plan,
    ),
    Moment.BEFORE_PLAN: (state.check, settings.before_plan),
    Moment.BEFORE_RECORDING: (state.check,),
    Moment.AFTER_PLAN: (
        policies.check,
        same_commit.check,
        newer_commit.check,
        code_pin.after_plan,
        upload_review.check,
        settings.after_plan,
        freeze.after_plan,
        earlier_waves.check,
    ),
    Moment.APPROVAL: (rollback_guard.check, auto_approval.check, person.check),
    Moment.BEFORE_APPLY: (fresh_inputs.check, code_pin.before_apply, freeze.check),
}


async def run_checks(moment: Moment, facts: Facts) -> Hold | Deferred | PlanAgain | None:
    """The first objection wins."""
    for check in CHECKS[moment]:
        if objection := await check(facts):
            return objection
    return None
