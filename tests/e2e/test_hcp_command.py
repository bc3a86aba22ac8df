"""The real command against the simulator."""

import re
import signal
import socket

import pytest

from planwave.simulator import Script, Simulator
from tests.planwave.hcp.harness import quick
from tests.support import prefect_api as api
from tests.support.modules import fleet_file, module
from tests.support.waiting import wait_until

ACME = {"organization": "acme"}


@pytest.fixture
def simulator(monkeypatch):
    with Simulator(quick()) as simulator:
        monkeypatch.setenv("TFE_ADDRESS", simulator.address)
        monkeypatch.setenv("TFE_TOKEN", simulator.token)
        yield simulator


@pytest.fixture
def unreachable():
    with socket.socket() as never_listening:
        never_listening.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{never_listening.getsockname()[1]}"


def test_a_mixed_fleet_with_both_blocks(planwave, fleet, simulator, in_prefect, tofu, unreachable):
    from blocks import HcpTerraform, OpenTofu

    name = f"mixed-{simulator.address.rpartition(':')[2]}"
    HcpTerraform(address=simulator.address, organization="acme", token=simulator.token).save(name, overwrite=True)
    OpenTofu(binary=str(tofu), env={"CLOUD_KEY": "key-from-the-block"}).save(name, overwrite=True)
    module(fleet / "network", run="echo $CLOUD_KEY | tee key; env > environment")
    module(fleet / "dns", inputs=["url"], extra='output "url" { value = var.url }')
    script = Script(outputs={"url": "https://billing.example.com"}, apply_log=["remote-line"])
    simulator.add_workspace("billing", script)
    members = [
        "network",
        {"hcp": "billing", "inputs": {"network_id": "network.id"}, "vars": {"size": 3}},
        {"name": "dns", "path": "dns", "inputs": {"url": "billing.url"}},
    ]
    fleet_file(fleet, members, tofu={"block": name}, hcp={"block": name})
    nothing_else = {"TFE_ADDRESS": unreachable, "TFE_TOKEN": None, "PATH": "/usr/bin:/bin"}

    result = planwave("apply", "--auto-approve", "--json", "--message", "Release 7", env=nothing_else)

    assert (result.code, result.outcomes) == (0, dict.fromkeys(["network", "billing", "dns"], "applied")), result
    assert [row["backend"] for row in result.rows.values()] == ["tofu", "hcp", "tofu"]
    run = simulator.run("billing")
    assert run.variables == {"size": "3", "network_id": f'"{result.rows["network"]["outputs"]["id"]}"'}
    assert run.message.startswith("Release 7") and run.id in result.rows["billing"]["url"]
    assert result.rows["dns"]["outputs"]["url"] == "https://billing.example.com"
    assert (fleet / "network" / "key").read_text() == "key-from-the-block\n"
    assert simulator.token not in (fleet / "network" / "environment").read_text()
    assert "remote-line" in planwave.log("billing")

    (flow_run,) = api.flow_runs(in_prefect, name=result.json["rollout_id"])
    task = wait_until(
        lambda: [t for t in api.task_runs(in_prefect, flow_run["id"]) if t["name"] == "await_apply billing"]
    )
    wait_until(lambda: "remote-line" in api.log_text(in_prefect, flow_run["id"], task_run_id=task[0]["id"]))
    shown = (
        f"{result.stdout}{result.stderr}{flow_run}{api.log_text(in_prefect, flow_run['id'])}{planwave.log('network')}"
    )
    assert simulator.token not in shown and "key-from-the-block" not in shown


@pytest.mark.extended
def test_only_destroy_destroys(planwave, fleet, simulator):
    for name in ("kept", "dropped"):
        simulator.add_workspace(name)
    simulator.add_workspace("empty", configuration="missing")
    fleet_file(fleet, [{"hcp": "kept"}, {"hcp": "dropped"}], hcp=ACME)
    assert planwave("apply", "--auto-approve").code == 0

    fleet_file(fleet, [{"hcp": "kept"}], hcp=ACME)
    assert planwave("apply", "--auto-approve", "--json").outcomes == {"kept": "no_changes"}
    assert not any(run.is_destroy for run in simulator.runs())

    fleet_file(fleet, [{"hcp": "kept"}, {"hcp": "empty"}], hcp=ACME)
    result = planwave("destroy", "--auto-approve", "--json")
    assert (result.code, result.outcomes) == (0, {"kept": "applied", "empty": "no_changes"})
    assert [run.workspace.name for run in simulator.runs() if run.is_destroy] == ["kept"]
    assert len(simulator.runs("dropped")) == 1


