"""Approvals that last for the rest of a rollout."""

from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

from planwave.fleet_diff.changes import ReadChanges, WorkspaceChanges
from planwave.fleet_diff.comparison import differences
from planwave.fleet_diff.merge import ShapeDiff, kind_of, merge
from planwave.fleet_diff.review import FleetDiff
from planwave.fleet_diff.shapes import can_approve_in_advance
from planwave.model.report import ApprovalKind, Row


class _Standing(NamedTuple):
    shown: ShapeDiff
    approved: frozenset[str]  # by the same answer

    def lacks(self, plan: WorkspaceChanges) -> list[str]:
        found = differences(plan, self.shown, self.approved)
        return [": ".join(filter(None, (each.address, each.text))) for each in found]


class StandingApprovals:
    """Each covers the values and patterns that were both shown and approved with its shape, and nothing else."""

    def __init__(self, read: ReadChanges) -> None:
        self._read = read
        self._standing: dict[str, list[_Standing]] = {}
        self._plans: set[tuple[str, str | None, str]] = set()
        self._refused: set[str] = set()
        self._refused_values: dict[Hashable, str] = {}  # each with a workspace that had them

    def add(
        self,
        approved: Collection[str],
        shapes: Collection[str],
        rows: Sequence[Row],
        shown: FleetDiff,
        read: ReadChanges,
    ) -> None:
        """Every answer counts: what it leaves out is taken from the earlier ones too. `read` knows previews."""
        kept = [row for row in rows if row.name in approved]
        plans = {row.name: plan for row in rows if (plan := read(row.name))}
        self._refused = (self._refused | {row.name for row in rows}) - set(approved)
        self._refused_values |= {_values_of(plan): name for name, plan in plans.items() if name not in approved}
        for row in kept if self._refused_values else ():
            if row.name in plans:  # then it was the workspace that was left out, and not its values
                self._refused_values.pop(_values_of(plans[row.name]), None)
        self._plans |= {(row.name, row.shape, row.digest) for row in kept if row.shape in shapes and row.digest}
        for shape in shown.shapes.keys() & shapes:
            if names := frozenset(shown.shapes[shape].names).intersection(approved):
                self._standing.setdefault(shape, []).append(_Standing(shown.shapes[shape], names))

    def was_refused(self, row: Row) -> bool:
        """In this rollout, also before a `resume`."""
        answers = [each.approval for each in row.earlier if each.approval]
        return row.name in self._refused or answers[-1:] == [ApprovalKind.DECLINED]

    def covers(self, row: Row) -> bool:
        if not (row.shape and can_approve_in_advance(row)) or self.was_refused(row):
            return False
        if (row.name, row.shape, row.digest) in self._plans:  # a retry of a plan that was approved
            return True
        return row.shape in self._standing and not self.why_not(row)

    def why_not(self, row: Row) -> list[str]:
        """How the plan differs from the nearest standing approval. Nothing if none is about any of its resources."""
        if not self._standing:
            return []
        if (plan := self._read(row.name)) is None:
            return ["its values could not be read"]
        kinds = set(map(kind_of, plan.resources))
        related = self._standing.get(row.shape or "") or [
            each
            for alike in self._standing.values()
            for each in alike
            if any(resource.kind in kinds for resource in each.shown.resources)
        ]
        nearest = min((each.lacks(plan) for each in related), key=len, default=[])
        if not nearest and self._refused_values and (other := self._refused_values.get(_values_of(plan))):
            return [f"it has the values of {other}, which was left out"]
        return nearest


def _values_of(plan: WorkspaceChanges) -> Hashable:
    """Equal for plans that differ only by their workspace's name."""
    return tuple((each.heading, each.values) for each in merge({"": plan}, guess_patterns=True).resources)
