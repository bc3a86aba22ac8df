"""What a snapshot means, and what may be done about it. No I/O, and no memory of earlier snapshots.

Only the final statuses and the gates are closed sets. Any other status, known or not, is work in progress.
"""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from planwave.hcp.api.snapshot import Snapshot
from planwave.model.backend import ApplyStatus, StopLevel
from planwave.vocabulary import Phase

SUCCEEDED = frozenset({"applied", "planned_and_finished"})
FINAL = SUCCEEDED | {"policy_soft_failed", "errored", "discarded", "canceled", "force_canceled"}
GATE_AFTER_CONFIRMATION = "pre_apply_awaiting_decision"
GATES = frozenset(
    {"pre_plan_awaiting_decision", "post_plan_awaiting_decision", "policy_override", "tf_policy_override"}
    | {GATE_AFTER_CONFIRMATION}
)
RESTING_OR_PASSING = frozenset({"planned", "post_plan_completed", "cost_estimated", "policy_checked"})
WAITING_FOR_CAPACITY = frozenset({"queuing", "plan_queued", "queuing_apply", "apply_queued"})
BEFORE_PLAN = frozenset(
    {"pending", "fetching", "fetching_completed", "queuing", "plan_queued"}
    | {"pre_plan_running", "pre_plan_completed", "pre_plan_awaiting_decision"}
)
_APPLY_BEGUN = frozenset({"applying", "post_apply_running", "post_apply_completed", "applied"})
_CONFIRMED = _APPLY_BEGUN | {
    *("confirmed", "pre_apply_running", "pre_apply_completed", "queuing_apply", "apply_queued"),
    GATE_AFTER_CONFIRMATION,
}
# Statuses that end by themselves or by the queue moving, and call for no decision of ours.
WORKING = frozenset(
    {"pending", "fetching", "pre_plan_running", "planning", "post_plan_running", "cost_estimating", "policy_checking"}
    | {"confirmed", "pre_apply_running", "applying", "post_apply_running"}
    | WAITING_FOR_CAPACITY
)


@dataclass(frozen=True)
class RunProgress:
    phase: Phase
    is_confirmed: bool = False  # by anybody
    may_confirm: bool = False
    needs_attention: bool = False  # only a person can move it on
    succeeded: bool = False

    @property
    def is_finished(self) -> bool:
        return self.phase is Phase.DONE


def locate(run: Snapshot) -> RunProgress:
    confirmed = run.status in _CONFIRMED or "confirmed-at" in run.reached or apply_began(run)
    if run.status in FINAL:
        return RunProgress(
            Phase.DONE, confirmed, succeeded=run.status in SUCCEEDED or apply_status_of(run) is ApplyStatus.APPLIED
        )
    if run.confirmable and not confirmed:
        # The flag may flicker on a run that the service is about to confirm by itself.
        return RunProgress(Phase.AWAITING_APPROVAL, may_confirm=not run.auto_apply and not run.plan_only)
    if run.status in GATES:
        return RunProgress(Phase.AWAITING_APPROVAL, confirmed, needs_attention=True)
    if run.status == "pending" or run.status in WAITING_FOR_CAPACITY:
        return RunProgress(Phase.QUEUED, confirmed)
    return RunProgress(Phase.APPLYING if confirmed else Phase.PLANNING, confirmed)


def apply_began(run: Snapshot) -> bool:
    if run.status in _APPLY_BEGUN or "applying-at" in run.reached:
        return True
    if run.apply is None:
        return False
    if run.apply.started or run.apply.status in ("running", "finished"):
        return True
    # An apply can also end while it is queued. With no timestamps to tell, assume the worse.
    return run.apply.status in ("errored", "canceled") and not run.reached


def apply_status_of(run: Snapshot) -> ApplyStatus:
    """`PARTLY_APPLIED` still leaves open whether the state was saved, which takes another request."""
    if run.status not in FINAL:
        # The gate after confirmation waits for a person like any other, with nothing changed yet.
        is_applying = locate(run).is_confirmed and run.status != GATE_AFTER_CONFIRMATION
        return ApplyStatus.APPLYING if is_applying else ApplyStatus.UNCONFIRMED
    if run.status == "applied":
        return ApplyStatus.APPLIED
    if run.status == "planned_and_finished" or not apply_began(run):
        return ApplyStatus.NOT_APPLIED
    if run.status == "force_canceled" or "force-canceled-at" in run.reached:
        return ApplyStatus.UNKNOWN
    if run.status == "canceled" and run.apply and run.apply.status == "finished":
        return ApplyStatus.APPLIED
    return ApplyStatus.PARTLY_APPLIED


class RunAction(StrEnum):
    APPLY = "apply"
    DISCARD = "discard"
    CANCEL = "cancel"
    FORCE_CANCEL = "force-cancel"


def action_to_stop(
    run: Snapshot, apply_status: ApplyStatus, stop_level: StopLevel, taken: list[str], now: datetime
) -> RunAction | None:
    """The gentlest action that the run's flags and the stop level allow. None that was `taken` is repeated."""
    if not apply_status.is_going or stop_level < (
        StopLevel.INTERRUPT if apply_status is ApplyStatus.APPLYING else StopLevel.DISCARD
    ):
        return None
    if run.discardable and RunAction.DISCARD not in taken:
        return RunAction.DISCARD
    if not run.cancel_requested and RunAction.CANCEL not in taken:
        return RunAction.CANCEL if run.cancelable and not run.discardable else None
    cooled_off = run.force_cancelable and (run.force_cancel_at is None or run.force_cancel_at <= now)
    if stop_level is StopLevel.KILL and cooled_off and RunAction.FORCE_CANCEL not in taken:
        return RunAction.FORCE_CANCEL
    return None
