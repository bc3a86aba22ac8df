"""A server that keeps no run's message and names no triggering run, as OTF."""

import asyncio
import time
from contextlib import suppress

import pytest

from planwave.cleanup.stuck_runs import Liveness
from planwave.cleanup.sweep import Cleanup
from planwave.errors import RunEnded
from planwave.fleet_file.home import Home
from planwave.model.backend import ApplyStatus, StopLevel
from planwave.options import CleanupOptions
from planwave.rollout.stopping.stop import Stop
from planwave.simulator import Fault, Script
from planwave.vocabulary import Confirmer, Operation
from tests.planwave.hcp.harness import cancelled, opened, quick_otf, scene_with
from tests.support.rollouts import Person, Rollout
from tests.support.waiting import eventually


@pytest.fixture
async def scene(tmp_path):
    async with scene_with(quick_otf(), tmp_path) as scene:
        yield scene


async def after_a_crash(scene, **fields):
    """The run was asked for a while ago, and its id was never recorded."""
    crashed = await scene.run(**fields)
    await scene.backend.create(crashed)
    run = scene.run_in(crashed.workspace, **fields)
    run.remember(create_sent_at=time.time() - 5)
    return run


async def test_it_is_noticed_once(scene):
    runs = [scene.run_in(await scene.add(name)) for name in ("a", "b")]
    for run in runs:
        await scene.apply(run)
    assert [run.log.count("does not keep a run's message") for run in runs] == [1, 0]


@pytest.mark.parametrize("message_limit", [None, 50])
async def test_a_lost_create_is_not_repeated(scene, message_limit):
    scene.simulator.settings.message_limit = message_limit
    scene.simulator.settings.stores_messages = message_limit is not None
    workspace = await scene.add(script=Script(converges=False))
    scene.simulator.inject(Fault("POST", "runs", 504, after_effect=True))
    rollout = await Rollout(scene.folder, scene.backend, [workspace], retries=2, queue_timeout=2).run()
    (run,) = scene.simulator.runs()
    assert rollout.outcomes == {"app": "failed"} and run.id in rollout.row("app").reason and run.actions == []


@pytest.mark.parametrize("source", ["tfe-api", "tfe-ui"])
async def test_a_colleagues_run_is_not_taken_for_the_lost_one(scene, source):
    run = await scene.run()
    theirs = scene.simulator.queue_run("app")
    theirs.source = source
    scene.simulator.inject(Fault("POST", "runs", 502))
    with suppress(RunEnded):
        await scene.backend.create(run)
    assert (run.run_id is not None) == (source == "tfe-ui")
    assert await scene.stopped(run, StopLevel.KILL) is ApplyStatus.NOT_APPLIED
    assert run.run_id != theirs.id and theirs.actions == []


async def test_a_create_that_left_no_run_is_sent_again(scene):
    scene.simulator.inject(Fault("POST", "runs", 502))
    await scene.apply(await scene.run())
    assert [run.status for run in scene.simulator.runs()] == ["applied"]


async def test_a_resumed_rollout_does_not_ask_again_in_its_next_attempt(scene):
    run = await after_a_crash(scene)
    async with opened(scene.simulator) as backend:
        assert await backend.stop(run, StopLevel.DISCARD) is ApplyStatus.NOT_APPLIED
        with pytest.raises(RunEnded, match="kept no marker"):
            await backend.create(scene.run_in(run.workspace, attempt=2))
    assert scene.simulator.run("app").id in run.log and len(scene.simulator.runs()) == 1 and not scene.actions()


async def test_a_lost_run_that_applies_itself_is_not_called_unapplied(scene):
    run = await after_a_crash(scene, confirmer=Confirmer.SERVICE)
    await scene.reaches("applied")
    assert await scene.backend.stop(run, StopLevel.DISCARD) is ApplyStatus.UNKNOWN


async def test_without_a_journal_no_run_is_added_to_an_unfinished_one(scene):
    earlier = await scene.run()
    await scene.backend.create(earlier)
    with pytest.raises(RunEnded, match=earlier.run_id):
        await scene.backend.create(scene.run_in(earlier.workspace, may_exist=True))
    assert len(scene.simulator.runs()) == 1 and not scene.actions()


async def test_a_triggered_run_is_named_and_neither_adopted_nor_ended(scene):
    upstream = scene.run_in(await scene.add("network"))
    app = await scene.add(triggered_by=["network"])
    await scene.apply(upstream)
    triggered = scene.simulator.run("app")
    run = scene.run_in(app, upstream_runs=frozenset({upstream.run_id}))
    applying = asyncio.create_task(scene.apply(run))
    await eventually(lambda: run.needs_attention)
    assert f"A run trigger queued {triggered.id}" in run.log and triggered.id in run.waiting_for
    scene.simulator.discard(triggered)
    await applying
    assert triggered.actions == [] and scene.simulator.applies("app") == 1


async def test_a_destroy_warns_of_a_triggered_run_that_it_cannot_end(scene):
    network = scene.run_in(await scene.add("network", applied=True), Operation.DESTROY)
    await scene.apply(scene.run_in(await scene.add(applied=True, triggered_by=["network"]), Operation.DESTROY))
    await scene.apply(network)
    assert "build a destroyed workspace again" in network.log and not scene.actions()


async def test_cleanup_knows_our_runs_from_the_records(scene):
    async def nothing_known(_):
        return Liveness.UNKNOWN

    async def found(**options):
        backends, flags = {workspace.backend: scene.backend}, CleanupOptions(older_than=0, **options)
        cleanup = Cleanup(
            Home(scene.folder), backends, flags, in_scope=lambda _: True, liveness_elsewhere=nothing_known
        )
        await cleanup.find()
        return cleanup

    workspace, _ = await scene.add(), await scene.add("other")
    theirs = scene.simulator.queue_run("other")
    person = Person(lambda _: asyncio.Event().wait())
    rolling = Rollout(scene.folder, scene.backend, [workspace], person=person).start()
    await eventually(lambda: person.questions)
    spared = (await found(any_source=True)).report.spared
    assert [(row.workspace, row.reason) for row in spared] == [("app", "its rollout is still running")]

    await cancelled(rolling)
    cleanup = await found()
    await cleanup.end(Stop())
    assert scene.simulator.status("app") == "discarded" and theirs.actions == []
    assert "has no message" in cleanup.report.spared[0].reason
