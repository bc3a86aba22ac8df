"""Ending runs, and finding those that were left behind."""

import asyncio
from dataclasses import replace

import pytest

from planwave.errors import TransientError
from planwave.model.backend import ApplyStatus, StopLevel
from planwave.simulator import Fault, Script
from planwave.vocabulary import Confirmer, Operation, Phase
from tests.planwave.hcp.harness import opened, quick_otf


async def applying(scene, script):
    run = await scene.run(script)
    await scene.plan(run)
    await scene.backend.confirm(run)
    return run


@pytest.mark.parametrize(
    ("scene", "script", "status", "action"),
    [
        ({}, None, "pending", "cancel"),
        ({"pending_allows": "discard"}, None, "pending", "discard"),
        ({"slots": 0}, None, "plan_queued", "cancel"),
        ({}, Script(hang="plan"), "planning", "cancel"),
        ({"action_delay": 0.2}, None, "planned", "discard"),
        (quick_otf, None, "planned", "discard"),
        ({}, Script(policy="soft"), "policy_override", "discard"),
        ({}, Script(unknown_status="new", unknown_is="stuck"), "new", "cancel"),
    ],
    indirect=["scene"],
)
async def test_an_unconfirmed_run_is_ended_by_one_action(scene, script, status, action):
    run = await scene.run(script)
    if status == "pending":
        scene.simulator.lock("app")
    await scene.backend.create(run)
    await scene.reaches(status)
    assert await scene.backend.stop(run, StopLevel.LOOK) is ApplyStatus.UNCONFIRMED and scene.actions() == []
    assert await scene.stopped(run, StopLevel.DISCARD) is ApplyStatus.NOT_APPLIED
    assert scene.actions() == [action]


@pytest.mark.parametrize("scene", [{"action_delay": 0.3}], indirect=True)
async def test_discard_spares_a_confirmed_run_even_before_that_shows(scene):
    run = await applying(scene, Script())
    assert await scene.backend.stop(run, StopLevel.DISCARD) in (ApplyStatus.APPLYING, ApplyStatus.APPLIED)
    assert await scene.stopped(run, StopLevel.DISCARD) is ApplyStatus.APPLIED
    assert scene.actions() == ["apply"]


async def test_the_gate_after_confirmation_ends_with_nothing_applied(scene):
    run = await applying(scene, Script(tasks={"pre_apply": "soft"}))
    await scene.reaches("pre_apply_awaiting_decision")
    assert await scene.stopped(run, StopLevel.DISCARD) is ApplyStatus.NOT_APPLIED


async def test_an_apply_cancelled_in_the_queue_changed_nothing(scene):
    run = await scene.run()
    await scene.plan(run)
    scene.simulator.settings.slots = 0
    await scene.backend.confirm(run)
    await scene.reaches("apply_queued")
    assert await scene.stopped(run, StopLevel.INTERRUPT) is ApplyStatus.NOT_APPLIED


async def test_another_process_interrupts_an_apply_and_logs_its_last_lines_once(scene):
    run = await applying(scene, Script(hang="apply", plan_log=["planned it"], apply_log=["halfway"]))
    await scene.reaches("applying")
    run.workspace = replace(run.workspace, spec=None)
    async with opened(scene.simulator) as scene.backend:
        assert await scene.stopped(run, StopLevel.INTERRUPT) is ApplyStatus.PARTLY_APPLIED
        await scene.backend.stop(run, StopLevel.INTERRUPT)
    assert scene.actions() == ["apply", "cancel"]
    assert run.log.count("planned it") == run.log.count("halfway") == 1


