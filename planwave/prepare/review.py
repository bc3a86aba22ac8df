"""Reads the report, or the folder of reports, behind `--approve-from`."""

from collections.abc import Iterable
from pathlib import Path

from planwave.checks.rules.review import offers_a_plan
from planwave.errors import BadInput
from planwave.model.report import Report, Row
from planwave.model.saved_report import HOW_TO_MAKE_ONE, read_saved_report
from planwave.vocabulary import Operation


def read_reviewed(path: Path) -> dict[str, Row]:
    if path.is_dir():
        return _latest_rows([_read_review(each) for each in sorted(path.rglob("*.json"))])
    report = _read_review(path)
    if report.operation is Operation.APPLY and not any(map(offers_a_plan, report.workspaces)):
        raise BadInput(
            f"--approve-from: {path} is the report of `apply`, not of `plan`, and no plan in it awaits a review. "
            f"{HOW_TO_MAKE_ONE}"
        )
    return {row.name: row for row in report.workspaces}


def _latest_rows(reports: Iterable[Report]) -> dict[str, Row]:
    """A row approves only its own plan and code, so one that is out of date does no harm."""
    return {
        row.name: row
        for report in sorted(reports, key=lambda each: each.started_at.timestamp() if each.started_at else 0)
        for row in report.workspaces
        # What an apply has skipped keeps the review that it had.
        if report.operation is Operation.PLAN or offers_a_plan(row)
    }


def _read_review(path: Path) -> Report:
    report = read_saved_report(path, "--approve-from")
    if report.operation not in (Operation.PLAN, Operation.APPLY):
        raise BadInput(
            f"--approve-from: {path} is the report of `{report.operation}`, not of `plan`. {HOW_TO_MAKE_ONE}"
        )
    return report
