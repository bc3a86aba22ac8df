"""A simulated month of `promote`: three waves, a commit each hour, failing checks, rollbacks, freezes and killed jobs.

The choice, the rule for waves and the record are the product's. The clock, git and the applies are simulated.

    python -m benchmarks.promotion_month --days 30 --seeds 20
"""

import argparse
import random
import tempfile
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from itertools import count
from pathlib import Path

from planwave.fleet_file.home import Home
from planwave.options import Gate
from planwave.promotion.choosing import Choice, Chooser, Due, next_due
from planwave.promotion.members import History, Member, Wave
from planwave.promotion.rolled_back import Lines, rollback_in, undone_among
from planwave.record.documents import Apply
from planwave.record.record import Record
from planwave.record.store import FolderStore
from planwave.rollout.order import wave_rule
from planwave.rollout.order.soaks import applies_back_to, carry_pass, note_look
from planwave.vocabulary import Operation, Outcome

FILES = ("app", "database")  # each wave has a workspace for each
STAGES = ("dev", "staging", "prod")
HOUR = timedelta(hours=1)
Tree = dict[str, int]  # each file's version


class Killed(Exception):
    pass


@dataclass
class Tally:
    applies_in_production: int = 0
    failed_checks: int = 0
    rollbacks: int = 0
    kills: int = 0
    frozen_hours: int = 0
    longest_wait: int = 0  # the hours between two commits in production, less those of freezes
    faults: list[str] = field(default_factory=list)