@pytest.mark.parametrize(
    "scene",
    [{"force_cancel_cool_off": 0.2, "force_cancel_status": s} for s in ("canceled", "force_canceled")],
    indirect=True,
)
async def test_force_cancel_takes_kill_and_leaves_the_end_unknown(scene):
    run = await applying(scene, Script(hang="apply", ignores_cancel=True))
    await scene.reaches("applying")
    while not scene.simulator.snapshot("app")["data"]["attributes"]["actions"]["is-force-cancelable"]:
        await scene.backend.stop(run, StopLevel.INTERRUPT)
    assert await scene.backend.stop(run, StopLevel.INTERRUPT) is ApplyStatus.APPLYING
    assert await scene.stopped(run, StopLevel.KILL) is ApplyStatus.UNKNOWN
    assert scene.actions() == ["apply", "cancel", "force-cancel"]


async def test_a_run_that_cannot_be_seen_has_no_made_up_fate(scene):
    run = await applying(scene, Script(hang="apply"))
    scene.simulator.inject(Fault("GET", "runs/[^/]+", 401))
    with pytest.raises(TransientError):
        await scene.backend.stop(run, StopLevel.LOOK)
    scene.simulator.inject(Fault("GET", "runs/[^/]+", 404))
    assert await scene.backend.stop(run, StopLevel.LOOK) is ApplyStatus.UNKNOWN


async def test_a_token_that_may_not_discard_says_so_once(scene):
    run = scene.run_in(await scene.add(access="plan"), confirmer=Confirmer.MANUAL)
    await scene.plan(run)
    assert [await scene.backend.stop(run, StopLevel.DISCARD) for _ in range(2)] == [ApplyStatus.UNCONFIRMED] * 2
    assert run.log.count("may not discard") == 1


async def test_stop_makes_one_read_and_one_action(scene):
    runs = [scene.run_in(await scene.add(f"app{number}")) for number in range(5)]
    await asyncio.gather(*map(scene.plan, runs))
    before = len(scene.simulator.requests)
    for run in runs:
        await scene.backend.stop(run, StopLevel.DISCARD)
        await scene.reaches("discarded", run.workspace.name)
        assert await scene.backend.stop(run, StopLevel.DISCARD) is ApplyStatus.NOT_APPLIED
    sent = [each for each in scene.simulator.requests[before:] if each.path.startswith(("runs", "plans", "applies"))]
    assert len(sent) == 3 * len(runs)


@pytest.mark.parametrize(
    "scene", [{}, {"org_list_shows_plan_only": True, "org_list_newest_first": False}, quick_otf], indirect=True
)
async def test_unfinished_runs_come_with_owner_marker_and_what_they_block(scene):
    await scene.apply(scene.run_in(await scene.add("done")))
    ours = await scene.run([Script(), Script(), Script(), Script(hang="plan")])
    await scene.plan(ours)
    waiting = [scene.simulator.queue_run("app", by="dana") for _ in range(2)]
    speculative = scene.run_in(ours.workspace, Operation.PLAN, attempt=2)
    await scene.backend.create(speculative)
    for age, run_id in enumerate([waiting[1].id, waiting[0].id, ours.run_id]):
        scene.simulator.backdate(run_id, age + 1)
    found = await scene.backend.unfinished_runs()
    assert [(run.run_id, run.owner, run.blocks) for run in found] == [
        (ours.run_id, "operator", (waiting[0].id, waiting[1].id)),
        (waiting[0].id, "dana", (waiting[1].id,)),
        (waiting[1].id, "dana", ()),
        (speculative.run_id, "operator", ()),
    ]
    assert (found[0].workspace, found[0].phase, found[0].url) == (ours.workspace, Phase.AWAITING_APPROVAL, ours.url)
    kept = ours.request.rollout_id if scene.simulator.settings.stores_messages else None
    assert [run.marker and run.marker.rollout_id for run in found[:2]] == [kept, None]


async def test_a_blocker_older_than_the_list_reaches_is_found(scene):
    await scene.add()
    ancient = scene.simulator.queue_run("app")
    scene.simulator.backdate(ancient, 2 * 365 * 86400)
    behind = scene.simulator.queue_run("app")
    assert [run.run_id for run in await scene.backend.unfinished_runs()] == [ancient.id, behind.id]
