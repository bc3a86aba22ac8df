"""Groups plans that make the same change, so that a person can review 300 as a handful."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from planwave.grouping import grouped
from planwave.model.report import Row
from planwave.plan import Action, Change, Counts, Detail
from planwave.plan.values import ANY_KEY, INSTANCE_KEY, MAY_BE_REPLACED
from planwave.wording.text import count


def may_delete(row: Row) -> bool:
    return row.changes.destroy != 0 or any(change.deletes for change in row.resources)


def invokes_actions(row: Row) -> bool:
    return any(change.action is Action.INVOKE for change in row.resources)


def can_approve_in_advance(row: Row) -> bool:
    """Whether an approval of this plan's shape may cover later plans too."""
    return row.plan_detail is not Detail.COUNTS and not may_delete(row) and not invokes_actions(row)


@dataclass(frozen=True)
class ShapeGroup:
    shape: str
    rows: tuple[Row, ...]
    is_drift: bool = False  # its changes have happened elsewhere, and nothing will apply them

    @property
    def names(self) -> list[str]:
        return [row.name for row in self.rows]

    @property
    def is_destructive(self) -> bool:
        return not self.is_drift and any(map(may_delete, self.rows))

    @property
    def can_approve_in_advance(self) -> bool:
        return all(map(can_approve_in_advance, self.rows))

    @cached_property
    def changes(self) -> list[Change]:
        """Instance keys that differ from one workspace to the next read `[*]`."""
        first = self.rows[0].resources or self.rows[0].drift
        shared = set.intersection(*({change.address for change in row.resources or row.drift} for row in self.rows))
        return [
            change
            if change.address in shared
            else change.model_copy(update={"address": INSTANCE_KEY.sub(ANY_KEY, change.address)})
            for change in first
        ]

    def describe(self, most: int = 3) -> str:
        """Such as "update aws_iam_role.ci (tags)", deletes first."""
        row = self.rows[0]
        if row.plan_detail is Detail.COUNTS:
            return f"{describe_counts(row.changes)} (counts only: the plan itself could not be read)"
        changes = sorted(
            self.changes, key=lambda each: (not each.deletes, each.action != Action.INVOKE, each.is_output)
        )
        describe = describe_drift if self.is_drift else describe_change
        text = ", ".join(map(describe, changes[:most])) or "changes to the state only"
        if rest := changes[most:]:
            deletes = 0 if self.is_drift else sum(change.deletes for change in rest)
            text += f"; {count(len(rest), 'other change')}" + (f", {deletes:,} deleting" if deletes else "")
        return f"{text} (attributes not known)" if row.plan_detail is Detail.LOG else text


def group_by_shape(rows: Iterable[Row]) -> list[ShapeGroup]:
    """Destructive shapes first, then the rarest."""
    members = grouped((row.shape, row) for row in rows if row.shape)
    groups = [ShapeGroup(shape, tuple(alike)) for shape, alike in members.items()]
    return sorted(groups, key=lambda group: (not group.is_destructive, len(group.rows), group.names[0]))


def commonest_of(shapes: Sequence[ShapeGroup]) -> ShapeGroup:
    return max(shapes, key=lambda group: len(group.rows))


def first_and_commonest(shapes: Sequence[ShapeGroup], most: int | None) -> list[ShapeGroup]:
    """The commonest is sorted last, and would be the first to be cut."""
    commonest = commonest_of(shapes) if shapes else None
    return [group for at, group in enumerate(shapes) if most is None or at < most or group is commonest]


def deleted_in(shapes: Iterable[ShapeGroup]) -> dict[str, list[str]]:
    """Each delete or replacement, such as "delete aws_db_instance.main", to the workspaces that plan it."""
    names: dict[str, list[str]] = {}
    for group in (each for each in shapes if not each.is_drift):
        for change in dict.fromkeys(_what_happens(change) for change in group.changes if change.deletes):
            names.setdefault(change, []).extend(group.names)
    return names


def describe_change(change: Change) -> str:
    attributes = f" ({', '.join(change.attributes)})" if change.attributes else ""
    return " and ".join([*change.other_actions, _what_happens(change)]) + attributes


def _what_happens(change: Change) -> str:
    return f"{change.address} {MAY_BE_REPLACED}" if change.is_uncertain else f"{change.action} {change.address}"


def describe_drift(change: Change) -> str:
    """It has happened already, so it must not read as a plan."""
    attributes = f" ({', '.join(change.attributes)})" if change.attributes else ""
    return (
        f"{change.address} is gone" if change.action is Action.DELETE else f"{change.address} has changed{attributes}"
    )


def describe_counts(counts: Counts) -> str:
    """Such as "2 to add, 0 to change, ? to destroy"."""
    always = {"add": counts.add, "change": counts.change, "destroy": counts.destroy}
    rarely = {verb: number for verb, number in (("import", counts.imports), ("forget", counts.forget)) if number}
    return ", ".join(f"{'?' if number is None else number} to {verb}" for verb, number in (always | rarely).items())
