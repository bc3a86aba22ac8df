"""What a person reads before approving: a few lines in Prefect's dialog, and everything in the artifact it links to.

The dialog is 440 px wide and puts its form below the text, so the text has a fixed budget of lines and columns.
"""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import takewhile, zip_longest
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from planwave.fleet_diff.outliers import Outlier
from planwave.fleet_diff.review import NO_DIFF, FleetDiff
from planwave.fleet_diff.shapes import ShapeGroup, group_by_shape
from planwave.model.report import Report, Status
from planwave.report.facts.sections import origin_section, policy_sections
from planwave.report.facts.settings import setting_changes
from planwave.report.facts.summary import delete_warning
from planwave.report.markdown import code, fenced_diff
from planwave.report.rollout_page import RolloutPage, Surroundings
from planwave.ui import Question
from planwave.vocabulary import Operation
from planwave.wording.text import count, one_line

_MOST_POINTS = 4  # of two lines each
_COLUMNS = 57
_LEAD_IN = 8  # characters before the place at which an outlier's value differs
_OWN_DIFF_CHARACTERS = 200_000
_MODULES = re.compile(r"^(module\.[\w-]+(\[.*?\])?\.)+")


class _Point(NamedTuple):
    label: str
    names: Sequence[str]
    detail: str

    def lines(self, waiting: Sequence[str]) -> tuple[str, str]:
        where = f"in {len(self.names):,}:" if len(self.names) > 1 else "in"
        names = _brief_names(self.names, waiting, _COLUMNS - len(f"{self.label} {where}"))
        return f"**{self.label}** {where} {code(names)}", code(shortened(self.detail, _COLUMNS))


def describe(question: Question, diffs_url: str | None, notice: str | None = None) -> str:
    groups = group_by_shape(question.rows)
    kinds = _points_by_kind(question, groups)
    # One of each kind before a second of any, so that many deletes do not hide the only outlier.
    in_turn = [point for points in zip_longest(*kinds.values()) for point in points if point]
    least = kinds["other shape"][1:]  # all but the commonest
    shown = sorted(in_turn, key=lambda point: point in least)[: _MOST_POINTS - bool(notice)]
    left_out = {kind: sum(point not in shown for point in points) for kind, points in kinds.items()}
    more = ", ".join(count(number, kind) for kind, number in left_out.items() if number)
    waiting = [row.name for row in question.rows]
    lines = [
        f"**Nothing was approved yet: {notice}**" if notice else "",
        _headline(question, groups),
        *(line for points in kinds.values() for point in points if point in shown for line in point.lines(waiting)),
        f"Not shown: {more}." if more else "",
        _link(diffs_url, no_diffs=question.no_diffs),
    ]
    return "  \n".join(filter(None, lines))


def render_diffs(question: Question) -> str:
    """The fleet diff of these plans alone, and then each plan's own diff."""
    waiting = Report(
        rollout_id="",
        operation=question.operation,
        status=Status.RUNNING,
        started_at=datetime.now(UTC),
        workspaces=list(question.rows),
    )
    around = Surroundings(logs_of=lambda name: {}, where_the_rest_is="Each plan is in its `await_plan` task's log.")
    groups = group_by_shape(question.rows)
    blocks = [_headline(question, groups), RolloutPage(waiting, around, shown_diff(question)).plans()]
    if not question.no_diffs:
        blocks += _own_diffs(question, groups)
    return "\n\n".join(blocks)


def shown_diff(question: Question) -> FleetDiff:
    return NO_DIFF if question.no_diffs else question.fleet_diff


def shortened(text: str, columns: int) -> str:
    """Loses its middle, since names and addresses tend to differ at their ends."""
    text = one_line(text)
    if cell_len(text) <= columns:
        return text
    cuts = (f"{text[: kept // 2]}…{text[len(text) - (kept + 1) // 2 :]}" for kept in reversed(range(columns)))
    return next(cut for cut in cuts if cell_len(cut) <= columns)


def _brief_names(names: Sequence[str], waiting: Sequence[str], columns: int) -> str:
    """All of them if they fit, or else a pattern such as "app-*-prod", unless other plans that wait match it too."""
    if len(names) > 1 and cell_len(", ".join(names)) > columns:
        words = [re.split(r"(?<=[-_/])|(?=[-_/])", name) for name in names]
        start = _shared_start(words)
        end = _shared_start([each[len(start) :][::-1] for each in words])[::-1]
        prefix, suffix = "".join(start), "".join(end)
        matching = {name for name in waiting if name.startswith(prefix) and name.endswith(suffix)}
        if (prefix or suffix) and matching <= set(names):
            return shortened(f"{prefix}*{suffix}", columns)
        return shortened(names[0], columns - len(", …")) + ", …"
    return shortened(", ".join(names), columns)


