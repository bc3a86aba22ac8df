"""Somebody changes an upstream by hand between a kill and the resume. Readers must get the new value."""

import json
import os
import subprocess

import pytest

from tests.recovery import crashing
from tests.support.modules import fleet_file, module
from tests.support.units import by_hand, dependency, terragrunt_binary
from tests.support.waiting import wait_until

ROTATES = 'resource "terraform_data" "key" {}\noutput "key" { value = terraform_data.key.id }'
ECHOES = 'variable "key" {}\noutput "key" { value = var.key }'
READS_STATE = """data "terraform_remote_state" "up" {
  backend = "local"
  config  = { path = "../up.tfstate" }
}
output "key" { value = data.terraform_remote_state.up.outputs.key }"""
ROTATE = ("apply", "-auto-approve", "-replace=terraform_data.key")


class Pair:
    def __init__(self, site, kind):
        self._site, self._kind, self._folder = site, kind, site.folder
        self.write("up", "v1")
        self.write("down", "v1")
        down = {"name": "down", "path": "down", "inputs": {"key": "up.key"} if kind == "inputs" else {}}
        fleet_file(site.folder, [{"terragrunt": name} for name in ("up", "down")] if kind == "units" else ["up", down])

    def write(self, name, value):
        code = ROTATES if name == "up" else READS_STATE if self._kind == "remote state" else ECHOES
        backend = f'terraform {{\n  backend "local" {{ path = "{self._folder / name}.tfstate" }}\n}}'
        module(self._folder / name, value=value, extra=f"{code}\n{backend}")
        if self._kind == "units":
            reads = dependency("up") + "inputs = { key = dependency.up.outputs.key }"
            (self._folder / name / "terragrunt.hcl").write_text(reads if name == "down" else "")

    def rotate_by_hand(self):
        if self._kind == "units":
            assert by_hand(self._folder / "up", "--", *ROTATE).returncode == 0
        else:
            for arguments in (["init"], ROTATE):
                subprocess.run(["tofu", *arguments], cwd=self._folder / "up", check=True, capture_output=True)

    def key_in(self, name):
        return json.loads((self._folder / f"{name}.tfstate").read_bytes())["outputs"]["key"]["value"]

    def die_after_starting(self, command, nth):
        assert crashing.start(self._folder, number=2, die_at=f"after spawn {command} {nth}").wait() == crashing.CRASHED
        wait_until(lambda: not self._site.engines(), "the engine to end")


@pytest.mark.extended
@pytest.mark.parametrize(
    ("kind", "edited", "command", "nth"),
    [
        pytest.param("inputs", None, "plan", 1, id="the upstream had planned no changes"),
        pytest.param("inputs", "up", "apply", 1, id="the upstream had applied"),
        pytest.param("inputs", "down", "plan", 2, id="the reader had planned with the old input"),
        pytest.param("remote state", None, "plan", 2, id="the reader had planned no changes with the old state"),
        pytest.param("units", None, "plan", 2, id="a unit had planned no changes"),
    ],
)
async def test_the_reader_gets_the_value_that_was_set_by_hand(site, monkeypatch, kind, edited, command, nth):
    monkeypatch.setenv("PATH", f"{terragrunt_binary().parent}{os.pathsep}{os.environ['PATH']}")
    pair = Pair(site, kind)
    await site.rollout().run()
    old = pair.key_in("down")
    if edited:
        pair.write(edited, "v2")
    pair.die_after_starting(command, nth)
    pair.rotate_by_hand()

    resumed = await site.rollout(2).run()

    assert resumed.outcomes["down"] == "applied"
    assert pair.key_in("down") == pair.key_in("up") != old
