"""The one list of a report's sections. The terminal, Markdown, the overview and HTML each show all that is on it.

A view only decides how a kind of section looks and how much of it fits. Text here is not yet escaped.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import NamedTuple

from planwave.fleet_diff.lines import shape_lines
from planwave.fleet_diff.merge import ShapeDiff
from planwave.fleet_diff.shapes import ShapeGroup, deleted_in
from planwave.grouping import grouped
from planwave.model.report import CheckResult, Report, Row, Status
from planwave.plan.values import as_drift
from planwave.report.facts.advice import Place, command_to_end
from planwave.report.facts.causes import Cause, group_by_reason
from planwave.report.facts.ending import Ending, ending_of
from planwave.report.facts.settings import setting_changes
from planwave.report.facts.summary import Summary, shown_state
from planwave.vocabulary import Operation, Outcome
from planwave.wording.text import some

DRIFTED = "Drifted"
_MEANINGS = {
    Outcome.UNKNOWN: "an apply began and its end was never seen",
    Outcome.HELD: "stopped before its apply",
    Outcome.SKIPPED: "not applied",
    Outcome.DEFERRED: "cannot be planned until an upstream is applied",
}


class Form(StrEnum):
    """How a note and its workspaces read together."""

    THING = auto()  # "aws_s3_bucket.logs in app, db"
    REMARK = auto()  # "app, db: waits for a lock"
    ORIGIN = auto()  # "app, db by ada"
    OUTPUT = auto()  # the workspaces, then several lines


class Note(NamedTuple):
    text: str
    names: Sequence[str] = ()
    skipped: Sequence[str] = ()  # never started because of it
    url: str | None = None


@dataclass(frozen=True)
class Notes:
    title: str
    notes: Sequence[Note]
    noun: str  # for those that a view has to leave out
    form: Form = Form.THING
    tone: Outcome | None = None  # whose colour it takes
    meaning: str = ""
    most_in_terminal: int | None = 5


@dataclass(frozen=True)
class Causes:
    title: str
    anchor: str
    by_outcome: Sequence[Notes]


@dataclass(frozen=True)
class Checks:
    results: Sequence[CheckResult]


@dataclass(frozen=True)
class Changes:
    shapes: Sequence[ShapeGroup]
    headline: str


Section = Notes | Causes | Checks | Changes


class Sections(NamedTuple):
    """In parts, as a page begins with what matters most, and a terminal ends with it. Views skip an empty section."""

    trouble: list[Section]
    deletes: Notes  # `Changes` marks them too; this is for views that may have to cut it
    plans: list[Section]  # what somebody who approves them has to see, with the deletes and the diff's outliers
    asides: list[Section]


def list_sections(report: Report, summary: Summary, *, with_values: bool, place: Place = Place.TERMINAL) -> Sections:
    rows = report.workspaces
    attention = [
        Note(row.waiting_for or row.reason or row.phase, [row.name], url=row.url)
        for row in rows
        if row.needs_attention and row.outcome is None
    ]
    left_going = [Note(command_to_end(row.end_with, report, place), [row.name]) for row in rows if row.end_with]
    unresolved = [Note(f"{row.name}: {item.what}: {item.why}") for row in rows for item in row.unresolved]
    versions = grouped((change, row.name) for row in rows for change in row.version_changes)
    previews = group_by_reason([row for row in rows if row.is_preview], Outcome.DEFERRED)
    previewed = [Note(cause.reason, cause.names) for cause in previews]
    latest = report.latest_checks
    unpassed = [check for check in latest if not check.passed and report.status is not Status.SUCCEEDED]
    earlier = [check for check in report.checks if not check.passed and check not in unpassed]
    is_waiting = ending_of(report) in (Ending.AWAITS_REVIEW, Ending.DECLINED, Ending.PAUSED)
    unpreviewed = group_by_reason([row for row in rows if not row.is_preview], Outcome.DEFERRED)
    return Sections(
        trouble=[
            Checks(unpassed),
            _causes("What is left" if is_waiting else "What went wrong", "failures", summary.causes, report.operation),
            Notes("Needs attention", attention, "workspace", Form.REMARK, Outcome.HELD),
            # Never cut short in a terminal: each one blocks its workspace.
            Notes(
                "Runs left going, and how to end each",
                left_going,
                "workspace",
                Form.REMARK,
                Outcome.FAILED,
                most_in_terminal=None,
            ),
            Notes("Warnings", _warnings(report), "warning", tone=Outcome.HELD),
        ],
        deletes=Notes("Deletes", _notes(deleted_in(summary.shapes)), "resource"),
        plans=[
            *policy_sections(rows),
            origin_section(rows),
            setting_section(rows, with_values=with_values),
            Notes("Versions that differ from the last apply", _notes(versions), "version"),
            Notes("Forgotten (out of the state, not destroyed)", _notes(summary.forgotten), "resource"),
            Changes(summary.shapes, summary.headline or ""),
        ],
        asides=[
            Notes(DRIFTED, _notes(summary.drifted), "resource"),
            Notes("Previewed, with values that are not known yet", previewed, "cause", Form.REMARK, Outcome.DEFERRED),
            _causes("Deferred", "deferred", unpreviewed, report.operation),
            Notes("Not resolved, so not in the order", unresolved, "reference", tone=Outcome.HELD),
            Notes("Before it was resumed", _earlier_failures(rows), "workspace", Form.REMARK),
            Notes("Earlier checks that did not pass", list(map(_dated, earlier)), "check", Form.REMARK),
            Checks([check for check in latest if check.passed]),
        ],
    )


def _causes(title: str, anchor: str, causes: Iterable[Cause], operation: Operation) -> Causes:
    by_outcome = []
    for outcome, alike in grouped((cause.outcome, cause) for cause in causes).items():
        notes = [Note(cause.reason, cause.names, [row.name for row in cause.skipped]) for cause in alike]
        heading = (
            f"{shown_state(alike[0].rows[0], operation).capitalize()} ({sum(len(cause.rows) for cause in alike):,})"
        )
        by_outcome.append(Notes(heading, notes, "cause", Form.OUTPUT, outcome, _MEANINGS.get(outcome, "")))
    return Causes(title, anchor, by_outcome)


def policy_sections(rows: Sequence[Row]) -> tuple[Notes, Notes]:
    """What policies printed: those that warned, and those that passed. A denial is shown as a row's reason."""

    def said(title: str, result: str) -> Notes:
        spoken = ((each, row) for row in rows for each in row.policies if each.message and each.result == result)
        notes = _rarest_first((f"{each.name}: {each.message}", row.name) for each, row in spoken)
        return Notes(title, notes, "note", Form.OUTPUT, Outcome.HELD)

    # One that passed may still warn, as conftest does.
    return said("Warnings of policies", "warned"), said("Output of policies that passed", "passed")


