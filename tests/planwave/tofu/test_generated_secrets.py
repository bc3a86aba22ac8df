"""Secrets that the engine encodes, generates or quotes stay out of everything that a rollout shows or stores."""

import json
import os
from urllib.parse import quote_plus

import pytest

from planwave.errors import RunEnded
from planwave.model.backend import ApplyStatus, StopLevel
from planwave.ui import Observer
from tests.planwave.tofu.state_server import BACKEND
from tests.support import engines
from tests.support.rollouts import Rollout
from tests.support.runs import MemoryRun
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("with_providers")

GENERATING = """
resource "random_password" "db" {
  length           = 24
  min_special      = 4
  override_special = "&<>"
}
resource "terraform_data" "save" {
  provisioner "local-exec" { command = "printf %s '${random_password.db.result}' > password" }
}
resource "terraform_data" "print" {
  depends_on = [terraform_data.save]
  provisioner "local-exec" { command = "echo found $(cat password)" }
}
resource "terraform_data" "fail" {
  depends_on = [terraform_data.print]
  provisioner "local-exec" {
    command = ": >waiting; while [ -e wait ]; do sleep .1; done; echo '${jsonencode(random_password.db.result)}'; false"
  }
}
"""


class Terminal(Observer):
    """It is given the very lines that are forwarded to Prefect."""

    def __init__(self):
        self.lines = []

    def logged(self, row, lines):
        self.lines += [line.text for line in lines]


async def roll_out(bench, workspace):
    """The row, and all text that was shown or is left in the journal."""
    terminal = Terminal()
    rollout = await Rollout(bench.home, bench.backend, [workspace], observer=terminal, retries=0).run()
    paths = (*bench.home.glob("rollouts/**/*"), *bench.home.glob("record/**/*"))
    stored = [path.read_text() for path in paths if path.is_file()]
    return rollout.row("app"), "\n".join([*terminal.lines, *stored, rollout.report.model_dump_json()])


def assert_no_password(workspace, text):
    password = (workspace.spec.path / "password").read_text()
    escaped = password.replace("&", r"\u0026").replace("<", r"\u003c").replace(">", r"\u003e")
    assert len(password) == 24
    assert not [each for each in (password, escaped, json.dumps(escaped)[1:-1]) if each in text]


@pytest.mark.parametrize("remote", [False, True])
async def test_a_password_of_this_apply_is_masked(either, states, remote):
    settings = {"backend_config": states.config()} if remote else {}
    workspace = either.workspace(BACKEND * remote + GENERATING, **settings)
    row, text = await roll_out(either, workspace)
    assert (row.outcome, """echo '"(sensitive)"'; false""" in row.reason) == ("failed", True)
    assert "found (sensitive)" in text
    assert_no_password(workspace, text)


async def test_also_with_the_oldest_engine(bench):
    bench.use(engines.install("terraform", "1.5.7") / "bin" / "terraform")
    row, text = await roll_out(bench, workspace := bench.workspace(GENERATING))
    assert "(sensitive)" in row.reason
    assert_no_password(workspace, text)


@pytest.mark.extended
@pytest.mark.parametrize("state", ["readable", "lost", "refused"])
async def test_a_later_process_learns_the_password_or_shows_no_error(bench, states, state):
    workspace = bench.workspace(BACKEND + GENERATING, backend_config=states.config())
    (wait := workspace.spec.path / "wait").touch()
    await bench.plan(first := bench.run(workspace))
    await bench.backend.confirm(first)
    await eventually((workspace.spec.path / "waiting").exists, "the provisioner")
    states.refuses_writes = state == "refused"
    wait.unlink()

    backend, run = bench.new_backend(), MemoryRun(workspace, first.directory)
    ended = await bench.stopped(run, StopLevel.LOOK, backend)
    assert ended is (ApplyStatus.STATE_UNSAVED if state == "refused" else ApplyStatus.PARTLY_APPLIED)
    if state == "lost":
        states.states["/app"] = b"not a state"
    with pytest.raises(RunEnded) as failure:
        await backend.await_apply(run)
    await backend.close(run)
    assert_no_password(workspace, run.log + failure.value.reason)
    assert run.log.count("found (sensitive)") == (state != "lost")
    assert ("at terraform_data.fail. The engine's text is left out" in failure.value.reason) == (state == "lost")


