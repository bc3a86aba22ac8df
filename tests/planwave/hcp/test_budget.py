"""How many requests a fleet costs."""

import asyncio
import gc
import math
import weakref

import pytest

from planwave.errors import RunEnded
from planwave.hcp.api.endpoint import find_endpoint
from planwave.hcp.api.transport import Transport, make_http_client
from planwave.hcp.runs import follower
from planwave.hcp.runs.logs import log_delay
from planwave.model.catalog import Query
from planwave.options import Options
from planwave.simulator import Fault, Script
from planwave.vocabulary import Operation
from tests.planwave.hcp.harness import cancelled
from tests.support.waiting import eventually

SWEEPS = "organizations/acme/workspaces"


async def roll_out(scene, count, concurrency):
    for number in range(count):
        scene.simulator.add_workspace(f"app{number}", Script(outputs={"n": number}))
    workspaces = await scene.backend.catalog.find(Query(names=("app*",)))
    await scene.backend.catalog.trigger_sources(workspaces)
    assert await scene.backend.preflight(workspaces, Options(operation=Operation.APPLY, auto_approve=True)) == []
    waiting, runs = iter(workspaces), weakref.WeakSet()

    async def work():
        for workspace in waiting:
            runs.add(run := scene.run_in(workspace))
            await scene.apply(run)
            await scene.backend.outputs(run, reveal=False)
            await scene.backend.close(run)

    await asyncio.gather(*(work() for _ in range(concurrency)))
    assert scene.simulator.counters()["applies"] == count
    return runs


@pytest.mark.extended
@pytest.mark.parametrize("scene", [{"plan_seconds": 1.5, "apply_seconds": 1.5}], indirect=True)
async def test_at_most_twelve_requests_a_workspace_and_nothing_kept(scene):
    for number in range(400):
        scene.simulator.add_workspace(f"other{number}")
    runs = await roll_out(scene, 60, 60)
    assert len(scene.simulator.requests) <= 12 * 60 and scene.simulator.rate_limited == 0
    assert not scene.requests("GET", ".*/runs")
    assert {each.query.get("page[number]", "1") for each in scene.requests("GET", SWEEPS)} == {"1"}
    gc.collect()
    assert not runs


@pytest.mark.parametrize(
    "scene",
    [
        {"plan_seconds": 0.5, "apply_seconds": 0.5} | quirks
        for quirks in (
            {"ignores_filters": True, "drops_includes": True, "max_page_size": 5},
            {"included_runs_have_actions": False, "rejected_includes": ("current_run.apply",), "log_markers": False},
        )
    ],
    indirect=True,
)
async def test_sweeps_stay_short_and_runs_finish_on_other_servers(scene):
    for number in range(30):
        scene.simulator.add_workspace(f"aaa{number}")
    await roll_out(scene, 8, 8)
    sweeps = [each for each in scene.requests("GET", SWEEPS) if "filter[current-run][status]" in each.query]
    assert sweeps and all(int(each.query["page[number]"]) <= 2 for each in sweeps)


@pytest.mark.parametrize("scene", [{"max_page_size": 10}], indirect=True)
async def test_a_sweep_reads_on_where_that_costs_less_than_reading_each_run(scene):
    runs = [scene.run_in(await scene.add(f"app{number}", Script(hang="plan"))) for number in range(8)]
    planning = [asyncio.create_task(scene.plan(run)) for run in runs]
    await eventually(lambda: all(run.phase == "planning" for run in runs))
    for number in range(20):
        scene.simulator.add_workspace(f"newer{number}", Script(hang="plan"))
        scene.simulator.queue_run(f"newer{number}")

    async def reads_after_a_third_page():
        def third_pages():
            return sum(each.query.get("page[number]") == "3" for each in scene.requests("GET", SWEEPS))

        before = third_pages()
        await eventually(lambda: third_pages() > before)
        return len(scene.requests("GET", "runs/.*"))

    await reads_after_a_third_page()
    assert await reads_after_a_third_page() == await reads_after_a_third_page()
    for task in planning:
        await cancelled(task)


@pytest.mark.parametrize("scene", [{"logs_count_toward_limit": True, "requests_per_second": 30}], indirect=True)
async def test_a_server_that_counts_log_reads(scene):
    await roll_out(scene, 6, 6)


async def test_once_log_reads_are_seen_to_count_they_leave_most_of_the_rate_to_the_runs(scene):
    await scene.plan(await scene.run())
    url = scene.simulator.snapshot("app", ["plan"])["included"][0]["attributes"]["log-read-url"]
    endpoint = find_endpoint(scene.simulator.address, {}, token=scene.simulator.token, token_source="the test")
    async with make_http_client(endpoint, None, None) as http:
        transport = Transport(endpoint, http)

        def reads_a_second_of_a_hundred_logs():
            return 100 / log_delay(60, 0, 100, transport.log_reads_per_second)

        assert reads_a_second_of_a_hundred_logs() == pytest.approx(40)
        scene.simulator.inject(Fault("GET", "log", 429, reset=0.01))
        assert b"Plan: " in await transport.download(url)
        assert reads_a_second_of_a_hundred_logs() == pytest.approx(27 / 5)


@pytest.mark.parametrize("is_fresh", [True, False])
async def test_a_run_is_read_again_before_its_confirmation_unless_it_has_just_been(scene, monkeypatch, is_fresh):
    monkeypatch.setattr(follower, "_OFFER_IS_FRESH_FOR", math.inf if is_fresh else 0)
    await scene.plan(run := await scene.run())
    before = len(scene.simulator.requests)
    await scene.backend.confirm(run)
    assert [each.method for each in scene.simulator.requests[before:]] == (["POST"] if is_fresh else ["GET", "POST"])


async def test_a_run_that_was_discarded_just_after_its_last_read_is_not_applied(scene, monkeypatch):
    monkeypatch.setattr(follower, "_OFFER_IS_FRESH_FOR", math.inf)
    await scene.plan(run := await scene.run())
    scene.simulator.discard("app")
    await scene.reaches("discarded")
    with pytest.raises(RunEnded, match="discarded"):
        await scene.backend.confirm(run)
    assert scene.simulator.applies("app") == 0 and len(scene.requests("POST", "runs/.*/apply")) == 1


async def test_runs_at_work_cost_no_reads_of_their_own(scene):
    runs = [scene.run_in(await scene.add(f"app{number}", Script(hang="plan"))) for number in range(5)]
    planning = [asyncio.create_task(scene.plan(run)) for run in runs]
    await eventually(lambda: all(run.phase == "planning" for run in runs))

    async def reads_after_two_sweeps():
        sweeps = len(scene.requests("GET", SWEEPS))
        await eventually(lambda: len(scene.requests("GET", SWEEPS)) >= sweeps + 2)
        return len(scene.requests("GET", "runs/.*"))

    assert await reads_after_two_sweeps() == await reads_after_two_sweeps()
    for task in planning:
        await cancelled(task)
