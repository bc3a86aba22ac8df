"""What the commands print. Off a terminal no line is cut or wrapped, so that grep works."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style

from planwave.durations import format_duration
from planwave.fleet_diff.lines import outlier_lines, shape_lines
from planwave.fleet_diff.review import NO_DIFF, FleetDiff
from planwave.report.causes import Cause
from planwave.report.console import STYLES, make_console
from planwave.report.earlier import describe_check, earlier_failures
from planwave.report.model import Report, Row
from planwave.report.policies import PolicyNotes
from planwave.report.settings import setting_changes
from planwave.report.shapes import ShapeGroup
from planwave.report.summary import (
    MEANINGS,
    Summary,
    brief_counts,
    count_shown_states,
    delete_warning,
    describe_states,
    setbacks,
    shown_state,
    summarize,
)
from planwave.report.text import count, format_size, one_line, safe_lines, some
from planwave.report.waiting_runs import ADOPTED_RUNS, run_origins

__all__ = ["make_console", "print_listing", "print_rollouts", "print_status", "print_summary", "print_table"]

Cell = str | tuple[str, str]  # text, or text and its style
Line = Sequence[Cell]

_MOST = 5  # entries in a section of the summary
_MOST_REASON_LINES = 6
_MOST_SETTINGS = 20
_MOST_OUTLIERS, _MOST_DIFF_LINES = 15, 40
_DIFF_STYLES = {"+": "green", "-": "red", "~": "yellow", "!": "bold magenta"}
_NARROWEST_LAST_COLUMN = 20


def print_lines(lines: Sequence[Line], console: Console) -> None:
    """The one way out for text, so all of it is made safe here. Rich's layout would take seconds on a big fleet."""
    segments = []
    for line in lines:
        for text, style in map(_styled, line):
            segments.append(Segment(text, Style.parse(style) if style else None))
        segments.append(Segment.line())
    console.print(Segments(segments), crop=False)


def table_lines(headers: Sequence[str], rows: Sequence[Sequence[Cell]], width: int | None = None) -> list[Line]:
    """Aligned columns. Only the last is ever cut, to fit `width`."""
    table = [[_styled(cell) for cell in row] for row in ([(header, "bold") for header in headers], *rows)]
    widths = [max(cell_len(row[index][0]) for row in table) + 2 for index in range(len(headers) - 1)]
    room = max(width - sum(widths), _NARROWEST_LAST_COLUMN) if width else None
    lines: list[Line] = []
    for row in table:
        while len(row) > 1 and not row[-1][0]:
            row.pop()
        *leading, (last, last_style) = row
        if room and len(row) == len(headers):
            last = fit(last, room)
        padded = [(set_cell_size(text, size), style) for (text, style), size in zip(leading, widths, strict=False)]
        lines.append([*padded, (last, last_style)])
    return lines


def fit(text: str, width: int) -> str:
    text = text[: 4 * width + 1]
    return text if cell_len(text) <= width else f"{set_cell_size(text, max(width - 1, 0))}…"


def print_table(headers: Sequence[str], rows: Sequence[Sequence[Cell]], console: Console) -> None:
    print_lines(table_lines(headers, rows), console)


def styled_diff(lines: Iterable[str]) -> list[Line]:
    return [[(line, _DIFF_STYLES.get(line.lstrip()[:1], ""))] for line in lines]


def outlier_section(diff: FleetDiff) -> list[Line]:
    return [[("Outliers", "bold")], *styled_diff(outlier_lines(diff.outliers, _MOST_OUTLIERS))] if diff.outliers else []


def merged_diffs(shapes: Sequence[ShapeGroup], diff: FleetDiff, most: int | None = None) -> list[Line]:
    """Of the first shapes, and of the commonest. They are numbered as in the prompt."""
    commonest = max(shapes, key=lambda group: len(group.rows), default=None)
    lines: list[Line] = []
    for number, group in enumerate(shapes, 1):
        if (merged := diff.shapes.get(group.shape)) and (most is None or number <= most or group is commonest):
            lines += [[], [(f"Shape {number}, in {some(merged.names)}", "bold")]]
            lines += styled_diff(shape_lines(merged, _MOST_DIFF_LINES))
    return lines[1:]


