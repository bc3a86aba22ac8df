"""The scheduler, with edges that appear while it runs."""

import random

import pytest

from planwave.rollout.order.scheduler import Scheduler
from planwave.rollout.waves import Waves
from planwave.vocabulary import Outcome


@pytest.mark.parametrize("seed", range(4))
def test_every_workspace_finishes_after_all_that_it_reads(seed):
    chance = random.Random(seed)
    for _ in range(200):
        names = [f"w{number}" for number in range(chance.randint(2, 9))]
        reads = {name: {each for each in names[:at] if chance.random() < 0.3} for at, name in enumerate(names)}
        known = {name: {each for each in sorted(reads[name]) if chance.random() < 0.3} for name in names}
        order = []
        while len(order) < len(names):
            order.append(chance.choice([name for name in names if name not in order and known[name] <= {*order}]))
        quotas = tuple(sorted({*chance.sample(range(1, len(names) + 1), 2), len(names)}))
        scheduler = Scheduler(Waves(tuple(order), quotas, by_size=True), known)
        active, slots, progress_at = [], chance.randint(1, 3), {}
        while active or scheduler.has_unstarted:
            scheduler.pass_gate()
            if scheduler.parked and not (active or scheduler.has_ready):
                hopeful = [name for name in scheduler.parked if progress_at[name] < len(scheduler.outcomes)]
                assert hopeful
                scheduler.unpark(hopeful)
                scheduler.pass_gate()
            while len(active) < slots and scheduler.has_ready:
                active.append(scheduler.take())
            assert active, "deadlock"
            name = active.pop(chance.randrange(len(active)))
            if not (early := sorted(reads[name] - scheduler.outcomes.keys())):
                scheduler.finish(name, Outcome.APPLIED)
            elif chance.random() < 0.5:
                progress_at[name] = len(scheduler.outcomes)
                scheduler.put_back(name, parked=True)
            else:
                scheduler.put_back(name)
                for other in early:
                    assert not scheduler.between(name, other)
                    scheduler.add_edge(name, other)
        assert scheduler.outcomes.keys() == scheduler.wave_of.keys() == set(names)
        assert all(scheduler.wave_of[other] <= scheduler.wave_of[name] for name in names for other in reads[name])
        assert all(sum(wave <= at for wave in scheduler.wave_of.values()) <= most for at, most in enumerate(quotas, 1))
