"""Clients that we did not write drive runs through the simulator."""

import os
import subprocess

import pytest
from pytfe import TFEClient, TFEConfig
from pytfe.models import (
    ConfigurationVersion,
    ConfigurationVersionCreateOptions,
    RunCreateOptions,
    RunVariable,
    Workspace,
)

from planwave.simulator import Change, Script, Settings, Simulator
from tests.support.waiting import wait_until


@pytest.fixture
def served():
    with Simulator(Settings.unlimited()) as simulator:
        yield simulator


def test_pytfe_drives_a_run(served):
    served.add_workspace("a", Script(cost="finished", policy="soft"))
    client = TFEClient(TFEConfig(address=served.address, token=served.token))
    (workspace,) = client.workspaces.list(served.organization)
    options = RunCreateOptions(
        workspace=Workspace(id=workspace.id), message="hello", variables=[RunVariable(key="n", value="1")]
    )
    run = client.runs.create(options)
    wait_until(lambda: client.runs.read(run.id).status == "policy_override")
    (check,) = client.policy_checks.list(run.id)
    client.policy_checks.override(check.id)
    wait_until(lambda: client.runs.read(run.id).actions.is_confirmable)
    assert client.plans.read(run.plan.id).resource_additions == 1
    client.runs.apply(run.id)
    wait_until(lambda: client.runs.read(run.id).status == "applied")
    assert [each.message for each in client.runs.list(workspace.id)] == ["hello"]
    assert (served.applies("a"), served.run("a").variables, served.refused_confirms) == (1, {"n": "1"}, [])


def test_pytfe_uploads_code_which_turns_current_when_it_is_applied(served, tmp_path):
    workspace = served.add_workspace("a", working_directory="app")
    client = TFEClient(TFEConfig(address=served.address, token=served.token))
    (tmp_path / "app").mkdir()
    (tmp_path / "app/main.tf").write_text("# new")
    options = ConfigurationVersionCreateOptions(auto_queue_runs=False, provisional=True)
    version = client.configuration_versions.create(workspace.id, options)
    client.configuration_versions.upload(version.upload_url, str(tmp_path))
    wait_until(lambda: client.configuration_versions.read(version.id).status == "uploaded")
    assert served.runs() == [] and workspace.configuration.id != version.id
    named = ConfigurationVersion(id=version.id)
    client.runs.create(
        RunCreateOptions(workspace=Workspace(id=workspace.id), configuration_version=named, auto_apply=True)
    )
    wait_until(lambda: served.status("a") == "applied")
    assert workspace.configuration.files == {"app/main.tf": "# new"}
    assert client.configuration_versions.download(version.id) == workspace.configuration.archive


@pytest.mark.extended
@pytest.mark.parametrize("structured", [True, False])
def test_tofu_completes_init_plan_and_apply(served, tofu, tmp_path, structured):
    changes = [Change("terraform_data.main", after={"input": "hello"}, unknown=["id"])]
    served.add_workspace("a", Script(changes, {"url": "x"}, policy="pass"), structured_logs=structured)
    host = served.address.removeprefix("http://")
    (tmp_path / "cli.tfrc").write_text(
        f'credentials "{host}" {{ token = "{served.token}" }}\n'
        f'host "{host}" {{\n  services = {{ "tfe.v2" = "{served.api_url}" }}\n}}\n'
    )
    (module := tmp_path / "module").mkdir()
    (module / "main.tf").write_text(
        f'terraform {{\n  cloud {{\n    hostname = "{host}"\n    organization = "{served.organization}"\n'
        '    workspaces { name = "a" }\n  }\n}\n'
    )

    def run(command, answer=""):
        environment = os.environ | {"TF_CLI_CONFIG_FILE": str(tmp_path / "cli.tfrc")}
        done = subprocess.run(
            [tofu, command, "-no-color"], cwd=module, env=environment, input=answer, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run("init")
    plan = run("plan")
    assert "Plan: 1 to add" in plan
    assert ("terraform_data.main will be created" in plan) == structured
    assert "Apply complete! Resources: 1 added" in run("apply", "yes\n")
    assert [each.status for each in served.runs("a")] == ["planned_and_finished", "applied"]
    assert served.run("a").confirmed_by.name == "operator"