def print_summary(report: Report, console: Console, diff: FleetDiff = NO_DIFF) -> None:
    summary = summarize(report)
    sections = (
        outlier_section(diff),
        setting_lines(report.workspaces),
        _shape_lines(summary),
        [] if report.operation.applies else merged_diffs(summary.shapes, diff, _MOST),
        _address_lines("Drifted", summary.drifted),
        _address_lines("Forgotten (out of the state, not destroyed)", summary.forgotten),
        _unresolved_lines(summary.unresolved),
        _warning_lines(summary.warnings),
        policy_lines(summary.policy_notes),
        run_origin_lines(run_origins(report.workspaces), _MOST),
        _cause_lines(summary.deferred),
        _cause_lines(summary.causes),
        _earlier_lines(report),
        _open_run_lines(summary),
        _closing_lines(report, summary),
    )
    lines: list[Line] = [[(summary.title, f"bold {STYLES.get(report.status, '')}")], state_counts(summary.shown_counts)]
    if report.reason:
        lines.append([f"Stopped early: {report.reason}"])
    for section in map(list, sections):
        lines += [[], *section] if section else []
    print_lines(lines, console)


def state_counts(counts: dict[str, int]) -> Line:
    cells: list[Cell] = []
    for state, number in counts.items():
        cells += [", ", (describe_states({state: number}), STYLES.get(state, ""))]
    return cells[1:]


def print_status(report: Report, console: Console, diff: FleetDiff = NO_DIFF) -> None:
    rows: list[Line] = [
        [
            row.name,
            (state := shown_state(row, report.operation), STYLES.get(state, "")),
            brief_counts(row.changes),
            format_size(row.log_bytes),
            _ago(row.last_output_at),
            _note(row),
        ]
        for row in report.workspaces
    ]
    headers = ("WORKSPACE", "STATE", "CHANGES", "LOG", "LAST OUTPUT", "NOTE")
    print_lines([*table_lines(headers, rows, console.width if console.is_terminal else None), []], console)
    print_summary(report, console, diff)


def print_rollouts(reports: Sequence[Report], console: Console) -> None:
    if not reports:
        print_lines([["No rollouts yet."]], console)
        return
    rows: list[Line] = [
        [
            report.rollout_id,
            report.operation,
            (report.status, STYLES.get(report.status, "")),
            _ago(report.started_at),
            format_size(sum(row.log_bytes for row in report.workspaces)),
            _ago(max((row.last_output_at for row in report.workspaces if row.last_output_at), default=None)),
            describe_states(count_shown_states(report)),
        ]
        for report in reports
    ]
    print_table(("ROLLOUT", "OPERATION", "STATUS", "STARTED", "LOG", "LAST OUTPUT", "WORKSPACES"), rows, console)


def print_listing(rows: Sequence[Row], unresolved_notes: Sequence[str], console: Console) -> None:
    """`rows` come in the order in which they would start."""
    table = [
        [
            str(position),
            row.name,
            row.backend,
            str(row.wave),
            ",".join(row.tags),
            ", ".join(f"{edge.name} ({edge.origin})" for edge in row.depends_on),
            row.state or "",
        ]
        for position, row in enumerate(rows, 1)
    ]
    lines = table_lines(("#", "WORKSPACE", "BACKEND", "WAVE", "TAGS", "DEPENDS ON", "STATE"), table)
    lines += [[], [f"{count(len(rows), 'workspace')} in {count(len({row.wave for row in rows}), 'wave')}"]]
    if unresolved_notes:
        lines += [[], [("Not resolved, so not in the order:", "yellow")], *([f"  {note}"] for note in unresolved_notes)]
    print_lines(lines, console)


def _styled(cell: Cell) -> tuple[str, str]:
    text, style = (cell, "") if isinstance(cell, str) else cell
    return one_line(str(text)), style


def _ago(moment: datetime | None) -> str:
    if moment is None:
        return "-"
    return f"{format_duration(max(round(datetime.now(UTC).timestamp() - moment.timestamp()), 0))} ago"


def _note(row: Row) -> Cell:
    note = (row.reason if row.outcome else row.waiting_for or row.reason) or ""
    if row.needs_attention:
        return f"needs attention: {note}" if note else "needs attention", "bold yellow"
    return note


def _more(total: int, noun: str) -> Iterator[Line]:
    if total > _MOST:
        yield [(f"  and {count(total - _MOST, f'more {noun}')}; `planwave status --json` has them all", "dim")]


def _shape_lines(summary: Summary) -> Iterator[Line]:
    if summary.headline:
        yield [(summary.headline, "bold")]
    for group in summary.shapes[:_MOST]:
        warning = (f"[{delete_warning(group)}] " if group.is_destructive else "", "red")
        change = f"{setbacks(group.rows)}: {group.describe()}" if len(summary.shapes) > 1 else ""
        yield ["  ", warning, some(group.names), change]
    yield from _more(len(summary.shapes), "shape")
    if hidden := sum(group.is_destructive for group in summary.shapes[_MOST:]):
        yield [(f"  {hidden:,} of those may delete", "red")]


