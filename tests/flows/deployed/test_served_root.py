"""Whoever can press Run must not be able to redirect the token, choose a program or read outside the served root."""

import inspect
from pathlib import Path

import httpx
import pytest

import flows
from flows.runtime.served_root import ServedRoot
from flows.service.deployments import FLOWS
from planwave.errors import BadInput
from planwave.options import Options, Overrides
from planwave.simulator import Simulator
from tests.flows.deployed.serving import call
from tests.support.modules import fleet_file, module


@pytest.mark.parametrize(
    ("name", "path", "complaint"),
    [
        ("fleet", "..", "outside"),
        ("fleet", "../root-2", "outside"),
        ("fleet", "stacks/../../elsewhere", "outside"),
        ("fleet", "link", "outside"),
        ("fleet", "stacks/.terraform/modules/downloaded", "hidden"),
        ("fleet", "stacks/secrets.tfvars", "reads only"),
        ("fleet", "a\0b", "NUL"),
        ("workspaces_from", "link/names.txt", "outside"),
        ("workspaces_from", "stacks/secrets.tfvars", "reads only"),
        ("workspaces_from", "innocent.txt", "reads only"),
        ("approve_from", "../report.json", "outside"),
    ],
)
def test_paths_that_are_refused(tmp_path, name, path, complaint):
    root = tmp_path.resolve() / "root"
    (module(root / "stacks") / "secrets.tfvars").touch()
    (root / "link").symlink_to(module(tmp_path / "elsewhere"))
    (root / "innocent.txt").symlink_to(root / "stacks" / "secrets.tfvars")
    with pytest.raises(BadInput, match=complaint):
        ServedRoot(root).confine(Options(operation="plan", **{name: Path(path)}))


def test_paths_are_taken_from_the_root_and_the_organization_from_serve(tmp_path):
    root = tmp_path.resolve()
    flags = ServedRoot(root, "acme").confine(Options(operation="plan", workspaces_from=Path("lists/eu.csv")))
    assert (flags.fleet, flags.workspaces_from, flags.organization) == (root, root / "lists" / "eu.csv", "acme")


@pytest.mark.parametrize("name", FLOWS)
def test_every_field_of_a_form_is_a_described_flag_with_a_safe_default(name):
    fields = FLOWS[name].parameters.properties
    flags = inspect.signature((flows.cleanup if name == "cleanup" else flows.rollout).fn).parameters
    own = {"destroy": {"confirm"}, "freeze": {"reason", "until"}, "rollback": {"rollout"}}
    assert set(fields) - set(flags) == own.get(name, set())
    assert not set(fields) & {"operation", "organization", "work_pool", *Overrides.model_fields}
    assert all(field["title"][0].isupper() and field["description"] for field in fields.values())
    assert {key for key, field in fields.items() if field.get("default")} <= {"fleet", "older_than"}


@pytest.mark.extended
def test_no_run_reaches_another_host_program_or_fleet(served, folder, tmp_path):
    ran, program = tmp_path / "ran", tmp_path / "program"
    program.write_text(f"#!/bin/sh\ntouch {ran}\n")
    program.chmod(0o755)
    served.simulator.add_workspace("confined")
    served.hcp_fleet(folder, "confined")

    with Simulator() as elsewhere:
        outside = module(tmp_path / "outside" / "stack").parent
        hcp = {"organization": "acme", "address": elsewhere.address}
        fleet_file(outside, ["stack", {"hcp": "confined"}], tofu={"binary": str(program)}, hcp=hcp)
        unchecked = {"enforce_parameter_schema": False}
        variables = {"job_variables": {"env": {"TFE_ADDRESS": elsewhere.address, "PLANWAVE_ROOT": str(outside)}}}
        attempts = {
            "outside the served folder": served.run("plan", fleet=str(outside)),
            "job variable `env`": served.run("plan", fleet=folder.name, body=variables),
            "binary": served.run(
                "plan", fleet=folder.name, body=unchecked, binary=str(program), address=hcp["address"]
            ),
            "is outside": served.run("cleanup", fleet=folder.name, workspaces_from=str(outside / "names.txt")),
        }
        for complaint, run in attempts.items():
            state, message = run.end()
            assert state in ("FAILED", "CRASHED")
            assert complaint in message + run.log
        assert elsewhere.requests == []
    assert not ran.exists()
    assert served.simulator.runs("confined") == []
    refused = attempts["outside the served folder"]
    assert refused.end()[1] in refused.log
    assert "Traceback" not in refused.log


@pytest.mark.extended
def test_a_deployment_of_the_general_flow_is_confined_too(served, folder):
    own = {"name": "own", "flow_id": served.deployment("plan")["flow_id"], "entrypoint": "flows.rollout"}
    call(served.api, "POST", "/deployments/", own | {"parameters": {"fleet": folder.name}})
    complaints = {
        "outside the served folder": {"fleet": ".."},
        "cannot choose its `organization`": {"organization": "other", "all": True},
    }
    for complaint, parameters in complaints.items():
        run = served.run("own", **parameters)
        served.execute(run).wait()
        state, message = run.end()
        assert (state, complaint in message) == ("FAILED", True), message


@pytest.mark.extended
def test_a_page_from_another_site_may_not_call_the_api(served):
    asking = {"Origin": "https://example.com", "Access-Control-Request-Method": "POST"}
    response = httpx.options(f"{served.api}/flow_runs/", headers=asking, trust_env=False)
    assert "access-control-allow-origin" not in response.headers
