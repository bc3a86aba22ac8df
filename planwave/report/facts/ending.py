"""How a rollout ended, in the one word that its title, its advice and its message all go by."""

from enum import StrEnum

from planwave.model.report import ApprovalKind, CheckResult, Report, Row, Status
from planwave.vocabulary import Operation, Outcome
from planwave.wording.text import some

PAUSED_IN_PREFECT = "paused in Prefect"  # as a report's reason
AFTER_A_PAUSE = (
    "Resume continues the rollout. It does not resume by itself, whatever Prefect's dialog says: "
    "at the timeout the run turns Failed, and Retry then continues it."
)


class Ending(StrEnum):
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    DRIFTED = "drifted"
    AWAITS_REVIEW = "awaits_review"
    DECLINED = "declined"
    CHECK_FAILED = "check_failed"
    FAILED = "failed"
    PAUSED = "paused"
    CANCELLED = "cancelled"
    CRASHED = "crashed"


def ending_of(report: Report) -> Ending:
    rows = report.workspaces
    if report.status is Status.SUCCEEDED and drifted_names(report):
        return Ending.DRIFTED
    if report.status is Status.CANCELLED and report.reason == PAUSED_IN_PREFECT:
        return Ending.PAUSED
    if report.status is not Status.FAILED:
        return Ending(report.status)
    if failed_checks(report):
        return Ending.CHECK_FAILED
    troubled = [row for row in rows if row.outcome and row.outcome.is_failure]
    if _declined_names(report) and all(row.outcome is Outcome.HELD for row in troubled):
        return Ending.DECLINED
    return Ending.AWAITS_REVIEW if troubled and all(map(awaits_review, troubled)) else Ending.FAILED


def explain(report: Report) -> str:
    """What the ending means for the fleet, where the counts do not say it."""
    rows, drifted = report.workspaces, drifted_names(report)
    match ending_of(report):
        case Ending.PAUSED:
            return f"Running applies have finished, and nothing more has started. {AFTER_A_PAUSE}"
        case Ending.AWAITS_REVIEW:
            names = [row.name for row in rows if awaits_review(row)]
            return f"Nothing failed. Held until somebody has reviewed the plans: {some(names, 5)}."
        case Ending.DECLINED:
            return f"Held because their plans were not approved: {some(_declined_names(report), 5)}."
        case Ending.CHECK_FAILED if report.operation is Operation.APPLY:
            names = [name for check in failed_checks(report) for name in check.workspaces]
            if report.rollback and report.rollback.status is Status.SUCCEEDED:
                return f"The check failed on {some(names, 5)}. See the rollback for what runs now."
            verb = "runs" if len(names) == 1 else "run"
            return f"{some(names, 5)} still {verb} the change that failed the check. No later wave has started."
    return f"Changed outside the code: {some(drifted, 5)}. This run has repaired nothing." if drifted else ""


def awaits_review(row: Row) -> bool:
    return row.outcome is Outcome.HELD and row.awaits_review


def _declined_names(report: Report) -> list[str]:
    held = [row for row in report.workspaces if row.outcome is Outcome.HELD]
    return [row.name for row in held if row.approval is ApprovalKind.DECLINED]


def drifted_names(report: Report) -> list[str]:
    is_drift = report.operation is Operation.DRIFT
    return [row.name for row in report.workspaces if is_drift and row.outcome is Outcome.PLANNED]


def failed_checks(report: Report) -> list[CheckResult]:
    """Those that stopped this run of the rollout, and not one before it was resumed."""
    return [check for check in report.latest_checks if check.reason and check.reason in (report.reason or "")]
