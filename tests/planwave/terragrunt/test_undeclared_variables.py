import json

import pytest

from planwave.errors import BadInput
from tests.support.modules import fleet_file
from tests.support.repositories import commit_all
from tests.support.units import rolled, unit


async def test_a_variable_must_be_in_a_units_local_module_or_generated_code(fleet, live):
    contents = json.dumps('variable "made" {}')
    unit(
        live / "app",
        "../../modules/reader",
        f'generate "v" {{\npath = "v.tf"\nif_exists = "skip"\ncontents = {contents}\n}}',
    )
    fleet_file(fleet, [{"terragrunt": "live/app", "vars": {"up": 1, "made": 1, "mad": 1}}])
    with pytest.raises(BadInput) as refusal:
        await rolled(fleet)
    (problem,) = refusal.value.problems
    assert "`vars` sets 'mad'" in problem


async def test_a_remote_module_is_checked_before_its_plan(fleet, live):
    commit_all(fleet / "modules")
    unit(live / "app", f"git::file://{fleet}/modules//reader", "inputs = { up = 1 }")
    fleet_file(fleet, [{"terragrunt": "live/app", "vars": {"upp": 2}}])
    row = (await rolled(fleet)).rows["live/app"]
    assert (row.outcome, "did you mean 'up'?" in row.reason) == ("failed", True)
