"""What a person reads before approving: a few lines in Prefect's dialog, and everything in the artifact it links to.

The dialog is 440 px wide and puts its form below the text, so a question about many changes has a fixed budget of
lines and columns. One about a few shows their values, even if the form is then out of sight.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import takewhile, zip_longest
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from planwave.fleet_diff.lines import lines_to_approve, shape_lines
from planwave.fleet_diff.merge import ShapeDiff
from planwave.fleet_diff.outliers import Outlier
from planwave.fleet_diff.review import NO_DIFF, FleetDiff
from planwave.fleet_diff.shapes import ShapeGroup, group_by_shape
from planwave.grouping import grouped
from planwave.model.report import Report, Status
from planwave.report.facts.questions import question_sections
from planwave.report.facts.sections import origin_section, policy_sections
from planwave.report.facts.settings import setting_changes
from planwave.report.facts.summary import delete_warning
from planwave.report.markdown import code, fenced_diff
from planwave.report.rollout_page import RolloutPage, Surroundings, wrapped
from planwave.ui import Question
from planwave.vocabulary import Operation
from planwave.wording.text import count, one_line

_MOST_POINTS = 4  # of two lines each
_FEW_SHAPES, _FEW_PLANS, _MOST_DIFF_LINES = 3, 6, 150
_COLUMNS = 57
_LONGEST_WORD = 38  # that fits the dialog on a phone
_LEAD_IN = 8  # characters before the place at which an outlier's value differs
_OWN_DIFF_CHARACTERS = 200_000
_MODULES = re.compile(r"^(module\.[\w-]+(\[.*?\])?\.)+")


class _Point(NamedTuple):
    label: str
    names: Sequence[str]
    detail: str
    in_full: Sequence[str] = ()  # where there is room for it

    def lines(self, waiting: Sequence[str], *, has_room: bool) -> list[str]:
        where = f"in {len(self.names):,}:" if len(self.names) > 1 else "in"
        names = _brief_names(self.names, waiting, _COLUMNS - len(f"{self.label} {where}"))
        is_in_full = has_room and self.in_full
        details = map(_indented, self.in_full) if is_in_full else [code(shortened(self.detail, _COLUMNS))]
        return [f"**{self.label}** {where} {code(names)}", *details]


def describe(question: Question, diffs_url: str | None, notice: str | None = None) -> str:
    groups, merged = group_by_shape(question.rows), shown_diff(question).shapes
    kinds = _points_by_kind(question, groups)
    has_room = bool(merged) and (len(groups) <= _FEW_SHAPES or len(question.rows) <= _FEW_PLANS)
    if has_room:
        del kinds["other shape"]
    # One of each kind before a second of any, so that many deletes do not hide the only outlier.
    in_turn = [point for points in zip_longest(*kinds.values()) for point in points if point]
    least = kinds.get("other shape", [])[1:]  # all but the commonest
    most = 2 * _MOST_POINTS if has_room else _MOST_POINTS - bool(notice)
    chosen = sorted(in_turn, key=lambda point: point in least)[:most]
    shown = [point for points in kinds.values() for point in points if point in chosen]
    left_out = {kind: sum(point not in chosen for point in points) for kind, points in kinds.items()}
    if has_room:
        shown += [_with_values(group, merged, _MOST_DIFF_LINES // len(groups)) for group in groups]
    else:
        left_out["diff line"] = sum(len(shape_lines(diff)) for diff in merged.values())
    more = ", ".join(count(number, kind) for kind, number in left_out.items() if number)
    waiting = [row.name for row in question.rows]
    lines = [
        f"**Nothing was approved yet: {notice}**" if notice else "",
        _headline(question, groups),
        *(line for point in shown for line in point.lines(waiting, has_room=has_room)),
        f"Not shown: {more}." if more else "",
        _link(diffs_url, no_diffs=question.no_diffs),
    ]
    return "  \n".join(filter(None, lines))


def _with_values(group: ShapeGroup, merged: Mapping[str, ShapeDiff], most: int) -> _Point:
    diff = merged.get(group.shape)
    return _Point("Change", group.names, _change(group), lines_to_approve(diff, most) if diff else ())


def _indented(line: str) -> str:
    """Inline code wraps, where a code block would hide the end of a value. It has no indentation of its own."""
    body = line.lstrip("! ")
    mark = "**!**" if line.startswith("!") else ""
    return (
        mark
        + "\N{EN SPACE}" * ((len(line) - len(body)) // 2 - bool(mark))
        + wrapped(body, 2 * len(body), _LONGEST_WORD)
    )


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
    previews = f" Previews: {len(question.previews):,}." if question.previews else ""
    return f"**Apply {plans}?** {deletes}{previews}"


def _points_by_kind(question: Question, groups: Sequence[ShapeGroup]) -> dict[str, list[_Point]]:
    """The kinds, and the points of each, are in order of importance."""
    deleting = [group for group in groups if group.is_destructive]
    others = sorted((group for group in groups if not group.is_destructive), key=lambda group: -len(group.rows))
    warned, passed = policy_sections(question.rows)
    refused, not_covered, previews = question_sections(question)
    outliers = _telling_outliers(question, groups)
    settings = setting_changes(question.rows, with_values=not question.no_diffs)
    return {
        "deleting shape": [
            _Point(delete_warning(group).capitalize(), group.names, _change(group)) for group in deleting
        ],
        "refusal": [_Point("Refused before", note.names, note.text) for note in refused.notes],
        "outlier": [
            _Point("Outlier", each.names, _oddity(each), [each.finding, f"    ({each.others})"]) for each in outliers
        ],
        "new value": [
            _Point("Not yet approved", note.names, note.text, [note.text])
            for note in (() if question.no_diffs else not_covered.notes)
        ],
        "preview": [_Point("Preview", note.names, note.text) for note in previews.notes],
        "warning": [_Point("Warning", note.names, note.text) for note in warned.notes],
        "setting": [_Point("Setting", names, words) for words, names in settings.items()],
        "other shape": [_Point("Change", group.names, _change(group)) for group in others],
        "policy note": [_Point("Policy", note.names, note.text) for note in passed.notes],
        "origin": [_Point("Run", note.names, note.text) for note in origin_section(question.rows).notes],
    }


def _telling_outliers(question: Question, groups: Sequence[ShapeGroup]) -> list[Outlier]:
    """Without what only repeats a delete.

    One for each set of workspaces comes before a second for any. Odd values come before rare shapes, since the list
    of shapes does not give them away.
    """
    deletes = {row.name: [change.address for change in row.resources if change.deletes] for row in question.rows}
    shapes = {frozenset(group.names) for group in groups}
    ranked = sorted(shown_diff(question).outliers, key=lambda each: (each.is_minor, frozenset(each.names) in shapes))
    telling = grouped(
        (each.names, each)
        for each in ranked
        if each.address or not any(f" {address} (" in each.text for address in deletes.get(each.names[0], ()))
    )
    return [each for in_turn in zip_longest(*telling.values()) for each in in_turn if each]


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
    hidden = "  \nValues are left out here. Each diff is in its `await_plan` task's log." if no_diffs else ""
    return f"[{label}]({url}) (Ctrl- or ⌘-click, to keep this form open){hidden}"


def _own_diffs(question: Question, groups: Sequence[ShapeGroup]) -> Iterator[str]:
    """Outliers and one of each shape first, so that a long list loses only repeats."""
    first = question.fleet_diff.odd_names | {group.names[0] for group in groups}
    rows = sorted((row for group in groups for row in group.rows), key=lambda row: row.name not in first)
    room = _OWN_DIFF_CHARACTERS
    for shown, row in enumerate(rows):
        if room <= 0:
            yield f"And {count(len(rows) - shown, 'more plan')}: see the logs of their `await_plan` tasks."
            return
        diff = fenced_diff(question.diff(row.name) or "The diff could not be read.")
        yield (block := f"### {code(row.name)}, shape {code(row.shape or '')}\n\n{diff}")
        room -= len(block)
