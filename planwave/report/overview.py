"""A rollout on one Markdown page for a browser: prose wraps, long lists fold, and each name links to its log.

As in `markdown`, foreign text goes only in code.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from planwave.fleet_diff.lines import shape_lines
from planwave.fleet_diff.review import NO_DIFF, FleetDiff
from planwave.model import Operation
from planwave.report.causes import Cause
from planwave.report.earlier import describe_check, earlier_failures
from planwave.report.markdown import code, diff_block
from planwave.report.model import Report, Row, Status
from planwave.report.settings import setting_changes
from planwave.report.shapes import ShapeGroup, deleted_in
from planwave.report.summary import (
    MEANINGS,
    brief_counts,
    delete_warning,
    describe_states,
    failures_first,
    in_words,
    setbacks,
    shown_state,
    summarize,
)
from planwave.report.text import clip, count, one_line, safe_lines, web_url
from planwave.report.waiting_runs import ADOPTED_RUNS, run_origins

MOST_BYTES = 400_000
_OPEN_UP_TO = 3  # a longer list is folded
_OPEN_OUTLIERS = 10
_NAMES_OF_A_HUGE_FLEET = 20  # in each list, where the whole fleet cannot be named
_LONGEST_WORD = 64  # that fits a line of Prefect's page
_WIDEST_LINE = 600


class _Room(NamedTuple):
    workspaces: int
    groups: int  # causes, shapes or notes in one section
    diff_lines: int  # for each shape


_ROOMS = tuple(
    _Room(*room)
    for room in ((1000, 100, 200), (1000, 30, 100), (500, 20, 60), (100, 10, 40), (20, 5, 20), (5, 2, 10), (1, 1, 5))
)


@dataclass(frozen=True)
class Surroundings:
    """What only the page's host knows. The texts are Markdown already."""

    logs_of: Callable[[str], Mapping[str, str]]  # a workspace's logs by label, in order, as addresses
    notice: str = ""  # below the verdict
    next_steps: str = ""
    where_the_rest_is: str = ""  # after a list that had to be cut


