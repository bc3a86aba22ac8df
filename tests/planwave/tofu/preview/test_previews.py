"""Previews of root modules, on the real engines."""

import json
import shutil
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from planwave.model.backend import PlanRequest
from planwave.options import Options
from planwave.plan import OutputChange, Plan
from planwave.plan.foresight import Foreseen, ForeseenState, Foresight, PendingInput, Preview, PreviewedChange
from planwave.prepare import load, prepare
from planwave.rollout.hooks import Hooks
from planwave.rollout.start import roll_out
from planwave.vocabulary import Output
from tests.support.samples.previews import NETWORK, approved, diff_of, fleet_of, reads, review_of, reviewed, write
from tests.support.units import rolled

EXAMPLE = Path(__file__).parents[4] / "examples" / "fleet"
CLUSTER = """
resource "terraform_data" "cluster" {
  triggers_replace = VPC
  input = { vpc = "in ${VPC}", size = 3 }
}
resource "terraform_data" "node" {
  count = length(SUBNETS)
  input = SUBNETS[count.index]
}
output "id" { value = terraform_data.cluster.id }
"""
VARIABLES = """
variable "vpc" {
  type     = string
  nullable = false
  validation {
    condition     = length(var.vpc) == 36
    error_message = "That is no id."
  }
}
variable "subnets" { type = list(string) }
"""


def chain(root, engine, way):
    """The last of the three is in the JSON syntax."""
    write(root / "network", NETWORK)
    if way == "inputs":
        write(root / "cluster", VARIABLES + CLUSTER.replace("VPC", "var.vpc").replace("SUBNETS", "var.subnets"))
        rule = {"condition": '${var.cluster != null && var.cluster != ""}', "error_message": "It is empty."}
        source, cluster = {"variable": {"cluster": {"validation": rule}}}, "var.cluster"
        entries = {
            "cluster": {"inputs": {"vpc": "network.id", "subnets": "network.subnets"}},
            "app": {"inputs": {"cluster": "cluster.id"}},
        }
    else:
        code = CLUSTER.replace("VPC", "data.terraform_remote_state.network.outputs.id")
        whole = "locals { network = data.terraform_remote_state.network.outputs }\n"
        write(root / "cluster", reads("network") + whole + code.replace("SUBNETS", "local.network.subnets"))
        block = {"backend": "local", "config": {"path": "../cluster/terraform.tfstate"}}
        source = {"data": {"terraform_remote_state": {"cluster": block}}}
        cluster, entries = "data.terraform_remote_state.cluster.outputs.id", {"cluster": {}, "app": {}}
    resource = {
        "terraform_data": {"app": {"input": {"url": f"https://${{{cluster}}}/", "here": "${abspath(path.module)}"}}}
    }
    write(root / "app", source | {"resource": resource}, "main.tf.json")
    return fleet_of(root, engine, {"network": {}, **entries})


def files_in(root):
    found = (path for path in root.glob("*/*") if path.parent.name != ".planwave")
    return {path: path.read_bytes() for path in found if path.is_file()}


def pair(root, engine, code, **sections):
    """`app` takes the network's id as `var.vpc`."""
    write(root / "network", NETWORK)
    write(root / "app", 'variable "vpc" {}\n' + code)
    return fleet_of(root, engine, {"network": {}, "app": {"inputs": {"vpc": "network.id"}}}, **sections)


@pytest.mark.parametrize("engine", ["tofu", pytest.param("terraform", marks=pytest.mark.extended)])
@pytest.mark.parametrize("way", ["inputs", "remote state"])
async def test_a_chain_goes_from_nothing_to_applied_in_another_clone_with_one_review(tmp_path, request, engine, way):
    fleet = chain(tmp_path / "laptop", request.getfixturevalue(engine), way)
    before = files_in(fleet.parent)

    plan = await reviewed(fleet)

    assert plan.outcomes == {"network": "planned", "cluster": "deferred", "app": "deferred"}
    cluster, app = plan.rows["cluster"], plan.rows["app"]
    assert (cluster.is_preview, cluster.changes.add, set(cluster.awaits)) == (
        True,
        3,
        {"network.id", "network.subnets"},
    )
    assert (app.is_preview, app.changes.add, app.reason) == (True, 1, "waits on cluster.id")
    assert "input.vpc = (known after network is applied)" in diff_of(plan, "cluster")
    assert "id = (known after apply)" in diff_of(plan, "cluster")
    assert "input.url = (known after cluster is applied)" in diff_of(plan, "app")
    assert f'input.here = "{fleet.parent / "app"}"' in diff_of(plan, "app")
    assert set(plan.journal.fleet_diff(plan.rows.values()).shapes) == {row.shape for row in plan.rows.values()}
    assert files_in(fleet.parent) == before

    shutil.copytree(fleet.parent, tmp_path / "ci", ignore=shutil.ignore_patterns(".planwave"))
    applied = await approved(tmp_path / "ci" / fleet.name)

    assert {(row.outcome, row.approval, row.is_preview) for row in applied.rows.values()} == {
        ("applied", "review", False)
    }


