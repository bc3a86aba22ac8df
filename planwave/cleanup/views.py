"""What a cleanup found, as the same table in the terminal and in Prefect."""

from collections.abc import Callable

from planwave.cleanup.sweep import CleanupReport
from planwave.report.markdown import code, paragraphs, table
from planwave.wording.durations import format_duration
from planwave.wording.text import count

HEADERS = ("Workspace", "Run", "Age", "Status", "Owner", "Blocks", "Result")
_MOST_ROWS = 500


def table_rows(report: CleanupReport) -> list[list[str]]:
    return [
        [
            row.workspace,
            row.run_id,
            format_duration(row.age_seconds),
            row.status,
            row.owner,
            ", ".join(row.blocks) or "-",
            row.result.replace("_", " ") + (f": {row.reason}" if row.reason else ""),
        ]
        for row in (*report.runs, *report.spared)
    ]


def as_markdown(report: CleanupReport, reword: Callable[[str], str]) -> str:
    rows = table_rows(report)
    cells = ([*map(code, row[:-1]), code(reword(row[-1]))] for row in rows[:_MOST_ROWS])
    return paragraphs(
        f"## {report.headline}",
        *map(reword, report.advice),
        *(code(warning, 1000) for warning in report.warnings),
        table(HEADERS, cells) if rows else "",
        f"And {count(len(rows) - _MOST_ROWS, 'more run')}, in the log." if len(rows) > _MOST_ROWS else "",
    )
