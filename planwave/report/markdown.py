"""The report as Markdown. Foreign text goes only in code, where it cannot format, link or mention anyone."""

import re
from collections.abc import Iterable, Sequence
from itertools import accumulate

from planwave.fleet_diff.lines import outlier_lines
from planwave.fleet_diff.review import NO_DIFF, FleetDiff
from planwave.fleet_diff.shapes import ShapeGroup, first_and_commonest
from planwave.model.report import CheckResult, Report, Row
from planwave.report.facts import advice
from planwave.report.facts.sections import (
    Causes,
    Changes,
    Checks,
    Form,
    Note,
    Notes,
    Section,
    Sections,
    describe_check,
    diff_lines,
    list_sections,
)
from planwave.report.facts.summary import (
    Summary,
    brief_counts,
    delete_warning,
    describe_states,
    failures_first,
    in_words,
    setbacks,
    shown_state,
    summarize,
)
from planwave.vocabulary import Operation
from planwave.wording.text import clip, count, format_size, one_line, safe_lines, some, web_url, whole_lines

COMMENT_LIMIT = 65_000  # GitHub takes 65,536 characters in a comment
_KEPT_BYTES = 12_000  # for outliers, and as many for deletes, however much else is cut
_LINES_PER_ENTRY = 40  # of diff, shared by up to five shapes, for each entry that a list gets


def render_markdown(report: Report, diff: FleetDiff = NO_DIFF, next_steps: str | None = None) -> str:
    """`next_steps` is Markdown, in the place of the commands for a terminal."""
    summary = summarize(report)
    steps = _commands_for_any_clone(report) if next_steps is None else next_steps
    sections = list_sections(report, summary, with_values=diff is not NO_DIFF, place=advice.Place.COMMENT)
    for most in (20, 10, 5, 2, 1, 0):
        if len((text := _render(report, summary, sections, diff, steps, most)).encode()) < COMMENT_LIMIT:
            break
    return text