@pytest.mark.extended
async def test_a_replacement_that_a_pending_value_forces_may_not_happen(tmp_path, tofu):
    fleet = chain(tmp_path, tofu, "remote state")
    await rolled(fleet)
    write(tmp_path / "network", "generation = 2", "terraform.tfvars")

    plan = await reviewed(fleet)

    assert "-/+ terraform_data.cluster (may be replaced, forced by triggers_replace)" in diff_of(plan, "cluster")
    assert plan.rows["cluster"].awaits == ("network.id",)
    assert "terraform_data.node" not in diff_of(plan, "cluster")
    assert set((await approved(fleet)).outcomes.values()) == {"applied"}


@pytest.mark.extended
async def test_a_reader_of_known_values_gets_an_ordinary_plan_also_in_a_child_module(tmp_path, tofu):
    write(tmp_path / "a", 'output "name" { value = toset(["a"]) }')
    write(tmp_path / "b", 'output "name" { value = toset(["b"]) }')
    write(
        tmp_path / "child",
        """
        data "terraform_remote_state" "each" {
          for_each = toset(["a", "b"])
          backend  = "local"
          config   = { path = "${path.root}/../${each.key}/terraform.tfstate" }
        }
        resource "terraform_data" "main" {
          for_each = setunion([for each in data.terraform_remote_state.each : each.outputs.name]...)
        }
        """,
    )
    write(tmp_path / "app", 'module "child" { source = "../child" }')
    write(tmp_path / "wary", reads("a") + 'output "id" { value = try(data.terraform_remote_state.a.outputs.id, 1) }')
    fleet = fleet_of(tmp_path, tofu, {"a": {}, "b": {}, "app": {}, "wary": {}})

    app = (await reviewed(fleet)).rows["app"]

    assert (app.outcome, app.is_preview, app.awaits, app.changes.add) == ("planned", False, (), 2)
    assert set((await approved(fleet)).outcomes.values()) == {"applied"}


@pytest.mark.extended
async def test_a_state_whose_address_only_a_plan_shows_is_previewed_too(tmp_path, tofu):
    write(tmp_path / "network", NETWORK)
    write(tmp_path / "app", "../network/terraform.tfstate", "address")
    code = reads("network").replace(
        '"../network/terraform.tfstate"', 'textdecodebase64(filebase64("address"), "UTF-8")'
    )
    write(
        tmp_path / "app",
        code + 'resource "terraform_data" "a" { input = data.terraform_remote_state.network.outputs.id }',
    )
    fleet = fleet_of(tmp_path, tofu, {"network": {}, "app": {}})
    await rolled(fleet)
    shutil.rmtree(tmp_path / ".planwave")
    write(tmp_path / "network", "generation = 2", "terraform.tfvars")

    app = (await reviewed(fleet)).rows["app"]

    assert (app.is_preview, app.changes.change, app.awaits) == (True, 1, ("network.id",))
    assert set((await approved(fleet)).outcomes.values()) == {"applied"}


async def test_a_variable_keeps_its_known_parts_and_gets_the_defaults_of_its_type(tmp_path, tofu):
    write(
        tmp_path / "network", NETWORK + 'output "all" { value = { a = { id = terraform_data.vpc.id, port = "80" } } }'
    )
    write(
        tmp_path / "app",
        """
        variable "all" { type = map(object({ id = string, port = number, zone = optional(string, "z") })) }
        resource "terraform_data" "main" {
          for_each = var.all
          input    = merge(each.value, { shadowed = [for var in [{ all = 1 }] : var.all] })
        }
        """,
    )
    fleet = fleet_of(tmp_path, tofu, {"network": {}, "app": {"inputs": {"all": "network.all"}}})

    diff = diff_of(await reviewed(fleet), "app")

    for line in (
        "input.port = 80",
        'input.zone = "z"',
        "input.id = (known after network is applied)",
        "shadowed[0] = 1",
    ):
        assert line in diff
    assert (await approved(fleet)).outcomes["app"] == "applied"


