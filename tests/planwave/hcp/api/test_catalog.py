"""Selection, and the checks before any run."""

import pytest

from planwave.errors import BadInput
from planwave.model.catalog import Query
from planwave.options import Options
from planwave.vocabulary import Operation
from tests.planwave.hcp.harness import opened, quick_otf


def populate(simulator):
    simulator.add_workspace("app-eu", tags=["prod", "region=eu"], project="Apps")
    simulator.add_workspace("app-us", tags=["prod", "region=us"], project="Apps")
    simulator.add_workspace("app-eu-lab", tags=["region=eu"])
    simulator.add_workspace("dns", tags=["prod"])
    simulator.add_workspace("ws-tools")
    simulator.tag_project("Apps", {"team": "web"})


@pytest.mark.parametrize(
    "scene", [{"max_page_size": 2}, {"ignores_filters": True, "drops_includes": True}], indirect=True
)
async def test_exactly_the_matches_whatever_the_server_filters(scene):
    populate(scene.simulator)
    for query, expected in [
        (Query(names=("app-eu", "absent", "../dns", "..")), "app-eu"),
        (Query(names=(scene.simulator.workspace("dns").id, "ws-tools", "dns")), "dns ws-tools"),
        (Query(names=("app-*",), exclude=("*-lab",)), "app-eu app-us"),
        (Query(project="Apps", tags=("region=us",)), "app-us"),
        (Query(names=("app-?u", "d*")), "app-eu dns"),
        (Query(tags=("prod", "region=eu")), "app-eu"),
        (Query(tags=("team=web",)), "app-eu app-us"),
        (Query(), "app-eu app-eu-lab app-us dns ws-tools"),
    ]:
        assert [workspace.name for workspace in await scene.backend.catalog.find(query)] == expected.split(), query
    with pytest.raises(BadInput, match=r"no project 'apps'.*Apps"):
        await scene.backend.catalog.find(Query(project="apps"))


async def test_a_workspace_carries_its_identity_project_and_tags(scene):
    workspace = await scene.add(tags=["prod", "region=eu"], project="Apps")
    host, key = scene.simulator.address.removeprefix("http://"), scene.simulator.workspace("app").id
    assert (workspace.backend, workspace.identity, workspace.spec.project) == ("hcp", f"hcp:{host}/{key}", "Apps")
    assert workspace.tags == ("prod", "region=eu")


@pytest.mark.parametrize("scene", [quick_otf], indirect=True)
async def test_a_selector_that_cannot_be_checked_is_refused(scene):
    populate(scene.simulator)
    assert len(await scene.backend.catalog.find(Query(tags=("prod",)))) == 3
    for query in (Query(project="Apps"), Query(tags=("region=eu",))):
        with pytest.raises(BadInput, match="Select by name"):
            await scene.backend.catalog.find(query)


async def test_many_names_cost_one_listing(scene):
    for number in range(60):
        scene.simulator.add_workspace(f"app{number}")
    for number in range(60):
        assert len(await scene.backend.catalog.find(Query(names=(f"app{number}",)))) == 1
    assert len(scene.requests("GET", "organizations/.*")) <= 22


async def test_preflight_reports_every_problem_at_once(scene):
    workspaces = [
        await scene.add("fine"),
        await scene.add("local", execution_mode="local"),
        await scene.add("reader", access="read"),
        await scene.add("planner", access="plan"),
        await scene.add("kept1", allow_destroy_plan=False),
        await scene.add("kept2", allow_destroy_plan=False),
    ]

    async def named(operation, **flags):
        problems = await scene.backend.preflight(workspaces, Options(operation=operation, **flags))
        return sorted({problem.partition(":")[0] for problem in problems})

    assert await named(Operation.PLAN) == await named(Operation.APPLY, manual_confirm=True) == ["local", "reader"]
    assert await named(Operation.APPLY, auto_approve=True) == ["local", "planner", "reader"]
    assert "kept1, kept2" in await named(Operation.DESTROY, auto_approve=True)
    assert not scene.requests("POST", ".*")


async def test_preflight_names_an_organization_token(scene):
    workspace = await scene.add()
    async with opened(scene.simulator, token=scene.simulator.add_token("organization")) as backend:
        problems = await backend.preflight([workspace], Options(operation=Operation.PLAN))
    assert "is an organization token" in problems[0]
