"""Says which workspace may start next. It knows order, waves and the budget; slots are somebody else's concern."""

import heapq
from bisect import bisect_right
from collections import deque
from collections.abc import Mapping, Sequence, Set
from graphlib import TopologicalSorter

from planwave.model.graph import reachable, reverse_edges
from planwave.rollout.waves import Waves
from planwave.vocabulary import Outcome


def chain_lengths(
    order: Sequence[str], after: Mapping[str, Set[str]], seconds: Mapping[str, float]
) -> dict[str, float]:
    """For each workspace, its own time plus the longest chain that waits for it. With no timings, that is depth."""
    usual = sum(seconds.values()) / len(seconds) if seconds else 1.0
    followers = reverse_edges(after)
    lengths: dict[str, float] = {}
    for name in reversed(order):
        lengths[name] = seconds.get(name, usual) + max((lengths[other] for other in followers[name]), default=0.0)
    return lengths


def _ranks(
    order: Sequence[str], after: Mapping[str, Set[str]], priority: Mapping[str, float]
) -> dict[str, tuple[float, int, int]]:
    """Among equals, the end of a chain goes before a workspace that stands alone, so that a change is seen through."""
    depth: dict[str, int] = {}
    for name in TopologicalSorter(after).static_order():
        depth[name] = 1 + max((depth[other] for other in after[name]), default=0)
    return {name: (-priority.get(name, 0.0), -depth[name], place) for place, name in enumerate(order)}