async def test_what_changes_after_the_review_is_held_with_its_attribute(tmp_path, tofu):
    write(tmp_path / "outside", 'output "size" { value = 1 }')
    outside = fleet_of(tmp_path / "outside", tofu, {"outside": {"path": "."}})
    await rolled(outside)
    settings = "{ vpc = var.vpc, size = data.terraform_remote_state.outside.outputs.size }"
    fleet = pair(tmp_path, tofu, reads("outside") + f'resource "terraform_data" "main" {{ input = {settings} }}')
    await reviewed(fleet)
    write(tmp_path / "outside", 'output "size" { value = 2 }')
    await rolled(outside)

    app = (await approved(fleet, auto_approve=True)).rows["app"]

    assert (app.outcome, app.awaits_review) == ("held", True)
    assert "terraform_data.main: input.size differs from the preview" in app.reason


@pytest.mark.extended
async def test_what_hides_behind_a_pending_value_is_bound(tmp_path, tofu):
    variables = (
        'variable "tail" { default = "a" }\nvariable "password" {\n sensitive = true\n default = "first-word"\n}\n'
    )
    code = (
        variables + 'resource "terraform_data" "main" { triggers_replace = "${var.vpc}-${var.tail}-${var.password}" }'
    )
    fleet = pair(tmp_path, tofu, code)
    await reviewed(fleet)
    original = fleet.read_text()

    async def reason():
        return (await approved(fleet)).rows["app"].reason

    write(tmp_path / "app", 'variable "vpc" {}\n' + code.replace("}-$", "}+$"))
    assert "its code changed after the review" in await reason()
    write(tmp_path / "app", 'variable "vpc" {}\n' + code)
    for edit in ({"vars": {"tail": "b"}}, {"inputs": {"vpc": "network.name"}}, {"vars": {"password": "second-word"}}):
        edited = json.loads(original)
        edited["workspaces"][1] |= edit
        fleet.write_text(json.dumps(edited))
        assert "changed after the review" in await reason()
    fleet.write_text(original)
    assert (await approved(fleet)).outcomes == {"network": "no_changes", "app": "applied"}


async def test_a_pending_value_must_come_from_a_reviewed_apply(tmp_path, tofu):
    fleet = pair(tmp_path, tofu, 'resource "terraform_data" "main" { input = var.vpc }')
    await reviewed(fleet)
    await rolled(fleet, select=("network",))

    app = (await approved(fleet)).rows["app"]

    assert app.outcome == "held"
    assert "counted on a reviewed apply of network" in app.reason
    assert (await approved(fleet, auto_approve=True)).outcomes["app"] == "applied"


@pytest.mark.extended
async def test_a_resumed_plan_previews_and_a_second_apply_job_finishes_the_chain(tmp_path, tofu):
    policies = [{"name": "gate", "command": ["test", "-e", "open"], "select": ["app"]}]
    fleet = pair(tmp_path, tofu, 'resource "terraform_data" "main" { input = var.vpc }', policies=policies)
    plan = await reviewed(fleet)
    assert plan.outcomes == {"network": "planned", "app": "held"}
    (tmp_path / "open").touch()

    async with prepare(load(Options(fleet=fleet, operation="plan", retries=0)), plan.journal) as ready:
        report = await roll_out(ready.spec, ready.backends, plan.journal, Hooks(), ran_before=True)
    review_of(fleet).write_text(report.model_dump_json())

    assert [(row.attempts, row.is_preview) for row in report.workspaces] == [(1, False), (2, True)]
    (tmp_path / "open").unlink()
    assert (await approved(fleet)).outcomes == {"network": "applied", "app": "held"}
    (tmp_path / "open").touch()
    assert (await approved(fleet)).outcomes == {"network": "no_changes", "app": "applied"}
    assert set((await approved(fleet)).outcomes.values()) == {"no_changes"}


def test_what_a_preview_takes_and_gives_reaches_a_worker_whole():
    partly = Foreseen(Output({"ids": [None]}), {"ids": [True]})
    state = ForeseenState("net", {"all": partly}, True, frozenset(["all"]), ("data.a.b",), Path("/net"), {"all": 1})
    preview = Preview(variables=("a",), changes={"1": PreviewedChange(steps=("create",), after={"a": [None, "2"]})})
    foresight = Foresight({"a": PendingInput(("net",), partly)}, (state,), ("net.all",))
    plan = Plan(True, outputs={"all": OutputChange(outline=partly)}, preview=preview, beyond_preview=())

    for each in (PlanRequest(targets=[], replacements=[], foresight=foresight, reviewed_preview=preview), plan):
        adapter = TypeAdapter(type(each))
        assert (copy := adapter.validate_json(adapter.dump_json(each))) == each
    assert copy.outputs["all"].outline == partly


async def test_policies_judge_the_preview_and_the_real_plan(tmp_path, tofu):
    script = 'test "$PLANWAVE_WORKSPACE" = network || { echo "preview $PLANWAVE_IS_PREVIEW"; $PLANWAVE_IS_PREVIEW; }'
    policies = [{"name": "late", "command": ["sh", "-c", script]}]
    fleet = pair(tmp_path, tofu, 'resource "terraform_data" "main" { input = var.vpc }', policies=policies)

    assert [each.message for each in (await reviewed(fleet)).rows["app"].policies] == ["preview true"]
    assert (await approved(fleet)).rows["app"].reason == "denied by the policy late:\npreview false"


