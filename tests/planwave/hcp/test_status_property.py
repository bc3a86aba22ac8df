"""Random runs, polled at random instants on the simulator's fake clock."""

import random
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import pytest

from planwave.hcp.api.jsonapi import JsonApiDocument
from planwave.hcp.api.snapshot import Snapshot
from planwave.hcp.api.status import RESTING_OR_PASSING, apply_status_of, locate
from planwave.model.backend import ApplyStatus
from planwave.simulator import FakeClock, Refused, Script, Settings, Simulator

# Longer than any of these runs can take once nobody holds it up.
PATIENCE = 200


def random_script(dice):
    def sometimes(*choices):
        return dice.choice(choices) if dice.random() < 0.3 else None

    def verdict():
        return sometimes("pass", "pass", "advisory", "soft", "soft", "hard")

    stages = {stage: verdict() for stage in ("pre_plan", "post_plan", "pre_apply", "post_apply")}
    return Script(
        changes=() if dice.random() < 0.1 else Script().changes,
        fetch=dice.random() < 0.2,
        tasks={stage: outcome for stage, outcome in stages.items() if outcome},
        opa=verdict(),
        policy=verdict(),
        cost=sometimes("finished", "errored"),
        fail_plans=dice.random() < 0.05,
        fail_applies=dice.random() < 0.1,
        unknown_status=sometimes("never_seen"),
        unknown_is=dice.choice(["passing", "confirmable"]),
        jump_to_applied=dice.random() < 0.1,
    )


def drive_one(seed, classify):
    """Acts as the backend would on what `classify` says, and yields what went wrong and how the run ended."""
    dice, clock = random.Random(seed), FakeClock()
    settings = Settings(plan_seconds=2, apply_seconds=2, step_seconds=1, action_delay=dice.choice([0, 1.5]))
    settings.confirmable_while_auto_applying = dice.random() < 0.5
    simulator = Simulator(settings, clock=clock)
    simulator.add_workspace("app", random_script(dice))
    run = simulator.queue_run("app", **dice.choice([{}, {}, {}, {"auto_apply": True}, {"plan_only": True}]))
    mean_gap, confirmed, deadline = dice.choice([1, 4, 10, 10]), False, clock.now + PATIENCE
    while clock.now < deadline:
        clock.advance(gap := dice.expovariate(1 / mean_gap))
        document = JsonApiDocument.model_validate(
            simulator.snapshot(run, ("apply",) if simulator.run(run).is_final else ())
        )
        snapshot = Snapshot.read(document.item, document)
        position = classify(snapshot)
        if position.is_finished:
            break
        if apply_status_of(snapshot) is ApplyStatus.UNCONFIRMED and run.apply.started is not None:
            yield "an apply passed for unconfirmed"
        with suppress(Refused):
            if dice.random() < 0.02:
                dice.choice([simulator.cancel, simulator.discard])(run)
            elif position.may_confirm and not confirmed:
                simulator.confirm(run)
                confirmed = True
            elif position.needs_attention:
                simulator.override(run)
        deadline += gap if position.may_confirm or position.needs_attention else 0
        deadline = min(deadline, run.created + 5 * PATIENCE)
    else:
        if not run.is_final:
            yield "endless wait"
        return
    yield run.status
    if any(refused.early for refused in simulator.refused_confirms):
        yield "early confirm"
    if position.succeeded and not (run.applied or run.plan_only or not run.diff.has_changes):
        yield "false success"
    if not run.is_final or (apply_status_of(snapshot) is ApplyStatus.NOT_APPLIED) != (run.apply.started is None):
        yield "wrong apply status"


def drive(runs, classify):
    return Counter(finding for seed in range(runs) for finding in drive_one(seed, classify))


@pytest.mark.extended
def test_no_early_confirm_no_false_success_no_endless_wait():
    findings = drive(10_000, locate)
    endings = {"applied", "planned_and_finished", "errored", "discarded", "canceled", "policy_soft_failed"}
    assert findings.keys() == endings and findings.total() == 10_000, findings


def test_confirming_on_status_names_is_caught():
    findings = drive(300, lambda run: replace(locate(run), may_confirm=run.status in RESTING_OR_PASSING))
    assert findings["early confirm"] and findings["endless wait"]


def test_taking_any_end_for_success_is_caught():
    assert drive(100, lambda run: replace(locate(run), succeeded=True))["false success"]
