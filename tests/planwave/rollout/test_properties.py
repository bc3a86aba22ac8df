"""Random graphs, waves, budgets and failures through the real conductor, judged by what the backend saw."""

import asyncio
import tempfile
from dataclasses import dataclass
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from planwave.errors import RunEnded
from planwave.model.report import Row
from planwave.options import share_of
from planwave.plan import NO_CHANGES
from planwave.ui import Observer
from planwave.vocabulary import Outcome
from tests.support.rollouts import Rollout, workspace
from tests.support.scripted import CREATES, Script, ScriptedBackend, plan_of

KINDS = {
    "changes": {},
    "unchanged": {"plan": NO_CHANGES},
    "bad plan": {"plan_error": RunEnded("bad plan")},
    "bad apply": {"apply_error": RunEnded("bad apply", retryable=True)},
    "deletes": {"plan": plan_of(("delete", "thing.old"))},
}


@dataclass
class Case:
    upstreams: dict
    scripts: dict
    selected: list
    flags: dict

    def waits_for(self, name):
        """Among the selected, also through those that are not."""
        if self.flags["operation"] == "destroy":
            return {other for other in self.selected if name in self._above(other)}
        return self._above(name) & set(self.selected)

    def _above(self, name):
        return {found for other in self.upstreams[name] for found in (other, *self._above(other))}


@st.composite
def cases(draw):
    names = [f"w{index}" for index in range(draw(st.integers(1, 10)))]
    upstreams = {
        name: draw(st.sets(st.sampled_from(names[:index]), max_size=2)) if index else set()
        for index, name in enumerate(names)
    }
    kinds = st.sampled_from(["changes"] * 4 + ["unchanged"] * 2 + list(KINDS))
    scripts = {name: Script(**{"plan": CREATES} | KINDS[draw(kinds)], turns=draw(st.integers(0, 40))) for name in names}
    left_out = draw(st.sets(st.sampled_from(names), max_size=min(2, len(names) - 1)))
    flags = {
        "operation": draw(st.sampled_from(["apply", "apply", "destroy"])),
        "concurrency": draw(st.integers(1, 4)),
        "waves": draw(st.sampled_from([(), (1,), (1, "50%"), (2, 4, "100%"), ("10%", "100%")])),
        "max_failures": draw(st.sampled_from([None, 0, 1, "25%", "100%"])),
        "retries": draw(st.integers(0, 1)),
    }
    return Case(upstreams, scripts, [name for name in names if name not in left_out], flags)


class Witness(Observer):
    """Puts outcomes in the backend's own sequence of events."""

    def __init__(self, events):
        self._events = events

    def changed(self, row):
        if row.outcome:
            self._events.append((row.name, row))


def roll_out(case):
    backend = ScriptedBackend(**case.scripts)
    fleet = [workspace(name, *sorted(upstreams)) for name, upstreams in case.upstreams.items()]
    with tempfile.TemporaryDirectory() as home:
        rollout = Rollout(
            Path(home), backend, fleet, selected=case.selected, observer=Witness(backend.events), **case.flags
        )
        asyncio.run(asyncio.wait_for(rollout.run(), 60))
    return rollout, backend


def budget_of(case):
    if case.flags["max_failures"] is not None:
        return share_of(case.flags["max_failures"], len(case.selected))
    return 0 if case.flags["waves"] else len(case.selected)


@settings(max_examples=200)
@given(cases())
def test_order_concurrency_budget_and_waves_hold(case):
    rollout, backend = roll_out(case)
    waves = {row.name: row.wave for row in rollout.report.workspaces}
    outcomes, started = {}, set()
    for name, event in backend.events:
        if isinstance(event, Row):
            outcomes[name] = event.outcome
        elif event in ("create", "confirm"):
            assert all(other in outcomes and outcomes[other].is_success for other in case.waits_for(name))
            assert sum(outcome.is_failure for outcome in outcomes.values()) <= budget_of(case)
            assert all(other in outcomes for other in started if waves[other] < waves[name])
            started.add(name)

    assert backend.most_working <= case.flags["concurrency"]
    assert not any(apply_status.is_going for apply_status in backend.fates.values())
    assert sorted(rollout.outcomes) == sorted(case.selected)
    assert all(row.outcome and row.is_finished for row in rollout.report.workspaces)
    assert sorted(backend.names("applied")) == sorted(n for n, o in rollout.outcomes.items() if o is Outcome.APPLIED)
    assert (rollout.report.status == "succeeded") == all(outcome.is_success for outcome in outcomes.values())
    if sum(outcome.is_failure for outcome in outcomes.values()) <= budget_of(case):
        no_canary_worked = not any(outcome.is_success for outcome in outcomes.values())
        for name in set(case.selected) - started:
            if no_canary_worked and any(waves[other] < waves[name] for other in started):
                continue
            assert any(outcomes[other].is_failure for other in case.waits_for(name)), "skipped without a cause"
    if case.flags["waves"]:
        changed_first = {name for name in backend.names("confirm") if waves[name] == 1}
        assert len(changed_first) <= share_of(case.flags["waves"][0], len(case.selected))