async def test_a_killed_engine_has_not_saved_the_password(bench):
    workspace = bench.workspace(GENERATING)
    (workspace.spec.path / "wait").touch()
    await bench.plan(run := bench.run(workspace))
    await bench.backend.confirm(run)
    await eventually((workspace.spec.path / "waiting").exists, "the provisioner")
    os.killpg(int((run.directory / "commands/apply/claim").read_text().split()[1]), 9)
    with pytest.raises(RunEnded, match="no exit status"):
        await bench.backend.await_apply(run)
    assert "text is left out" in run.log
    assert_no_password(workspace, run.log)


async def test_an_ephemeral_resources_value_is_not_quoted(either):
    code = """
    ephemeral "random_password" "db" {
      length  = 24
      special = false
    }
    resource "terraform_data" "fail" {
      provisioner "local-exec" { command = "printf %s ${ephemeral.random_password.db.result} | tee password; false" }
    }"""
    row, text = await roll_out(either, workspace := either.workspace(code))
    assert "local-exec provisioner error" in row.reason
    assert_no_password(workspace, text)


async def test_an_ephemeral_variables_default_is_masked(either):
    code = """
    variable "token" {
      ephemeral = true
      default   = "Zq7-default"
    }
    resource "terraform_data" "fail" {
      provisioner "local-exec" { command = "echo ${var.token}; false" }
    }"""
    row, text = await roll_out(either, either.workspace(code))
    assert ("echo (sensitive); false" in row.reason, "Zq7" in text) == (True, False)


async def test_an_encoded_secret_in_an_unmarked_variable(bench):
    code = """
    variable "marked" { sensitive = true }
    variable "plain" {}
    locals { all = [jsonencode({ p = var.plain }), urlencode(var.plain), base64encode("u:${var.plain}")] }
    resource "terraform_data" "a" {
      input    = local.all
      for_each = toset([var.plain])
      provisioner "local-exec" { command = "echo '${join(" ", local.all)}'" }
    }
    output "all" { value = local.all }"""
    secret = "Zq7&<x> ${y}"
    row, text = await roll_out(bench, bench.workspace(code, vars={"marked": secret, "plain": secret}))
    assert (row.outcome, row.outputs) == ("applied", {"all": "(sensitive)"})
    assert '{"p":"(sensitive)"} (sensitive) (sensitive)' in text
    assert not [each for each in ("Zq7", quote_plus(secret), "dTpacTcm") if each in text]


@pytest.mark.parametrize("part", ["jsondecode(var.login).password", 'split(":", var.login)[1]'])
async def test_a_part_of_a_secret_is_not_quoted(bench, part):
    code = f"""
    variable "login" {{ sensitive = true }}
    resource "terraform_data" "fail" {{
      provisioner "local-exec" {{ command = "echo ${{{part}}}; false" }}
    }}"""
    row, text = await roll_out(bench, bench.workspace(code, vars={"login": '{"password":"Zq7-part"}'}))
    assert ("local-exec provisioner error" in row.reason, "Zq7" in text) == (True, False)


@pytest.mark.parametrize("in_child", [False, True])
async def test_a_secret_that_the_code_marks_on_the_way_is_not_quoted(bench, in_child):
    failing = 'resource "terraform_data" "fail" {\n provisioner "local-exec" { command = "echo ${%s}; false" }\n}\n'
    call = 'module "m" {\n source = "./m"\n token = file("token")\n}'
    workspace = bench.workspace(call if in_child else failing % 'sensitive(file("token"))')
    (workspace.spec.path / "token").write_text("Zq7-token")
    (child := workspace.spec.path / "m").mkdir()
    (child / "main.tf").write_text('variable "token" { sensitive = true }\n' + failing % "var.token")
    row, text = await roll_out(bench, workspace)
    assert ("local-exec provisioner error" in row.reason, "Zq7" in text) == (True, False)
