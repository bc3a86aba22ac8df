"""What a line typed at the approval prompt means."""

import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from planwave.fleet_diff.shapes import ShapeGroup, invokes_actions
from planwave.model.report import Row
from planwave.ui import Answer

_ALL = ("all", "a", "yes", "y")
_NONE = ("none", "no", "n")
_SHAPES = ("shape", "shapes", "s")
_WORKSPACES = ("only", "workspace", "workspaces", "w")
_ALWAYS = ("always", "extend")
_DIFF = ("diff", "d", "show")
_EXCEPT, _OUTLIERS = "except", "outliers"


class UnclearAnswer(Exception):
    """Says why the line is no answer."""


@dataclass(frozen=True)
class ShowDiff:
    rows: tuple[Row, ...]  # a shape's, or those that a name matches


def interpret(
    line: str, rows: Sequence[Row], shapes: Sequence[ShapeGroup], odd: Collection[str] = ()
) -> Answer | ShowDiff:
    """Shapes are numbered from 1. Answers joined by ";" add up, and an exception holds for them all."""
    try:
        clauses = [words for part in line.split(";") if (words := shlex.split(part))]
    except ValueError:
        raise UnclearAnswer("A quote is left open.") from None
    match clauses:
        case []:
            return Answer()
        case [[word]] if word.lower() in _NONE:
            return Answer()
        case [[word, *subjects]] if word.lower() in _DIFF:
            return ShowDiff(_diff_subject(subjects, rows, shapes))
    approved, standing, left_out = set[str](), set[str](), set[str]()
    for words in clauses:
        at = next((at for at, word in enumerate(words) if word.lower() == _EXCEPT), len(words))
        if at < len(words):
            left_out |= _exceptions(words[at + 1 :], rows, odd)
        if at or len(clauses) == 1:
            answer = _approval(words[0].lower(), words[1:at], rows, shapes)
            approved |= answer.approved
            standing |= answer.standing
    return Answer(frozenset(approved - left_out), frozenset(standing))


def _exceptions(subjects: Sequence[str], rows: Sequence[Row], odd: Collection[str]) -> set[str]:
    if not subjects:
        raise UnclearAnswer("Say which to leave out, as in `all except NAME`.")
    names = set[str]()
    for subject in subjects:
        if subject == _OUTLIERS and odd:
            names |= {*odd, subject}  # also a workspace of that name
        elif subject == _OUTLIERS and not any(row.name == subject for row in rows):
            raise UnclearAnswer("No plan stands out, so name those to leave out.")
        else:
            names |= {row.name for row in _named(subject, rows)}
    return names


def _approval(verb: str, subjects: list[str], rows: Sequence[Row], shapes: Sequence[ShapeGroup]) -> Answer:
    if verb in _ALL and not subjects:
        return Answer(frozenset(row.name for row in rows))
    if verb in _WORKSPACES and subjects:
        return Answer(frozenset(row.name for subject in subjects for row in _named(subject, rows)))
    if verb not in _SHAPES + _ALWAYS:
        raise UnclearAnswer("That is not one of the answers.")
    numbers = " ".join(subjects).replace(",", " ").split() or (["1"] if len(shapes) == 1 else [])
    if not numbers:
        raise UnclearAnswer(f"Say which shapes, as in `{verb} 1`.")
    chosen = {number: _numbered(number, shapes) for number in numbers}
    approved = frozenset(name for group in chosen.values() for name in group.names)
    if verb in _SHAPES:
        return Answer(approved)
    for number, group in chosen.items():
        if not group.can_approve_in_advance:
            why = "it invokes an action" if invokes_actions(group.rows[0]) else "only its counts are known"
            why = "it may delete, and deletes always ask" if group.is_destructive else why
            raise UnclearAnswer(
                f"Shape {number} cannot be approved in advance: {why}. `shape {number}` approves it now."
            )
    return Answer(approved, frozenset(group.shape for group in chosen.values()))


def _diff_subject(subjects: list[str], rows: Sequence[Row], shapes: Sequence[ShapeGroup]) -> tuple[Row, ...]:
    match subjects:
        case [] if len(shapes) == 1:
            return shapes[0].rows
        case [kind, name] if kind in _WORKSPACES:
            return _named(name, rows)
        case [kind, number] if kind in _SHAPES:
            return _numbered(number, shapes).rows
        case [subject]:
            group = _by_number(shapes).get(subject)
            return group.rows if group else _named(subject, rows)
    raise UnclearAnswer("Name one shape or workspace, as in `diff 1`.")


def _by_number(shapes: Sequence[ShapeGroup]) -> dict[str, ShapeGroup]:
    return {str(number): group for number, group in enumerate(shapes, 1)}


def _numbered(number: str, shapes: Sequence[ShapeGroup]) -> ShapeGroup:
    if group := _by_number(shapes).get(number):
        return group
    raise UnclearAnswer(f"There is no shape {number}; use a number from the table.")


def _named(subject: str, rows: Sequence[Row]) -> tuple[Row, ...]:
    # An exact name comes first, so that a workspace called `app*` never stands for its neighbours.
    if exact := tuple(row for row in rows if row.name == subject):
        return exact
    if parts := [part for part in subject.split(",") if part and part != subject]:
        return tuple(row for part in parts for row in _named(part, rows))
    if matching := tuple(row for row in rows if fnmatchcase(row.name, subject)):
        return matching
    raise UnclearAnswer(f"No waiting plan belongs to {subject}.")
