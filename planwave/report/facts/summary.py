"""The facts that close a rollout, the same in the terminal, in Markdown and in HTML. Text here is not yet escaped."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from planwave.fleet_diff.shapes import ShapeGroup, commonest_of, group_by_shape
from planwave.grouping import grouped
from planwave.model.report import Report, Row, Status
from planwave.plan import Action, Counts
from planwave.report.facts.causes import Cause, group_by_cause
from planwave.report.facts.ending import PAUSED_IN_PREFECT, Ending, drifted_names, ending_of, explain
from planwave.vocabulary import Operation, Outcome, Phase
from planwave.wording.durations import format_duration
from planwave.wording.text import count

_DRIFTED = "drifted"
_SHOWN: dict[tuple[Operation, str], str] = {
    (Operation.DRIFT, Outcome.PLANNED): _DRIFTED,
    (Operation.DESTROY, Outcome.APPLIED): "destroyed",
    (Operation.DESTROY, Phase.APPLYING): "destroying",
}
_VERDICTS = {
    Ending.AWAITS_REVIEW: "awaits review",
    Ending.CHECK_FAILED: "failed its check",
    Ending.DECLINED: "left plans out",
}
_TONES: dict[Ending, str] = {
    Ending.DRIFTED: _DRIFTED,
    Ending.AWAITS_REVIEW: Outcome.HELD,
    Ending.DECLINED: Outcome.HELD,
    Ending.PAUSED: "paused",
}
_SETBACKS = (Outcome.FAILED, Outcome.UNKNOWN, Outcome.HELD, Outcome.SKIPPED, Outcome.CANCELLED)


@dataclass(frozen=True)
class Summary:
    title: str  # "Apply failed: 12 workspaces in 1m5s"
    tone: str
    explanation: str
    counts: dict[str, int]
    shown_counts: dict[str, int]  # by `shown_state`
    headline: str | None
    shapes: list[ShapeGroup]
    causes: list[Cause]
    drifted: dict[str, list[str]]  # a resource's address to the workspaces where it drifted
    forgotten: dict[str, list[str]]  # likewise: leaves the state, but is not destroyed

    @property
    def verdict(self) -> str:
        return f"{self.title}: {describe_states(self.shown_counts) or 'nothing to do'}"


def summarize(report: Report) -> Summary:
    rows = report.workspaces
    shapes = [replace(group, is_drift=report.operation is Operation.DRIFT) for group in group_by_shape(rows)]
    causes = group_by_cause(report)
    return Summary(
        title=_title(report),
        tone=tone_of(report),
        explanation=explain(report),
        counts=count_states(report),
        shown_counts=count_shown_states(report),
        headline=shapes_headline(shapes),
        shapes=shapes,
        causes=causes,
        drifted=grouped((address, row.name) for row in rows for address in _drifted(row, report.operation)),
        forgotten=grouped((address, row.name) for row in rows for address in _forgotten(row)),
    )


def state_of(row: Row) -> str:
    """The outcome, or the phase until there is one."""
    return row.outcome or row.phase


def shown_state(row: Row, operation: Operation) -> str:
    """For people, to whom a drift check's plan is drift, and an applied destroy is not an apply."""
    if row.outcome is Outcome.CANCELLED and PAUSED_IN_PREFECT in (row.reason or ""):
        return "paused"
    return shown_outcome(state_of(row), operation)


def shown_outcome(state: str, operation: Operation) -> str:
    return _SHOWN.get((operation, state), state)


def count_shown_states(report: Report) -> dict[str, int]:
    """Drift comes first, as a card may cut the line short."""
    order = {state: place for place, state in enumerate(count_states(report))}
    rows = sorted(report.workspaces, key=lambda row: order[state_of(row)])
    counts = Counter(shown_state(row, report.operation) for row in rows)
    return dict(sorted(counts.items(), key=lambda pair: pair[0] != _DRIFTED))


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


def describe_status(report: Report) -> str:
    """Such as "Apply failed". A drift check that found some has succeeded, but nobody should read that as all clear."""
    if (ending := ending_of(report)) is Ending.DRIFTED:
        return "Drift found"
    words = f"{'Rollback' if report.rollback_of else report.operation.capitalize()} {_VERDICTS.get(ending, ending)}"
    if report.checks and not report.workspaces and ending in (Ending.SUCCEEDED, Ending.CHECK_FAILED):
        words = "Check passed" if ending is Ending.SUCCEEDED else "Check failed"  # all that `promote` had to do
    is_undone = report.rollback and report.rollback.status is Status.SUCCEEDED
    return f"{words} and was rolled back" if is_undone else words


def tone_of(report: Report) -> str:
    """The state whose colour the verdict takes."""
    return _TONES.get(ending_of(report), report.status)


def _title(report: Report) -> str:
    drifted = len(drifted_names(report)) if report.status is Status.SUCCEEDED else 0
    share = f"{drifted:,} of " if drifted else ""
    size = len(report.workspaces) or len({name for check in report.checks for name in check.workspaces})
    title = f"{describe_status(report)}: {share}{count(size, 'workspace')}"
    if report.started_at and report.finished_at:
        title += f" in {format_duration((report.finished_at - report.started_at).total_seconds())}"
    return title


def _drifted(row: Row, operation: Operation) -> list[str]:
    changes = row.drift or (row.resources if operation is Operation.DRIFT else ())
    return [change.address for change in changes if not change.is_output]


def _forgotten(row: Row) -> list[str]:
    addresses = [change.address for change in row.resources if change.action is Action.FORGET]
    return addresses or (["(addresses not known)"] if row.changes.forget else [])
