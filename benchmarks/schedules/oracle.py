"""The ledger of what engines and checks really did, and the promises that it is held to. It knows no planwave."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import count

from benchmarks.schedules.fleets import NAMES, VERSIONS


@dataclass
class State:
    version: int | None = None  # None while it runs no version as a whole
    serial: int = 0
    applying: int = 0
    commit: int = -1  # the newest that was applied to it, or that a successful job found it to run
    last_begun: int | None = None  # a version
    left_at: dict[int, int] = field(default_factory=dict)  # by version, the moment at which it last stopped running it
    passed: set[int] = field(default_factory=set)  # the versions that it ran throughout a check that passed
    applied_by: dict[str, int] = field(default_factory=dict)  # by rollout, the version that it last applied in full


class Oracle:
    def __init__(self, waves: tuple[str, ...] | None) -> None:
        self.states = {name: State() for name in NAMES}
        self.problems: list[str] = []
        self.counts: Counter[str] = Counter()
        self._waves = waves
        self._moments = count()
        self._began: dict[str, int] = {}

    def rollout_begins(self, rollout: str) -> None:
        self._began[rollout] = next(self._moments)

    def apply_begins(self, name: str, rollout: str, commit: int, planned_at_serial: int) -> None:
        state, version = self.states[name], VERSIONS[commit]
        self.counts["applies"] += 1
        if state.applying or planned_at_serial != state.serial:
            self.problems.append(f"two at once: another apply of {name} has run since this one's plan began")
        if state.applied_by.get(rollout) == version:
            self.problems.append(f"applied twice: {rollout} has given {name} version {version} before")
        if not self._is_checked(name, version):
            self.problems.append(f"unchecked code: {name} gets version {version}")
        if commit < state.commit and version != VERSIONS[state.commit]:
            self.problems.append(f"older commit: {commit} undoes {state.commit} on {name}")
        if state.version:
            state.left_at[state.version] = next(self._moments)
        state.applied_by.pop(rollout, None)
        state.version, state.last_begun, state.commit = None, version, max(commit, state.commit)
        state.serial, state.applying = state.serial + 1, state.applying + 1

    def apply_ends(self, name: str, rollout: str, commit: int, *, succeeded: bool) -> None:
        state = self.states[name]
        state.serial, state.applying = state.serial + 1, state.applying - 1
        if succeeded:
            state.version = state.applied_by[rollout] = VERSIONS[commit]

    def rollout_goes_on(self, rollout: str, commit: int) -> None:
        """`resume` after an edit may apply again, also if a later edit takes that back."""
        for state in self.states.values():
            if state.applied_by.get(rollout) != VERSIONS[commit]:
                state.applied_by.pop(rollout, None)

    def released(self, name: str) -> None:
        """A person has said that it may be planned and applied again."""
        self.states[name].applied_by.clear()

    def check_passed(self, serials_before: dict[str, int]) -> None:
        for name, serial in serials_before.items():
            if (state := self.states[name]).version and state.serial == serial:
                state.passed.add(state.version)

    def exits_with_0(self, rollout: str, commit: int, names: str, planned: set[str]) -> None:
        version = VERSIONS[commit]
        for name in names:
            state = self.states[name]
            if state.version != version and state.left_at.get(version, -1) < self._began[rollout]:
                self.problems.append(f"false success: {name} has not run version {version} since {rollout} began")
            elif state.version == version and name in planned:
                state.commit = max(commit, state.commit)

    def record_says(self, name: str, commit: int) -> None:
        """The record is a witness here, and never the judge."""
        if (version := self.states[name].version) != VERSIONS[commit]:
            self.problems.append(f"false record: {name} runs version {version}, and not {VERSIONS[commit]}")

    def expect_all_to_run(self, commit: int) -> None:
        if behind := [name for name, state in self.states.items() if state.version != VERSIONS[commit]]:
            self.problems.append(f"no convergence: {', '.join(behind)} did not get the last commit")

    def _is_checked(self, name: str, version: int) -> bool:
        if self._waves is None:  # the first to take a version is its canary
            takers = {each for each, state in self.states.items() if state.last_begun == version}
            return not takers or name in takers or any(version in state.passed for state in self.states.values())
        earlier = "".join(self._waves[: next(place for place, wave in enumerate(self._waves) if name in wave)])
        return all(version in self.states[each].passed for each in earlier)