class Overview:
    def __init__(self, report: Report, around: Surroundings, diff: FleetDiff = NO_DIFF) -> None:
        self._report, self._around, self._diff = report, around, diff
        self.summary = summarize(report)
        self._room = _ROOMS[0]

    def page(self) -> str:
        return self._fitted(self._page)

    def failures(self) -> str:
        return self._fitted(lambda: self._causes(self.summary.causes))

    def plans(self) -> str:
        """For somebody who is to approve them."""
        return self._fitted(self._plans)

    def _fitted(self, render: Callable[[], str]) -> str:
        for self._room in _ROOMS:
            if len((text := render()).encode()) <= MOST_BYTES:
                break
        return text

    def _page(self) -> str:
        report, summary = self._report, self.summary
        attention = {row.name: row.waiting_for or row.reason or row.phase for row in summary.needing_attention}
        left_going = {row.name: row.end_with or "" for row in summary.left_going}
        steps = "" if report.status in (Status.RUNNING, Status.SUCCEEDED) else self._around.next_steps
        return _blocks(
            f"## {summary.title}",
            f"**{describe_states(summary.shown_counts) or 'Nothing to do'}.** {self._around.notice}".rstrip(),
            f"Stopped early: {wrapped(report.reason)}" if report.reason else "",
            self._causes(summary.causes),
            self._checks(),
            self._notes("Needs attention", _by_note(attention)),
            self._notes("Runs left going, and how to end each", _by_note(left_going)),
            f"### Next\n\n{steps}" if steps else "",
            self._notes("Warnings", {warning: [] for warning in summary.warnings}),
            *(self._notes(title, notes) for title, notes in summary.policy_notes.items()),
            self._notes(ADOPTED_RUNS, run_origins(report.workspaces)),
            self._settings(),
            self._notes("Deletes", deleted_in(summary.shapes)),
            self._outliers(),
            self._notes("Forgotten (out of the state, not destroyed)", summary.forgotten),
            self._shapes(),
            self._notes("Drifted", {} if report.operation is Operation.DRIFT else summary.drifted),
            self._causes(summary.deferred),
            self._notes("Not resolved, so not in the order", {note: [] for note in summary.unresolved}),
            self._notes("Before it was resumed", _by_note(earlier_failures(report))),
            self._workspaces(),
            f"Rollout {code(report.rollout_id)}\n",
        )

    def _plans(self) -> str:
        return _blocks(
            self._notes("Deletes", deleted_in(self.summary.shapes)),
            self._outliers(),
            *(self._notes(title, notes) for title, notes in self.summary.policy_notes.items()),
            self._notes(ADOPTED_RUNS, run_origins(self._report.workspaces)),
            self._settings(),
            self._notes("Forgotten (out of the state, not destroyed)", self.summary.forgotten),
            self._shapes(),
        )

    def _causes(self, causes: Sequence[Cause]) -> str:
        blocks = []
        for outcome in dict.fromkeys(cause.outcome for cause in causes):
            alike = [cause for cause in causes if cause.outcome is outcome]
            meaning = f": {MEANINGS[outcome]}" if outcome in MEANINGS else ""
            blocks.append(f"### {outcome.capitalize()} ({sum(len(cause.rows) for cause in alike):,}){meaning}")
            for cause in alike[: self._room.groups]:
                blocks += [_wrapped_lines(safe_lines(clip(cause.reason, 2000))), self._names(cause.names)]
                blocks.append(self._names([row.name for row in cause.skipped], "Skipped because of that: "))
            blocks.append(self._more(len(alike) - self._room.groups, "cause"))
        return _blocks(*blocks)

    def _checks(self) -> str:
        blocks = []
        for check in self._report.checks[-self._room.groups :]:
            output = _wrapped_lines([clip(line, _WIDEST_LINE) for line in check.output[-self._room.diff_lines :]])
            blocks += [f"### {describe_check(check)}", _folded("Its output", output) if check.passed else output]
        return _blocks(*blocks)

    def _notes(self, title: str, names_by_note: Mapping[str, Sequence[str]]) -> str:
        """Notes about the same workspaces name them once."""
        notes: dict[tuple[str, ...], list[str]] = {}
        for note, names in list(names_by_note.items())[: self._room.groups]:
            notes.setdefault(tuple(names), []).append(note)
        blocks = [
            _blocks(_wrapped_lines([clip(note, 1000) for note in each]), self._names(of)) for of, each in notes.items()
        ]
        more = self._more(len(names_by_note) - self._room.groups, "note")
        return _blocks(f"### {title}", *blocks, more) if blocks else ""

    def _settings(self) -> str:
        return self._notes("Settings", setting_changes(self._report.workspaces, with_values=self._diff is not NO_DIFF))

    def _outliers(self) -> str:
        outliers, most = self._diff.outliers, self._room.groups
        items = [f"- {wrapped(outlier.line, MOST_BYTES // 40)}" for outlier in outliers[:most]]
        first, rest = items[:_OPEN_OUTLIERS], items[_OPEN_OUTLIERS:]
        folded = _folded(count(len(rest), "further outlier"), "\n".join(rest))
        more = self._more(len(outliers) - most, "outlier")
        return _blocks("### Outliers", "\n".join(first), folded, more) if outliers else ""

    def _shapes(self) -> str:
        if not (shapes := self.summary.shapes):
            return ""
        commonest = max(shapes, key=lambda group: len(group.rows))
        shown = [group for at, group in enumerate(shapes) if at < self._room.groups or group is commonest]
        hidden = sum(group.is_destructive for group in shapes) - sum(group.is_destructive for group in shown)
        return _blocks(
            f"### {'Drift' if self._report.operation is Operation.DRIFT else 'Changes'}",
            wrapped(self.summary.headline or "") if len(shapes) > 1 else "",
            *map(self._shape, shown),
            self._more(len(shapes) - len(shown), "shape"),
            f"**{hidden:,} of those may delete.**" if hidden else "",
        )

    def _shape(self, group: ShapeGroup) -> str:
        warning = f", which {delete_warning(group)}" if group.is_destructive else ""
        if merged := self._diff.shapes.get(group.shape):
            change = diff_block(shape_lines(merged, self._room.diff_lines), (self._room.diff_lines + 1) * 1000)
        else:
            change = wrapped(group.describe(self._room.diff_lines), 10_000)
        size = count(len(group.rows), "workspace") + setbacks(group.rows)
        heading = f"#### {size} of shape {code(group.shape)}{warning}"
        return _blocks(heading, change, self._names(group.names, log="plan"))

    def _workspaces(self) -> str:
        rows, most = self._report.workspaces, self._room.workspaces
        by_state: dict[str, list[Row]] = {}
        for row in failures_first(rows)[:most]:
            by_state.setdefault(shown_state(row, self._report.operation), []).append(row)
        lists = []
        for state, alike in by_state.items():
            total = self.summary.shown_counts[state]
            share = f"{len(alike):,} of " if len(alike) < total else ""
            lists.append(_folded(f"{share}{total:,} {in_words(state)}", "\n".join(map(self._row, alike))))
        return _blocks("### Each workspace's log", *lists, self._more(len(rows) - most, "workspace")) if rows else ""

    def _row(self, row: Row) -> str:
        links = [f"[{label}]({url})" for label, url in self._around.logs_of(row.name).items()]
        if (url := web_url(row.url)) and len(url) <= 500:
            links.append(f"[HCP run]({url})")
        return f"- {' · '.join(filter(None, (wrapped(row.name, 200), brief_counts(row.changes), *links)))}"

    def _names(self, names: Sequence[str], lead: str = "In ", log: str = "") -> str:
        """The first hundred link to the named `log`, or else to their last. The last section links them all."""

        def linked(name: str) -> str:
            logs = self._around.logs_of(name)
            url = logs.get(log) or next(reversed(list(logs.values())), None)
            return f"[{wrapped(name, 200)}]({url})" if url else wrapped(name, 200)

        if len(names) <= _OPEN_UP_TO:
            return lead + ", ".join(map(linked, names)) if names else ""
        is_huge = len(self._report.workspaces) > self._room.workspaces
        shown = names[: min(_NAMES_OF_A_HUGE_FLEET, self._room.workspaces)] if is_huge else names
        items = (linked(name) if at < 100 else wrapped(name, 200) for at, name in enumerate(shown))
        body = _blocks("\n".join(f"- {item}" for item in items), self._more(len(names) - len(shown), "workspace"))
        return _folded(lead + count(len(names), "workspace"), body)

    def _more(self, number: int, noun: str) -> str:
        return f"And {count(number, f'more {noun}')}. {self._around.where_the_rest_is}" if number > 0 else ""


def wrapped(text: str, most: int = 1000) -> str:
    """Inline code, which wraps where a code block would scroll. A word that is wider than the page is split."""
    text = clip(one_line(text), most)
    cuts = [match.end() for match in re.finditer(rf"[^ -]{{{_LONGEST_WORD}}}(?=[^ ])", text)]
    return " ".join(code(text[start:end], most) for start, end in zip([0, *cuts], [*cuts, None], strict=True))


def _wrapped_lines(lines: Iterable[str]) -> str:
    return "\\\n".join(wrapped(line, 2000) for line in lines if line.strip())


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>" if body else ""


def _by_note(notes: Mapping[str, str]) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for name, note in notes.items():
        names.setdefault(note, []).append(name)
    return names


def _blocks(*blocks: str) -> str:
    return "\n\n".join(filter(None, blocks))
