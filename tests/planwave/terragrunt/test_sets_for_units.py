import json

import pytest

from tests.support.modules import fleet_file, module
from tests.support.units import rolled, unit


@pytest.mark.extended
async def test_a_set_reaches_a_units_untyped_variable(fleet, live):
    module(fleet / "net", extra='output "ids" { value = toset(["a"]) }')
    module(fleet / "modules" / "untyped", extra='variable "ids" {}\noutput "ids" { value = var.ids }')
    unit(live / "app", "../../modules//untyped")
    fleet_file(fleet, ["net", {"terragrunt": "live/app", "inputs": {"ids": "net.ids"}}])

    assert set((await rolled(fleet)).outcomes.values()) == {"applied"}
    assert json.loads((fleet / "states" / "app.tfstate").read_text())["outputs"]["ids"]["type"] == ["set", "string"]
