"""The exit code that a report comes to."""

from planwave.exit_codes import EXIT_CANCELLED, EXIT_CHANGES, EXIT_FAILED
from planwave.model.report import Report, Status
from planwave.model.setting_changes import SettingResult
from planwave.vocabulary import Operation, Outcome


def exit_code(report: Report, *, detailed: bool = False) -> int:
    """Failure beats changes, and changes beat clean."""
    if report.status is Status.CANCELLED:
        return EXIT_CANCELLED
    if report.status is not Status.SUCCEEDED:
        return EXIT_FAILED
    found_changes = any(row.outcome in (Outcome.PLANNED, Outcome.DEFERRED) for row in report.workspaces)
    found_changes |= any(each.result is SettingResult.PREVIEWED for row in report.workspaces for each in row.settings)
    return EXIT_CHANGES if found_changes and (detailed or report.operation is Operation.DRIFT) else 0
