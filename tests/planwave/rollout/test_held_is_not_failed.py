"""A plan that is frozen, declined or unreviewed costs no soak, and is not told as a failure."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from planwave.errors import RunEnded
from planwave.record.fleetwide.freezes import WHOLE_FLEET, FreezeNotice
from planwave.report.facts.advice import Place, steps_for
from planwave.report.facts.summary import describe_status, summarize
from planwave.ui import Answer
from tests.support.rollouts import Person, Rollout, workspace
from tests.support.scripted import Script, ScriptedBackend, plan_of
from tests.support.versioned import VersionedBackend

DEV, PROD = workspace("dev"), workspace("prod")


def frozen_behind_a_soak(folder, soak, seconds=None):
    site, now = VersionedBackend(folder, [DEV, PROD]), datetime.now(UTC)
    site.gate = site.gate.model_copy(update={"soak": soak})
    rollout = site.rollout(waves=[{"select": ["dev"]}, {"select": ["prod"]}])
    until = seconds and now + timedelta(seconds=seconds)
    rollout.config.freezes.add(FreezeNotice(reason="an incident", by="ana", at=now, until=until), [PROD], None)
    return site, rollout


@pytest.mark.parametrize("seconds", [None, 7200])
async def test_a_frozen_wave_is_held_without_waiting_for_the_soak(tmp_path, seconds):
    _, rollout = frozen_behind_a_soak(tmp_path, 3600, seconds)
    await asyncio.wait_for(rollout.run(), 30)
    assert rollout.outcomes == {"dev": "applied", "prod": "held"}
    assert "frozen by ana" in rollout.row("prod").reason


async def test_a_freeze_that_is_lifted_meanwhile_skips_no_soak_or_check(tmp_path):
    site, rollout = frozen_behind_a_soak(tmp_path, 1)
    site.on_event = lambda name, event: name == "prod" and rollout.config.freezes.end([PROD], WHOLE_FLEET)
    await rollout.run()
    assert (rollout.outcomes, site.passed()) == ({"dev": "applied", "prod": "applied"}, [{"dev": "v1"}])


@pytest.mark.parametrize(("error", "title"), [(None, "Apply left plans out"), (RunEnded("no"), "Apply failed")])
async def test_a_declined_plan_alone_is_no_failure(tmp_path, error, title):
    person = Person(*[lambda question: Answer(frozenset(row.name for row in question.rows) - {"prod"})] * 2)
    backend = ScriptedBackend(dev=Script(apply_error=error))
    rollout = await Rollout(tmp_path, backend, [DEV, PROD], person=person, retries=0).run()
    assert (rollout.outcomes["prod"], describe_status(rollout.report)) == ("held", title)


async def test_the_reader_of_an_unreviewed_new_output_waits_for_it(tmp_path):
    (reviews := tmp_path / "reviews").mkdir()
    backend = ScriptedBackend(
        network=Script(plan_of(("create", "thing.main"), ("create", "output.vpc_id"))),
        app=Script(plan_error=RunEnded("Unable to find remote state")),
    )
    fleet = [workspace("network"), workspace("app", "network")]
    rollout = await Rollout(tmp_path, backend, fleet, approve_from=reviews, retries=0).run()
    assert rollout.outcomes == {"network": "held", "app": "skipped"}
    assert describe_status(rollout.report) == "Apply awaits review"


async def test_a_rollout_that_only_ran_a_check_is_titled_by_it(tmp_path):
    site = VersionedBackend(tmp_path, [DEV, PROD])
    site.set_outage(True)
    rollout = await site.rollout(waves=[{"select": ["dev"]}, {"select": ["prod"]}]).run()
    rollout.report.workspaces = []
    assert summarize(rollout.report).title.startswith("Check failed: 1 workspace")
    assert [step.verb for step in steps_for(rollout.report, Place.TERMINAL)] == ["promote"]