def origin_section(rows: Iterable[Row]) -> Notes:
    """The author, commit and message of each adopted run."""
    origins = []
    for row in rows:
        if run := row.waiting_run:
            commit = f" at commit {run.commit[:12]}" if run.commit else ""
            origins.append((f"by {run.author}{commit}: {run.message or '(no message)'}", row.name))
    title = "Adopted runs (one that is not approved is left waiting)"
    return Notes(title, _rarest_first(origins), "origin", Form.ORIGIN)


def setting_section(rows: Iterable[Row], *, with_values: bool = True) -> Notes:
    return Notes("Settings", _notes(setting_changes(rows, with_values=with_values)), "setting", most_in_terminal=20)


def describe_check(check: CheckResult) -> str:
    verdict = "passed" if check.passed else "did not pass" if check.finished_at else "is running"
    return f"The check after wave {check.wave} {verdict}"


def _dated(check: CheckResult) -> Note:
    when = f"{check.started_at:%Y-%m-%d %H:%M %Z}"
    return Note(f"{when}, after wave {check.wave}: {check.reason or 'it was stopped'}", check.workspaces)


def diff_lines(group: ShapeGroup, merged: ShapeDiff, most: int, *, wide: bool = False) -> list[str]:
    lines = shape_lines(merged, most, wide=wide)
    return list(map(as_drift, lines)) if group.is_drift else lines


def _warnings(report: Report) -> list[Note]:
    """Those of workspaces come first, as they call for action. Workspaces with the same words share a line."""
    names = grouped((row.warning, row.name) for row in report.workspaces if row.warning)
    return [*(Note(f"{some(each)}: {words}") for words, each in names.items()), *map(Note, report.warnings)]


def _earlier_failures(rows: Iterable[Row]) -> list[Note]:
    """For each workspace, the last failure that `resume` found."""
    last = {row.name: run for row in rows for run in row.earlier if run.outcome and run.outcome.is_failure}
    return [Note(f"{run.outcome}: {run.reason}", [name]) for name, run in last.items()]


def _notes(names_by_text: Mapping[str, Sequence[str]]) -> list[Note]:
    return [Note(text, names) for text, names in names_by_text.items()]


def _rarest_first(texts_and_names: Iterable[tuple[str, str]]) -> list[Note]:
    return sorted(_notes(grouped(texts_and_names)), key=lambda note: len(note.names))