class Scheduler:
    def __init__(
        self,
        waves: Waves,
        after: Mapping[str, Set[str]],
        *,
        budget: int | None = None,
        priority: Mapping[str, float] | None = None,
        succeeded: Mapping[str, Outcome] | None = None,
        unreviewed: Mapping[str, bool] | None = None,
        with_new_settings: Set[str] = frozenset(),
    ) -> None:
        """`succeeded` holds what an earlier process finished, and `unreviewed` is from `unreviewed_among`.

        Those `with_new_settings` have been changed, and so count as canaries even if their plans had no changes.
        """
        self._with_new_settings = with_new_settings
        self._unreviewed = dict(unreviewed or {})
        self.frozen: set[str] = set()
        self.outcomes = dict(succeeded or {})
        self.finished = list(self.outcomes.items())  # in order, and once for each time that a workspace has ended
        self.wave_of: dict[str, int] = {}
        self.wave = 0
        self.ended: list[tuple[int, list[str]]] = []  # the waves so far, each with its workspaces
        self.is_leading = False  # the present wave is one of `Waves.leading`
        self.at_gate = False  # a later wave has work, and waits for `pass_gate`
        self.parked: dict[str, None] = {}  # put back, and not ready until `unpark`
        self._waves = waves
        self._budget = budget
        self.failed: set[str] = set()  # those that count against the budget
        self._rank = _ranks(waves.order, after, priority or {})
        self._followers = reverse_edges(after)
        self._waits_for = {name: {other for other in after[name] if other not in self.outcomes} for name in after}
        self._not_admitted = deque(waves.order)
        self._unstarted = dict.fromkeys(name for name in waves.order if name not in self.outcomes)
        self._open: set[str] = set()  # admitted and unfinished
        self._reopened: set[str] = set()  # unfinished again; they hold up the present wave but take no place in it
        self._ready: list[tuple[tuple[float, int, int], str]] = []
        self._places_used = 0
        self.members: list[str] = []  # of the present wave
        self._admit()

    @property
    def over_budget(self) -> bool:
        return self._budget is not None and len(self.failed) > self._budget

    @property
    def has_unstarted(self) -> bool:
        return bool(self._unstarted)

    @property
    def upcoming(self) -> list[str]:
        """Those of the present wave that have not started."""
        return [name for name in self.members if name in self._unstarted]

    @property
    def has_ready(self) -> bool:
        while self._ready and not self._may_start(self._ready[0][1]):
            heapq.heappop(self._ready)
        return bool(self._ready) and not self.at_gate and not self.over_budget

    def take(self) -> str:
        """The ready workspace with the longest chain ahead of it. Ask `has_ready` first."""
        _, name = heapq.heappop(self._ready)
        self.begin(name)
        return name

    def begin(self, name: str) -> None:
        """Out of turn, for a run that is in flight already."""
        del self._unstarted[name]

    def is_its_turn(self, name: str) -> bool:
        """Of one that has begun, perhaps out of turn."""
        return name in self._open and not (self._waits_for[name] or self.at_gate)

    def is_unstarted(self, name: str) -> bool:
        return name in self._unstarted

    def put_back(self, name: str, *, parked: bool = False) -> None:
        """It has begun, and must begin again. With waves by size, a parked one lets all the others go first."""
        self._unstarted[name] = None
        if parked:
            self.parked[name] = None
            self._move_behind(name, None)
        self._offer(name)

    def unpark(self, names: Sequence[str]) -> None:
        for name in names:
            del self.parked[name]
            self._offer(name)
        for name in self.parked:
            self._move_behind(name, None)

    def add_edge(self, name: str, other: str) -> None:
        """`name` now waits for `other`. Ask `between` and `is_in_a_later_fixed_wave` first."""
        if other not in self.outcomes:
            self._waits_for[name].add(other)
            self._followers[other].add(name)
            self._move_behind(name, other)

    def may_wait_for(self, name: str, other: str) -> bool:
        return self.is_unstarted(name) and not (self.between(name, other) or self.is_in_a_later_fixed_wave(other, name))

    def go_after(self, name: str, others: Sequence[str]) -> None:
        """It has been put back, and now follows these, which waited for it."""
        for other in others:
            self._waits_for[other].discard(name)
            self._followers[name].discard(other)
            self._offer(other)
        for follower in self._followers[others[-1]] - {name}:
            if self.may_wait_for(follower, name):
                self.add_edge(follower, name)
        if self.may_wait_for(name, others[-1]):
            self.add_edge(name, others[-1])

    def reopen(self, name: str, cause: str) -> None:
        """It has finished, and must run again before anything that waits for it or for `cause`, which is ending."""
        del self.outcomes[name]
        self._reopened.add(name)
        for follower in (self._followers[name] | self._followers[cause]) & self._unstarted.keys():
            self._waits_for[follower].add(name)
            self._followers[name].add(follower)
        self.put_back(name)

    def between(self, first: str, last: str) -> set[str]:
        """Those on the chains by which `last` waits for `first`, ends included; none if it does not."""
        return reachable(self._followers, [first]) & reachable(self._waits_for, [last])

    def is_in_a_later_fixed_wave(self, name: str, other: str) -> bool:
        """Waves by size make room for a new edge, but the user chose the members of the other kind."""
        if self._waves.by_size:
            return False
        numbers = self._waves.numbers()
        return numbers[name] > numbers[other]

    def start_again(self, name: str) -> dict[str, str]:
        """A run that was in flight has ended, and the workspace must wait for its turn. Returns as `finish` does."""
        if failed := sorted(other for other in self._waits_for[name] if other in self.outcomes):
            reason = f"waits for {failed[0]}, which is {self.outcomes[failed[0]]}"
            return {name: reason} | self.finish(name, Outcome.SKIPPED)
        self.put_back(name)
        return {}

    def close_gate(self) -> None:
        """For a check that is due although no wave of this rollout has ended."""
        self.at_gate = True

    def pass_gate(self) -> None:
        self.at_gate = False

    def pass_over(self, name: str) -> None:
        """A freeze is no failure, and says nothing about the change. What waits for the workspace still does."""
        self.frozen.add(name)
        self._unreviewed[name] = True

    def took_part(self, name: str) -> bool:
        """Whether the change was tried on it."""
        return self.outcomes.get(name) is not Outcome.SKIPPED and not self._is_passed_over(name)

    def is_awaited(self, name: str) -> bool:
        """Whether the change is not complete without it: it has failed, or the review had no plan for it yet."""
        return name in self.failed or self._unreviewed.get(name, False)

    def finish(
        self,
        name: str,
        outcome: Outcome,
        *,
        declined: bool = False,
        keeps_place: bool = False,
        adds_outputs: bool = False,
    ) -> dict[str, str]:
        """Returns the workspaces that can now never start, each with the reason.

        One that was `declined`, by a person or for want of a canary, has not failed. `keeps_place` is for a canary
        whose plan had no changes, as only a setting changed. `adds_outputs` says that its plan creates an output.
        """
        self._record(name, outcome, keeps_place=keeps_place)
        # A run that somebody else interrupted has proved nothing, least of all as a canary.
        is_failure = outcome.is_failure or outcome is Outcome.CANCELLED
        if is_failure and not (declined or self._is_passed_over(name)):
            self.failed.add(name)
        skipped = {}
        if outcome.is_success or self._lets_followers_by(name, adds_outputs=adds_outputs):
            for follower in self._followers[name]:
                self._waits_for[follower].discard(name)
                self._offer(follower)
        else:
            skipped = dict.fromkeys(self._skip_followers(name), f"waits for {name}, which is {outcome}")
        self._admit()
        return skipped

    def abandon(self) -> list[str]:
        """Give up on everything that has not started."""
        names = list(self._unstarted)
        self._unstarted.clear()
        self.parked.clear()
        return names

    def _skip_followers(self, name: str) -> list[str]:
        skipped, frontier = [], [name]
        while frontier:
            for follower in self._followers[frontier.pop()] & self._unstarted.keys():
                self.begin(follower)
                self._record(follower, Outcome.SKIPPED)
                skipped.append(follower)
                frontier.append(follower)
        return skipped

    def _record(self, name: str, outcome: Outcome, *, keeps_place: bool = False) -> None:
        self.outcomes[name] = outcome
        self.finished.append((name, outcome))
        self._reopened.discard(name)
        if name in self._open:
            self._open.remove(name)
            self._places_used -= not (keeps_place or self._uses_a_place(name))

    def _is_passed_over(self, name: str) -> bool:
        """No approval could have reached it, so its end says nothing about the change that was reviewed."""
        return name in self._unreviewed and self.outcomes.get(name) in (Outcome.HELD, Outcome.FAILED)

    def _lets_followers_by(self, name: str, *, adds_outputs: bool) -> bool:
        """Followers that no review covers are planned only to be shown, and would fail for want of a new output."""
        if not self._is_passed_over(name) or self._unreviewed[name]:
            return False
        return not adds_outputs or any(each not in self._unreviewed for each in reachable(self._followers, [name]))

    def _uses_a_place(self, name: str) -> bool:
        if name in self._with_new_settings:
            return True
        if self._waves.by_size and self._is_passed_over(name):
            return False
        return not self._waves.by_size or self.outcomes.get(name) not in (Outcome.NO_CHANGES, Outcome.SKIPPED)

    def _admit(self) -> None:
        while self._not_admitted:
            if self._belongs_in_wave(self._not_admitted[0]):
                name = self._not_admitted.popleft()
                self.members.append(name)
                self.wave_of[name] = self.wave
                self._places_used += self._uses_a_place(name)
                if name not in self.outcomes:
                    self._open.add(name)
                    self._offer(name)
            elif self._open or self._reopened:
                return
            else:
                self._begin_wave(self._not_admitted[0])

    def _belongs_in_wave(self, name: str) -> bool:
        if self.is_leading or name in self._waves.leading:
            return self._waves.leading.get(name) == self.wave
        return self.wave > 0 and self._places_used < self._waves.quotas[self.wave - 1]

    def _begin_wave(self, first: str) -> None:
        """If the leading workspaces had nothing to change, the sizes start again, so a new change gets a canary."""
        self.at_gate |= bool(self.members) or self.is_leading
        if self.members:
            self.ended.append((self.wave, self.members))
            self.members = []
        self.is_leading = first in self._waves.leading
        self.wave = self._waves.leading.get(first) or bisect_right(self._waves.quotas, self._places_used) + 1

    def _move_behind(self, name: str, other: str | None) -> None:
        """Takes it and its followers out of their wave, to come after `other`, or after all."""
        if not (self._waves.by_size and self._not_admitted) or (other and other not in self._not_admitted):
            return
        moved = reachable(self._followers, [name])
        leaving = [each for each in self.wave_of if each in moved and each in self._open]
        for each in leaving:
            self._open.remove(each)
            del self.wave_of[each]
            self.members.remove(each)
            self._places_used -= 1
        # Within a wave, the order of admission no longer follows the edges that were added.
        waiting = {each: self._waits_for[each].intersection(leaving) for each in leaving}
        queue = [*TopologicalSorter(waiting).static_order(), *self._not_admitted]
        end = queue.index(other) + 1 if other else len(queue)
        self._not_admitted = deque([*sorted(queue[:end], key=moved.__contains__), *queue[end:]])
        self._admit()

    def _may_start(self, name: str) -> bool:
        is_waiting = self._waits_for[name] or name in self.parked
        return (name in self._open or name in self._reopened) and name in self._unstarted and not is_waiting

    def _offer(self, name: str) -> None:
        if self._may_start(name):
            heapq.heappush(self._ready, (self._rank[name], name))
