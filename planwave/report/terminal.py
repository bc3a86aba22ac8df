"""What the commands print. Off a terminal no line is cut or wrapped, so that grep works."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style

from planwave.fleet_diff.lines import lines_to_approve, outlier_lines
from planwave.fleet_diff.review import NO_DIFF, FleetDiff
from planwave.fleet_diff.shapes import ShapeGroup, first_and_commonest
from planwave.model.report import Report, Row
from planwave.report.console import STYLES
from planwave.report.facts.advice import next_steps
from planwave.report.facts.sections import (
    Causes,
    Changes,
    Checks,
    Form,
    Note,
    Notes,
    Section,
    describe_check,
    diff_lines,
    list_sections,
)
from planwave.report.facts.summary import (
    Summary,
    brief_counts,
    count_shown_states,
    delete_warning,
    describe_states,
    setbacks,
    shown_state,
    summarize,
)
from planwave.wording.durations import format_duration
from planwave.wording.text import count, format_size, one_line, safe_lines, some

Cell = str | tuple[str, str]  # text, or text and its style
Line = Sequence[Cell]

_MOST_SHAPES = 5
_MOST_REASON_LINES = 6
_MOST_OUTLIERS, _MOST_DIFF_LINES = 15, 40
_LINES_TO_APPROVE = 1000  # shared by the shapes of a question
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


def merged_diffs(shapes: Sequence[ShapeGroup], diff: FleetDiff, *, to_approve: bool = False) -> list[Line]:
    """Of the first shapes and the commonest, or else of all. They are numbered as in the prompt."""
    shown = {group.shape for group in first_and_commonest(shapes, None if to_approve else _MOST_SHAPES)}
    lines: list[Line] = []
    for number, group in enumerate(shapes, 1):
        if (merged := diff.shapes.get(group.shape)) and group.shape in shown:
            lines += [[], [(f"Shape {number}, in {some(merged.names)}", "bold")]]
            if to_approve:
                lines += styled_diff(lines_to_approve(merged, max(_LINES_TO_APPROVE // len(shapes), _MOST_DIFF_LINES)))
            else:
                lines += styled_diff(diff_lines(group, merged, _MOST_DIFF_LINES))
    return lines[1:]


def print_summary(report: Report, console: Console, diff: FleetDiff = NO_DIFF) -> None:
    summary = summarize(report)
    parts = list_sections(report, summary, with_values=True)
    shapes_diff = NO_DIFF if report.operation.applies else diff
    sections = (
        outlier_section(diff),
        *(_section_lines(each, shapes_diff) for each in (*parts.plans, *parts.asides, *parts.trouble)),
        _closing_lines(report, summary),
    )
    lines: list[Line] = [[(summary.title, f"bold {STYLES.get(summary.tone, '')}")], state_counts(summary.shown_counts)]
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


def _section_lines(section: Section, diff: FleetDiff) -> Iterator[Line]:
    match section:
        case Notes():
            yield from note_lines(section)
        case Causes(by_outcome=by_outcome):
            yield from (line for each in by_outcome for line in note_lines(each))
        case Checks([*_, last]) if not last.passed:
            yield [(describe_check(last), "bold")]
            yield from ([f"  {line}"] for line in last.output[-_MOST_REASON_LINES:])
        case Changes(shapes, headline) if shapes:
            yield from _shape_lines(shapes, headline)
            if diffs := merged_diffs(shapes, diff):
                yield from ([], *diffs)


def note_lines(section: Notes, *, whole: bool = False) -> Iterator[Line]:
    if section.notes:
        style = f"bold {STYLES[section.tone]}" if section.tone else "bold"
        yield [(section.title, style), f": {section.meaning}" if section.meaning else ""]
    shown = section.notes[: None if whole else section.most_in_terminal]
    for note in shown:
        yield from _lines_of(note, section.form)
    yield from _more(len(section.notes) - len(shown), section.noun)


def _lines_of(note: Note, form: Form) -> Iterator[Line]:
    if form is Form.THING:
        yield [f"  {note.text}", f" in {some(note.names)}" if note.names else ""]
    elif form is Form.ORIGIN:
        yield ["  ", (some(note.names), "bold"), f" {note.text}"]
    else:
        first, *rest = [line for line in safe_lines(note.text) if line.strip()] or [""]
        yield ["  ", (some(note.names), "bold"), f": {first}", f" {note.url}" if note.url else ""]
        yield from ([f"    {line}"] for line in rest[:_MOST_REASON_LINES])
        if len(rest) > _MOST_REASON_LINES:
            yield [("    … the log has the rest", "dim")]
    if note.skipped:
        yield [(f"    so {len(note.skipped):,} skipped: {some(note.skipped)}", "dim")]


def _shape_lines(shapes: Sequence[ShapeGroup], headline: str) -> Iterator[Line]:
    yield [(headline, "bold")]
    for group in shapes[:_MOST_SHAPES]:
        warning = (f"[{delete_warning(group)}] " if group.is_destructive else "", "red")
        change = f"{setbacks(group.rows)}: {group.describe()}" if len(shapes) > 1 else ""
        yield ["  ", warning, some(group.names), change]
    yield from _more(len(shapes) - _MOST_SHAPES, "shape")
    if hidden := sum(group.is_destructive for group in shapes[_MOST_SHAPES:]):
        yield [(f"  {hidden:,} of those may delete", "red")]


def _more(number: int, noun: str) -> Iterator[Line]:
    if number > 0:
        yield [(f"  and {count(number, f'more {noun}')}; `planwave status --json` has them all", "dim")]


def _closing_lines(report: Report, summary: Summary) -> Iterator[Line]:
    yield [(f"Rollout {report.rollout_id} {report.flow_run_url or ''}".rstrip(), "dim")]
    if summary.explanation:
        yield [(summary.explanation, f"bold {STYLES.get(summary.tone, '')}")]
    for step in next_steps(report):
        yield [f"{step.purpose}: ", (step.command, "bold")]