def _shared_start(lists: Sequence[Sequence[str]]) -> list[str]:
    return [alike[0] for alike in takewhile(lambda words: len(set(words)) == 1, zip(*lists, strict=False))]


def _headline(question: Question, groups: Sequence[ShapeGroup]) -> str:
    noun = "destroy plan" if question.operation is Operation.DESTROY else "plan"
    plans = f"{count(len(question.rows), noun)} in {count(len(groups), 'shape')}"
    deleting = [group for group in groups if group.is_destructive]
    is_certain = all(delete_warning(group) == "deletes" for group in deleting)
    number = count(sum(len(group.rows) for group in deleting), "plan")
    deletes = f"{number} {'will' if is_certain else 'may'} delete." if deleting else "No plan deletes."
    return f"**Apply {plans}?** {deletes}"


def _points_by_kind(question: Question, groups: Sequence[ShapeGroup]) -> dict[str, list[_Point]]:
    """The kinds, and the points of each, are in order of importance."""
    deleting = [group for group in groups if group.is_destructive]
    others = sorted((group for group in groups if not group.is_destructive), key=lambda group: -len(group.rows))
    warned, passed = policy_sections(question.rows)
    settings = setting_changes(question.rows, with_values=not question.no_diffs)
    return {
        "deleting shape": [
            _Point(delete_warning(group).capitalize(), group.names, _change(group)) for group in deleting
        ],
        "outlier": [_Point("Outlier", each.names, _oddity(each)) for each in _telling_outliers(question, groups)],
        "warning": [_Point("Warning", note.names, note.text) for note in warned.notes],
        "setting": [_Point("Setting", names, words) for words, names in settings.items()],
        "other shape": [_Point("Change", group.names, _change(group)) for group in others],
        "policy note": [_Point("Policy", note.names, note.text) for note in passed.notes],
        "origin": [_Point("Run", note.names, note.text) for note in origin_section(question.rows).notes],
    }


def _telling_outliers(question: Question, groups: Sequence[ShapeGroup]) -> Iterator[Outlier]:
    """One for each set of workspaces, leaving out what only repeats a delete.

    Odd values come before rare shapes, since the list of shapes does not give them away.
    """
    seen: set[tuple[str, ...]] = set()
    deletes = {row.name: [change.address for change in row.resources if change.deletes] for row in question.rows}
    shapes = {frozenset(group.names) for group in groups}
    ranked = sorted(shown_diff(question).outliers, key=lambda each: (each.is_minor, frozenset(each.names) in shapes))
    for outlier in ranked:
        repeats = any(address in outlier.line for address in deletes.get(outlier.names[0], ()))
        if not repeats and outlier.names not in seen:
            seen.add(outlier.names)
            yield outlier


def _change(group: ShapeGroup) -> str:
    return next((text for most in (3, 2) if cell_len(text := group.describe(most)) <= _COLUMNS), group.describe(1))


def _oddity(outlier: Outlier) -> str:
    """The value matters more than the address, and the resource more than its module."""
    room = _COLUMNS - cell_len(outlier.text) - len(": ")
    if cell_len(outlier.text) > _COLUMNS and outlier.telling:
        at = max(len(outlier.text) - len(outlier.telling) - _LEAD_IN, 0)
        end = outlier.text[at:]
        end = end if cell_len(end) <= _COLUMNS // 2 else f"{set_cell_size(end, _COLUMNS // 2)}…"
        start, columns = outlier.text[:at], _COLUMNS - cell_len(end)
        return (start if cell_len(start) <= columns else f"{set_cell_size(start, columns - 1)}…") + end
    if not outlier.address or room < min(len(outlier.address), _COLUMNS // 4):
        return outlier.text
    address = outlier.address if len(outlier.address) <= room else _MODULES.sub("…", outlier.address)
    return f"{shortened(address, room)}: {outlier.text}"


def _link(url: str | None, *, no_diffs: bool) -> str:
    if not url:
        return "Each diff is in its `await_plan` task's log."
    # Prefect's V2 UI strips a link's `target`.
    label = "List all changes" if no_diffs else "Read the fleet diff"
    return f"[{label}]({url}) (Ctrl- or ⌘-click, to keep this form open)"


def _own_diffs(question: Question, groups: Sequence[ShapeGroup]) -> Iterator[str]:
    """One of each shape first, so that a long list loses only repeats."""
    rows = [group.rows[0] for group in groups] + [row for group in groups for row in group.rows[1:]]
    room = _OWN_DIFF_CHARACTERS
    for shown, row in enumerate(rows):
        if room <= 0:
            yield f"And {count(len(rows) - shown, 'more plan')}: see the logs of their `await_plan` tasks."
            return
        diff = fenced_diff(question.diff(row.name) or "The diff could not be read.")
        yield (block := f"### {code(row.name)}, shape {code(row.shape or '')}\n\n{diff}")
        room -= len(block)