def test_no_wait_needs_no_fleet_file_and_says_what_it_cannot_bound(planwave, simulator):
    for name, tags in {"a": ["env=prod"], "b": ["env=dev"]}.items():
        simulator.add_workspace(name, Script(hang="plan"), tags=tags)

    result = planwave("apply", "--organization", "acme", "--tag", "env=prod", "--manual-confirm", "--no-wait", "--json")

    assert (result.code, result.outcomes) == (0, {"a": "started"}), result
    assert "--concurrency" in result.stderr
    assert [run.is_final for run in simulator.runs()] == [False]


@pytest.mark.parametrize(
    ("arguments", "causes"),
    [
        ("apply --select app", ["--auto-approve"]),
        ("apply --select app --no-wait", ["--auto-approve or --manual-confirm"]),
        ("apply --select app --no-wait --auto-approve", ["--allow-deletes"]),
        ("apply --select app --no-wait --manual-confirm --waves 1,100%", ["waves"]),
        ("apply --select app --manual-confirm --auto-approve", ["--manual-confirm"]),
        ("apply --auto-approve", ["--select", "--all"]),
        ("destroy --all --auto-approve", ["protected", "on-a-laptop", "read-only"]),
    ],
)
def test_what_cannot_work_is_refused_before_any_run(planwave, simulator, arguments, causes):
    simulator.add_workspace("app")
    simulator.add_workspace("protected", allow_destroy_plan=False)
    simulator.add_workspace("on-a-laptop", execution_mode="local")
    simulator.add_workspace("read-only", access="read")

    result = planwave(*arguments.split(), "--organization", "acme", "--json")

    assert result.code == 3, result
    assert all(cause in " ".join(result.json["errors"]) for cause in causes), result
    assert simulator.runs() == []


@pytest.mark.parametrize("fault", ["bad token", "organization token", "unknown organization", "unreachable host"])
def test_a_bad_connection_names_the_host_and_the_tokens_source(planwave, simulator, unreachable, fault):
    simulator.add_workspace("app")
    tokens = {"bad token": "expired.token", "organization token": simulator.add_token("organization")}
    token = tokens.get(fault, simulator.token)
    address = unreachable if fault == "unreachable host" else simulator.address
    organization = "globex" if fault == "unknown organization" else "acme"
    environment = {"TFE_ADDRESS": address, "TFE_TOKEN": token}

    result = planwave("apply", "--organization", organization, "--all", "--auto-approve", env=environment)

    assert result.code == 3, result
    assert ("organization token" if fault == "organization token" else address.removeprefix("http://")) in result.stderr
    assert "TFE_TOKEN" in result.stderr
    assert token not in result.stderr and "Traceback" not in result.stderr
    assert simulator.runs() == []


@pytest.mark.extended
def test_simulate_serves_an_organization_until_it_is_interrupted(planwave, tmp_path):
    serving = planwave.start("simulate", "--workspaces", "120")
    printed = tmp_path / "0.out"
    wait_until(lambda: "TFE_TOKEN" in printed.read_text(), "the simulator's address")
    exports = dict(re.findall(r"export (\w+)=(\S+)", printed.read_text()))

    listed = planwave("list", "--organization", exports["TFE_ORGANIZATION"], "--all", "--json", env=exports)
    assert len(listed.rows) == 120, listed
    busy = planwave("simulate", "--port", exports["TFE_ADDRESS"].rpartition(":")[2])
    assert busy.code == 3 and "Traceback" not in busy.stderr, busy

    serving.process.send_signal(signal.SIGINT)
    assert serving.wait().code == 0
