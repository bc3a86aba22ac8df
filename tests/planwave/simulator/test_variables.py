"""Variables, variable sets and Terraform versions."""

import pytest
from pytfe import TFEClient, TFEConfig
from pytfe.models import CategoryType, VariableCreateOptions, VariableUpdateOptions, WorkspaceUpdateOptions

from planwave.simulator import Settings, Simulator


def body(kind, **attributes):
    return {"data": {"type": kind, "attributes": {name.replace("_", "-"): each for name, each in attributes.items()}}}


def test_pytfe_sets_variables_and_the_version():
    with Simulator(Settings.unlimited()) as sim:
        workspace = sim.add_workspace("a")
        client = TFEClient(TFEConfig(address=sim.address, token=sim.token))

        def create(key, **options):
            options = VariableCreateOptions(key=key, value="1", category=CategoryType.TERRAFORM, **options)
            return client.variables.create(workspace.id, options)

        size, gone = create("size", description="How many"), create("gone")
        create("secret", sensitive=True)
        client.variables.update(workspace.id, size.id, VariableUpdateOptions(value="[2]", hcl=True))
        client.variables.delete(workspace.id, gone.id)
        client.workspaces.update_by_id(workspace.id, WorkspaceUpdateOptions(terraform_version="1.9.8"))

        listed = [(each.key, each.value, each.description) for each in client.variables.list(workspace.id)]
        assert listed == [("size", "[2]", "How many"), ("secret", None, None)]
        run = sim.queue_run("a")
        assert (run.effective_variables, run.terraform_version) == ({"size": "[2]", "secret": '"1"'}, "1.9.8")


def test_a_run_is_pinned_to_the_strongest_values_at_its_creation(sim):
    sim.add_workspace("a", project="apps")
    sim.add_workspace("b")
    sim.add_variable_set("defaults", dict.fromkeys("wxyz", "set"))
    sim.add_variable_set("rules", {"z": "priority"}, priority=True, projects=["apps"])
    sim.add_variable_set("elsewhere", {"w": "priority"}, priority=True, workspaces=["b"])
    for key in "xyz":
        sim.set_variable("a", key, "own")
    sim.set_variable("a", "w", "environment", category="env")

    run = sim.queue_run("a", variables=[{"key": key, "value": '"run"'} for key in "yz"])
    sim.set_variable("a", "x", "later")

    assert run.effective_variables == {"w": '"set"', "x": '"own"', "y": '"run"', "z": '"priority"'}


@pytest.mark.parametrize(("moment", "version"), [("creation", "1.5.7"), ("plan", "1.9.8")])
async def test_when_a_run_takes_its_version(sim, api, clock, moment, version):
    sim.settings.version_is_taken_at = moment
    workspace = sim.add_workspace("a")
    workspace.terraform_version = "1.5.7"
    run = sim.queue_run("a")
    await api.patch(f"workspaces/{workspace.id}", json=body("workspaces", terraform_version="1.9.8"))
    clock.advance(30)
    assert (await api.attributes(f"runs/{run.id}"))["terraform-version"] == version


async def test_what_is_refused(sim, api):
    sim.settings.terraform_versions = ("1.9.8",)
    workspace, writable = sim.add_workspace("a"), sim.add_workspace("b", access="write")
    sim.set_variable("a", "size", "1")
    here = f"workspaces/{workspace.id}"

    replies = [
        await api.post(f"{here}/vars", json=body("vars", key="size", value="2", category="terraform")),
        await api.post(f"{here}/vars", json=body("vars", key="size", value="2", category="env")),
        await api.patch(here, json=body("workspaces", terraform_version="9.9.9")),
        await api.patch(f"workspaces/{writable.id}", json=body("workspaces", terraform_version="1.9.8")),
        await api.create(workspace, terraform_version="1.9.8"),
        await api.create(workspace, terraform_version="1.9.8", plan_only=True),
    ]

    assert [reply.status_code for reply in replies] == [422, 201, 422, 404, 422, 201]
    assert (workspace.terraform_version, sim.run("a").terraform_version) == ("latest", "1.9.8")
