"""The warnings of a report and of its rows, for every kind of summary."""

from planwave.report.model import Report
from planwave.report.text import some


def all_warnings(report: Report) -> list[str]:
    """Those of workspaces come first, as they call for action. Workspaces with the same words share a line."""
    names: dict[str, list[str]] = {}
    for row in report.workspaces:
        if row.warning:
            names.setdefault(row.warning, []).append(row.name)
    return [*(f"{some(each)}: {words}" for words, each in names.items()), *report.warnings]
