"""Outputs in a local state cost no engine call, and a unit still gets them as they are now."""

import json
import os
import shlex

import pytest

from planwave.terragrunt.launcher import UnitLauncher
from tests.planwave.tofu.state_server import state_server
from tests.support.modules import fleet_file
from tests.support.units import by_hand, dependency, rolled, unit

CODE = """
variable "up" { default = "old" }
output "v" { value = var.up }
output "exact" { value = { big = 12345678901234567890.123456789, set = toset(["é"]), none = tostring(null) } }
output "password" {
  value     = "hunter2-of-${var.up}"
  sensitive = true
}
"""


@pytest.fixture
def chain(fleet, calls, tofu, tmp_path, monkeypatch):
    """`c` reads `b`, which reads `a`. Gives a function that returns the engine's `output` calls so far."""
    log, wrapper = tmp_path / "engine-calls", tmp_path / "bin" / "tofu"
    wrapper.write_text(f'#!/bin/sh\necho "$1" >> {log}\nexec {tofu} "$@"\n')
    wrapper.chmod(0o700)
    monkeypatch.setattr("planwave.rollout.outputs.FRESH_SECONDS", 0)
    for name, above in {"a": None, "b": "a", "c": "b"}.items():
        reads = f"inputs = {{ up = dependency.{above}.outputs.v, got = dependency.{above}.outputs }}"
        folder = unit(fleet / name, ".", dependency(above) + reads if above else "")
        backend = f'terraform {{\nbackend "local" {{ path = "{fleet / name}.tfstate" }}\n}}\n'
        got = 'variable "got" { default = "" }\noutput "got" {\nvalue = sha1(var.got)\n}\n'
        (folder / "main.tf").write_text(backend + CODE + got)
    fleet_file(fleet, [{"terragrunt": "[abc]"}])
    return lambda: log.read_text().split().count("output")


def stored(fleet, name):
    return json.loads((fleet / f"{name}.tfstate").read_text())["outputs"]["v"]["value"]


async def test_a_chain_spares_the_engine_and_agrees_with_an_apply_by_hand(fleet, chain):
    done = await rolled(fleet)
    assert set(done.outcomes.values()) == {"applied"}, [row.reason for row in done.rows.values()]
    assert chain() == 2  # `a` and `b` are asked once, for the secret that their applies withhold
    assert "hunter2" not in done.log("b") + done.log("c")

    again = by_hand(fleet, "--all", "--", "apply")
    assert again.stdout.count("No changes.") == 3, again.stderr
    assert not (await rolled(fleet, changed=True)).outcomes


@pytest.mark.extended
async def test_changed_looks_into_the_local_states_of_upstreams_that_do_not_run(fleet, chain, calls):
    await rolled(fleet)
    with (fleet / "a" / "main.tf").open("a") as file:
        file.write('resource "terraform_data" "added" {}\n')
    calls()

    assert (await rolled(fleet, changed=True)).outcomes == {"a": "applied"}
    assert "run b" not in calls()

    state = fleet / "b.tfstate"
    state.write_text(state.read_text().replace("old", "new"))
    assert (await rolled(fleet, changed=True, select=["c"])).outcomes == {"c": "applied"}
    assert stored(fleet, "c") == "new"


@pytest.mark.extended
@pytest.mark.parametrize("change", ["state", "backend"])
async def test_what_changes_just_before_terragrunt_asks_is_not_answered_from_memory(fleet, chain, change):
    """The state keeps its size, its serial and its time."""
    state, other = (shlex.quote(str(fleet / name)) for name in ("b.tfstate", "other.tfstate"))
    steps = {
        "state": f"touch -r {state} {other}; cp -p {other} {state}",
        "backend": "cd ../b; sed -i.bak s/b.tfstate/other.tfstate/ main.tf; terragrunt run -- init -reconfigure",
    }
    (fleet / "edit.sh").write_text(
        f"[ -e {state} ] && [ ! -e {other} ] || exit 0\nsed s/old/new/g {state} > {other}\n{steps[change]} >&2\n"
    )
    with (fleet / "c" / "terragrunt.hcl").open("a") as file:
        file.write(f'locals {{ edited = run_cmd("sh", {json.dumps(os.fspath(fleet / "edit.sh"))}) }}\n')

    done = await rolled(fleet, allow_code_change=True)

    assert stored(fleet, "c") == "new", [row.reason for row in done.rows.values()]
    assert "hunter2" not in done.log("c")


@pytest.mark.extended
async def test_a_remote_state_is_fetched_once_for_its_reader_and_the_record_has_what_was_fetched(
    fleet, calls, monkeypatch
):
    monkeypatch.setattr("planwave.rollout.outputs.FRESH_SECONDS", 0)
    code = 'variable "up" { default = "old" }\noutput "v" { value = var.up }\n'
    with state_server() as server:
        for name, body in {"a": "", "b": dependency("a") + "inputs = { up = dependency.a.outputs.v }"}.items():
            backend = f'terraform {{\nbackend "http" {{ address = "{server.config(name)["address"]}" }}\n}}\n'
            (unit(fleet / name, ".", body) / "main.tf").write_text(backend + code)
        fleet_file(fleet, [{"terragrunt": "[ab]"}])
        await rolled(fleet)
        calls()
        assert set((await rolled(fleet)).outcomes.values()) == {"no_changes"}
        assert [call for call in calls() if call.startswith("run")] == ["run a", "run b"]

        original, start_plan = server.states["/a"], UnitLauncher.start_plan

        async def after_a_change_by_hand(launcher):
            if launcher._run.workspace.name == "b":
                server.states["/a"] = original.replace(b"old", b"new")
            return await start_plan(launcher)

        with monkeypatch.context() as patch:
            patch.setattr(UnitLauncher, "start_plan", after_a_change_by_hand)
            assert (await rolled(fleet)).outcomes == {"a": "no_changes", "b": "applied"}
        assert b"new" in server.states["/b"]

        server.states["/a"] = original
        assert (await rolled(fleet, changed=True)).outcomes == {"b": "applied"}
        assert b"new" not in server.states["/b"]
