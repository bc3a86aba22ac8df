"""Reads the report behind `--approve-from`."""

from pathlib import Path

from planwave.checks.rules.review import offers_a_plan
from planwave.errors import BadInput
from planwave.model.report import Row
from planwave.model.saved_report import HOW_TO_MAKE_ONE, read_saved_report
from planwave.vocabulary import Operation


def read_reviewed(path: Path) -> dict[str, Row]:
    report = read_saved_report(path, "--approve-from")
    if report.operation is Operation.APPLY and not any(map(offers_a_plan, report.workspaces)):
        raise BadInput(
            f"--approve-from: {path} is the report of `apply`, not of `plan`, and no plan in it awaits a review. "
            f"{HOW_TO_MAKE_ONE}"
        )
    if report.operation not in (Operation.PLAN, Operation.APPLY):
        raise BadInput(
            f"--approve-from: {path} is the report of `{report.operation}`, not of `plan`. {HOW_TO_MAKE_ONE}"
        )
    return {row.name: row for row in report.workspaces}
