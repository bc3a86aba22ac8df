"""The Python names that the manual shows. A program that uses them must keep working."""

import dataclasses
import inspect
import re
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name

import pytest

OPERATIONS = "parse init plan apply graph"
RESULTS = "ParsedModule InitResult PlanResult ApplyResult ResourceGraph"
NAMES = {
    "flows": "rollout cleanup RolloutFailed",
    "flows.deployed": "plan apply destroy drift cleanup",
    "tasks": f"create await_plan confirm await_apply {OPERATIONS}",
    "tasks.opentofu": OPERATIONS,
    "planwave.tofu.operations": f"{OPERATIONS} {RESULTS} PlanRequest",
    "blocks": "OpenTofu HcpTerraform",
    "blocks.opentofu": "OpenTofu",
    "planwave.workspace": "Workspace TofuSpec",
    "planwave.errors": "BadInput RunEnded",
    "planwave.simulator": "Simulator Settings Script Change Output Fault FakeClock",
}
PARAMETERS = {
    "planwave.tofu.operations:init": "target log",
    "planwave.tofu.operations:plan": "target log request",
    "planwave.tofu.operations:apply": "target log",
    "planwave.tofu.operations:graph": "target log from_plan",
    "tasks:plan": "target request",
    "tasks:graph": "target from_plan",
    "planwave.workspace:Workspace": "name backend identity spec",
    "planwave.workspace:TofuSpec": "path",
}


@pytest.mark.parametrize("module", NAMES)
def test_each_name_can_be_imported(module):
    assert all(callable(resolve_name(f"{module}:{name}")) for name in NAMES[module].split())


@pytest.mark.parametrize("name", PARAMETERS)
def test_the_parameters_keep_their_names_and_order(name):
    value, expected = resolve_name(name), PARAMETERS[name].split()
    assert list(inspect.signature(getattr(value, "fn", value)).parameters)[: len(expected)] == expected


@pytest.mark.parametrize("name", RESULTS.split())
def test_every_result_has_its_seconds(name):
    result = resolve_name(f"planwave.tofu.operations:{name}")
    assert "seconds" in (getattr(result, "model_fields", None) or [each.name for each in dataclasses.fields(result)])


def test_the_simulator_has_each_member_that_its_page_uses():
    from planwave.simulator import Simulator

    used = set(re.findall(r"\bsim\.(\w+)", (Path(__file__).parents[2] / "docs/simulator.md").read_text()))
    with Simulator() as simulator:
        assert len(used) > 5 and used <= set(dir(simulator))


def test_the_package_runs_as_a_program():
    assert find_spec("flows.__main__")
