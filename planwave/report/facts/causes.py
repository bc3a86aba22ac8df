"""Groups what went wrong by its cause, with each skip under the failure that led to it."""

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from planwave.grouping import grouped
from planwave.model.graph import in_order
from planwave.model.report import Report, Row
from planwave.vocabulary import Operation, Outcome

_GRAVEST_FIRST = (Outcome.UNKNOWN, Outcome.FAILED, Outcome.HELD, Outcome.SKIPPED, Outcome.CANCELLED)
_REMOTE_RUN = re.compile(r"(?<![\w-])run-[0-9A-Za-z]{16}(?![\w-])")  # such as the one that it was queued behind


@dataclass
class Cause:
    outcome: Outcome
    reason: str
    rows: list[Row]
    skipped: list[Row] = field(default_factory=list)  # never started because of these

    @property
    def names(self) -> list[str]:
        return [row.name for row in self.rows]


def blockers(report: Report) -> dict[str, list[str]]:
    """For each workspace, those in the report that it runs after. Destroy runs the edges backwards."""
    found: dict[str, list[str]] = {row.name: [] for row in report.workspaces}
    for row in report.workspaces:
        for upstream in dict.fromkeys(edge.name for edge in row.depends_on if edge.name in found):
            if report.operation is Operation.DESTROY:
                found[upstream].append(row.name)
            else:
                found[row.name].append(upstream)
    kept = in_order(found, lambda cycle: cycle[0])
    return {name: [other for other in others if other in kept[name]] for name, others in found.items()}


def group_by_cause(report: Report) -> list[Cause]:
    """The gravest outcome first, then the commonest cause. Every workspace that did not succeed is in it once."""
    causes = [
        cause
        for outcome in _GRAVEST_FIRST
        if outcome is not Outcome.SKIPPED
        for cause in group_by_reason(report.workspaces, outcome)
    ]
    cause_of = _trace_skips(report, causes)
    unexplained: list[Row] = []
    for row in report.workspaces:
        if row.outcome is Outcome.SKIPPED:
            (cause_of[row.name].skipped if row.name in cause_of else unexplained).append(row)
    causes += group_by_reason(unexplained, Outcome.SKIPPED)
    return sorted(causes, key=lambda cause: _GRAVEST_FIRST.index(cause.outcome))


def group_by_reason(rows: Sequence[Row], outcome: Outcome) -> list[Cause]:
    """Reasons that differ only in the workspace's own name, or in a run's id, are one cause."""
    ended_so = (row for row in rows if row.outcome is outcome)
    exact = grouped(((row.reason or "").strip() or "no reason was recorded", row) for row in ended_so)
    alike: dict[str, Cause] = {}
    for reason, members in exact.items():
        general = _without_identity(reason, members[0]) if len(members) == 1 else reason
        if general in alike:
            alike[general].reason = general
            alike[general].rows += members
        else:
            alike[general] = Cause(outcome, reason, members)
    return sorted(alike.values(), key=lambda cause: -len(cause.rows))


def _without_identity(reason: str, row: Row) -> str:
    for word, stand_in in ((row.url, "<url>"), (row.run_id, "<run>"), (row.name, "<name>")):
        if word and word in reason:
            reason = re.sub(rf"(?<![\w-]){re.escape(word)}(?![\w-])", stand_in, reason)
    return _REMOTE_RUN.sub("<run>", reason)


def _trace_skips(report: Report, causes: Sequence[Cause]) -> dict[str, Cause]:
    before = blockers(report)
    skipped = (row.name for row in report.workspaces if row.outcome is Outcome.SKIPPED)
    followers = grouped((upstream, name) for name in skipped for upstream in before[name])
    cause_of = {name: cause for cause in causes if cause.outcome.is_failure for name in cause.names}
    pending = deque(cause_of)
    while pending:
        name = pending.popleft()
        for follower in followers.get(name, ()):
            if follower not in cause_of:
                cause_of[follower] = cause_of[name]
                pending.append(follower)
    return cause_of
