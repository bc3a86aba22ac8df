"""Runs that our applies queue downstream."""

import asyncio
from dataclasses import replace

import pytest

from planwave.simulator import Script
from planwave.vocabulary import Operation
from tests.planwave.hcp.harness import cancelled, opened
from tests.support.waiting import eventually


async def applied(scene, *workspaces):
    runs = [scene.run_in(workspace) for workspace in workspaces]
    for run in runs:
        await scene.apply(run)
    return frozenset(run.run_id for run in runs)


@pytest.mark.parametrize("auto_apply", [False, True])
async def test_an_equivalent_triggered_run_is_adopted(scene, auto_apply):
    network = await scene.add("network")
    app = await scene.add(triggered_by=["network"], auto_apply_run_trigger=auto_apply)
    assert await scene.backend.catalog.trigger_sources([network, app]) == {"network": [], "app": ["network"]}
    run = scene.run_in(app, upstream_runs=await applied(scene, network))
    plan = await scene.apply(run)
    assert [(each.id, each.status) for each in scene.simulator.runs("app")] == [(run.run_id, "applied")]
    assert plan.confirmed_elsewhere == auto_apply and not scene.requests("GET", ".*/runs")


async def test_a_new_process_recognises_it_too(scene):
    network, app = await scene.add("network"), await scene.add(triggered_by=["network"])
    run = scene.run_in(app, upstream_runs=await applied(scene, network))
    async with opened(scene.simulator) as backend:
        await backend.create(run)
    assert [each.id for each in scene.simulator.runs("app")] == [run.run_id]


@pytest.mark.parametrize("difference", ["vars", "target", "two triggers", "another upstream", "destroy"])
async def test_any_other_is_ended_so_that_there_is_one_apply(scene, difference):
    sources = ["network", "dns"][: 2 if difference == "two triggers" else 1]
    upstreams = [await scene.add(name) for name in sources]
    app = await scene.add(triggered_by=sources, applied=difference == "destroy", script=Script(converges=False))
    ours = await applied(scene, *upstreams)
    run = scene.run_in(
        replace(app, vars={"size": 2} if difference == "vars" else {}),
        Operation.DESTROY if difference == "destroy" else Operation.APPLY,
        targets=("terraform_data.main",) if difference == "target" else (),
        upstream_runs=ours | ({"a-local-apply"} if difference == "another upstream" else set()),
    )
    await scene.apply(run)
    assert all(each.is_final for each in scene.simulator.runs())
    assert scene.simulator.applies("app") == 1 and scene.simulator.run(run.run_id).source == "tfe-api"


async def test_a_triggered_run_that_appears_after_ours_is_ended(scene):
    network, app = await scene.add("network"), await scene.add()
    scene.simulator.workspace("app").upstream.append(scene.simulator.workspace("network"))
    run = scene.run_in(app, upstream_runs=await applied(scene, network))
    await scene.backend.create(run)
    late = scene.simulator.queue_run("app")
    late.triggered_by = scene.simulator.run("network")
    await scene.apply(run)
    assert late.status == "canceled" and scene.simulator.applies("app") == 1


async def test_a_destroy_does_not_bring_back_what_was_destroyed_before_it(scene):
    network = await scene.add("network", applied=True)
    app = await scene.add(applied=True, triggered_by=["network"])
    await scene.add("unselected", triggered_by=["network"])
    await scene.apply(scene.run_in(app, Operation.DESTROY))
    scene.simulator.set_script("app", Script(hang="plan"))
    await scene.apply(scene.run_in(network, Operation.DESTROY))
    await scene.reaches("canceled")
    assert scene.simulator.applies("app") == 1 and scene.actions("unselected") == []


async def test_somebody_elses_triggered_run_is_only_named(scene):
    await scene.add("network")
    run = scene.run_in(await scene.add(triggered_by=["network"]))
    scene.simulator.queue_run("network", auto_apply=True)
    await scene.reaches("planned")
    theirs = scene.simulator.run("app")
    applying = asyncio.create_task(scene.apply(run))
    await eventually(lambda: "run trigger" in (run.waiting_for or ""))
    await cancelled(applying)
    assert theirs.id in run.waiting_for and theirs.actions == []
