"""Exactly one run for each attempt, whatever is lost on the way."""

import asyncio
import time
from dataclasses import replace

import pytest

from planwave.errors import RunEnded, TransientError
from planwave.model.backend import ApplyStatus, StopLevel
from planwave.simulator import Fault, Script
from planwave.vocabulary import Confirmer, Operation, Phase
from tests.planwave.hcp.harness import cancelled, opened, quick_otf
from tests.support.waiting import eventually


def otf_with_messages():
    """Its lists and filters are what matters here. test_without_markers.py has the rest."""
    return replace(quick_otf(), stores_messages=True)


@pytest.mark.parametrize("operation", [Operation.APPLY, Operation.PLAN])
@pytest.mark.parametrize(("status", "after_effect"), [(502, True), (None, True), (502, False), (429, False)])
async def test_a_create_that_fails_gives_one_run(scene, operation, status, after_effect):
    scene.simulator.inject(Fault("POST", "runs", status, after_effect=after_effect))
    run = await scene.run(operation=operation)
    await scene.backend.create(run)
    assert [each.id for each in scene.simulator.runs()] == [run.run_id]


@pytest.mark.parametrize("scene", [{"search_lag": 60}, otf_with_messages], indirect=True)
async def test_a_lost_run_is_found_behind_another(scene):
    run = await scene.run()
    scene.simulator.queue_run("app")
    scene.simulator.inject(Fault("POST", "runs", 504, after_effect=True))
    await scene.backend.create(run)
    assert len(scene.simulator.runs()) == 2 and run.run_id == scene.simulator.run("app").id


async def test_a_server_that_never_creates_is_a_passing_fault(scene):
    scene.simulator.inject(Fault("POST", "runs", 502, times=None))
    run = await scene.run()
    with pytest.raises(TransientError, match="502"):
        await scene.backend.create(run)
    assert await scene.backend.stop(run, StopLevel.DISCARD) is ApplyStatus.NOT_APPLIED


@pytest.mark.parametrize("then", ["resume", "stop"])
async def test_a_crash_before_the_id_is_recorded(scene, then):
    crashed = await scene.run()
    await scene.backend.create(crashed)
    run = scene.run_in(crashed.workspace)
    run.notes = crashed.notes
    await (scene.apply(run) if then == "resume" else scene.stopped(run, StopLevel.DISCARD))
    assert [(each.id, each.is_final) for each in scene.simulator.runs()] == [(run.run_id, True)]


async def test_a_crash_before_the_request_goes_out(scene):
    run = await scene.run()
    run.remember(create_sent_at=time.time())
    await scene.backend.create(run)
    assert len(scene.simulator.runs()) == 1


async def test_a_request_that_arrives_very_late_is_discarded(scene):
    late = await scene.run()
    run = scene.run_in(late.workspace)
    await scene.plan(late)
    await scene.apply(run)
    assert [each.status for each in scene.simulator.runs()] == ["discarded", "applied"]


async def test_a_step_cancelled_in_mid_request_leaves_its_run_to_stop(scene):
    scene.simulator.inject(Fault("POST", "runs", None, after_effect=True, delay=0.3))
    run = await scene.run()
    creating = asyncio.create_task(scene.backend.create(run))
    await eventually(scene.simulator.runs)
    await cancelled(creating)
    assert await scene.stopped(run, StopLevel.DISCARD) is ApplyStatus.NOT_APPLIED
    assert scene.simulator.status("app") in ("discarded", "canceled")


async def test_a_cancelled_step_sends_nothing_more(scene):
    fault = scene.simulator.inject(Fault("POST", "runs", 429, reset=0.5))
    run = await scene.run()
    creating = asyncio.create_task(scene.backend.create(run))
    await eventually(lambda: fault.hits)
    await cancelled(creating)
    assert await scene.stopped(run, StopLevel.DISCARD) is ApplyStatus.NOT_APPLIED
    assert not scene.simulator.runs()


@pytest.mark.parametrize("operation", [Operation.APPLY, Operation.PLAN])
@pytest.mark.parametrize(
    "scene", [{}, {"search_matches": "word"}, {"search_lag": 60}, otf_with_messages], indirect=True
)
async def test_without_a_journal_the_newest_attempt_is_adopted(scene, operation):
    if operation is Operation.PLAN and scene.simulator.settings.search_lag:
        scene.simulator.settings.search_lag = 0  # a plan-only run that is missed is only planned again
    workspace, untouched = await scene.add(script=Script(fail_plans=1)), await scene.add("other")
    await scene.ending(scene.run_in(workspace, operation))
    second = scene.run_in(workspace, operation, attempt=2)
    await (scene.apply(second) if operation.applies else scene.plan(second))
    await scene.backend.create(scene.run_in(untouched, Operation.PLAN, rollout_id="another"))
    runs = [scene.run_in(each, operation, may_exist=True) for each in (workspace, untouched)]
    async with opened(scene.simulator) as backend:
        await asyncio.gather(*map(backend.create, runs))
        assert (await backend.await_plan(runs[0])).confirmed_elsewhere == operation.applies
    assert runs[0].run_id == second.run_id and len(scene.simulator.runs()) == 4
    assert len(scene.requests("GET", "organizations/acme/runs")) == 1
    assert bool(scene.requests("GET", "workspaces/.*/runs")) == scene.simulator.settings.ignores_filters


async def test_a_configuration_that_is_being_processed_is_waited_for(scene):
    run = scene.run_in(await scene.add(configuration="processing"))
    creating = asyncio.create_task(scene.backend.create(run))
    await eventually(lambda: run.waiting_for)
    assert run.phase is Phase.QUEUED and "configuration" in run.waiting_for
    scene.simulator.finish_configuration("app")
    await creating
    assert len(scene.simulator.runs()) == 1


async def test_a_workspace_that_never_had_a_configuration(scene):
    workspace = await scene.add(configuration="missing")
    ending = await scene.ending(scene.run_in(workspace))
    assert "no configuration" in ending.reason and not ending.retryable
    destroy = scene.run_in(workspace, Operation.DESTROY)
    assert not (await scene.apply(destroy)).has_changes
    assert await scene.backend.stop(destroy, StopLevel.DISCARD) is ApplyStatus.NOT_APPLIED


async def test_resources_without_a_configuration_are_not_called_destroyed(scene):
    workspace = await scene.add(configuration="missing", applied=True)
    assert "has resources" in (await scene.ending(scene.run_in(workspace, Operation.DESTROY))).reason


@pytest.mark.parametrize("scene", [{"message_limit": 40}], indirect=True)
async def test_a_marker_that_the_server_cuts_off_is_reported(scene):
    run = await scene.run()
    await scene.backend.create(run)
    assert "Shorten --message" in run.log


async def test_a_run_that_would_apply_itself_is_never_asked_for_twice(scene):
    scene.simulator.inject(Fault("POST", "runs", 502))
    with pytest.raises(RunEnded, match="not asked for again") as ended:
        await scene.backend.create(await scene.run(confirmer=Confirmer.SERVICE))
    assert not ended.value.retryable
    assert len(scene.requests("POST", "runs")) == 1
