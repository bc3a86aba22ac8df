"""Which rollout a person means by `resume` or `cancel` without an id. Reports come newest first."""

from collections.abc import Sequence

from planwave.model.report import Report, Status


def to_cancel(reports: Sequence[Report]) -> list[Report]:
    """Those that are running; failing that, those that may have left a run going."""
    running = [report for report in reports if report.status is Status.RUNNING]
    return running or [
        report
        for place, report in enumerate(reports)
        if any(row.end_with for row in report.workspaces)
        or (report.status is Status.CRASHED and not _is_overtaken(report, reports[:place]))
    ]


def to_resume(reports: Sequence[Report]) -> list[Report]:
    """Those that did not succeed, unless later rollouts have taken over. An old plan is not worth finishing."""
    return [
        report
        for place, report in enumerate(reports)
        if report.status not in (Status.RUNNING, Status.SUCCEEDED)
        and (place == 0 or (report.operation.applies and not _is_overtaken(report, reports[:place])))
    ]


def _is_overtaken(report: Report, later: Sequence[Report]) -> bool:
    """The same operation has run on all that it left, or the opposite one on any of its workspaces."""
    own = {row.name for row in report.workspaces}
    left = {row.name for row in report.workspaces if not (row.outcome and row.outcome.is_success)} or own
    for other in later:
        names = {row.name for row in other.workspaces}
        if other.fleet != report.fleet:
            continue
        if other.operation is report.operation:
            left = left - names
        elif other.operation.applies and not names.isdisjoint(own):
            return True
    return not left


def nothing_to_resume(rollout_id: str) -> str:
    return f"Rollout {rollout_id} has succeeded. There is nothing to resume, and a later edit needs a new rollout."