def code(text: str, most: int = 200) -> str:
    """Inline code. For a table cell, pass it through `table`."""
    text = clip(one_line(text).strip(), most) or " "
    ticks = "`" * (_longest_ticks(text) + 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def fenced(text: str, language: str = "text", most: int = 20_000) -> str:
    """A code block that nothing in `text` can close. It says so if it is cut."""
    body = "\n".join(safe_lines(text))
    if len(body) > most:
        body = f"{body[:most]}\n… {count(len(body) - most, 'more character')} not shown"
    fence = "`" * max(_longest_ticks(body) + 1, 3)
    return f"{fence}{language}\n{body}\n{fence}"


def fenced_diff(diff: str, most: int = 20_000) -> str:
    return fenced(whole_lines("\n".join(safe_lines(diff)), most, "… {} not shown"), "diff", 2 * most)


def diff_block(lines: Iterable[str], most: int) -> str:
    return fenced_diff("\n".join(map(one_line, lines)), most)


def paragraphs(*blocks: str) -> str:
    return "\n\n".join(filter(None, blocks))


def heading(section: Notes) -> str:
    return f"### {section.title}" + (f": {section.meaning}" if section.meaning else "")


def folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>" if body else ""


def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Cells are Markdown already."""

    def line(cells: Sequence[str]) -> str:
        # Renderers disagree on a backslash before an escaped bar, so the two are kept apart.
        escaped = (cell.replace("\\|", "\\ |").replace("|", "\\|") for cell in cells)
        return f"| {' | '.join(escaped)} |"

    return "\n".join(map(line, (headers, ["---"] * len(headers), *rows)))


def shape_table(shapes: Sequence[ShapeGroup], most: int = 20) -> str:
    rows: list[Sequence[str]] = [
        (
            code(group.shape),
            f"{len(group.rows):,}{setbacks(group.rows)}",
            (f"**{delete_warning(group)}:** " if group.is_destructive else "") + code(group.describe(), 400),
            _names(group.names),
        )
        for group in shapes[:most]
    ]
    headers: Sequence[str] = ("Shape", "Plans", "Change", "Workspaces")
    if shapes and shapes[0].is_drift:
        headers, rows = ("Workspaces", "Drift"), [(row[3], row[2]) for row in rows]
    hidden = sum(group.is_destructive for group in shapes[most:])
    return paragraphs(
        table(headers, rows) if rows else "",
        _more(len(shapes) - most, "shape"),
        f"**{hidden:,} of those may delete.**" if hidden else "",
    )


def outlier_section(diff: FleetDiff) -> str:
    if not diff.outliers:
        return ""
    most = _fitting(safe_lines("\n".join(outlier_lines(diff.outliers, 100)))[:100])
    return f"### Outliers\n\n{diff_block(outlier_lines(diff.outliers, most), 2 * _KEPT_BYTES)}"


def merged_diffs(shapes: Sequence[ShapeGroup], diff: FleetDiff, most: int, most_lines: int) -> str:
    """Of the first shapes, and of the commonest."""
    known = [group for group in shapes if group.shape in diff.shapes]
    shown = first_and_commonest(known, most) if most else []
    blocks = []
    for group in shown:
        merged = diff.shapes[group.shape]
        what = "Drift in" if group.is_drift else f"{count(len(merged.names), 'plan')} of shape {code(group.shape)}:"
        blocks.append(f"#### {what} {_names(merged.names)}")
        blocks.append(diff_block(diff_lines(group, merged, most_lines), COMMENT_LIMIT // 2))
    left_out = len(known) - len(shown)
    return paragraphs(*blocks, f"The HTML report has the diffs of {count(left_out, 'more shape')}." if left_out else "")


def _fitting(lines: Sequence[str]) -> int:
    return max(1, sum(size <= _KEPT_BYTES for size in accumulate(len(line.encode()) + 1 for line in lines)))


def workspace_table(rows: Sequence[Row], operation: Operation, most: int) -> str:
    cells = [
        (
            code(row.name) + _link(" ", "run", row.url),
            in_words(shown_state(row, operation)),
            code(changes) if (changes := brief_counts(row.changes)) else "",
            format_size(row.log_bytes),
            f"{row.last_output_at:%H:%M:%S %Z}" if row.last_output_at else "",
            code(row.state) if row.state else "",
        )
        for row in failures_first(rows)[:most]
    ]
    headers = ("Workspace", "State", "Changes", "Log", "Last output", "State kept in")
    return paragraphs(table(headers, cells), _more(len(rows) - most, "workspace"))


def terminal_steps(steps: Sequence[advice.NextStep]) -> str:
    commands = "\n".join(f"# {step.purpose}\n{one_line(step.command)}" for step in steps)
    return fenced(commands, "sh", 4000) if steps else ""


def _commands_for_any_clone(report: Report) -> str:
    commands = terminal_steps(advice.next_steps(report, advice.Place.COMMENT))
    return commands and f"From the top of the repository:\n\n{commands}"


def _render(report: Report, summary: Summary, sections: Sections, diff: FleetDiff, steps: str, most: int) -> str:
    workspaces = workspace_table(report.workspaces, report.operation, most * 10)
    return paragraphs(
        f"## {summary.title}",
        describe_states(summary.shown_counts),
        code(summary.explanation, 500) if summary.explanation else "",
        f"Stopped early: {code(report.reason, 500)}" if report.reason else "",
        outlier_section(diff),
        _notes(sections.deletes, _fitting([_note(note, Form.THING) for note in sections.deletes.notes])),
        *(_section(each, diff, most) for each in (*sections.trouble, *sections.plans, *sections.asides)),
        f"### Next\n\n{steps}" if steps else "",
        folded("Workspaces", workspaces),
        f"Rollout {code(report.rollout_id)}{_link(' · ', 'flow run', report.flow_run_url)}\n",
    )


def _section(section: Section, diff: FleetDiff, most: int) -> str:
    match section:
        case Notes():
            return _notes(section, most)
        case Causes(by_outcome=by_outcome):
            return paragraphs(*(_notes(each, most) for each in by_outcome))
        case Checks(results):
            return paragraphs(*(_check(check, most) for check in results[-most:] if most))
        case Changes(shapes, headline):
            return paragraphs(
                f"### {'Drift' if shapes[0].is_drift else 'Changes'}\n\n{code(headline, 500)}" if headline else "",
                shape_table(shapes, most),
                merged_diffs(shapes, diff, most, most * _LINES_PER_ENTRY // min(len(diff.shapes) or 1, 5)),
            )


def _notes(section: Notes, most: int) -> str:
    between = "\n\n" if section.form is Form.OUTPUT else "\n"
    notes = between.join(_note(note, section.form) for note in section.notes[:most])
    return paragraphs(heading(section), notes, _more(len(section.notes) - most, section.noun)) if section.notes else ""


def _note(note: Note, form: Form) -> str:
    names, text = _names(note.names), code(note.text, 1000)
    match form:
        case Form.THING:
            return f"- {text} in {names}" if names else f"- {text}"
        case Form.REMARK:
            return f"- {names}: {text}"
        case Form.ORIGIN:
            return f"- {names} {text}"
        case Form.OUTPUT:
            skipped = f"So {len(note.skipped):,} skipped: {_names(note.skipped)}" if note.skipped else ""
            return paragraphs(names, fenced(note.text, most=1000), skipped)


def _check(check: CheckResult, most: int) -> str:
    output = fenced("\n".join(check.output[-most:]), most=2000) if check.output else ""
    return paragraphs(f"### {describe_check(check)}", output)


def _names(names: Sequence[str], most: int = 5) -> str:
    return some([*map(code, names[:most]), *names[most:]], most)


def _link(before: str, label: str, url: str | None) -> str:
    return f"{before}[{label}]({url})" if url and web_url(url) and len(url) <= 500 else ""


def _more(number: int, noun: str) -> str:
    return f"And {count(number, f'more {noun}')}; the HTML and JSON reports have them all." if number > 0 else ""


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
