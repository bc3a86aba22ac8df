"""Whole flow runs in the test's own process, against a real Prefect server and the HCP Terraform simulator."""

import asyncio
import signal
from uuid import UUID, uuid4

import pytest
from prefect.client.orchestration import get_client
from prefect.flow_engine import run_flow
from prefect.settings import PREFECT_API_URL, temporary_settings

from flows import deployed
from flows.rollout_flow import rollout
from flows.server.cloud_limits import LIMITS_VARIABLE
from flows.server.internals import flush_client
from planwave.fleet_file.home import Home
from planwave.record.rollouts import journals
from planwave.simulator import Script, Settings, Simulator
from planwave.simulator.script import Change
from tests.flows.deployed.serving import Run
from tests.support import prefect_api as stored
from tests.support.limited_api import LimitedApi
from tests.support.modules import fleet_file
from tests.support.samples.talkative_fleet import FLOOD_LINES, add_talkative_fleet, errors_in, task_states
from tests.support.waiting import eventually


@pytest.fixture
def simulator(in_prefect, monkeypatch, fleet):
    with Simulator(Settings(plan_seconds=0.05, apply_seconds=0.05, slots=20, requests_per_second=1000)) as simulator:
        monkeypatch.setenv("TFE_ADDRESS", simulator.address)
        monkeypatch.setenv("TFE_TOKEN", simulator.token)
        monkeypatch.setenv("PLANWAVE_ROOT", str(fleet))
        yield simulator


def hcp_fleet(fleet, *entries):
    fleet_file(fleet, list(entries), hcp={"organization": Settings().organization})


async def submit(api, flow, **parameters):
    async with get_client() as client:
        deployment_id = await client.create_deployment(await client.create_flow(flow), name=uuid4().hex)
        created = await client.create_flow_run_from_deployment(deployment_id, parameters=parameters)
    return Run(api, str(created.id))


async def execute(flow, run):
    """What a runner's process does."""
    async with get_client() as client:
        flow_run = await client.read_flow_run(UUID(run.id))
    await run_flow(flow, flow_run=flow_run, return_type="state")


async def retry(flow, run):
    """What the UI's Retry does."""
    state = {"type": "SCHEDULED", "name": "AwaitingRetry"}
    stored.call(run.api, "POST", f"/flow_runs/{run.id}/set_state", {"state": state, "force": True})
    await execute(flow, run)


async def test_each_entry_names_its_workspace_and_the_last_is_the_summary(in_prefect, simulator, fleet):
    simulator.add_workspace("good")
    simulator.add_workspace("bad", Script(fail_applies=1, error="quota exceeded"))
    simulator.add_workspace("after")
    hcp_fleet(fleet, {"hcp": "good"}, {"hcp": "bad"}, {"hcp": "after", "depends_on": ["bad"]})
    state = await rollout("apply", fleet, auto_approve=True, retries=0, return_state=True)
    flush_client()

    run_id = state.state_details.flow_run_id
    await eventually(lambda: len(stored.task_runs(in_prefect, run_id)) == 8)
    workspace_of = {task["id"]: task["name"].split()[1] for task in stored.task_runs(in_prefect, run_id)}
    records = stored.logs(in_prefect, run_id)
    of_tasks = [record for record in records if record["task_run_id"]]
    assert {workspace_of[record["task_run_id"]] for record in of_tasks} == {"good", "bad"}
    assert all(record["message"].startswith(f"{workspace_of[record['task_run_id']]}:") for record in of_tasks)
    assert not [record for record in records if "Finished in state" in record["message"]]
    title, *_, cause, skipped = records[-1]["message"].splitlines()
    assert (title.startswith("Apply failed"), title.endswith("1 applied, 1 failed, 1 skipped")) == (True, True)
    assert (cause.startswith("Failed: bad: "), "quota exceeded" in cause) == (True, True)
    assert (skipped, records[-1]["level"]) == ("  Skipped because of that: after", 40)


