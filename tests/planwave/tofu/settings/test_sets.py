"""A set into a variable of no type. `test_exact_values` has the types that arrive."""

import json
import re

import pytest

from planwave.errors import RunEnded
from planwave.model.backend import StopLevel
from planwave.modules.module_reader import parse
from planwave.tofu.settings.sets import can_tell_from_a_list
from planwave.vocabulary import Output
from tests.support.waiting import eventually

CODE = 'variable "ids" { default = "none" }\noutput "ids" { value = var.ids }\n'
SET = {"ids": Output(["a"], False, type=["set", "string"])}
NETWORK = ["object", {"id": "string", "zones": ["set", "string"], "rules": ["list", ["set", "number"]]}]


def outputs(workspace):
    return json.loads((workspace.spec.path / "terraform.tfstate").read_text())["outputs"]


async def test_a_killed_plan_leaves_nothing_in_the_module(bench, tofu):
    bench.use(tofu, before=f'case "$*" in *-out=*) trap "" INT; : >{bench.root}/held; exec sleep 600; esac')
    workspace = bench.workspace(CODE)
    await bench.backend.create(run := bench.run(workspace, inputs=SET))
    await eventually((bench.root / "held").exists, "the plan")
    assert [path.name for path in workspace.spec.path.iterdir()] == ["main.tf"]
    await bench.stopped(run, StopLevel.KILL)
    assert [path.name for path in workspace.spec.path.iterdir()] == ["main.tf"]


async def test_paths_and_the_state_are_those_of_the_modules_own_folder(either):
    (either.root / "shared.txt").write_text("above")
    either.workspace('output "here" { value = path.module }', "child")
    workspace = either.workspace(
        CODE
        + """
        module "child" { source = "../child" }
        resource "terraform_data" "each" {
          for_each = var.ids
          input    = [path.module, path.root, path.cwd, file("../shared.txt"), module.child.here]
          provisioner "local-exec" { command = "touch made" }
        }
        output "seen" { value = terraform_data.each["a"].input }
        """
    )
    await either.apply(run := either.run(workspace, inputs=SET))

    assert outputs(workspace)["seen"]["value"] == [".", ".", str(workspace.spec.path), "above", "../child"]
    assert (workspace.spec.path / "made").exists() and not (run.directory / "inputs/shadow").exists()
    assert not (await either.plan(either.run(workspace, inputs=SET))).has_changes


async def test_code_that_would_see_the_other_folder_is_given_the_type_to_write(bench):
    bench.workspace('output "here" { value = abspath(path.module) }', "child")
    workspace = bench.workspace(CODE + 'module "child" { source = "../child" }')
    with pytest.raises(RunEnded, match=re.escape('Write `type = set(string)` in variable "ids"')):
        await bench.plan(bench.run(workspace, inputs=SET))


async def test_such_code_may_take_an_object_whose_set_it_never_reaches(bench):
    workspace = bench.workspace('variable "net" {}\noutput "seen" { value = [var.net.id, abspath(".")] }')
    network = Output({"id": "n-1", "zones": ["a"], "rules": []}, False, type=NETWORK)
    await bench.apply(bench.run(workspace, inputs={"net": network}))
    assert outputs(workspace)["seen"]["value"] == ["n-1", str(workspace.spec.path)]


@pytest.mark.parametrize(
    ("expression", "can_tell"),
    [
        ('"${var.net.id}/var/log${var.network}"', False),
        ("[toset(var.net.zones), length( var.net.zones )]", False),
        ("var.net", True),
        ("[for key, zone in var.net.zones : key]", True),
        ("toset(var.net.zones[*])", True),
        ("tolist(var.net.rules)", True),
        ("toset(var.net.rules.0)", True),
        ('var.net["zones"]', True),
        ("(var\n.net.zones)", True),
    ],
)
def test_when_a_module_can_tell_a_set_from_a_list(tmp_path, expression, can_tell):
    (tmp_path / "main.tf").write_text(f'variable "net" {{}}\nlocals {{ a = {expression} }}')
    assert can_tell_from_a_list(parse(tmp_path), "net", NETWORK) is can_tell


async def test_an_override_file_that_an_earlier_release_left_changes_no_plan(bench):
    workspace = bench.workspace(CODE)
    (leftover := workspace.spec.path / "~planwave-0123abcd_override.tf").write_text('variable "ids" { default = null }')
    assert (await bench.plan(bench.run(workspace))).outputs["ids"].after.value == "none"
    assert not leftover.exists()
