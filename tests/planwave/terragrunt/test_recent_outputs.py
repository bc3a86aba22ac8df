"""Terragrunt gets a dependency's outputs from the rollout, exactly as the engine would give them."""

import shlex
from pathlib import Path

import pytest

from planwave.model import Output
from planwave.terragrunt import recent_outputs
from planwave.terragrunt.call import EngineCall, Launch
from planwave.terragrunt.recent_outputs import RecentOutputs
from tests.support.modules import fleet_file
from tests.support.units import by_hand, dependency, rolled, unit

AWKWARD = """
output "all" {
  value = { big = 12345678901234567890123, set = toset(["b", "a"]), text = "é$${x}", none = null, list = tolist([]) }
}
"""
ECHO = 'variable "all" {}\noutput "got" { value = var.all }\n'


async def test_no_engine_is_asked_for_outputs_that_the_rollout_has_just_seen(fleet, live, tofu, tmp_path):
    # Without `remote_state`, Terragrunt also asks for the outputs of a dependency's dependencies.
    (live / "root.hcl").unlink()
    for name, code, body in (
        ("up", AWKWARD, ""),
        ("down", ECHO, dependency("up") + "inputs = dependency.up.outputs"),
        ("last", ECHO, dependency("down") + "inputs = { all = dependency.down.outputs.got }"),
    ):
        backend = f'terraform {{\n  backend "local" {{ path = "{fleet / name}.tfstate" }}\n}}\n'
        (unit(live / name, ".", body) / "main.tf").write_text(backend + code)
    calls, wrapper = tmp_path / "engine-calls", tmp_path / "tofu"
    wrapper.write_text(f'#!/bin/sh\necho "$1" >> {shlex.quote(str(calls))}\nexec {shlex.quote(str(tofu))} "$@"\n')
    wrapper.chmod(0o700)
    fleet_file(fleet, [{"terragrunt": "live/*"}], tofu={"binary": str(wrapper)})

    for outcome in ("applied", "no_changes"):
        assert set((await rolled(fleet)).outcomes.values()) == {outcome}
    assert "output" not in calls.read_text().split()
    alone = by_hand(live / "last", "--tf-path", str(wrapper), "--", "plan", "-detailed-exitcode")
    assert (alone.returncode, calls.read_text().split().count("output")) == (0, 2), alone.stderr


@pytest.mark.parametrize(
    ("output", "env", "age", "is_answered"),
    [
        (Output("a", type="string"), {}, 0, True),
        (Output("a", type="string"), {"AWS_PROFILE": "other"}, 0, False),
        (Output("a", type="string"), {}, 61, False),
        (Output("a"), {}, 0, False),
        (Output(None, True, withheld=True, type="string"), {}, 0, False),
    ],
)
def test_the_engine_is_asked_wherever_it_might_say_something_else(output, env, age, is_answered, monkeypatch):
    recent, folder = RecentOutputs(), Path("/live/up")
    recent.note(Launch(Path("terragrunt"), None, folder, {}), EngineCall(folder / "cache", (), {}), {"id": output})
    monkeypatch.setattr(recent_outputs, "_FRESH_SECONDS", recent_outputs._FRESH_SECONDS - age)
    assert bool(recent.answers([folder], env)) is is_answered
    recent.forget(folder)
    assert not recent.answers([folder], env)
