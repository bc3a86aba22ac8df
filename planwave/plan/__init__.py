"""What a plan would do, in the same terms for every backend."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from pydantic import Field

from planwave.plan.foresight import Foreseen, Preview
from planwave.plan.states import StateContents, StateReads
from planwave.plan.values import MAY_BE_REPLACED, ResourceDiff
from planwave.vocabulary import Frozen, Output


class Action(StrEnum):
    CREATE = "create"
    UPDATE = "update"
    DELETE = "delete"
    REPLACE = "replace"
    READ = "read"
    IMPORT = "import"
    FORGET = "forget"
    MOVE = "move"
    INVOKE = "invoke"  # of an `action` block, from Terraform 1.14 on


class Change(Frozen):
    """One changed resource, or one changed output under the address `output.NAME`. It holds no values."""

    address: str
    action: Action
    attributes: tuple[str, ...] = ()  # sorted top-level names that differ, for updates and replacements
    tainted: bool = False  # replaced only because it is tainted
    imported: bool = False
    moved: bool = False
    is_uncertain: bool = False  # in a preview: replaced only if a pending value turns out to differ

    @property
    def is_output(self) -> bool:
        return self.address.startswith("output.")

    @property
    def other_actions(self) -> list[Action]:
        """An import or a move that comes with the action."""
        done = {Action.IMPORT: self.imported, Action.MOVE: self.moved}
        return [action for action, is_done in done.items() if is_done and action is not self.action]

    @property
    def deletes(self) -> bool:
        return self.action in (Action.DELETE, Action.REPLACE) and not self.is_output


class Counts(Frozen):
    """None is not known, which is not zero. A replacement counts as one add and one destroy."""

    add: int | None = None
    change: int | None = None
    destroy: int | None = None
    imports: int | None = Field(default=None, alias="import")
    forget: int | None = None


class Detail(StrEnum):
    """How much of a plan we could read."""

    FULL = "full"  # addresses, attributes and values
    LOG = "log"  # addresses and actions
    COUNTS = "counts"


@dataclass(frozen=True)
class OutputChange:
    after: Output | None = None  # None if it is removed, or not known until the apply
    outline: Foreseen | None = field(default=None, compare=False)  # what the plan does know of such a value
    is_removed: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class Plan:
    has_changes: bool
    counts: Counts = field(default_factory=Counts)
    detail: Detail = Detail.FULL
    changes: tuple[Change, ...] = ()
    drift: tuple[Change, ...] = ()
    outputs: dict[str, OutputChange] | None = field(default_factory=dict)  # only changed ones; None if we cannot tell
    digest: str | None = None  # of actions and values; None unless the detail is full
    diff: tuple[str, ...] = field(default=(), repr=False)  # for people, with sensitive values masked
    confirmed_elsewhere: bool = False  # the apply is under way or over without us
    resource_diffs: tuple[ResourceDiff, ...] = field(default=(), repr=False)  # what `diff` was written from
    binding: dict[str, str] = field(default_factory=dict)  # the backend's part of it: see `model.binding`
    state: StateContents = field(default=StateContents(), compare=False)  # from which it was made
    moves: dict[str, str] = field(default_factory=dict, compare=False)  # by new address, the old one
    reads: StateReads | None = field(default=None, compare=False)  # None where the backend cannot tell
    preview: Preview | None = field(default=None, repr=False)  # if it was made with values that are not known
    beyond_preview: tuple[str, ...] | None = None  # where it leaves the reviewed preview; None if it was not compared

    @property
    def shape(self) -> str | None:
        """Equal for plans with the same actions on the same addresses and attribute names."""
        if not self.has_changes:
            return None
        if self.detail is Detail.COUNTS:
            return _short_hash([self.detail, self.counts.model_dump()])
        return _short_hash([self.detail, _outline(self.changes or self.drift)])


NO_CHANGES = Plan(False, Counts.model_validate(dict.fromkeys(Counts.model_fields, 0)))


def _outline(changes: Sequence[Change]) -> list[tuple[object, ...]]:
    return sorted(
        (each.address, MAY_BE_REPLACED if each.is_uncertain else each.action, each.attributes, *each.other_actions)
        for each in changes
    )


def _short_hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]
