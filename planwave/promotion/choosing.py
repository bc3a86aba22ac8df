"""Which commit each wave takes next, or what it waits for. No I/O and no clock."""

from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

from pydantic import Field

from planwave.promotion.members import History, Member, Wave, changed_at
from planwave.record.periods import Period
from planwave.vocabulary import Frozen
from planwave.wording.durations import format_moment
from planwave.wording.text import some


class State(StrEnum):
    EMPTY = "empty"
    PARTIAL = "partial"  # no one commit runs on all of it
    SOAKING = "soaking"
    CHECK_DUE = "check_due"
    CHECK_FAILED = "check_failed"
    ROLLED_BACK = "rolled_back"
    NOT_ROLLED_BACK = "not_rolled_back"  # it still runs what was rolled back in another wave
    PASSED = "passed"


class Choice(Frozen):
    wave: int
    commit: str | None = None
    state: State = State.EMPTY
    soak_until: datetime | None = None
    next_commit: str | None = None
    waits_for: str | None = None  # None if `promote` would apply `next_commit` to all that lack it
    is_by_size: bool = False
    to_apply: tuple[str, ...] = Field((), exclude=True)
    frozen: tuple[str, ...] = Field((), exclude=True)  # which lack `next_commit` too
    sizes: tuple[int, ...] = Field((), exclude=True)  # of the waves by size that are left
    to_check: tuple[str, ...] = Field((), exclude=True)  # the whole of what the check is to look at

    def __str__(self) -> str:
        words = self.state.replace("_", " ")
        if self.state is State.NOT_ROLLED_BACK:
            words = "still runs code that was rolled back elsewhere"
        runs = f"{self.commit[:8]}, {words}" if self.commit else "nothing yet"
        takes = f"takes {self.next_commit[:8]} next" if self.next_commit and self.to_apply else ""
        waits = self.waits_for and f"waits for {self.waits_for}"
        title = "Fleet" if self.is_by_size else f"Wave {self.wave}"
        return "; ".join(filter(None, (f"{title}: {runs}", takes, waits)))


