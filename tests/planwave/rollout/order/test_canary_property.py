"""Whatever people do, a later wave gets only what a canary ran and the check passed, and a good change gets through."""

import asyncio
import itertools
import random
import shutil

import pytest

from planwave.ui import Answer
from tests.support.marks import extended
from tests.support.rollouts import Person, workspace
from tests.support.versioned import VersionedBackend

STAGES = {"a": 1, "b": 1, "c": 2, "d": 3, "e": 3, "f": 3}
SIZES = (1, 3, 6)
APPLIES = ("apply", "apply", "apply --changed", "apply --select", "apply --select", "resume", "resume")
ACTS = (*APPLIES, "edit", "bad edit", "outage", "failure", "new clone", "new clone")
MISHAPS = (None, None, None, "edit", "bad edit", "cancel", "kill", "kill", "decline")


class Story:
    def __init__(self, folder, seed):
        self.chance = chance = random.Random(seed)
        self.by_size = chance.random() < 0.5
        self.waves = SIZES if self.by_size else [{"tags": [f"stage={stage}"]} for stage in (1, 2, 3)]
        fleet = [
            workspace(name, *chance.sample("abcdef"[:place], min(place, chance.random() < 0.3)), tags=(f"stage={at}",))
            for place, (name, at) in enumerate(STAGES.items())
        ]
        self.backend = VersionedBackend(folder, fleet)
        self.versions = itertools.count(2)
        self.last, self.told, self.violations = None, [], []

    async def act(self, act):
        backend = self.backend
        self.told.append(act)
        if act.endswith("edit"):
            backend.code["shared"] = f"{'bad' if 'bad' in act else 'v'}{next(self.versions)}"
        elif act == "outage":
            backend.set_outage(self.chance.random() < 0.6)
        elif act == "failure":
            backend.failing = set(self.chance.sample(list(STAGES), self.chance.randrange(2)))
        elif act == "new clone":
            for folder in backend.folder.glob("*/"):
                shutil.rmtree(folder)
                self.last = None
        else:
            await self.roll_out(act, self.chance.choice(MISHAPS))

    async def roll_out(self, act, mishap=None):
        backend, chance = self.backend, self.chance
        flags = {"waves": self.waves, "changed": "--changed" in act}
        if "--select" in act:
            flags["selected"] = sorted(chance.sample(list(STAGES), chance.randint(1, 3)))
            self.told.append(f"({' '.join(flags['selected'])})")
        if act == "resume" and self.last and self.last.journal.header().status != "succeeded":
            flags |= {"journal": self.last.journal, "changed": self.last.config.flags.changed}
            flags["selected"] = self.selected
        if mishap == "decline":
            refused = chance.choice(list(STAGES))
            flags["person"] = Person(*[lambda asked: Answer(frozenset({r.name for r in asked.rows} - {refused}))] * 9)
        rollout, countdown = backend.rollout(**flags), itertools.count(chance.randrange(10), -1)

        def on_event(name, event):
            if event == "applied":
                self.judge(name)
            if next(countdown) == 0 and mishap:
                self.told.append(f"({mishap} at {event} {name})")
                if mishap == "kill":
                    running.cancel()
                elif mishap == "cancel":
                    rollout.stop.cancel("asked")
                elif mishap != "decline":
                    backend.code["shared"] = f"{'bad' if 'bad' in mishap else 'v'}{next(self.versions)}"

        backend.on_event = on_event
        rollout.hooks.observer.said = lambda line: on_event("", line.text[:20])
        running = rollout.start()
        await asyncio.wait([running], timeout=60)
        if not running.cancelled():
            report = running.result().report
            if report.status == "succeeded" and len(set(map(backend.live.get, flags.get("selected") or STAGES))) != 1:
                self.violations.append(f"a success left {backend.live}")
        if rollout.journal.exists:
            self.last, self.selected = rollout, flags.get("selected")

    def judge(self, name):
        version = self.backend.live[name]
        checked = [{each for each, held in live.items() if held == version} for live in self.backend.passed()]
        if self.by_size:
            # A declined plan keeps its place, so a wave that has passed may be short of its size.
            tried = {frozenset(holders) for holders in checked if holders}
            waves_passed = max(len(tried), sum(size <= max(map(len, tried), default=0) for size in SIZES))
            # A canary cannot get a fix before its upstreams do, so they count as one.
            holders = set(self.backend.holders(version))
            upstreams = {other for each in self.backend.fleet if each.name in holders for other in each.upstreams}
            is_sound = len(holders - upstreams) <= SIZES[min(waves_passed, len(SIZES) - 1)]
        else:
            is_sound = {STAGES[each] for holders in checked for each in holders} >= set(range(1, STAGES[name]))
        if not is_sound:
            self.violations.append(f"{name} got {version}, which has passed the check only on {checked}")


@pytest.mark.parametrize("seed", [*range(6), *extended(range(6, 40))])
async def test_no_sequence_of_acts_gets_an_unchecked_change_past_the_canary(tmp_path, seed):
    story = Story(tmp_path, seed)
    for act in ("apply", *story.chance.choices(ACTS, k=10)):
        await story.act(act)
    assert story.violations == [], "; ".join(story.told)

    story.backend.failing.clear()
    story.backend.set_outage(False)
    await story.act("edit")
    # The check looks at the whole fleet, so a bad version in a later wave would keep it from passing.
    story.backend.live = {name: version.replace("bad", "mended") for name, version in story.backend.live.items()}
    await story.roll_out(story.chance.choice(["apply", "apply --changed"]))
    assert story.violations == [], "; ".join(story.told)
    assert story.backend.holders(story.backend.code["shared"]) == list(STAGES), "; ".join(story.told)
