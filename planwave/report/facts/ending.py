"""How a rollout ended, in the one word that its title, its advice and its message all go by."""

from enum import StrEnum

from planwave.model.report import CheckResult, Report, Row, Status
from planwave.vocabulary import Operation, Outcome

PAUSED_IN_PREFECT = "paused in Prefect"  # as a report's reason


class Ending(StrEnum):
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    DRIFTED = "drifted"
    AWAITS_REVIEW = "awaits_review"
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
    return Ending.AWAITS_REVIEW if troubled and all(map(awaits_review, troubled)) else Ending.FAILED


def awaits_review(row: Row) -> bool:
    return row.outcome is Outcome.HELD and row.awaits_review


def drifted_names(report: Report) -> list[str]:
    is_drift = report.operation is Operation.DRIFT
    return [row.name for row in report.workspaces if is_drift and row.outcome is Outcome.PLANNED]


def latest_checks(report: Report) -> list[CheckResult]:
    """A resumed rollout runs a wave's check again, and only the last time counts."""
    return list({check.wave: check for check in report.checks}.values())


def failed_checks(report: Report) -> list[CheckResult]:
    """Those that stopped this run of the rollout, and not one before it was resumed."""
    return [check for check in latest_checks(report) if check.reason and check.reason in (report.reason or "")]