@dataclass(frozen=True)
class Chooser:
    waves: Sequence[Wave]
    history: History
    now: datetime
    on_one_machine: bool = False  # see `Period.has_passed`

    def choices(self) -> list[Choice]:
        """Raises `Unasked`."""
        return [self._choice(wave, self.waves[:place]) for place, wave in enumerate(self.waves)]

    def _choice(self, wave: Wave, earlier: Sequence[Wave]) -> Choice:
        choice = self._standing(wave)
        if holder := next((each for each in wave.counted if each.holder), None):
            return _with(choice, to_check=(), waits_for=f"{holder.holder}, which is at work on {holder.name}")
        if choice.state is State.SOAKING and choice.soak_until:
            return _with(choice, waits_for=f"its soak, until {format_moment(choice.soak_until)}")
        if choice.state is State.CHECK_DUE:
            return _with(choice, waits_for="the next `promote`" + " to run its check" * bool(wave.gate.check))
        if wave.quotas and choice.commit and choice.state is State.PARTIAL and self._goes_on(wave, choice.commit):
            return self._taking(choice, wave, choice.commit) or choice
        reason = f"wave {earlier[-1].number} to pass a newer commit" if earlier else "a new commit"
        for commit in self._offered(earlier):
            if not self._lacking(wave, commit):
                break
            if not all(self._has_passed(each, commit) for each in reversed(earlier)):
                continue
            if rollback := self.history.rollback_in(commit):
                reason = f"a commit that reverts or mends {rollback}"
            elif taking := self._taking(choice, wave, commit):
                return taking
        return _with(choice, waits_for=reason)

    def _offered(self, earlier: Sequence[Wave]) -> list[str]:
        """Newest first. A branch that was tried on a wave is not promoted; a shallow clone cannot tell one."""
        if not earlier:
            return [self.history.head]
        run = self._newest_first(each for member in earlier[-1].counted for each in reversed(member.places))
        return [each for each in run if each in self.history.ages or self.history.is_shallow]

    def _newest_first(self, commits: Iterable[str]) -> list[str]:
        return sorted(dict.fromkeys(commits), key=self.history.age_of)

    def _lacking(self, wave: Wave, commit: str) -> list[Member]:
        """Nothing goes back to an older commit."""
        return [
            each
            for each in wave.counted
            if not (each.runs(commit) or (each.present and self.history.is_older(commit, each.present.last.commit)))
        ]

    def _taking(self, choice: Choice, wave: Wave, commit: str) -> Choice | None:
        if not (lacking := [each for each in self._lacking(wave, commit) if self.history.has(commit, each)]):
            return None
        frozen, done = [each for each in lacking if each.freeze], len(_changed_by(wave, commit))
        waits_for = frozen and f"the end of a freeze: {some([each.name for each in frozen], 2)} {frozen[0].freeze}"
        if not lacking[0].is_selected:
            lacking, waits_for = [], "a `promote` that selects it"
        return _with(
            choice,
            next_commit=commit,
            to_apply=tuple(each.name for each in lacking if not each.freeze),
            frozen=tuple(each.name for each in frozen),
            sizes=tuple(quota - done for quota in wave.quotas[:-1] if quota > done),
            waits_for=waits_for or None,
        )

    def _goes_on(self, wave: Wave, commit: str) -> bool:
        """Waves by size see a commit through before they take another, unless it is stuck."""
        is_stuck = any(each.has_stopped_at(commit) for each in wave.counted)
        lacking = (each for each in self._lacking(wave, commit) if not each.freeze)
        return commit in self.history.ages and not is_stuck and any(self.history.has(commit, each) for each in lacking)

    def _standing(self, wave: Wave) -> Choice:
        choice = Choice(wave=wave.number, is_by_size=bool(wave.quotas))
        present = {each.name: each.present for each in wave.counted if each.present}
        turns = sorted((period.last for period in present.values()), key=lambda turn: turn.at or self.now)
        if not (commits := [turn.commit for turn in reversed(turns) if turn.commit]):
            return choice
        if undoing := next((turn for turn in turns if turn.rollback_of), None):
            return _with(choice, commit=undoing.commit, state=State.ROLLED_BACK)
        whole = (each for each in dict.fromkeys(commits) if self._is_whole(wave, each, lambda it, at: it.runs(at)))
        complete = next(whole, None)
        commit = complete or commits[0]
        looked_at = [each for each in wave.counted if each.runs(commit)]
        if wave.quotas:
            looked_at = [each for each in looked_at if present[each.name].canary and not complete]
        elif not complete:
            looked_at = []
        unpassed = [present[each.name] for each in looked_at if not self._is_passed(wave, present[each.name])]
        choice = _with(choice, commit=commit, state=State.PASSED if complete else State.PARTIAL)
        if unpassed:
            choice = self._on_trial(_with(choice, to_check=tuple(each.name for each in looked_at)), wave, unpassed)
        if choice.state is not State.CHECK_FAILED and self.history.rollback_in(commit):
            return _with(choice, state=State.NOT_ROLLED_BACK, soak_until=None, to_check=())
        return choice

    def _on_trial(self, choice: Choice, wave: Wave, unpassed: Sequence[Period]) -> Choice:
        """A failure from before the wave's last change says nothing of that change."""
        since = changed_at(wave.counted) or self.now
        if any(each.check_failed_at and each.check_failed_at >= since for each in unpassed):
            return _with(choice, state=State.CHECK_FAILED)
        until = max(each.since for each in unpassed) + timedelta(seconds=wave.gate.soak)
        if wave.gate.soak and until > self.now:
            return _with(choice, state=State.SOAKING, soak_until=until)
        return _with(choice, state=State.CHECK_DUE)

    def _is_passed(self, wave: Wave, period: Period) -> bool:
        return not wave.gate.is_set or period.has_passed(wave.gate, on_one_machine=self.on_one_machine)

    def _is_whole(self, wave: Wave, commit: str, has_it: Callable[[Member, str], bool]) -> bool:
        """The failure budget forgives those that have had their turn, and never all."""
        missing = [each for each in wave.counted if not has_it(each, commit)]
        tried = [each for each in missing if any(turn.commit == commit for turn in each.applies)]
        if len(tried) > wave.may_fail or (tried and len(missing) == len(wave.counted)):
            return False
        untried = {each.name for each in missing} - {each.name for each in tried}
        return not any(self.history.has(commit, each) for each in missing if each.name in untried)

    def _has_passed(self, wave: Wave, commit: str) -> bool:
        ran = [(each.periods, each.places[commit]) for each in wave.counted if commit in each.places]
        if not all(self._is_passed(wave, own[at]) and not _has_failed_since(own, at) for own, at in ran):
            return False
        # A check that passed only once one of them had moved on has judged another commit.
        checks = [moment for own, at in ran if wave.gate.is_set and (moment := own[at].checked_at)]
        ends = [own[at + 1].since for own, at in ran if own[at + 1 :]]
        if checks and ends and max(checks) > min(ends):
            return False
        return self._is_whole(wave, commit, lambda it, at: at in it.places)


class Due(NamedTuple):
    """A step, which one call takes at most once."""

    wave: int
    is_check: bool
    commit: str | None  # None for the apply of a wave by selection, which moves once whatever the commit


def next_due(waves: Sequence[Wave], choices: Sequence[Choice], taken: Set[Due]) -> Due | None:
    """Checks first. Then the last wave first, so that it takes a commit while the wave before still runs that."""
    moved = {each.wave for each in taken if not each.is_check}
    checks = [
        Due(wave.number, True, choice.commit)
        for wave, choice in zip(waves, choices, strict=True)
        if _is_check_due(wave, choice, has_moved=wave.number in moved)
    ]
    applies = [
        Due(choice.wave, False, choice.next_commit if choice.is_by_size else None)
        for choice in reversed(choices)
        if choice.to_apply
    ]
    return next((each for each in (*checks, *applies) if each not in taken), None)


def _is_check_due(wave: Wave, choice: Choice, *, has_moved: bool) -> bool:
    """Not in the call that begins a soak, and not again on a failed commit once there is a newer one to try."""
    if choice.state is State.SOAKING:
        return bool(choice.to_check and wave.gate.check and not has_moved)
    return bool(choice.to_check) and not (choice.state is State.CHECK_FAILED and choice.to_apply and not has_moved)


def _has_failed_since(periods: Sequence[Period], at: int) -> bool:
    """The same code has been tried again."""
    again = (each for each in reversed(periods[at + 1 :]) if each.last.code == periods[at].last.code)
    return next((not each.checked_at for each in again if each.checked_at or each.check_failed_at), False)


def _changed_by(wave: Wave, commit: str) -> list[Member]:
    running = [(each, each.periods[-1].first) for each in wave.counted if each.runs(commit)]
    return [each for each, first in running if first.may_have_changed and first.commit == commit]


def _with(choice: Choice, **fields: object) -> Choice:
    return choice.model_copy(update=fields)
