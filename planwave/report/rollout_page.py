"""A rollout on one Markdown page for a browser: prose wraps, long lists fold, and each name links to its log.

As in `markdown`, foreign text goes only in code.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from planwave.fleet_diff.outliers import Outlier
from planwave.fleet_diff.review import NO_DIFF, FleetDiff
from planwave.fleet_diff.shapes import ShapeGroup, first_and_commonest
from planwave.grouping import grouped
from planwave.model.report import CheckResult, Report, Row
from planwave.report.facts.ending import Ending, ending_of
from planwave.report.facts.sections import (
    DRIFTED,
    Causes,
    Changes,
    Checks,
    Form,
    Notes,
    Section,
    describe_check,
    diff_lines,
    list_sections,
)
from planwave.report.facts.summary import (
    brief_counts,
    delete_warning,
    describe_states,
    failures_first,
    in_words,
    setbacks,
    shown_state,
    summarize,
)
from planwave.report.markdown import code, diff_block, folded, heading, paragraphs
from planwave.vocabulary import Operation
from planwave.wording.text import clip, count, one_line, safe_lines, some, web_url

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


class RolloutPage:
    def __init__(self, report: Report, around: Surroundings, diff: FleetDiff = NO_DIFF) -> None:
        self._report, self._around, self._diff = report, around, diff
        self.summary = summarize(report)
        self._sections = list_sections(report, self.summary, with_values=diff is not NO_DIFF)
        self._room = _ROOMS[0]

    def page(self) -> str:
        return self._fitted(self._page)

    def failures(self) -> str:
        return self._fitted(lambda: self._show(*(each for each in self._sections.trouble if isinstance(each, Causes))))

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
        # A drift check's changes are its drift.
        twice = DRIFTED if report.operation is Operation.DRIFT else None
        asides = (each for each in self._sections.asides if not (isinstance(each, Notes) and each.title == twice))
        steps = self._around.next_steps if ending_of(report) not in (Ending.RUNNING, Ending.SUCCEEDED) else ""
        return paragraphs(
            f"## {summary.title}",
            f"**{describe_states(summary.shown_counts) or 'Nothing to do'}.** {self._around.notice}".rstrip(),
            wrapped(summary.explanation) if summary.explanation else "",
            f"Stopped early: {wrapped(report.reason)}" if report.reason else "",
            self._show(*self._sections.trouble),
            f"### Next\n\n{steps}" if steps else "",
            self._plans(),
            self._show(*asides),
            self._workspaces(),
            f"Rollout {code(report.rollout_id)}\n",
        )

    def _plans(self) -> str:
        return paragraphs(self._notes(self._sections.deletes), self._outliers(), self._show(*self._sections.plans))

    def _show(self, *sections: Section) -> str:
        return paragraphs(*map(self._section, sections))

    def _section(self, section: Section) -> str:
        match section:
            case Notes():
                return self._notes(section)
            case Causes(by_outcome=by_outcome):
                return self._show(*by_outcome)
            case Checks(results):
                return paragraphs(*map(self._check, results[-self._room.groups :]))
            case Changes(shapes, headline):
                return self._shapes(shapes, headline) if shapes else ""

    def _check(self, check: CheckResult) -> str:
        output = _wrapped_lines([clip(line, _WIDEST_LINE) for line in check.output[-self._room.diff_lines :]])
        return paragraphs(f"### {describe_check(check)}", folded("Its output", output) if check.passed else output)

    def _notes(self, section: Notes) -> str:
        """A text is given once, and texts about the same workspaces name them once."""
        alike = list(grouped((note.text, note) for note in section.notes).items())
        about: dict[tuple[tuple[str, ...], tuple[str, ...]], list[str]] = {}
        for text, notes in alike[: self._room.groups]:
            names = tuple(name for note in notes for name in note.names)
            skipped = tuple(name for note in notes for name in note.skipped)
            lines = safe_lines(clip(text, 2000)) if section.form is Form.OUTPUT else [clip(text, 1000)]
            about.setdefault((names, skipped), []).extend(lines)
        blocks = [
            paragraphs(_wrapped_lines(lines), self._names(names), self._names(skipped, "Skipped because of that: "))
            for (names, skipped), lines in about.items()
        ]
        more = self._more(len(alike) - self._room.groups, section.noun)
        return paragraphs(heading(section), *blocks, more) if blocks else ""

    def _outliers(self) -> str:
        outliers, most = self._diff.outliers, self._room.groups

        def item(outlier: Outlier) -> str:
            logs = {name: self._around.logs_of(name).get("plan") for name in outlier.names[:_OPEN_UP_TO]}
            links = [f"[plan of {wrapped(name, 200)}]({url})" for name, url in logs.items() if url]
            return " · ".join([f"- {wrapped(outlier.line, MOST_BYTES // 40)}", *links])

        items = list(map(item, outliers[:most]))
        first, rest = items[:_OPEN_OUTLIERS], items[_OPEN_OUTLIERS:]
        further = folded(count(len(rest), "further outlier"), "\n".join(rest))
        more = self._more(len(outliers) - most, "outlier")
        return paragraphs("### Outliers", "\n".join(first), further, more) if outliers else ""

    def _shapes(self, shapes: Sequence[ShapeGroup], headline: str) -> str:
        shown = first_and_commonest(shapes, self._room.groups)
        hidden = sum(group.is_destructive for group in shapes) - sum(group.is_destructive for group in shown)
        return paragraphs(
            f"### {'Drift' if self._report.operation is Operation.DRIFT else 'Changes'}",
            wrapped(headline) if len(shapes) > 1 else "",
            *map(self._shape, shown),
            self._more(len(shapes) - len(shown), "shape"),
            f"**{hidden:,} of those may delete.**" if hidden else "",
        )

    def _shape(self, group: ShapeGroup) -> str:
        warning = f", which {delete_warning(group)}" if group.is_destructive else ""
        if merged := self._diff.shapes.get(group.shape):
            change = diff_block(diff_lines(group, merged, self._room.diff_lines), (self._room.diff_lines + 1) * 1000)
        else:
            change = wrapped(group.describe(self._room.diff_lines), 10_000)
        if group.is_drift:
            return paragraphs(
                f"#### Drift in {wrapped(some(group.names))}", change, self._names(group.names, log="plan")
            )
        size = count(len(group.rows), "workspace") + setbacks(group.rows)
        title = f"#### {size} of shape {code(group.shape)}{warning}"
        return paragraphs(title, change, self._names(group.names, log="plan"))

    def _workspaces(self) -> str:
        rows, most = self._report.workspaces, self._room.workspaces
        by_state = grouped((shown_state(row, self._report.operation), row) for row in failures_first(rows)[:most])
        lists = []
        for state, alike in by_state.items():
            total = self.summary.shown_counts[state]
            share = f"{len(alike):,} of " if len(alike) < total else ""
            lists.append(folded(f"{share}{total:,} {in_words(state)}", "\n".join(map(self._row, alike))))
        return paragraphs("### Each workspace's log", *lists, self._more(len(rows) - most, "workspace")) if rows else ""

    def _row(self, row: Row) -> str:
        links = [f"[{label}]({url})" for label, url in self._around.logs_of(row.name).items()]
        if (url := web_url(row.url)) and len(url) <= 500:
            links.append(f"[HCP run]({url})")
        return f"- {' · '.join(filter(None, (wrapped(row.name, 200), brief_counts(row.changes), *links)))}"

    def _names(self, names: Sequence[str], lead: str = "In ", log: str = "") -> str:
        """The first hundred link to the named `log`, or else to their last. The last section links them all."""
        linked = partial(self._linked, log=log)
        if len(names) <= _OPEN_UP_TO:
            return lead + ", ".join(map(linked, names)) if names else ""
        is_huge = len(self._report.workspaces) > self._room.workspaces
        shown = names[: min(_NAMES_OF_A_HUGE_FLEET, self._room.workspaces)] if is_huge else names
        items = (linked(name) if at < 100 else wrapped(name, 200) for at, name in enumerate(shown))
        body = paragraphs("\n".join(f"- {item}" for item in items), self._more(len(names) - len(shown), "workspace"))
        return folded(lead + count(len(names), "workspace"), body)

    def _linked(self, name: str, log: str) -> str:
        logs = self._around.logs_of(name)
        url = logs.get(log) or next(reversed(list(logs.values())), None)
        return f"[{wrapped(name, 200)}]({url})" if url else wrapped(name, 200)

    def _more(self, number: int, noun: str) -> str:
        return f"And {count(number, f'more {noun}')}. {self._around.where_the_rest_is}" if number > 0 else ""


def wrapped(text: str, most: int = 1000, longest_word: int = _LONGEST_WORD) -> str:
    """Inline code, which wraps where a code block would scroll. A word that is wider than the page is split."""
    text = clip(one_line(text), most)
    cuts = [match.end() for match in re.finditer(rf"[^ -]{{{longest_word}}}(?=[^ ])", text)]
    return " ".join(code(text[start:end], most) for start, end in zip([0, *cuts], [*cuts, None], strict=True))


def _wrapped_lines(lines: Iterable[str]) -> str:
    return "\\\n".join(wrapped(line, 2000) for line in lines if line.strip())
