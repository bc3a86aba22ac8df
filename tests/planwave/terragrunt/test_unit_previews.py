"""Previews of units that read a `dependency`."""

import pytest

from tests.support.modules import fleet_file
from tests.support.samples.previews import NETWORK, approved, diff_of, reviewed, write
from tests.support.units import dependency, unit

CLUSTER = """
variable "settings" { type = object({ vpc = string, size = number }) }
variable "subnets" { type = list(string) }
variable "tier" {}
resource "terraform_data" "cluster" {
  triggers_replace = var.settings.vpc
  input            = merge(var.settings, { tier = var.tier })
}
resource "terraform_data" "node" {
  count = length(var.subnets)
  input = var.subnets[count.index]
}
output "id" { value = terraform_data.cluster.id }
"""
READER = 'variable "up" {}\nresource "terraform_data" "main" { input = var.up }'
READER += '\noutput "id" { value = terraform_data.main.id }'
CLUSTER_INPUTS = """
inputs = {
  settings = { vpc = dependency.net.outputs.id, size = 3 }
  subnets  = dependency.net.outputs.subnets
  tier     = dependency.net.outputs.id == "" ? "none" : "some"
}
"""


def tree(fleet, live):
    for name, code in {"network": NETWORK, "cluster": CLUSTER, "app": READER}.items():
        write(fleet / "modules" / name, code)
    unit(live / "net", "../../modules//network")


def reader(live, name, upstream, value, extra=""):
    unit(live / name, "../../modules//app", f"{dependency(upstream)}inputs = {{ up = {value} }}\n{extra}")


@pytest.mark.parametrize("engine", ["tofu", pytest.param("terraform", marks=pytest.mark.extended)])
async def test_a_chain_of_units_goes_from_nothing_to_applied_with_one_review(fleet, live, request, engine):
    tree(fleet, live)
    unit(
        live / "cluster", "../../modules//cluster", dependency("net", 'mock_outputs = { id = "MOCK" }') + CLUSTER_INPUTS
    )
    reader(live, "app", "cluster", "upper(dependency.cluster.outputs.id)")
    file = fleet_file(fleet, [{"terragrunt": "live/*"}], tofu={"binary": str(request.getfixturevalue(engine))})

    plan = await reviewed(file)

    assert {name: (row.is_preview, row.changes.add, row.reason) for name, row in plan.rows.items()} == {
        "live/net": (False, 3, None),
        "live/cluster": (True, 3, "waits on live/net.id, live/net.subnets"),
        "live/app": (True, 1, "waits on live/cluster.id"),
    }
    diff = diff_of(plan, "live/cluster")
    assert "input.size = 3" in diff
    assert "input.tier = (known after live/net is applied)" in diff
    assert "MOCK" not in diff
    assert "input = (known after live/cluster is applied)" in diff_of(plan, "live/app")
    assert {(row.outcome, row.reason) for row in (await approved(file)).rows.values()} == {("applied", None)}


@pytest.mark.extended
async def test_units_with_no_remote_state_block_and_every_kind_of_reading(fleet, live):
    (live / "root.hcl").unlink()
    tree(fleet, live)
    reader(live, "known", "net", "dependency.net.outputs.name")
    reader(live, "middle", "net", "dependency.net.outputs.id")
    write(
        live, dependency("middle").replace("../", "") + "inputs = { up = dependency.middle.outputs.id }", "shared.hcl"
    )
    shared = 'locals { shared = read_terragrunt_config("../shared.hcl") }\ninputs = merge(local.shared.inputs, {})\n'
    unit(live / "through-a-file", "../../modules//app", shared + 'dependencies { paths = ["../middle"] }')
    generate = (
        'generate "p" {\n path = "p.tf"\n if_exists = "overwrite"\n contents = "# ${dependency.net.outputs.id}"\n}'
    )
    reader(live, "generates", "net", 1, generate)
    reader(live, "runs", "net", '"${dependency.net.outputs.id}${run_cmd("echo", "a")}"')
    unit(live / "by-inputs", "../../modules//app")
    entries = [
        {"terragrunt": f"live/{name}"} for name in ("net", "known", "middle", "through-a-file", "generates", "runs")
    ]
    file = fleet_file(fleet, [*entries, {"terragrunt": "live/by-inputs", "inputs": {"up": "live/net.id"}}])

    for generation in (1, 2):
        unit(live / "net", "../../modules//network", f"inputs = {{ generation = {generation} }}")
        plan = await reviewed(file)

        assert plan.outcomes["live/known"] == "planned"
        assert f'"net-{generation}"' in diff_of(plan, "live/known")
        assert "(known after live/net is applied)" in diff_of(plan, "live/middle")
        assert "(known after live/net is applied)" in diff_of(plan, "live/by-inputs")
        assert generation == 2 or "(known after live/middle is applied)" in diff_of(plan, "live/through-a-file")
        assert plan.rows["live/generates"].reason.endswith("its `generate` is not known until live/net is applied")
        assert "no preview: `run_cmd` goes into a pending input" in plan.rows["live/runs"].reason
        applied = await approved(file, exclude=("live/generates", "live/runs"))
        assert {row.reason for row in applied.rows.values()} == {None}