@pytest.mark.extended
async def test_a_pending_secret_and_the_one_that_it_replaces_stay_hidden(tmp_path, tofu):
    write(
        tmp_path / "network",
        NETWORK
        + 'output "password" {\n sensitive = true\n value = { known = "hunter-two", id = terraform_data.vpc.id }\n}',
    )
    resource = 'resource "terraform_data" "main" { triggers_replace = [VALUE.known, upper(sha1(VALUE.id)), VALUE.id] }'
    write(tmp_path / "a", 'variable "password" {}\n' + resource.replace("VALUE", "var.password"))
    write(
        tmp_path / "b",
        reads("network") + resource.replace("VALUE", "data.terraform_remote_state.network.outputs.password"),
    )
    fleet = fleet_of(tmp_path, tofu, {"network": {}, "a": {"inputs": {"password": "network.password"}}, "b": {}})
    await rolled(fleet)
    state = json.loads((tmp_path / "a" / "terraform.tfstate").read_text())
    secrets = state["resources"][0]["instances"][0]["attributes"]["triggers_replace"]["value"]
    write(tmp_path / "network", "generation = 2", "terraform.tfvars")

    plan = await reviewed(fleet)

    assert plan.rows["a"].is_preview
    assert plan.rows["b"].is_preview
    shown = plan.text + "".join(plan.log(name) + diff_of(plan, name) for name in "ab")
    assert [secret for secret in secrets if secret in shown] == []
    assert set((await approved(fleet)).outcomes.values()) == {"applied"}


async def test_without_an_honest_preview_a_workspace_stays_deferred_and_says_why(tmp_path, tofu, mirror, monkeypatch):
    monkeypatch.setenv("TF_CLI_CONFIG_FILE", str(mirror))
    write(tmp_path / "network", NETWORK)
    write(
        tmp_path / "child",
        'variable "in" {}\noutput "out" { value = { chosen = var.in == "" ? "a" : "b", fixed = 1 } }',
    )
    through_a_module = 'module "m" {\n source = "../child"\n in = var.vpc\n}\nlocals { all = module.m.out }\n'
    cases = {
        "count": ('resource "terraform_data" "a" { count = length(var.vpc) }', "Invalid count argument"),
        "keys": ('resource "terraform_data" "a" { for_each = toset([var.vpc]) }', "Invalid for_each argument"),
        "import": ('resource "terraform_data" "a" {}\nimport {\n to = terraform_data.a\n id = var.vpc\n}', "import"),
        "provider": (
            through_a_module + 'provider "random" { region = local.all.chosen }',
            "the setting `region` of the provider random is not known until network is applied",
        ),
        "backend": ('terraform {\n backend "local" { path = var.vpc }\n}', "its backend's settings are not known"),
    }
    for name, (code, _) in cases.items():
        write(tmp_path / name, f'variable "vpc" {{}}\noutput "id" {{ value = 1 }}\n{code}')
    write(tmp_path / "below", 'variable "id" {}\nresource "terraform_data" "a" { input = var.id }')
    entries = {name: {"inputs": {"vpc": "network.id"}} for name in cases}
    fleet = fleet_of(tmp_path, tofu, {"network": {}, **entries, "below": {"inputs": {"id": "count.id"}}})

    plan = await reviewed(fleet)

    assert plan.journal.report().status == "succeeded"
    for name, (_, why) in cases.items():
        row = plan.rows[name]
        assert (row.outcome, row.is_preview, row.shape, row.awaits) == ("deferred", False, None, ("network.id",))
        assert row.reason.startswith("waits on network.id; no preview: ")
        assert why in row.reason
    assert (plan.rows["below"].is_preview, plan.rows["below"].awaits) == (True, ("count.id",))


@pytest.mark.extended
@pytest.mark.parametrize("engine", ["tofu", "terraform"])
async def test_the_example_fleet_goes_from_nothing_to_applied_with_one_review(tmp_path, request, engine):
    shutil.copytree(EXAMPLE, tmp_path / "fleet")
    fleet = tmp_path / "fleet" / "planwave.yaml"
    fleet.write_text(f"{fleet.read_text()}\ntofu: {{binary: {request.getfixturevalue(engine)}}}\n")

    plan = await reviewed(fleet)

    assert all(row.outcome == "planned" or row.is_preview for row in plan.rows.values())
    assert "input.settings.database = (known after database is applied)" in diff_of(plan, "app-eu")
    assert set((await approved(fleet)).outcomes.values()) == {"applied"}
