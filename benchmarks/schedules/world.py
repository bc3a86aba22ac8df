"""What the jobs of one schedule have in common: the bucket, the engines and the check. Each tells the oracle."""

import hashlib
import json
import random
import sched
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.schedules.fleets import VERSIONS
from benchmarks.schedules.oracle import Oracle
from planwave.model.backend import ApplyStatus, StopLevel
from planwave.record.store import ABSENT, Conflict

Reply = Callable[[object], None]


class Documents:
    def __init__(self, oracle: Oracle, commits: list[str], *, tells_age: bool) -> None:
        self._stored: dict[str, tuple[bytes, str, float]] = {}
        self._oracle, self._commits, self._tells_age = oracle, commits, tells_age

    def get(self, key: str) -> tuple[bytes, str] | None:
        return self._stored[key][:2] if key in self._stored else None

    def put(self, key: str, data: bytes, if_version: str | None) -> str | Conflict:
        if if_version not in (None, (self.get(key) or (b"", ABSENT))[1]):
            return Conflict(key)
        self._stored[key] = data, hashlib.sha256(data).hexdigest(), time.monotonic()
        applies = json.loads(data)["applies"] if key.startswith("workspaces/") else []
        runs = [each for each in applies if each["may_have_changed"] or each["outcome"] == "no_changes"]
        if runs and runs[-1]["outcome"] in ("applied", "no_changes"):
            self._oracle.record_says(runs[-1]["workspace"], self._commits.index(runs[-1]["commit"]))
        return self._stored[key][1]

    def age_of(self, key: str) -> float | None:
        return time.monotonic() - self._stored[key][2] if self._tells_age and key in self._stored else None

    def delete(self, key: str) -> None:
        self._stored.pop(key, None)

    def list(self, prefix: str) -> list[str]:
        return sorted(key for key in self._stored if key.startswith(prefix))


@dataclass
class Run:
    name: str
    serial: int  # of the state that it was planned from
    has_changes: bool
    job: int  # the last that had to do with it
    status: ApplyStatus = ApplyStatus.UNCONFIRMED
    rollout: str = ""
    commit: int = 0
    followers: list[Reply] = field(default_factory=list)


class Engines:
    """They take no lock on a state and apply a stale plan, so that only planwave keeps two applies apart."""

    def __init__(
        self, oracle: Oracle, chance: random.Random, timers: sched.scheduler, log: Callable[..., None]
    ) -> None:
        self.runs: dict[Path, Run] = {}
        self.is_calm = False  # nothing fails any more
        self._oracle, self._chance, self._timers, self._log = oracle, chance, timers, log
        self._converges = chance.random() < 0.75  # else every plan has changes, and a second apply cannot hide
        self._bad_version = chance.choice([*VERSIONS, None, None, None, None])

    def plan(self, job: int, name: str, folder: Path, version: int) -> bool:
        state = self._oracle.states[name]
        run = self.runs.setdefault(
            folder, Run(name, state.serial, state.version != version or not self._converges, job)
        )
        run.job = job
        return run.has_changes

    def apply(self, folder: Path, rollout: str, commit: int) -> None:
        if (run := self.runs[folder]).status is ApplyStatus.UNCONFIRMED:
            run.status, run.rollout, run.commit = ApplyStatus.APPLYING, rollout, commit
            self._oracle.apply_begins(run.name, rollout, commit, run.serial)
            status = ApplyStatus.PARTLY_APPLIED if self._happens(0.1) else ApplyStatus.APPLIED
            self._timers.enter(self._seconds(), 0, self.end, (run, status))

    def follow(self, folder: Path, reply: Reply) -> None:
        if (run := self.runs[folder]).status is ApplyStatus.APPLYING:
            run.followers.append(reply)
        else:
            reply(run.status)

    def stop(self, folder: Path, level: StopLevel) -> ApplyStatus:
        if (run := self.runs.get(folder)) is None:
            return ApplyStatus.NOT_APPLIED
        if run.status is ApplyStatus.UNCONFIRMED and level >= StopLevel.DISCARD:
            run.status = ApplyStatus.NOT_APPLIED
        if level >= StopLevel.INTERRUPT:
            self.end(run, ApplyStatus.PARTLY_APPLIED)
        return run.status

    def end(self, run: Run, status: ApplyStatus) -> None:
        if run.status is ApplyStatus.APPLYING:
            run.status = status
            self._log(f"the apply of {run.name} ends as {status}")
            self._oracle.counts["failed applies"] += status is not ApplyStatus.APPLIED
            self._oracle.apply_ends(run.name, run.rollout, run.commit, succeeded=status is ApplyStatus.APPLIED)
            for reply in run.followers:
                reply(status)

    def check(self, names: str, reply: Reply) -> None:
        states = self._oracle.states
        serials = {name: states[name].serial for name in names}

        def end() -> None:
            is_bad = any(states[name].last_begun == self._bad_version for name in names) and not self.is_calm
            if passed := not (is_bad or self._happens(0.1)):
                self._oracle.check_passed(serials)
            self._oracle.counts["passed checks" if passed else "failed checks"] += 1
            self._log(f"the check of {names} {'passes' if passed else 'fails'}")
            reply(passed)

        self._timers.enter(self._seconds(), 0, end)

    def _happens(self, probability: float) -> bool:
        return not self.is_calm and self._chance.random() < probability

    def _seconds(self) -> float:
        """Some take longer than a lease lasts."""
        return 0.0 if self.is_calm else self._chance.choice([0.0, 0.0, 0.0, 0.02, 0.02, 0.1, 0.7])
