"""Freezes and what runs where, from Prefect's UI alone."""

import pytest

from tests.flows.deployed.serving import outcomes
from tests.support.modules import fleet_file, module


def fleet_page(run):
    return next(each["data"] for key, each in run.artifacts.items() if key.startswith("fleet-overview"))


@pytest.mark.extended
def test_a_deployment_freezes_and_each_run_shows_the_whole_fleet(served, folder):
    module(folder / "dev")
    module(folder / "prod")
    fleet_file(folder, ["dev", "prod"])

    freeze = served.run("freeze", fleet=folder.name, select=["prod"], reason="the audit", until="2h")
    assert freeze.end()[0] == "COMPLETED"
    assert "2 never applied, 1 frozen" in fleet_page(freeze) and "the audit" in fleet_page(freeze)

    apply = served.run("apply", fleet=folder.name, auto_approve=True)
    apply.end()
    assert outcomes(folder) == {"dev": "applied", "prod": "held"}
    assert "1 never applied, 1 frozen, 1 current" in fleet_page(apply)

    unfreeze = served.run("unfreeze", fleet=folder.name)
    assert unfreeze.end() == ("COMPLETED", "1 workspace (prod) no longer frozen.")
    assert "1 never applied, 1 current" in fleet_page(unfreeze)
