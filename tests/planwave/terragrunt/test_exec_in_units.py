"""`planwave exec` runs the engine without Terragrunt around it."""

import pytest

from flows.cli.app import run
from tests.support.modules import fleet_file
from tests.support.units import unit


@pytest.mark.parametrize("words", [("apply", "-auto-approve"), ("init",)], ids=lambda words: words[0])
def test_a_command_that_needs_the_units_hooks_and_dependencies_is_refused(fleet, live, capfd, words):
    unit(live / "net", "../../modules/base")
    fleet_file(fleet, [{"terragrunt": "live/*"}])
    assert run(["exec", "live/net", "--fleet", str(fleet), "--", *words]) == 3
    assert f"is a Terragrunt unit, whose `{words[0]}` needs its hooks" in capfd.readouterr().err
    assert not any("terraform_data" in state.read_text() for state in fleet.rglob("*.tfstate"))
