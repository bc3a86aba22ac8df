"""The report as Markdown. Foreign text goes only in code, where it cannot format, link or mention anyone."""

import re
from collections.abc import Iterable, Sequence
from itertools import accumulate

from planwave.fleet_diff.lines import outlier_lines, shape_lines
from planwave.fleet_diff.review import NO_DIFF, FleetDiff
from planwave.model import Operation
from planwave.report.causes import Cause
from planwave.report.earlier import describe_check, earlier_failures
from planwave.report.model import CheckResult, Report, Row
from planwave.report.settings import setting_changes
from planwave.report.shapes import ShapeGroup, deleted_in
from planwave.report.summary import (
    MEANINGS,
    NextStep,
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
from planwave.report.text import clip, count, format_size, one_line, safe_lines, some, web_url, whole_lines
from planwave.report.waiting_runs import ADOPTED_RUNS, run_origins

COMMENT_LIMIT = 65_000  # GitHub takes 65,536 characters in a comment
_KEPT_BYTES = 12_000  # for outliers, and as many for deletes, however much else is cut
_LINES_PER_ENTRY = 40  # of diff, shared by up to five shapes, for each entry that a list gets


def render_markdown(report: Report, diff: FleetDiff = NO_DIFF, next_steps: str | None = None) -> str:
    """`next_steps` is Markdown, in the place of the commands for a terminal."""
    summary = summarize(report)
    steps = terminal_steps(summary.steps) if next_steps is None else next_steps
    for most in (20, 10, 5, 2, 1):
        text = _render(report, summary, diff, steps, most)
        if len(text.encode()) < COMMENT_LIMIT:
            return text
    return _render(report, summary, diff, steps, 0)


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


def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Cells are Markdown already."""

    def line(cells: Sequence[str]) -> str:
        # Renderers disagree on a backslash before an escaped bar, so the two are kept apart.
        escaped = (cell.replace("\\|", "\\ |").replace("|", "\\|") for cell in cells)
        return f"| {' | '.join(escaped)} |"

    return "\n".join(map(line, (headers, ["---"] * len(headers), *rows)))


def shape_table(shapes: Sequence[ShapeGroup], most: int = 20) -> str:
    rows = [
        (
            code(group.shape),
            f"{len(group.rows):,}{setbacks(group.rows)}",
            (f"**{delete_warning(group)}:** " if group.is_destructive else "") + code(group.describe(), 400),
            _names(group.names),
        )
        for group in shapes[:most]
    ]
    hidden = sum(group.is_destructive for group in shapes[most:])
    return _blocks(
        table(("Shape", "Plans", "Change", "Workspaces"), rows) if rows else "",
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
    commonest = max(known, key=lambda group: len(group.rows), default=None)
    shown = [group for at, group in enumerate(known) if at < most or (most and group is commonest)]
    blocks = []
    for group in shown:
        merged = diff.shapes[group.shape]
        blocks.append(f"#### {count(len(merged.names), 'plan')} of shape {code(group.shape)}: {_names(merged.names)}")
        blocks.append(diff_block(shape_lines(merged, most_lines), COMMENT_LIMIT // 2))
    left_out = len(known) - len(shown)
    return _blocks(*blocks, f"The HTML report has the diffs of {count(left_out, 'more shape')}." if left_out else "")


def _delete_section(shapes: Sequence[ShapeGroup]) -> str:
    items = [f"- {code(change)} in {_names(each)}" for change, each in deleted_in(shapes).items()]
    most = _fitting(items)
    return _blocks("### Deletes", "\n".join(items[:most]), _more(len(items) - most, "resource")) if items else ""


def _fitting(lines: Sequence[str]) -> int:
    return max(1, sum(size <= _KEPT_BYTES for size in accumulate(len(line.encode()) + 1 for line in lines)))


def cause_list(causes: Sequence[Cause], most: int = 20) -> str:
    """A section for each outcome, with at most `most` causes in it."""
    blocks = []
    for outcome in dict.fromkeys(cause.outcome for cause in causes):
        alike = [cause for cause in causes if cause.outcome is outcome]
        meaning = f": {MEANINGS[outcome]}" if outcome in MEANINGS else ""
        blocks.append(f"### {outcome.capitalize()} ({sum(len(cause.rows) for cause in alike):,}){meaning}")
        for cause in alike[:most]:
            blocks += [_names(cause.names), fenced(cause.reason, most=1000)]
            if cause.skipped:
                blocks.append(f"So {len(cause.skipped):,} skipped: {_names([row.name for row in cause.skipped])}")
        blocks.append(_more(len(alike) - most, "cause"))
    return _blocks(*blocks)


def _policy_list(title: str, notes: dict[str, list[str]], most: int) -> str:
    blocks = [_blocks(_names(names), fenced(words, most=1000)) for words, names in list(notes.items())[:most]]
    return _blocks(f"### {title}", *blocks, _more(len(notes) - most, "note"))


def run_origin_list(origins: dict[str, list[str]], most: int = 20) -> str:
    items = "\n".join(f"- {_names(names)} {code(origin, 400)}" for origin, names in list(origins.items())[:most])
    return _blocks(f"### {ADOPTED_RUNS}", items, _more(len(origins) - most, "origin")) if origins else ""


def setting_list(rows: Sequence[Row], most: int = 20, *, with_values: bool) -> str:
    changes = setting_changes(rows, with_values=with_values)
    items = "\n".join(f"- {code(words, 800)} in {_names(names)}" for words, names in list(changes.items())[:most])
    return _blocks("### Settings", items, _more(len(changes) - most, "setting")) if changes else ""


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
    return _blocks(table(headers, cells), _more(len(rows) - most, "workspace"))


def terminal_steps(steps: Sequence[NextStep]) -> str:
    commands = "\n".join(f"# {step.purpose}\n{one_line(step.command)}" for step in steps)
    return fenced(commands, "sh", 4000) if steps else ""


def _render(report: Report, summary: Summary, diff: FleetDiff, steps: str, most: int) -> str:
    attention = {row.name: row.waiting_for or row.reason or row.phase for row in summary.needing_attention}
    workspaces = workspace_table(report.workspaces, report.operation, most * 10)
    blocks = _blocks(
        f"## {summary.title}",
        describe_states(summary.shown_counts),
        *(f"**Warning:** {code(warning, 500)}" for warning in summary.warnings[:most]),
        _more(len(summary.warnings) - most, "warning"),
        f"Stopped early: {code(report.reason, 500)}" if report.reason else "",
        outlier_section(diff),
        _delete_section(summary.shapes),
        cause_list(summary.causes, most),
        *(_check(check, most) for check in report.checks[-most:] if most),
        _bullets("Before it was resumed", earlier_failures(report), most),
        *(_policy_list(title, notes, most) for title, notes in summary.policy_notes.items()),
        setting_list(report.workspaces, most, with_values=diff is not NO_DIFF),
        run_origin_list(run_origins(report.workspaces), most),
        _bullets("Runs left going, and how to end each", {r.name: r.end_with or "" for r in summary.left_going}, most),
        _bullets("Needs attention", attention, most),
        f"### Changes\n\n{code(summary.headline, 500)}" if summary.headline else "",
        shape_table(summary.shapes, most),
        merged_diffs(summary.shapes, diff, most, most * _LINES_PER_ENTRY // min(len(diff.shapes) or 1, 5)),
        cause_list(summary.deferred, most),
        _unresolved(summary.unresolved, most),
        _addresses("Drifted", summary.drifted, most),
        _addresses("Forgotten (out of the state, not destroyed)", summary.forgotten, most),
        f"### Next\n\n{steps}" if steps else "",
        f"<details><summary>Workspaces</summary>\n\n{workspaces}\n\n</details>",
        f"Rollout {code(report.rollout_id)}{_link(' · ', 'flow run', report.flow_run_url)}",
    )
    return blocks + "\n"


def _check(check: CheckResult, most: int) -> str:
    output = fenced("\n".join(check.output[-most:]), most=2000) if check.output else ""
    return _blocks(f"### {describe_check(check)}", output)


def _bullets(title: str, notes: dict[str, str], most: int) -> str:
    items = "\n".join(f"- {code(name)}: {code(note, 1000)}" for name, note in list(notes.items())[:most])
    return _blocks(f"### {title}", items, _more(len(notes) - most, "workspace")) if notes else ""


def _unresolved(notes: Sequence[str], most: int) -> str:
    items = "\n".join(f"- {code(note, 500)}" for note in notes[:most])
    title = "### Not resolved, so not in the order"
    return _blocks(title, items, _more(len(notes) - most, "reference")) if notes else ""


def _addresses(title: str, found: dict[str, list[str]], most: int) -> str:
    items = "\n".join(f"- {code(address)} in {_names(names)}" for address, names in list(found.items())[:most])
    return _blocks(f"### {title}", items, _more(len(found) - most, "resource")) if found else ""


def _names(names: Sequence[str], most: int = 5) -> str:
    return some([*map(code, names[:most]), *names[most:]], most)


def _link(before: str, label: str, url: str | None) -> str:
    return f"{before}[{label}]({url})" if url and web_url(url) and len(url) <= 500 else ""


def _more(number: int, noun: str) -> str:
    return f"And {count(number, f'more {noun}')}; the HTML and JSON reports have them all." if number > 0 else ""


def _blocks(*blocks: str) -> str:
    return "\n\n".join(filter(None, blocks))


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
