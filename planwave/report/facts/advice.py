"""What to do next. Each step is declared once, as a command, and is then put in the words of where it is read."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from planwave.fleet_diff.shapes import group_by_shape
from planwave.model.report import Report, Row, Status
from planwave.option_list import OPTIONS
from planwave.report.facts.causes import group_by_cause
from planwave.report.facts.ending import Ending, drifted_names, ending_of
from planwave.system.git import top_of
from planwave.vocabulary import Operation, Outcome, Phase

COPY = "copy"  # the verb of a step that only the UI has: the same run again, without these flags
_MOST_SELECTED = 10
_FIELDS = {each.name.replace("_", "-"): each.option.title for each in OPTIONS if each.forms}
# Only where a sentence names a flag. One that follows any other word may be part of a user's command.
_FLAG = re.compile(
    r"(?:^|(?<=[.:;,] )|\b(pass|add|drop|try|use|with|without|to|for|by|or|and) )--([a-z-]+)(?![\w=])", re.IGNORECASE
)
_IN_A_FORM = {"pass": "set", "add": "set", "drop": "clear", "Pass": "Set", "Add": "Set", "Drop": "Clear"}


class Place(Enum):
    TERMINAL = auto()
    PAGE = auto()  # a file that travels, though it is often opened where it was made
    COMMENT = auto()  # read far from the machine that has the logs
    UI = auto()  # Prefect's, by somebody who has run a deployment


class NextStep(NamedTuple):
    purpose: str
    command: str


@dataclass(frozen=True)
class Step:
    purpose: str
    verb: str
    subject: str | None = None  # None for a command whose argument is the fleet
    flags: Mapping[str, Sequence[str]] = field(default_factory=dict)  # a switch has no values


def next_steps(report: Report, place: Place = Place.TERMINAL) -> list[NextStep]:
    fleet = _fleet_as_read(report, place)
    return [NextStep(step.purpose, _as_command(step, fleet)) for step in steps_for(report, place)]


def command_to_end(end_with: str, report: Report, place: Place) -> str:
    """A row's `end_with` names the fleet as the machine that ran it does."""
    command, flag, _ = end_with.partition(" --fleet ")
    return f"{command}{flag}{shlex.quote(fleet)}" if flag and (fleet := _fleet_as_read(report, place)) else end_with


def steps_for(report: Report, place: Place) -> Iterator[Step]:
    ending, rows = ending_of(report), report.workspaces
    if place in (Place.TERMINAL, Place.PAGE):
        yield from _logs_to_read(report)
    if ending is Ending.RUNNING:
        return
    if unknown := [row.name for row in rows if row.outcome is Outcome.UNKNOWN]:
        purpose = "After checking its state" if len(unknown) == 1 else f"After checking each of the {len(unknown):,}"
        yield Step(purpose, "release", unknown[0])
    if drifted := drifted_names(report):
        yield Step(f"Put back what the code says{_share(drifted)}", "apply", flags=_selecting(drifted))
        purpose = "Or keep what was changed: edit the code to match, and record it in the state"
        yield Step(purpose, "apply", flags={**_selecting(drifted), "refresh-only": ()})
    if report.rollback:
        yield Step("See the rollback", "status", report.rollback.rollout_id)
    elif ending is Ending.AWAITS_REVIEW and place is Place.COMMENT and not report.rollback_of:
        saved = {"workspaces-from": ["REPORT.json"], "approve-from": ["REPORT.json"]}
        yield Step("Approve the held plans, with this rollout's JSON report", "apply", flags=saved)
        left = [row.name for row in rows if not (row.outcome and row.outcome.is_success)]
        yield Step(f"Or plan them again, and approve at the prompt{_share(left)}", "apply", flags=_selecting(left))
    elif ending is Ending.AWAITS_REVIEW and place is Place.UI:
        yield Step("Approve the held plans yourself", COPY, flags={"auto-approve": (), "approve-from": ()})
    elif ending is Ending.AWAITS_REVIEW:
        yield Step("Approve the held plans at the prompt, and go on", "resume", report.rollout_id)
    elif ending is Ending.CHECK_FAILED and not rows:  # a step of `promote`, which has nothing to resume
        yield Step("Fix the code or the check, then promote again", "promote")
    elif ending is Ending.CHECK_FAILED and report.operation is Operation.APPLY:
        yield Step("Fix the code or the check, then continue; the canaries go first", "resume", report.rollout_id)
        if any(row.outcome is Outcome.APPLIED for row in rows):
            yield Step("Or put back what they ran before", "rollback", report.rollout_id)
    elif report.status is not Status.SUCCEEDED:
        asks_anew = report.operation.applies and place is not Place.UI
        yield Step("Continue (add approval flags anew)" if asks_anew else "Continue", "resume", report.rollout_id)


def in_form_words(text: str) -> str:
    """A reason is written once, for the journal and the terminal too, so it names flags."""

    def as_field(match: re.Match[str]) -> str:
        before = f"{_IN_A_FORM.get(match[1], match[1])} " if match[1] else ""
        return f"{before}“{_FIELDS[match[2]]}”" if match[2] in _FIELDS else match[0]

    return _FLAG.sub(as_field, text) if "--" in text else text


def field_of(flag: str) -> str:
    return _FIELDS[flag]


def portable_path(fleet: str) -> str:
    """From the top of its repository, or else from here."""
    path = Path(fleet)
    start = (top_of(path) or Path.cwd()) if path.is_absolute() else None
    return os.path.relpath(path, start) if start and path.is_relative_to(start) else fleet


def _fleet_as_read(report: Report, place: Place) -> str | None:
    return report.fleet and (report.fleet if place is Place.TERMINAL else portable_path(report.fleet))


def _logs_to_read(report: Report) -> Iterator[Step]:
    def logs(purpose: str, row: Row, *switches: str) -> Step:
        return Step(purpose, "logs", row.name, {**dict.fromkeys(switches, ()), "rollout": [report.rollout_id]})

    rows = report.workspaces
    if troubled := next((cause.rows[0] for cause in group_by_cause(report) if cause.outcome.is_failure), None):
        yield logs("Read the log", troubled)
    elif shapes := group_by_shape(row for row in rows if row.outcome in (Outcome.PLANNED, Outcome.DEFERRED)):
        yield logs("Read a full diff", shapes[0].rows[0])
    active = [row for row in rows if row.outcome is None and row.phase is not Phase.WAITING]
    if active and report.status is Status.RUNNING:
        yield logs("Follow a log", max(active, key=lambda row: row.needs_attention), "follow")


def _selecting(names: Sequence[str]) -> dict[str, Sequence[str]]:
    """Of too many, the first: a command that left the selection out would reach the whole fleet."""
    return {"select": names[:_MOST_SELECTED]}


def _share(names: Sequence[str]) -> str:
    return f" (the first {_MOST_SELECTED} of {len(names):,})" if len(names) > _MOST_SELECTED else ""


def _as_command(step: Step, fleet: str | None) -> str:
    flags, subject = dict(step.flags), step.subject
    if subject is None:
        subject = fleet
    elif fleet:
        flags["fleet"] = [fleet]
    words = [word for flag, values in flags.items() for word in _flag_words(flag, values)]
    if subject:
        words = [*words, "--", subject] if subject.startswith("-") else [subject, *words]
    return shlex.join(("planwave", step.verb, *words))


def _flag_words(flag: str, values: Sequence[str]) -> list[str]:
    pairs = ([f"--{flag}={value}"] if value.startswith("-") else [f"--{flag}", value] for value in values)
    return [word for pair in pairs for word in pair] or [f"--{flag}"]
