"""Rollouts over a graph of HCP workspaces, against the simulator."""

from dataclasses import replace

import pytest

from planwave.simulator import Output, Script
from planwave.workspace import Edge, Origin
from tests.planwave.hcp.harness import quick, scene_with
from tests.support.rollouts import Rollout, workspace


@pytest.fixture
async def scene(tmp_path):
    async with scene_with(quick(), tmp_path) as scene:
        yield scene


def wired(found, **wiring):
    like = workspace(found.name, **wiring)
    return replace(found, inputs=like.inputs, edges=like.edges)


async def roll_out(scene, *fleet, **flags):
    return await Rollout(scene.folder, scene.backend, fleet, **flags).run()


async def test_outputs_that_are_still_being_processed_are_waited_for(scene):
    scene.simulator.settings.outputs_delay = 1.0
    network = await scene.add("network", Script(outputs={"vpc_id": "vpc-1"}))
    app = wired(await scene.add("app"), inputs={"vpc_id": "network.vpc_id"})

    rollout = await roll_out(scene, network, app, retries=0)

    assert rollout.outcomes == {"network": "applied", "app": "applied"}
    assert rollout.row("network").outputs == {"vpc_id": "vpc-1"}
    assert scene.simulator.run("app").variables == {"vpc_id": '"vpc-1"'}


@pytest.mark.parametrize("auto_apply", [False, True])
async def test_a_run_that_our_apply_triggered_is_adopted_and_applied_once(scene, auto_apply):
    network = await scene.add("network")
    app = await scene.add("app", triggered_by=["network"], auto_apply_run_trigger=auto_apply)

    rollout = await roll_out(scene, network, wired(app, edges=[Edge("network", Origin.RUN_TRIGGER)]), concurrency=1)

    assert rollout.outcomes == {"network": "applied", "app": "applied"}
    (run,) = scene.simulator.runs("app")
    assert run.triggered_by and run.id == rollout.row("app").run_id
    assert scene.simulator.applies("app") == 1


async def test_a_plan_takes_a_known_new_output_and_defers_on_any_other(scene):
    outputs = {"name": "main", "vpc_id": Output("vpc-1", unknown=True)}
    fleet = [
        await scene.add("network", Script(outputs=outputs)),
        wired(await scene.add("named"), inputs={"name": "network.name"}),
        wired(await scene.add("app"), inputs={"vpc_id": "network.vpc_id"}),
        wired(await scene.add("reader"), edges=[Edge("network", Origin.TFE_OUTPUTS, frozenset({"name"}))]),
        wired(await scene.add("dns"), inputs={"url": "app.url"}),
    ]

    rollout = await roll_out(scene, *fleet, operation="plan")

    assert {row.name: (row.outcome, row.reason) for row in rollout.report.workspaces} == {
        "network": ("planned", None),
        "named": ("planned", None),
        "app": ("deferred", "waits on network.vpc_id; no preview: its code runs on HCP Terraform"),
        "reader": ("deferred", "waits on network.name; no preview: its code runs on HCP Terraform"),
        "dns": ("deferred", "waits on app.url; no preview: its code runs on HCP Terraform"),
    }
    assert scene.simulator.run("named").variables == {"name": '"main"'}
    assert len(scene.simulator.runs()) == 2


async def test_no_wait_reports_no_start_where_there_is_nothing_to_destroy(scene):
    fleet = [await scene.add("bare", configuration="missing"), await scene.add("app", applied=True)]

    rollout = await roll_out(scene, *fleet, operation="destroy", no_wait=True, allow_deletes=True)

    assert rollout.outcomes == {"bare": "no_changes", "app": "started"}
    assert scene.simulator.runs("bare") == []
