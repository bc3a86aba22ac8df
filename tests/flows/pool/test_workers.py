"""Rollouts on real process workers, with a Prefect server on real PostgreSQL."""

import json

import pytest

from flows.pool.leases import limit_name
from tests.flows.pool.workers import CREDENTIAL
from tests.support.modules import blocked_until, fleet_file, module
from tests.support.prefect_api import call, flow_run, log_text, rows, set_state
from tests.support.waiting import wait_until

pytestmark = pytest.mark.extended

SECRET = "a-secret-output"


def noting(ledger, name):
    """A shell command that leaves one line for each apply, with the worker that ran it."""
    return f"echo {name} $WORKER >> {ledger}"


def applies(ledger):
    return sorted(tuple(line.split()) for line in ledger.read_text().splitlines()) if ledger.exists() else []


def has_counted_its_log(parent, name):
    journal = parent.journal()
    return journal.read_record(name).row.log_bytes == journal.files(name).log_size()


def slots_taken(api, journal):
    names = [limit_name(entry.key) for entry in journal.header().workspaces]
    limits = call(api, "POST", "/v2/concurrency_limits/filter", {})
    return sum(limit["active_slots"] for limit in limits if limit["name"] in names)


def test_two_workers_complete_a_graph_and_survive_a_kill_in_mid_apply(parent, pool, api, fleet, tmp_path):
    ledger, gate = tmp_path / "ledger", tmp_path / "gate"
    wait = blocked_until(gate, say="holding $CLOUD_TOKEN")
    secret = f'output "key" {{\n  value = "{SECRET}"\n  sensitive = true\n}}'
    module(fleet / "left", run=f"{noting(ledger, 'left')}; {wait}", extra=secret)
    module(fleet / "right", run=f"{noting(ledger, 'right')}; {wait}")
    module(fleet / "top", inputs=["a", "b", "flag"], run=noting(ledger, "top"), extra='output "b" { value = var.b }')
    fleet_file(fleet, ["left", "right", {"name": "top", "path": "top", "inputs": {"a": "left.key", "b": "right.id"}}])
    pool.start("one", "two")

    first = parent.start("apply", "--auto-approve", "--work-pool", pool.name, "--var", "flag=a-private-flag")
    wait_until(lambda: all("holding (sensitive)" in parent.log(name) for name in ("left", "right")), "both applies")
    assert {worker for _, worker in applies(ledger)} == {"one", "two"}
    journal = parent.journal()
    first_flow_run = journal.header().flow_run_id
    wait_until(lambda: "holding (sensitive)" in log_text(api, first_flow_run), "the engine's line in Prefect")
    assert slots_taken(api, journal) == 2
    # Lines that the record does not count yet may be logged twice.
    wait_until(lambda: all(has_counted_its_log(parent, name) for name in ("left", "right")), "the records")

    pool.kill("one")
    first.process.kill()
    first.process.wait()
    resumed = parent.start("resume", "--auto-approve", "--json")
    wait_until(lambda: all("Reattached" in parent.log(name) for name in ("left", "right")), "the resume")
    gate.touch()
    result = resumed.wait()

    assert (result.code, result.outcomes) == (0, dict.fromkeys(("left", "right", "top"), "applied")), result
    assert [name for name, _ in applies(ledger)] == ["left", "right", "top"]
    assert result.rows["top"]["outputs"]["b"] == result.rows["right"]["outputs"]["id"]
    assert all(parent.log(name).count("holding (sensitive)") == 1 for name in ("left", "right"))
    assert all("Apply complete!" in parent.log(name) for name in result.rows)
    assert slots_taken(api, journal) == 0
    assert not list(journal.folder.rglob("order.json"))
    in_prefect = json.dumps([rows(api, "flow_runs"), rows(api, "logs"), rows(api, "deployments")])
    for private in (SECRET, CREDENTIAL, "a-private-flag"):
        assert private not in in_prefect
    assert CREDENTIAL not in result.stdout + "".join(map(parent.log, result.rows))


def test_nobody_else_starts_an_apply_and_cancel_reaches_one(parent, pool, api, fleet, tmp_path):
    module(fleet / "app", run=blocked_until(tmp_path / "never"))
    fleet_file(fleet, ["app"])
    pool.start("one")
    rollout = parent.start("apply", "--auto-approve", "--work-pool", pool.name)
    journal = parent.journal()
    (planning,) = wait_until(lambda: pool.flow_runs(journal.id), "the plan's flow run")
    wait_until(lambda: flow_run(api, planning["id"])["state_type"] != "SCHEDULED", "the worker to take it")
    pool.set_paused(True)
    applying = wait_until(lambda: [run for run in pool.flow_runs(journal.id) if run["name"] == "apply app"])[0]
    wait_until(lambda: "is paused" in (parent.row("app").waiting_for or ""), "the pause to be reported")
    assert parent.row("app").needs_attention

    # The rollout dies with its apply confirmed and queued. That run is replaced by one made by hand.
    rollout.process.kill()
    rollout.process.wait()
    set_state(api, applying["id"], "CANCELLED")
    variables = {"command": f"touch {tmp_path / 'ran'}", "env": {"PLANWAVE_HOME": str(tmp_path)}}
    request = {"parameters": applying["parameters"], "job_variables": variables}
    by_hand = call(api, "POST", f"/deployments/{applying['deployment_id']}/create_flow_run", request)
    pool.set_paused(False)
    wait_until(lambda: flow_run(api, by_hand["id"])["end_time"], "the run made by hand to end")
    assert "no rollout is waiting" in flow_run(api, by_hand["id"])["state"]["message"]
    assert not (tmp_path / "ran").exists()
    assert not (fleet / "app" / "terraform.tfstate").exists()

    resumed = parent.start("resume", "--auto-approve")
    wait_until(lambda: "(local-exec): blocked" in parent.log("app"), "the apply")
    resumed.process.kill()
    resumed.process.wait()
    pool.kill("one")
    result = parent("cancel", "--json", env={"PREFECT_API_URL": None})

    assert (result.code, result.outcomes) == (0, {"app": "cancelled"}), result
    assert parent.log("app").count("Interrupted the apply") == 1
    (resource,) = json.loads((fleet / "app" / "terraform.tfstate").read_text())["resources"]
    assert resource["instances"][0]["status"] == "tainted"


def test_a_pool_that_cannot_work_is_bad_input(parent, pool, fleet):
    module(fleet / "app")
    fleet_file(fleet, ["app"])
    cases = {
        "needs a Prefect server": parent.start("plan", "--work-pool", pool.name, env={"PREFECT_API_URL": None}),
        "no work pool 'misspelt'": parent.start("plan", "--work-pool", "misspelt"),
        "has no live worker": parent.start("plan", "--work-pool", pool.name),
    }
    for message, started in cases.items():
        result = started.wait()
        assert result.code == 3, result
        assert message in " ".join(result.stderr.split()), result
    assert not (fleet / ".planwave" / "rollouts").exists()
