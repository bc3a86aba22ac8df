"""The `serve` command: its schedules, its refusals and its end."""

import os
import signal

import pytest

from planwave.simulator import Script
from planwave.simulator.script import Change
from tests.flows.deployed.serving import Run, addresses_of, call, outcomes
from tests.support import prefect_api as stored
from tests.support.cli import Planwave
from tests.support.modules import fleet_file, module
from tests.support.waiting import wait_until


@pytest.fixture
def command(fleet, tmp_path):
    command = Planwave(fleet, tmp_path)
    yield command
    command.stop_all()


@pytest.mark.extended
def test_a_schedule_fires_drift_without_piling_up_and_ctrl_c_cleans_up(served, command, fleet):
    simulator = served.simulator
    drift = [Change("terraform_data.main", "update", before={"input": "a"}, after={"input": "b"})]
    simulator.add_workspace("nightly", Script(drift=drift), applied=True)
    simulator.add_workspace("unanswered")
    simulator.hold("nightly", "planning")
    schedules = [{"operation": "drift", "name": "Often", "interval": "8s", "select": ["nightly"]}]
    fleet_file(fleet, [{"hcp": "nightly"}, {"hcp": "unanswered"}], hcp={"organization": "acme"}, schedules=schedules)
    started = command.start("serve", "--name", "second", env=served.env)
    assert addresses_of(started) == (served.api, served.ui)
    (fleet / "tasks.py").write_text("raise SystemExit('the fleet folder hid a package')")
    waiting = served.run("second/apply", select=["unanswered"])

    def drift_runs(state):
        return [run for run in served.runs_of("second/drift") if run["state_name"] == state]

    assert "has not ended" in wait_until(lambda: drift_runs("Skipped"), "a run to be left out")[0]["state"]["message"]
    assert wait_until(lambda: len(simulator.runs("nightly")), "the first run's plan") == 1
    simulator.release("nightly")
    done = wait_until(lambda: drift_runs("Drifted"), "the first run to end")[0]
    assert (done["auto_scheduled"], done["state"]["message"]) == (True, "1 drifted")
    states = call(served.api, "GET", f"/flow_run_states/?flow_run_id={done['id']}")
    assert {state["name"] for state in states if state["type"] == "COMPLETED"} == {"Completed", "Drifted"}
    events = Run(served.api, done["id"]).events
    (found,) = wait_until(lambda: [e for e in events() if e["event"] == "planwave.rollout.drift-found"], "the event")
    assert found["payload"]["workspaces"] == ["nightly"]

    waiting.question()
    os.killpg(started.process.pid, signal.SIGINT)
    result = started.wait()
    assert result.code == 0, result
    assert waiting.now["state_type"] == "CANCELLED"
    assert "cancelled by SIGINT" in waiting.artifacts["overview"]["data"]
    assert simulator.status("unanswered") == "discarded"
    assert served.deployment("second/drift")["paused"]


@pytest.mark.extended
def test_other_commands_use_the_served_server_and_print_their_link(served, command, fleet):
    module(fleet / "one")
    result = command("plan", "--json", env=served.env)
    assert result.json["flow_run_url"].startswith(f"{served.ui}/runs/flow-run/"), result
    assert result.json["flow_run_url"] in result.stderr.replace("\n", "")
    run = Run(served.api, result.json["flow_run_url"].rpartition("/")[2])
    assert "1 planned" in run.artifacts["summary"]["data"]
    assert outcomes(fleet) == {"one": "planned"}


@pytest.mark.extended
def test_the_blocks_are_registered(served):
    slugs = {kind["slug"] for kind in stored.rows(served.api, "block_types")}
    assert {"hcp-terraform", "planwave-opentofu"} <= slugs


@pytest.mark.extended
@pytest.mark.parametrize(
    ("schedule", "arguments", "env", "complaint"),
    [
        ({"operation": "destroy"}, [], {}, "cannot be scheduled"),
        ({"operation": "drift", "auto_approve": True}, [], {}, "`auto_approve` has no meaning for `drift`"),
        ({"operation": "drift"}, [], {}, "another fleet's `planwave serve`"),
        ({"operation": "drift"}, ["--host", "0.0.0.0"], {}, "PREFECT_SERVER_API_AUTH_STRING"),
        ({"operation": "drift"}, ["--port", "0"], {"PREFECT_API_URL": "http://127.0.0.1:1/api"}, "Drop them"),
        ({"operation": "drift"}, ["--name", "a/b"], {}, "--name takes"),
    ],
)
def test_refusals(served, command, fleet, schedule, arguments, env, complaint):
    module(fleet / "one")
    fleet_file(fleet, ["one"], schedules=[schedule | {"cron": "0 6 * * *"}])
    result = command("serve", *arguments, env=served.env | env)
    assert (result.code, complaint in result.stderr, "Traceback" in result.stderr) == (3, True, False), result
