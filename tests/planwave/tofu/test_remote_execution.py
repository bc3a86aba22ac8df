"""Modules whose state is on the service, with real engines against the simulator."""

import json

import pytest

from planwave.errors import RunEnded
from planwave.simulator import Settings, Simulator
from planwave.vocabulary import Operation, Output
from tests.planwave.tofu.bench import SIMPLE

BLOCKS = ["cloud", 'backend "remote"']


@pytest.fixture
def served(tmp_path, monkeypatch):
    with Simulator(Settings.unlimited()) as simulator:
        host = simulator.address.removeprefix("http://")
        (tmp_path / "cli.tfrc").write_text(
            f'credentials "{host}" {{ token = "{simulator.token}" }}\n'
            f'host "{host}" {{\n  services = {{\n"tfe.v2" = "{simulator.api_url}"\n'
            f'"tfe.v2.1" = "{simulator.api_url}"\n}}\n}}\n'
        )
        monkeypatch.setenv("TF_CLI_CONFIG_FILE", str(tmp_path / "cli.tfrc"))
        yield simulator


def module(served, block):
    host = served.address.removeprefix("http://")
    settings = f'hostname = "{host}"\norganization = "{served.organization}"\nworkspaces {{ name = "billing" }}'
    return f"terraform {{\n{block} {{\n{settings}\n}}\n}}\n{SIMPLE}"


@pytest.mark.parametrize("block", BLOCKS)
async def test_local_execution_keeps_its_state_on_the_service(each, served, block):
    served.add_workspace("billing", execution_mode="local")
    workspace = each.workspace(module(served, block), vars={"text": "mine"})
    assert (await each.apply(each.run(workspace))).counts.add == 1
    state = json.loads(served.workspace("billing").uploaded_state)
    assert [resource["name"] for resource in state["resources"]] == ["a"]

    workspace = each.workspace(module(served, block), vars={"text": "mine"}, env={"NEEDS": "another init"})
    assert not (await each.plan(each.run(workspace))).has_changes
    assert await each.backend.outputs(each.run(workspace), reveal=True) == {"text": Output("mine")}
    assert not served.runs("billing") and not (workspace.spec.path / "terraform.tfstate").exists()


@pytest.mark.extended
async def test_a_prefix_gains_no_workspace_from_a_slip(either, served):
    code = module(served, 'backend "remote"').replace('name = "billing"', 'prefix = "app-"')
    for name in ("eu", "us"):
        served.add_workspace(f"app-{name}", execution_mode="local")
        with pytest.raises(RunEnded, match="does not exist"):
            await either.plan(either.run(either.workspace(code, f"slip-{name}", workspace="ue"), Operation.DESTROY))
        assert (await either.apply(either.run(either.workspace(code, name, workspace=name)))).counts.add == 1
        assert served.workspace(f"app-{name}").uploaded_state
        assert (
            await either.plan(either.run(either.workspace(code, name, workspace=name), Operation.DESTROY))
        ).has_changes


@pytest.mark.parametrize("block", BLOCKS)
async def test_remote_execution_is_refused_before_a_run_is_created(each, served, block):
    served.add_workspace("billing")
    with pytest.raises(RunEnded, match=r"executes remotely.*`- hcp: billing`") as failure:
        await each.plan(each.run(each.workspace(module(served, block))))
    assert not failure.value.retryable
    assert not [route for route in served.counters()["requests_by_route"] if route.startswith("POST")]
