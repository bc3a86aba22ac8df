"""What a whole rollout asks of the engine and of the API, selection and outputs included. Times are in `make bench`."""

import shlex
from collections import Counter
from itertools import pairwise

import pytest

from benchmarks import graphs
from planwave.fleet_file.home import Home
from planwave.options import Options, Overrides
from planwave.prepare import load, prepare
from planwave.record.migration import open_record
from planwave.record.rollouts import Journal, journals
from planwave.rollout.hooks import Hooks
from planwave.rollout.start import roll_out
from planwave.simulator import Script, Settings, Simulator
from tests.support import prefect_api as stored
from tests.support.modules import fleet_file, module
from tests.support.waiting import wait_until


async def apply(fleet, overrides=None, **flags):
    """Returns how many workspaces had each outcome."""
    loaded = load(Options(operation="apply", fleet=fleet, auto_approve=True, **flags), overrides)
    home = loaded.config.home
    async with prepare(loaded) as prepared:
        journal = Journal(home, f"20260101-100000-{len(journals(home)):06x}")
        report = await roll_out(prepared.spec, prepared.backends, journal, Hooks())
    return Counter(row.outcome for row in report.workspaces)


async def test_engine_calls(fleet, tmp_path, tofu):
    graph = graphs.layered(2, 2)
    graphs.write_fleet(fleet, graph)
    calls, wrapper = tmp_path / "calls", tmp_path / "tofu"
    wrapper.write_text(f'#!/bin/sh\necho "$1" >> {shlex.quote(str(calls))}\nexec {shlex.quote(str(tofu))} "$@"\n')
    wrapper.chmod(0o700)

    async def cost(**flags):
        calls.write_text("")
        return await apply(fleet, Overrides(binary=str(wrapper)), **flags), Counter(calls.read_text().split())

    # Only a wrapper such as this one is asked for its version in each folder: see test_version.py.
    assert graphs.wrong_outputs(fleet, graph) == list(graph)
    assert await cost() == ({"applied": 4}, {"version": 4, "init": 4, "plan": 4, "show": 4, "apply": 4})
    assert graphs.wrong_outputs(fleet, graph) == []
    assert await cost() == ({"no_changes": 4}, {"version": 4, "plan": 4})
    # The engine is one of the sources that --changed compares.
    assert await cost(changed=True) == ({}, {"version": 4})
    with (fleet / "m0" / "main.tf").open("a") as source:
        source.write('resource "terraform_data" "added" {}\n')
    assert await cost(changed=True) == ({"applied": 1}, {"version": 4, "plan": 1, "show": 1, "apply": 1})


@pytest.mark.extended
async def test_inputs_are_read_from_direct_upstreams_alone(fleet, tmp_path, tofu):
    secret, names = "hunter2-from-far-above", ["a", "b", "c", "d"]
    module(fleet / "a", extra=f'output "url" {{\n  value = "{secret}"\n  sensitive = true\n}}')
    for name in names[1:]:
        module(fleet / name, inputs=["url"], extra='output "url" { value = var.url }')
    readers = [{"name": name, "path": name, "inputs": {"url": f"{above}.url"}} for above, name in pairwise(names)]
    fleet_file(fleet, ["a", *readers])
    calls, wrapper = tmp_path / "calls", tmp_path / "tofu"
    wrapper.write_text(f'#!/bin/sh\necho "${{PWD##*/}}:$1" >> {calls}\nexec {shlex.quote(str(tofu))} "$@"\n')
    wrapper.chmod(0o700)

    async def cost_of_the_last():
        calls.write_text("")
        assert await apply(fleet, Overrides(binary=str(wrapper)), select=["d"]) == {"no_changes": 1}
        assert journals(Home(fleet / ".planwave"))[0].report().workspaces[0].outputs["url"] == "(sensitive)"
        return sorted(call for call in calls.read_text().split() if not call.endswith(":version"))

    await apply(fleet, Overrides(binary=str(wrapper)))
    assert await cost_of_the_last() == ["c:output", "d:plan"]
    for entry in journals(Home(fleet / ".planwave"))[-1].header().workspaces:
        open_record(Home(fleet / ".planwave")).set(entry.key, marks=None)
    assert await cost_of_the_last() == ["a:output", "b:output", "c:output", "d:plan"]
    assert await cost_of_the_last() == ["c:output", "d:plan"]


