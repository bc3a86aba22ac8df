"""The facts that close a rollout, the same in the terminal, in Markdown and in HTML. Text here is not yet escaped."""

import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from planwave.fleet_diff.shapes import ShapeGroup, commonest_of, group_by_shape
from planwave.grouping import grouped
from planwave.model.report import Report, Row, Status
from planwave.plan import Action, Counts
from planwave.report.facts.causes import Cause, group_by_cause
from planwave.report.facts.ending import drifted_names
from planwave.vocabulary import Operation, Outcome, Phase
from planwave.wording.durations import format_duration
from planwave.wording.text import count

_DRIFTED = "drifted"
_SETBACKS = (Outcome.FAILED, Outcome.UNKNOWN, Outcome.HELD, Outcome.SKIPPED, Outcome.CANCELLED)


@dataclass(frozen=True)
class NextStep:
    purpose: str
    command: str


@dataclass(frozen=True)
class Summary:
    title: str  # "Apply failed: 12 workspaces in 1m5s"
    counts: dict[str, int]
    shown_counts: dict[str, int]  # by `shown_state`
    headline: str | None
    shapes: list[ShapeGroup]
    causes: list[Cause]
    drifted: dict[str, list[str]]  # a resource's address to the workspaces where it drifted
    forgotten: dict[str, list[str]]  # likewise: leaves the state, but is not destroyed
    steps: list[NextStep]

    @property
    def verdict(self) -> str:
        return f"{self.title}: {describe_states(self.shown_counts) or 'nothing to do'}"


def summarize(report: Report) -> Summary:
    rows = report.workspaces
    shapes = [replace(group, is_drift=report.operation is Operation.DRIFT) for group in group_by_shape(rows)]
    causes = group_by_cause(report)
    return Summary(
        title=_title(report),
        counts=count_states(report),
        shown_counts=count_shown_states(report),
        headline=shapes_headline(shapes),
        shapes=shapes,
        causes=causes,
        drifted=grouped((address, row.name) for row in rows for address in _drifted(row, report.operation)),
        forgotten=grouped((address, row.name) for row in rows for address in _forgotten(row)),
        steps=next_steps(report, causes),
    )


def state_of(row: Row) -> str:
    """The outcome, or the phase until there is one."""
    return row.outcome or row.phase


def shown_state(row: Row, operation: Operation) -> str:
    """For people, to whom a drift check's plan is drift."""
    return _shown(state_of(row), operation)


def count_shown_states(report: Report) -> dict[str, int]:
    """Drift comes first, as a card may cut the line short."""
    counts = [(_shown(state, report.operation), number) for state, number in count_states(report).items()]
    return dict(sorted(counts, key=lambda pair: pair[0] != _DRIFTED))


def failures_first(rows: Sequence[Row]) -> list[Row]:
    """Failures, then plans with changes, then the rest."""
    return sorted(rows, key=lambda row: (not (row.outcome and row.outcome.is_failure), not row.shape))


def in_words(state: str) -> str:
    return state.replace("_", " ")


def count_states(report: Report) -> dict[str, int]:
    found = Counter(map(state_of, report.workspaces))
    return {state: found[state] for state in (*Outcome, *reversed(Phase)) if found[state]}


def describe_states(counts: dict[str, int]) -> str:
    return ", ".join(f"{number:,} {in_words(state)}" for state, number in counts.items())


def brief_counts(counts: Counts) -> str:
    """Such as "+2 ~0 -?"; empty if nothing is known."""
    numbers = {"+": counts.add, "~": counts.change, "-": counts.destroy}
    if all(number is None for number in numbers.values()):
        return ""
    return " ".join(f"{sign}{'?' if number is None else number}" for sign, number in numbers.items())


def delete_warning(group: ShapeGroup) -> str:
    if any(row.changes.destroy or any(change.deletes for change in row.resources) for row in group.rows):
        return "deletes"
    return "may delete" if group.is_destructive else ""


def setbacks(rows: Iterable[Row]) -> str:
    """Such as " (2 failed, 1 held)", to follow a count of plans, so that nobody takes them all for applied."""
    found = Counter(row.outcome for row in rows)
    words = describe_states({outcome: found[outcome] for outcome in _SETBACKS if found[outcome]})
    return f" ({words})" if words else ""


