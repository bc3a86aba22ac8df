import json
import os
import subprocess

import pytest

from planwave.checks.auto_approval import objection
from planwave.engine_output.engine_log import EngineLog
from planwave.fleet_diff.shapes import can_approve_in_advance, describe_change
from planwave.options import Options
from planwave.plan.reader import read_plan
from planwave.secrets.redaction import Redactor
from tests.support.engines import engine_binary, mirror_config
from tests.support.samples.fleet_diffs import plan_with, resource
from tests.support.samples.reports import make_row


def lines(before, after, **marks):
    return [line.strip() for line in plan_with(resource({"x": after}, {"x": before}, **marks)).diff[1:]]


def policy(*effects):
    return json.dumps({"Statement": [{"Effect": effect, "Action": ["s3:Get"]} for effect in effects]})


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (policy("Deny"), policy("Allow"), ['~ x.Statement[0].Effect = "Deny" -> "Allow"']),
        ('{"a": 1}', '{ "a":1 }', ["~ x = (JSON) -> (the same JSON, written differently)"]),
        ('{"a": 1}', '{"a": 2, "a": 1}', [r'~ x = "{\"a\": 1}" -> "{\"a\": 2, \"a\": 1}"']),
        ('{"a": null}', '{"b": null}', ["- x.a = (JSON null)", "+ x.b = (JSON null)"]),
        ("a\nb\nc\n", "new\na\nB\nc\n", ['+ x (line 1) = "new"', '~ x (line 3) = "b" -> "B"']),
        ("a\nb\n", "a\nb", ['- x (line 3) = ""']),
        (["b", "c"], ["a", "b", "c"], ['+ x[0] = "a"']),
        (["a", "b"], ["b", "a"], ['+ x[0] = "b"', '- x[1] = "b"']),
    ],
)
def test_strings_and_lists_are_compared_by_structure(before, after, expected):
    assert lines(before, after) == expected


def test_json_that_is_nested_beyond_reason_is_shown_as_text():
    assert len(lines("", "[" * 900 + "1" + "]" * 900)) == 1


def test_structure_never_takes_a_secret_apart():
    assert lines(policy("Deny"), policy("Allow"), after_sensitive={"x": True}) == ["~ x = (sensitive) -> (sensitive)"]
    (redactor := Redactor()).add(secret := '{"password": "SECRET"}')
    plan = read_plan({"format_version": "1.2", "resource_changes": [resource({"copy": secret})]}, redactor)
    assert "SECRET" not in str(plan.resource_diffs)


def test_an_import_or_a_move_that_is_also_updated_is_shown_as_such():
    update = resource({"size": 2}, {"size": 1})
    imported = plan_with(resource({"size": 2}, {"size": 1}, importing={"id": "i-1"}))
    moved = plan_with(update | {"previous_address": "fw.old"})
    assert describe_change(imported.changes[0]) == "import and update fw.main (size)"
    assert describe_change(moved.changes[0]) == "move and update fw.main (size)"
    assert imported.diff == ("~ fw.main (update, imported)", '    + import.id = "i-1"', "    ~ size = 1 -> 2")
    assert moved.diff[0] == "~ fw.main (update, from fw.old)"
    assert len({plan.shape for plan in (plan_with(update), imported, moved)}) == 3


def test_a_plan_without_actions_keeps_the_digest_and_the_shape_of_the_first_release():
    plan = plan_with(resource({"size": 2}, {"size": 1}), action_invocations=[])
    assert (plan.digest, plan.shape) == ("cc90e3b5cefffd88d40bfecef9350171", "2638d0a30d35")


MODULE = """
terraform {
  required_providers {
    local = { source = "hashicorp/local" }
  }
}
variable "word" {}
action "local_command" "notify" {
  config {
    command   = "echo"
    arguments = [var.word, sensitive("SECRET-token")]
  }
}
resource "terraform_data" "app" {
  lifecycle {
    action_trigger {
      events    = [after_create]
      condition = var.word != ""
      actions   = [action.local_command.notify]
    }
  }
}
"""


def test_the_actions_of_a_real_plan_are_shown_bound_and_held(tmp_path):
    def run(*arguments):
        environment = os.environ | {"TF_CLI_CONFIG_FILE": str(mirror_config()), "CHECKPOINT_DISABLE": "1"}
        command = [engine_binary("terraform-1.14.9"), *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, check=True, capture_output=True, text=True).stdout

    def planned(word):
        log = run("plan", "-json", "-out=plan", f"-var=word={word}")
        return read_plan(json.loads(run("show", "-json", "plan")), Redactor()), log

    (tmp_path / "main.tf").write_text(MODULE)
    run("init")
    (without, _), (other, _), (plan, log) = planned(""), planned("bye"), planned("hello")
    assert plan.diff[-4:] == (
        "> action.local_command.notify (invoke, on AfterCreate of terraform_data.app)",
        '    + arguments[0] = "hello"',
        "    + arguments[1] = (sensitive)",
        '    + command = "echo"',
    )
    assert without.shape != plan.shape == other.shape
    assert len({without.digest, plan.digest, other.digest}) == 3
    row, options = make_row("app", None, *plan.changes), Options(operation="apply", auto_approve=True)
    assert "would invoke action.local_command.notify" in objection(row, options, None, ())
    assert objection(make_row("app", None, *without.changes), options, None, ()) is None
    assert not can_approve_in_advance(row)
    reader = EngineLog()
    reader.read(log.splitlines())
    assert reader.plan().changes == plan.changes