class Month:
    def __init__(self, folder: Path, seed: int, soak_hours: int) -> None:
        self.tally, self._random = Tally(), random.Random(seed)
        self._record = Record(Home(folder), FolderStore(folder, syncs=False))
        self._now, self._ids = datetime(2030, 1, 1, tzinfo=UTC), count()
        self._gates = [Gate(check=("check",)), Gate(check=("check",), soak=soak_hours * 3600), Gate()]
        self._rolls_back = seed % 2 == 1
        self._trees: dict[str, Tree] = {}  # oldest first
        self._broken: dict[tuple[str, int], timedelta] = {}  # how long it runs before its check fails
        self._reported: set[tuple[str, int]] = set()
        self._frozen: dict[str, datetime] = {}
        # What is true, apart from the record.
        self._running: dict[str, tuple[int, datetime]] = {}
        self._proven: set[tuple[str, int]] = set()
        self._undone: set[tuple[str, str, int]] = set()

    def run(self, days: int) -> Tally:
        waited, shipped = 0, None
        for _ in range(days * 24):
            self._now += HOUR
            self._commit()
            if self._random.random() < 0.01:
                self._frozen[self._random.choice(STAGES)] = self._now + self._random.randint(2, 60) * HOUR
            try:
                self._promote()
            except Killed:
                self.tally.kills += 1
            is_frozen = any(until > self._now for until in self._frozen.values())
            last = self._record.workspace("prod-database").last_run
            waited = waited + (not is_frozen) if (last and last.commit) == shipped else 0
            shipped = last and last.commit
            self.tally.frozen_hours += is_frozen
            self.tally.longest_wait = max(self.tally.longest_wait, waited)
        return self.tally

    def _commit(self) -> None:
        """Most commits change one file. Nobody touches a broken one until a check has told them, or for a day."""
        number, tree = len(self._trees), dict(next(reversed(self._trees.values()), dict.fromkeys(FILES, 0)))
        file = self._random.choice([*FILES, "README"])
        if number and file in tree:
            version = (file, tree[file])
            if version not in self._broken or version in self._reported or number - tree[file] > 24:
                tree[file] = number
                if self._random.random() < 0.02:
                    self._broken[file, number] = self._random.choice([0, 1, 2]) * HOUR
        self._trees[f"{number:08x}"] = tree

    def _promote(self) -> None:
        taken: set[Due] = set()
        while True:
            waves, choices = self._look()
            if (due := next_due(waves, choices, taken)) is None:
                break
            taken.add(due)
            wave, choice = waves[due.wave - 1], choices[due.wave - 1]
            self._now += timedelta(seconds=1)
            if due.is_check:
                self._check(wave, choice)
            else:
                self._apply(waves, wave, choice)
        for wave in waves:
            for each in wave.members:
                if each.present:
                    carry_pass(self._record, each.name, each.present, wave.gate)

    def _look(self) -> tuple[list[Wave], list[Choice]]:
        ages = {commit: age for age, commit in enumerate(reversed(self._trees))}
        documents = {f"{stage}-{file}": self._record.workspace(f"{stage}-{file}") for stage in STAGES for file in FILES}
        oldest = max((ages[each.last_run.commit or ""] for each in documents.values() if each.last_run), default=0)
        members = {
            name: Member(
                name,
                applies_back_to(self._record, document, lambda turn: ages[turn.commit or ""] >= oldest),
                freeze="frozen" if self._frozen.get(name.split("-")[0], self._now) > self._now else None,
            )
            for name, document in documents.items()
        }
        waves = [
            Wave(number, [members[f"{stage}-{file}"] for file in FILES], gate)
            for number, (stage, gate) in enumerate(zip(STAGES, self._gates, strict=True), 1)
        ]
        undone = undone_among(members.values(), lambda workspace, name: name)
        names = dict.fromkeys(ages, frozenset(members))
        history = History(ages, names, cache(partial(rollback_in, undone, ages, self._lines)))
        return waves, Chooser(waves, history, self._now).choices()

    def _lines(self, older: str, newer: str, paths: Collection[str]) -> Lines:
        lines = Lines()
        for path in paths:
            if (old := self._trees[older][path]) != (new := self._trees[newer][path]):
                lines.update({(path, str(old)): -1, (path, str(new)): 1})
        return lines

    def _check(self, wave: Wave, choice: Choice) -> None:
        stage, running = STAGES[wave.number - 1], {each.name: each.periods[-1] for each in wave.members}
        ran_for = {(file, (it := self._running[f"{stage}-{file}"])[0]): self._now - it[1] for file in FILES}
        broken = {each for each, time in ran_for.items() if time >= self._broken.get(each, timedelta.max)}
        passed = not broken and self._random.random() > 0.005
        self._reported |= broken
        self._may_be_killed()
        note_look(self._record, running.items(), wave.gate, self._now, self._now, passed=passed)
        if passed and stage == "staging":
            self._proven |= {each for each, time in ran_for.items() if time.total_seconds() >= wave.gate.soak}
        self.tally.failed_checks += not passed
        if not passed and self._rolls_back:
            self._may_be_killed()
            self._roll_back(wave, choice)

    def _roll_back(self, wave: Wave, choice: Choice) -> None:
        rollout_id = str(next(self._ids))
        for each in wave.members:
            bad = each.periods[-1].first
            earlier = [turn for turn in each.applies[: each.applies.index(bad)] if turn.outcome]
            if earlier and bad.commit == choice.commit and bad.may_have_changed and not bad.rollback_of:
                self._turn(each.name, earlier[-1].commit or "", rollout_id, rollback_of=bad.rollout_id)
                self.tally.rollbacks += 1
                self._undone.add((bad.rollout_id, each.name, self._trees[choice.commit or ""][each.name.split("-")[1]]))

    def _apply(self, waves: list[Wave], wave: Wave, choice: Choice) -> None:
        commit, rollout_id = choice.next_commit or "", str(next(self._ids))
        tree, at = self._trees[commit], f"{self._now:%d %H:%M}: wave {wave.number} took {commit}"
        if any(each.freeze for each in wave.members):
            self.tally.faults.append(f"{at} in a freeze")
        for undone in {each[0] for each in self._undone}:
            if all(tree[name.split("-")[1]] == version for each, name, version in self._undone if each == undone):
                self.tally.faults.append(f"{at}, which has all that rollout {undone} was rolled back for")
        earlier = [self._as_the_rule_sees(each, commit) for each in waves[: wave.number - 1]]
        for name in choice.to_apply:
            file = name.split("-")[1]
            if (verdict := wave_rule.judge({file}, earlier)) != wave_rule.Verdict():
                self.tally.faults.append(f"{at} against the rule: {verdict}")
            if name.startswith("prod"):
                self.tally.applies_in_production += 1
                if (file, tree[file]) not in self._proven or (file, tree[file]) in self._broken:
                    self.tally.faults.append(f"{at}, whose {file} staging had not soaked and passed")
            self._may_be_killed()
            self._turn(name, commit, rollout_id)

    def _as_the_rule_sees(self, wave: Wave, commit: str) -> wave_rule.EarlierWave:
        members = []
        for each, file in zip(wave.members, FILES, strict=True):
            code = {file: str(self._trees[commit][file])}
            ran = [period for period in each.periods if period.runs_its_code and period.last.code == code]
            has_passed = any(period.has_passed(wave.gate) for period in ran)
            members.append(wave_rule.Member(each.name, {file}, has_succeeded=bool(ran), has_passed=has_passed))
        return wave_rule.EarlierWave(wave.number, members, wave.gate)

    def _turn(self, name: str, commit: str, rollout_id: str, rollback_of: str | None = None) -> None:
        self._now += timedelta(seconds=1)
        file = name.split("-")[1]
        version, last = self._trees[commit][file], self._record.workspace(name).last_run
        changes = last is None or last.outcome is None or self._running[name][0] != version
        is_cut_short = changes and not rollback_of and self._random.random() < 0.01
        if changes:
            self._running[name] = version, self._now
        turn = Apply(
            workspace=name,
            rollout_id=rollout_id,
            turn=0,
            operation=Operation.APPLY,
            at=self._now,
            commit=commit,
            code={file: str(version)},
            outcome=None if is_cut_short else Outcome.APPLIED if changes else Outcome.NO_CHANGES,
            may_have_changed=changes,
            rollback_of=rollback_of,
        )
        self._record.note_apply(name, turn)
        if is_cut_short:
            raise Killed

    def _may_be_killed(self) -> None:
        if self._random.random() < 0.01:
            raise Killed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--seeds", type=int, default=20, help="odd ones have `on_failure: rollback`")
    parser.add_argument("--soak-hours", type=int, default=24)
    arguments, code = parser.parse_args(), 0
    for seed in range(arguments.seeds):
        with tempfile.TemporaryDirectory() as folder:
            tally = Month(Path(folder), seed, arguments.soak_hours).run(arguments.days)
        print(f"seed {seed}: {tally}", flush=True)
        code |= bool(tally.faults or not tally.applies_in_production)
    return code


if __name__ == "__main__":
    raise SystemExit(main())
