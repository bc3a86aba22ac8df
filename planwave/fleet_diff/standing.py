"""Approvals that last for the rest of a rollout."""

from collections.abc import Collection, Iterable

from planwave.fleet_diff.changes import ReadChanges
from planwave.fleet_diff.comparison import differences
from planwave.fleet_diff.merge import ShapeDiff
from planwave.fleet_diff.review import FleetDiff
from planwave.fleet_diff.shapes import can_approve_in_advance
from planwave.model.report import Row


class StandingApprovals:
    """Each covers the values and patterns that were shown with its shape, and nothing else."""

    def __init__(self, read: ReadChanges) -> None:
        self._read = read
        self._shown: dict[str, list[ShapeDiff]] = {}
        self._plans: set[tuple[str, str | None, str]] = set()

    def add(self, shapes: Collection[str], rows: Iterable[Row], shown: FleetDiff) -> None:
        self._plans |= {(row.name, row.shape, row.digest) for row in rows if row.shape in shapes and row.digest}
        for shape in shown.shapes.keys() & shapes:
            self._shown.setdefault(shape, []).append(shown.shapes[shape])

    def covers(self, row: Row) -> bool:
        if not (row.shape and can_approve_in_advance(row)):
            return False
        if (row.name, row.shape, row.digest) in self._plans:  # a retry of a plan that was approved
            return True
        if row.shape not in self._shown or (plan := self._read(row.name)) is None:
            return False
        return any(next(differences(plan, diff), None) is None for diff in self._shown[row.shape])
