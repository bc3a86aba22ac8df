"""A run that names no configuration gets the workspace's default code."""

import pytest

from planwave.simulator import Script
from planwave.vocabulary import Operation
from tests.planwave.hcp.harness import quick_otf
from tests.support.rollouts import Rollout


@pytest.mark.parametrize("scene", [{}, quick_otf], indirect=True)
async def test_rows_have_their_commits_and_one_that_no_canary_ran_is_held(scene):
    code = {"canary": ("infra", "aaa"), "same": ("infra", "aaa"), "stale": ("infra", "bbb"), "other": ("dns", "ccc")}
    fleet = [await scene.add(name, repository=f"acme/{repository}") for name, (repository, _) in code.items()]
    for name, (_, commit) in code.items():
        scene.simulator.set_commit(name, commit)

    rollout = await Rollout(scene.folder, scene.backend, fleet, waves="1,100%", max_failures=1).run()

    assert {name: rollout.row(name).commit for name in code} == {name: commit for name, (_, commit) in code.items()}
    assert rollout.outcomes == {"canary": "applied", "same": "applied", "stale": "held", "other": "applied"}
    assert rollout.row("stale").reason.startswith("it would run commit bbb, and its canary canary ran aaa")
    assert scene.simulator.applies("stale") == 0
    assert not scene.requests("GET", ".*(configuration-versions|ingress).*")


@pytest.mark.parametrize("scene", [{"rejected_includes": ("configuration_version.ingress_attributes",)}], indirect=True)
async def test_a_server_that_will_not_include_the_commit_still_includes_the_rest(scene):
    await scene.apply(await scene.run())
    reads = scene.requests("GET", "runs/[^/]+")
    assert [each.status for each in reads].count(400) == 1
    assert reads[-1].query["include"] == "plan,apply,cost_estimate"


@pytest.mark.parametrize("scene", [quick_otf], indirect=True)
@pytest.mark.parametrize("flags", [{}, {"no_wait": True, "allow_deletes": True}])
async def test_a_colleagues_speculative_upload_is_never_applied_nor_taken_for_no_changes(scene, flags):
    fleet = [await scene.add("changed"), await scene.add("unchanged", Script(), applied=True)]
    for workspace in fleet:
        scene.simulator.upload(workspace.name, {"main.tf": "# only tried out"}, speculative=True)

    rollout = await Rollout(scene.folder, scene.backend, fleet, **flags).run()

    assert rollout.outcomes == {"changed": "failed", "unchanged": "failed"}
    assert "somebody's speculative upload" in rollout.row("changed").reason
    assert [run.plan_only for run in scene.simulator.runs()] == [True, True]


@pytest.mark.parametrize("scene", [quick_otf], indirect=True)
async def test_a_plan_of_a_colleagues_speculative_upload_says_so(scene):
    run = await scene.run(operation=Operation.PLAN)
    scene.simulator.upload("app", {"main.tf": "# only tried out"}, speculative=True)
    await scene.plan(run)
    assert run.log.count("This plan is of somebody's speculative upload") == 1
