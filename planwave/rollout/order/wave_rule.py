"""The one rule for waves.

A workspace may apply its code only when, in each earlier wave, the workspaces that share that code run the same files,
what they feed in that wave has succeeded, and the wave's soak and check have passed since.
"""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

from planwave.options import Gate


@dataclass(frozen=True)
class Member:
    """What is known of a workspace in an earlier wave."""

    name: str
    code: Set[str] = frozenset()  # the files and remote modules that it reads
    feeds: Set[str] = frozenset()  # all that depend on it
    has_succeeded: bool = False
    lacks: Set[str] = frozenset()  # the files of which it is not known to run the present version
    why_not: str | None = None  # such as "is failed"; None while its plan could still tell
    is_awaited: bool = False  # the rollout was to apply it, so it counts whatever its code is
    is_in_change: bool = False  # its soak and check count, whatever its code is
    since: datetime | None = None  # when it began to run what it runs
    has_passed: bool = False  # the soak and the check, since then


@dataclass(frozen=True)
class EarlierWave:
    number: int
    members: Sequence[Member]
    gate: Gate
    may_fail: int | None = 0  # None if it consists of whoever took the change, as a wave by size does

    def verdict_on(self, files: Set[str]) -> "Verdict":
        """Worked out once for all workspaces that have the same files in common with this wave."""
        shared = frozenset(files & self._files)
        if shared not in self._verdicts:
            self._verdicts[shared] = _judge_by(self, shared)
        return self._verdicts[shared]

    @cached_property
    def _files(self) -> set[str]:
        return {file for each in self.members for file in (*each.code, *each.lacks)}

    @cached_property
    def _verdicts(self) -> dict[frozenset[str], "Verdict"]:
        return {}


@dataclass(frozen=True)
class Due:
    """A soak and a check that have yet to pass."""

    wave: EarlierWave
    names: Set[str]
    soak_ends: datetime | None


@dataclass(frozen=True)
class Verdict:
    """With none of the three, the workspace may apply."""

    to_ask: Set[str] = frozenset()  # there is no verdict until their plans have been made
    hold: str | None = None
    due: list[Due] = field(default_factory=list)


def judge(files: Set[str], earlier: Iterable[EarlierWave]) -> Verdict:
    """On a workspace that is made of these files."""
    due = []
    for wave in earlier:
        verdict = wave.verdict_on(files)
        if verdict.to_ask or verdict.hold:
            return verdict
        due += verdict.due
    return Verdict(due=due)


def _judge_by(wave: EarlierWave, files: Set[str]) -> Verdict:
    canaries = [each for each in wave.members if not files.isdisjoint(each.code)]
    fed = set[str]().union(*(each.feeds for each in canaries))
    needed = fed.union(each.name for each in canaries)
    missing = {
        each.name: each
        for each in wave.members
        if (each.name in needed or each.is_awaited) and not (each.has_succeeded and files.isdisjoint(each.lacks))
    }
    if unknown := {name for name, each in missing.items() if each.why_not is None}:
        return Verdict(to_ask=unknown)
    if missing and (cause := _cause_of_hold(files, canaries, missing, wave.may_fail)):
        return Verdict(hold=f"wave {wave.number} must run this code first, and {cause.name} {cause.why_not}")
    counted = [each for each in wave.members if (each.name in needed or each.is_in_change) and each.name not in missing]
    # Folders may be copies of each other, so a workspace without a canary waits for the check of the whole wave.
    unchecked = [each for each in (counted if canaries else wave.members) if not each.has_passed]
    if unchecked and (wave.gate.check or wave.gate.soak):
        since = max((each.since for each in counted if each.since and not each.has_passed), default=None)
        soak_ends = since and since + timedelta(seconds=wave.gate.soak)
        return Verdict(due=[Due(wave, {each.name for each in unchecked}, soak_ends)])
    return Verdict()


def _cause_of_hold(
    files: Set[str], canaries: Sequence[Member], missing: dict[str, Member], may_fail: int | None
) -> Member | None:
    """The budget says how many may be missing, but never all of a file's canaries."""
    if may_fail is not None and len(missing) > may_fail:
        return next(iter(missing.values()))
    causes = {
        each.name: missing.get(each.name) or next((missing[name] for name in missing if name in each.feeds), None)
        for each in canaries
    }
    tried = set[str]().union(*(each.code for each in canaries if causes[each.name] is None))
    return next((causes[each.name] for each in canaries if not (files & each.code) <= tried), None)