@pytest.mark.extended
async def test_within_scaled_limits_every_task_run_and_error_is_recorded(in_prefect, simulator, fleet, monkeypatch):
    errors, states = add_talkative_fleet(simulator, 18)
    monkeypatch.setenv(LIMITS_VARIABLE, "600/1200")
    flush_client()  # or the worker that sends events would keep its connection to the server
    with (
        LimitedApi(in_prefect, 600, 1200, window_seconds=10) as proxy,
        temporary_settings({PREFECT_API_URL: proxy.url}),
    ):
        proxy.logs_to_refuse = 3  # which Prefect's client sends again
        flags = {"organization": simulator.organization, "all": True, "concurrency": 12, "max_failures": 12}
        state = await rollout("apply", fleet, auto_approve=True, retries=0, **flags, return_state=True)
        flush_client()

    assert (dict(proxy.refused), proxy.logs_to_refuse) == ({}, 0)
    assert proxy.records.total > proxy.records.most
    run_id = state.state_details.flow_run_id
    await eventually(lambda: task_states(in_prefect, run_id) == states, "every task run")
    assert errors_in(stored.logs(in_prefect, run_id)) == errors
    text = stored.log_text(in_prefect, run_id)
    assert [f"line {number} " in text for number in (0, FLOOD_LINES // 2, FLOOD_LINES - 1)] == [True, False, True]


@pytest.mark.extended
@pytest.mark.parametrize("flow", [deployed.plan, deployed.drift], ids=["plan", "drift"])
async def test_a_retry_of_a_finished_look_plans_afresh(in_prefect, simulator, fleet, flow):
    simulator.add_workspace("app", applied=True)
    hcp_fleet(fleet, {"hcp": "app"})
    run = await submit(in_prefect, flow)
    await execute(flow, run)
    assert (run.end()[0], len(simulator.runs("app"))) == ("COMPLETED", 1)

    await retry(flow, run)

    assert (run.end()[0], len(simulator.runs("app"))) == ("COMPLETED", 2)
    newer, _ = journals(Home(fleet / ".planwave"))
    assert run.now["name"].endswith(newer.id)
    assert newer.report().workspaces[0].run_id in {each.id for each in simulator.runs("app")}


async def test_drift_shows_in_the_list_of_runs_and_on_every_card_until_a_retry_finds_none(in_prefect, simulator, fleet):
    drift = [Change("terraform_data.main", "update", before={"input": "was-42"}, after={"input": "b"})]
    simulator.add_workspace("app", Script(drift=drift), applied=True)
    hcp_fleet(fleet, {"hcp": "app"})
    run = await submit(in_prefect, deployed.drift)
    await execute(deployed.drift, run)

    now, cards = run.now, run.artifacts
    assert (now["state_name"], now["tags"]) == ("Drifted", ["drift-found"])
    assert now["name"] == f"drift {journals(Home(fleet / '.planwave'))[0].id} found 1 drifted"
    assert set(cards) == {"overview", "progress", "summary", "shapes", "links", "fleet-overview"}
    assert all("1 drifted" in card["description"] for card in cards.values())
    assert not any(words in str(cards) for words in ("succeeded", "planned"))
    assert "was-42" in cards["overview"]["data"]

    drift.clear()
    await retry(deployed.drift, run)
    assert (run.end(), run.now["tags"]) == (("COMPLETED", "1 no changes"), [])
    assert "drifted" not in f"{run.now['name']} {stored.artifacts(in_prefect, run.id)}"


@pytest.mark.extended
async def test_a_failed_destroy_is_retried_without_stale_cards_but_not_copied(in_prefect, simulator, fleet):
    simulator.add_workspace("good", applied=True)
    simulator.add_workspace("bad", Script(fail_applies=1, error="quota exceeded"), applied=True)
    hcp_fleet(fleet, {"hcp": "good"}, {"hcp": "bad"})
    run = await submit(in_prefect, deployed.destroy, confirm="destroy", auto_approve=True, retries=0, max_failures="2")
    await execute(deployed.destroy, run)
    failed = run.artifacts
    assert (run.end(), "quota exceeded" in failed["failures"]["data"]) == (("FAILED", "1 destroyed, 1 failed"), True)
    for name in ("overview", "summary"):
        assert ("**Retry**" in failed[name]["data"], "planwave resume" in failed[name]["data"]) == (True, False)

    copy = await submit(in_prefect, deployed.destroy, **run.now["parameters"])  # as Copy to new run fills the form
    stored.call(in_prefect, "PATCH", f"/flow_runs/{copy.id}/labels", run.now["labels"])
    await execute(deployed.destroy, copy)
    assert (copy.end()[0], "type the word destroy" in copy.end()[1]) == ("FAILED", True)
    assert len(simulator.runs("bad")) == 1

    flush_client()
    tasks = await eventually(lambda: len(found := stored.task_runs(in_prefect, run.id)) == 8 and found)
    await retry(deployed.destroy, run)
    assert run.end() == ("COMPLETED", "2 destroyed")
    cards = stored.artifacts(in_prefect, run.id)
    assert sorted(card["key"] for card in cards) == sorted(f"planwave-{name}" for name in set(failed) - {"failures"})
    assert all("2 destroyed" in card["description"] for card in cards if card["key"] != "planwave-fleet-overview")
    assert run.artifacts["overview"]["id"] == failed["overview"]["id"]
    assert next(task["id"] for task in tasks if task["name"] == "await_apply good") in run.artifacts["overview"]["data"]


async def test_the_sigterm_that_follows_cancel_is_called_cancel(in_prefect, simulator, fleet, monkeypatch):
    monkeypatch.setattr("flows.runtime.heartbeat._POLL_SECONDS", 600)  # so only the signal can tell
    monkeypatch.setattr("flows.runtime.supervisor._exit_in_time", lambda stop: None)  # it would end pytest
    simulator.add_workspace("app")
    simulator.hold("app", "planning")
    hcp_fleet(fleet, {"hcp": "app"})
    run = await submit(in_prefect, deployed.plan)
    running = asyncio.create_task(execute(deployed.plan, run))
    await eventually(lambda: simulator.runs("app"))

    stored.call(in_prefect, "POST", f"/flow_runs/{run.id}/set_state", {"state": {"type": "CANCELLING"}, "force": True})
    signal.raise_signal(signal.SIGTERM)
    await running
    flush_client()

    assert run.end() == ("CANCELLED", "1 cancelled (cancelled in Prefect)")
    assert "SIGTERM" not in f"{run.log} {run.artifacts}"
    assert "**Retry**" in run.artifacts["overview"]["data"]


@pytest.mark.extended
async def test_a_pause_during_the_last_apply_ends_completed(in_prefect, simulator, fleet):
    simulator.add_workspace("last")
    simulator.hold("last", "applying")
    hcp_fleet(fleet, {"hcp": "last"})
    run = await submit(in_prefect, deployed.apply, auto_approve=True)
    running = asyncio.create_task(execute(deployed.apply, run))
    await eventually(lambda: simulator.runs("last") and simulator.status("last") == "applying")

    suspended = {"type": "PAUSED", "name": "Suspended", "state_details": {"pause_reschedule": True}}
    stored.call(in_prefect, "POST", f"/flow_runs/{run.id}/set_state", {"state": suspended, "force": True})
    await eventually(lambda: asyncio.sleep(0.3, "Paused in Prefect" in run.log), "the rollout to notice")
    simulator.release("last")
    await running

    assert (run.now["state_type"], run.now["state"]["message"]) == ("COMPLETED", "1 applied")
    assert journals(Home(fleet / ".planwave"))[0].report().status == "succeeded"