def _address_lines(title: str, names_by_address: dict[str, list[str]]) -> Iterator[Line]:
    if names_by_address:
        yield [(title, "bold")]
    for address, names in list(names_by_address.items())[:_MOST]:
        yield [f"  {address} in {some(names)}"]
    yield from _more(len(names_by_address), "resource")


def _unresolved_lines(notes: Sequence[str]) -> Iterator[Line]:
    if notes:
        yield [("Not resolved, so not in the order", "bold yellow")]
    yield from ([f"  {note}"] for note in notes[:_MOST])
    yield from _more(len(notes), "reference")


def run_origin_lines(origins: dict[str, list[str]], most: int | None = None) -> Iterator[Line]:
    if origins:
        yield [(ADOPTED_RUNS, "bold")]
    for origin, names in list(origins.items())[:most]:
        yield ["  ", (some(names), "bold"), f" {origin}"]
    if most:
        yield from _more(len(origins), "origin")


def setting_lines(rows: Sequence[Row], most: int | None = _MOST_SETTINGS) -> Iterator[Line]:
    if changes := setting_changes(rows):
        yield [("Settings", "bold")]
    yield from ([f"  {words} in {some(names)}"] for words, names in list(changes.items())[:most])
    if most is not None and len(changes) > most:
        yield [(f"  and {len(changes) - most:,} more; `planwave status --json` has them all", "dim")]


def _warning_lines(warnings: Sequence[str]) -> Iterator[Line]:
    if warnings:
        yield [("Warnings", "bold yellow")]
    yield from ([f"  {one_line(warning)}"] for warning in warnings[:_MOST])
    yield from _more(len(warnings), "warning")


def policy_lines(notes: PolicyNotes) -> Iterator[Line]:
    for title, names_by_words in notes.items():
        yield [(title, "bold yellow")]
        for words, names in list(names_by_words.items())[:_MOST]:
            first, *rest = safe_lines(words)
            yield ["  ", (some(names), "bold"), f": {first}"]
            yield from ([f"    {line}"] for line in rest[:_MOST_REASON_LINES])
            if len(rest) > _MOST_REASON_LINES:
                yield [("    … the log has the rest", "dim")]
        yield from _more(len(names_by_words), "note")


def _cause_lines(causes: Sequence[Cause]) -> Iterator[Line]:
    for outcome in dict.fromkeys(cause.outcome for cause in causes):
        alike = [cause for cause in causes if cause.outcome is outcome]
        total = sum(len(cause.rows) for cause in alike)
        meaning = f": {MEANINGS[outcome]}" if outcome in MEANINGS else ""
        yield [(f"{outcome.capitalize()} ({total:,})", f"bold {STYLES[outcome]}"), meaning]
        for cause in alike[:_MOST]:
            first, *rest = [line for line in safe_lines(cause.reason) if line.strip()] or [""]
            yield ["  ", (some(cause.names), "bold"), f": {first}"]
            yield from ([f"    {line}"] for line in rest[:_MOST_REASON_LINES])
            if len(rest) > _MOST_REASON_LINES:
                yield [("    … the log has the rest", "dim")]
            if cause.skipped:
                yield [(f"    so {len(cause.skipped):,} skipped: {some([row.name for row in cause.skipped])}", "dim")]
        yield from _more(len(alike), "cause")


def _earlier_lines(report: Report) -> Iterator[Line]:
    if failures := earlier_failures(report):
        yield [("Before it was resumed", "bold")]
    yield from ([f"  {name} {text.splitlines()[0]}"] for name, text in list(failures.items())[:_MOST])
    yield from _more(len(failures), "workspace")
    for check in report.checks[-1:]:
        if not check.passed:
            yield [(describe_check(check), "bold")]
            yield from ([f"  {line}"] for line in check.output[-_MOST_REASON_LINES:])


def _open_run_lines(summary: Summary) -> Iterator[Line]:
    if summary.needing_attention:
        yield [("Needs attention", "bold yellow")]
    for row in summary.needing_attention[:_MOST]:
        yield [f"  {row.name}: {row.waiting_for or row.reason or row.phase} {row.url or ''}".rstrip()]
    yield from _more(len(summary.needing_attention), "workspace")
    if summary.left_going:
        yield [("Runs left going, and how to end each", "bold red")]
    for row in summary.left_going:  # never cut short: each one blocks its workspace
        yield [f"  {row.name}: {row.end_with}"]


def _closing_lines(report: Report, summary: Summary) -> Iterator[Line]:
    yield [(f"Rollout {report.rollout_id} {report.flow_run_url or ''}".rstrip(), "dim")]
    for step in summary.steps:
        yield [f"{step.purpose}: ", (step.command, "bold")]
