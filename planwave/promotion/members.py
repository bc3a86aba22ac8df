"""What the choice of a wave's commit goes by."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from planwave.options import Gate
from planwave.record.documents import Apply
from planwave.record.periods import Period, periods


@dataclass(frozen=True)
class Member:
    name: str
    applies: Sequence[Apply] = ()  # oldest first
    is_selected: bool = True
    freeze: str | None = None
    holder: str | None = None  # who is at work on it now

    @cached_property
    def periods(self) -> list[Period]:
        return periods(self.applies)

    @property
    def present(self) -> Period | None:
        return self.periods[-1] if self.periods else None

    @cached_property
    def places(self) -> dict[str, int]:
        """For each commit that it has run whole, the latest of its `periods` in which it did."""
        return {
            turn.commit: place
            for place, period in enumerate(self.periods)
            for turn in (period.turns if period.runs_its_code else ())
            if turn.commit and not (turn.dirty or turn.is_partial)
        }

    def runs(self, commit: str) -> bool:
        return self.places.get(commit, -2) == len(self.periods) - 1

    def has_stopped_at(self, commit: str) -> bool:
        """Its last turn was at that commit, and failed or was held."""
        return bool(self.applies) and self.applies[-1].commit == commit and not self.runs(commit)


@dataclass(frozen=True)
class Wave:
    """Waves by size have no fixed members, so they are all one `Wave`, which takes one commit at a time."""

    number: int
    members: Sequence[Member]
    gate: Gate  # after it
    may_fail: int = 0
    quotas: tuple[int, ...] = ()  # of waves by size

    @cached_property
    def counted(self) -> Sequence[Member]:
        """A selection that has part of it promotes that part. The rule for waves still guards the shared code."""
        return [each for each in self.members if each.is_selected] or self.members


class Unasked(Exception):
    """There is no choice until `History.workspaces` has this commit."""

    def __init__(self, commit: str) -> None:
        self.commit = commit


@dataclass(frozen=True)
class History:
    """What git says."""

    ages: Mapping[str, int]  # of the current commit, which is first with 0, and of its ancestors
    workspaces: Mapping[str, frozenset[str]]  # by commit, those of its fleet; asked only because of a new workspace
    rollback_in: Callable[[str], str | None]  # why a commit must not be shipped
    is_superseded: Callable[[str, str], bool] = lambda ours, theirs: False  # by a commit that `ages` lacks
    is_shallow: bool = False

    @property
    def head(self) -> str:
        return next(iter(self.ages))

    def age_of(self, commit: str | None) -> int:
        return self.ages.get(commit or "", len(self.ages))

    def is_older(self, ours: str, theirs: str | None) -> bool:
        if theirs in self.ages:
            return self.age_of(ours) > self.age_of(theirs)
        return theirs is not None and self.is_superseded(ours, theirs)

    def has(self, commit: str, member: Member) -> bool:
        if commit == self.head or any(self.age_of(each) >= self.age_of(commit) for each in member.places):
            return True
        if commit not in self.workspaces:
            raise Unasked(commit)
        return member.name in self.workspaces[commit]


def changed_at(members: Sequence[Member]) -> datetime | None:
    return max((each.present.since for each in members if each.present), default=None)