@pytest.mark.extended
async def test_api_requests(fleet, monkeypatch):
    count = 40
    # Only polls depend on time, and runs that pass every status at once leave little to poll for.
    instant = Settings(
        slots=count, requests_per_second=2000, plan_seconds=0, apply_seconds=0, step_seconds=0, action_delay=0
    )
    monkeypatch.setattr("planwave.hcp.runs.follower._OFFER_IS_FRESH_FOR", 3600)
    with Simulator(instant) as simulator:
        monkeypatch.setenv("TFE_ADDRESS", simulator.address)
        monkeypatch.setenv("TFE_TOKEN", simulator.token)
        for number in range(count):
            simulator.add_workspace(f"app{number}", Script(outputs={"number": number}))
        outcomes = await apply(fleet, organization=simulator.organization, all=True, concurrency=count)
        counters = simulator.counters()
    assert outcomes == {"applied": count}
    assert counters["api_requests"] <= 8 * count and counters["rate_limited"] == 0
    assert 3 * count <= counters["archive_requests"] <= 4 * count  # two logs and a plan
    once_each = {
        "GET workspaces/{id}/run-triggers",
        "POST runs",
        "GET plans/{id}/json-output-redacted",
        "POST runs/{id}/actions/{action}",
        "GET workspaces/{id}/current-state-version-outputs",
    }
    polls = {"GET runs/{id}", "GET organizations/{organization}/workspaces"}
    others = {route: made for route, made in counters["requests_by_route"].items() if route not in polls}
    assert others == dict.fromkeys(once_each, count) | {"GET ping": 1, "GET account/details": 1}


@pytest.mark.extended
def test_prefect_records(fleet, planwave, prefect_api):
    graphs.write_fleet(fleet, graphs.layered(2, 2))
    rollout = planwave("apply", "--auto-approve", "--json").json["rollout_id"]
    (flow_run,) = stored.flow_runs(prefect_api, name=rollout)

    def task_events():
        query = {"event": {"prefix": ["prefect.task-run."]}, "related": {"id": [f"prefect.flow-run.{flow_run['id']}"]}}
        return Counter(
            each["event"] for each in stored.call(prefect_api, "POST", "/events/filter", {"filter": query})["events"]
        )

    def finished():
        return Counter(
            run["name"].split()[0] for run in stored.task_runs(prefect_api, flow_run["id"]) if run["end_time"]
        )

    wait_until(lambda: finished().total() == 16 and task_events().total() >= 48, "the records")
    assert finished() == {"create": 4, "await_plan": 4, "confirm": 4, "await_apply": 4}
    assert task_events() == {f"prefect.task-run.{state}": 16 for state in ("Pending", "Running", "Completed")}
    # A step's lines share a record unless they are far apart in time, so only the least and a loose most are fixed.
    records = [each for each in stored.logs(prefect_api, flow_run["id"]) if each["task_run_id"]]
    assert 12 <= len(records) < sum(len(each["message"].splitlines()) for each in records) / 2

    again = planwave("apply", "--auto-approve", "--json").json["rollout_id"]
    (flow_run,) = stored.flow_runs(prefect_api, name=again)
    wait_until(lambda: finished().total() == 8 and task_events().total() >= 24, "the records of the second rollout")
    assert finished() == {"create": 4, "await_plan": 4}
    assert task_events() == {f"prefect.task-run.{state}": 8 for state in ("Pending", "Running", "Completed")}