def shapes_headline(shapes: Sequence[ShapeGroup]) -> str | None:
    """Such as "97 workspaces (2 failed): update aws_iam_role.ci (tags); 3 differ"."""
    if not shapes:
        return None
    commonest = commonest_of(shapes)
    others = [row for group in shapes if group is not commonest for row in group.rows]
    if others and len(commonest.rows) == 1:
        what = "drift" if commonest.is_drift else "changes"
        return f"{count(len(shapes), 'workspace')} with {what}{setbacks([*commonest.rows, *others])}, no two alike"
    size = count(len(commonest.rows), "workspace") + setbacks(commonest.rows)
    headline = f"{'Drift in ' if commonest.is_drift else ''}{size}: {commonest.describe()}"
    verb = "differs" if len(others) == 1 else "differ"
    return f"{headline}; {len(others):,} {verb}{setbacks(others)}" if others else headline


def next_steps(report: Report, causes: Sequence[Cause]) -> list[NextStep]:
    def command(verb: str, subject: str, *flags: str) -> str:
        flags += ("--fleet", report.fleet) if report.fleet else ()
        words = (*flags, "--", subject) if subject.startswith("-") else (subject, *flags)
        return shlex.join(("planwave", verb, *words))

    def logs(row: Row, *flags: str) -> str:
        return command("logs", row.name, *flags, "--rollout", report.rollout_id)

    rows = report.workspaces
    steps = []
    if troubled := next((cause.rows[0] for cause in causes if cause.outcome.is_failure), None):
        steps.append(NextStep("Read the log", logs(troubled)))
    elif shapes := group_by_shape(row for row in rows if row.outcome in (Outcome.PLANNED, Outcome.DEFERRED)):
        steps.append(NextStep("Read a full diff", logs(shapes[0].rows[0])))
    if report.status is Status.RUNNING:
        if active := [row for row in rows if row.outcome is None and row.phase is not Phase.WAITING]:
            steps.append(NextStep("Follow a log", logs(max(active, key=lambda row: row.needs_attention), "--follow")))
        return steps
    if unknown := [row for row in rows if row.outcome is Outcome.UNKNOWN]:
        purpose = "After checking its state" if len(unknown) == 1 else f"After checking each of the {len(unknown):,}"
        steps.append(NextStep(purpose, command("release", unknown[0].name)))
    if report.rollback:
        steps.append(NextStep("See the rollback", command("status", report.rollback.rollout_id)))
    elif causes or report.status is not Status.SUCCEEDED:
        purpose = "Continue (add approval flags anew)" if report.operation.applies else "Continue"
        steps.append(NextStep(purpose, command("resume", report.rollout_id)))
    return steps


def describe_status(report: Report) -> str:
    """Such as "Apply failed". A drift check that found some has succeeded, but nobody should read that as all clear."""
    if report.status is Status.SUCCEEDED and drifted_names(report):
        return "Drift found"
    return f"{'Rollback' if report.rollback_of else report.operation.capitalize()} {report.status}"


def _shown(state: str, operation: Operation) -> str:
    return _DRIFTED if operation is Operation.DRIFT and state == Outcome.PLANNED else state


def _title(report: Report) -> str:
    drifted = len(drifted_names(report)) if report.status is Status.SUCCEEDED else 0
    share = f"{drifted:,} of " if drifted else ""
    title = f"{describe_status(report)}: {share}{count(len(report.workspaces), 'workspace')}"
    if report.started_at and report.finished_at:
        title += f" in {format_duration((report.finished_at - report.started_at).total_seconds())}"
    return title


def _drifted(row: Row, operation: Operation) -> list[str]:
    changes = row.drift or (row.resources if operation is Operation.DRIFT else ())
    return [change.address for change in changes if not change.is_output]


def _forgotten(row: Row) -> list[str]:
    addresses = [change.address for change in row.resources if change.action is Action.FORGET]
    return addresses or (["(addresses not known)"] if row.changes.forget else [])
