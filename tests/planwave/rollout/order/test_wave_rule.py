"""The rule for waves as a pure function, over random histories of a fleet whose record may forget."""

import itertools
import random
from datetime import UTC, datetime, timedelta

import pytest

from planwave.options import Gate
from planwave.record.documents import Apply
from planwave.record.periods import periods
from planwave.rollout.order.wave_rule import EarlierWave, Member, judge

GATE = Gate(check=("check",), soak="1h")
START = datetime(2027, 1, 1, tzinfo=UTC)


class World:
    """`live` and `passed` are the truth. The rule sees only `record`, and plans when it asks for them."""

    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.wave = {f"w{number}": 1 + number // 3 for number in range(9)}
        self.files = {name: {f"own of {name}", *chance.sample("abc", chance.randint(0, 2))} for name in self.wave}
        self.feeds = {
            name: {other for other in self.wave if other > name and chance.random() < 0.15} for name in self.wave
        }
        self.version, self.numbers, self.now = (
            dict.fromkeys(set().union(*self.files.values()), 0),
            itertools.count(1),
            START,
        )
        self.live, self.changed_at, self.passed, self.record = {}, {}, set(), {}
        self.failing, self.is_healthy = set(), True

    def code(self, name):
        return {file: self.version[file] for file in self.files[name]}

    def member(self, name, asked):
        code, (ran, since, has_passed) = self.code(name), self.record.get(name, (None, None, False))
        if name in asked and self.live.get(name) == code and ran != code:
            ran, since, has_passed = self.record[name] = code, self.now, False
        lacks = {file for file in code if (ran or {}).get(file) != code[file]}
        why_not = "has changes" if name in asked else None
        return Member(
            name, self.files[name], self.feeds[name], bool(ran), lacks, why_not, since=since, has_passed=has_passed
        )

    def apply(self, name):
        asked = set()
        while True:
            earlier = [
                EarlierWave(number, [self.member(each, asked) for each in self.wave if self.wave[each] == number], GATE)
                for number in range(1, self.wave[name])
            ]
            verdict = judge(self.files[name], earlier)
            assert not verdict.to_ask & asked
            asked |= verdict.to_ask
            if verdict.hold or (verdict.due and not self.is_healthy):
                return
            for due in verdict.due:
                self.now = max(self.now, due.soak_ends or self.now)
                for each in due.names & self.record.keys():
                    code, since, _ = self.record[each]
                    if self.now - since >= timedelta(hours=1):
                        self.record[each] = code, since, True
                        self.passed.add(each)
            if not verdict.to_ask:
                break
        self.assert_may_apply(name)
        self.passed.discard(name)
        self.live[name] = code = None if name in self.failing else self.code(name)
        self.changed_at[name], self.record[name] = self.now, (code, self.now, False)

    def assert_may_apply(self, name):
        for canary in (each for each in self.wave if self.wave[each] < self.wave[name]):
            if shared := self.files[canary] & self.files[name]:
                assert all(self.live[canary][file] == self.version[file] for file in shared)
                assert all(self.live[each] for each in self.feeds[canary] if self.wave[each] == self.wave[canary])
                assert canary in self.passed and self.now - self.changed_at[canary] >= timedelta(hours=1)

    def step(self):
        chance, names = self.chance, list(self.wave)
        self.now += timedelta(minutes=chance.randrange(30))
        match chance.choice(["all", "some", "some", "edit", "edit", "fail", "outage", "forget"]):
            case "all" | "some" as how:
                for name in names if how == "all" else sorted(chance.sample(names, 3)):
                    if self.live.get(name) != self.code(name):
                        self.apply(name)
            case "edit":
                self.version[chance.choice(sorted(self.version))] = next(self.numbers)
            case "fail":
                self.failing = set(chance.sample(names, chance.randrange(2)))
            case "outage":
                self.is_healthy = chance.random() < 0.6
            case "forget":
                self.record = {name: each for name, each in self.record.items() if chance.random() < 0.3}


def test_no_history_takes_code_past_its_canaries_and_a_healthy_fleet_always_converges():
    for seed in range(200):
        world = World(seed)
        for _ in range(30):
            world.step()
        world.failing, world.is_healthy = set(), True
        for name in world.wave:
            if world.live.get(name) != world.code(name):
                world.apply(name)
        assert world.live == {name: world.code(name) for name in world.wave}, seed


def good(name, code, **more):
    return Member(name, set(code), has_succeeded=True, **{"since": START, "has_passed": True} | more)


def failed(name, code, **more):
    return Member(name, set(code), why_not="is failed", **more)


@pytest.mark.parametrize(
    ("members", "may_fail", "cause"),
    [
        ([good("x", "a"), failed("y", "a")], 0, "y"),
        ([good("x", "a"), failed("y", "a")], 1, None),
        ([good("x", "a"), failed("y", "ab")], 1, "y"),
        ([good("x", "a", feeds={"y"}), failed("y", "z")], 1, "y"),
        ([good("x", "a"), failed("y", "z")], 0, None),
        ([failed("y", "z", is_awaited=True)], 0, "y"),
        ([good("x", "az", lacks={"z"})], 0, None),
    ],
)
def test_whose_failure_holds_a_workspace(members, may_fail, cause):
    verdict = judge(set("ab"), [EarlierWave(1, members, GATE, may_fail)])
    assert verdict.hold == (cause and f"wave 1 must run this code first, and {cause} is failed")


def test_a_wave_shares_its_verdict_only_among_workspaces_that_it_cannot_tell_apart():
    members = [good("x", "a", lacks={"c"}, why_not="is behind", has_passed=False), failed("y", "b")]
    wave = EarlierWave(1, members, GATE)
    assert [bool(judge(set(files), [wave]).hold) for files in ("az", "ab", "ac", "c", "a")] == [0, 1, 1, 0, 0]
    assert wave.verdict_on(set("az")) is wave.verdict_on(set("ay"))


def test_a_workspace_without_a_canary_waits_for_the_check_but_not_for_the_soak_of_another_change():
    (due,) = judge({"a"}, [EarlierWave(1, [good("x", "z", has_passed=False)], GATE)]).due
    assert (due.names, due.soak_ends) == ({"x"}, None)


@pytest.mark.parametrize(
    ("turns", "lengths"),
    [("applied:1 no_changes:1 held:2 no_changes:1", [3]), ("applied:1 no_changes:2 applied:2", [1, 1, 1])],
)
def test_a_soak_starts_again_only_with_a_change_or_with_new_code(turns, lengths):
    applies = [
        Apply(
            workspace="x",
            rollout_id=str(place),
            turn=0,
            operation="apply",
            outcome=outcome,
            code={"main.tf": code},
            may_have_changed=outcome == "applied",
        )
        for place, (outcome, code) in enumerate(turn.split(":") for turn in turns.split())
    ]
    assert [len(period.turns) for period in periods(applies)] == lengths
