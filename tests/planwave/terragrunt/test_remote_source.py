"""A unit whose `source` is a branch, on real Terragrunt."""

import json

import pytest

from tests.support.modules import fleet_file, module
from tests.support.repositories import commit_all
from tests.support.units import rolled, unit


@pytest.mark.extended
async def test_a_branch_that_moves_is_held_and_then_fetched_beside_the_state(fleet, tmp_path, calls):
    repository = tmp_path / "repository"
    module(repository / "m")
    (repository / "m" / "old.tf").write_text('output "old" { value = 1 }')
    commit_all(repository)
    for name in ("canary", "prod"):
        unit(fleet / name, f"git::file://{repository}//m")
    move = f"cd {repository}; git rm -q m/old.tf; git -c user.name=a -c user.email=a@b commit -qm x; true"
    fleet_file(fleet, [{"terragrunt": "*"}], rollout={"waves": [1, 2], "check": ["sh", "-c", move]})

    first = await rolled(fleet)

    assert first.outcomes == {"canary": "applied", "prod": "held"}
    assert "this rollout began with" in first.rows["prod"].reason
    [state] = (fleet / "canary").glob(".terragrunt-cache/*/*/m/terraform.tfstate")
    before = json.loads(state.read_text())

    second = await rolled(fleet, changed=True)

    assert second.outcomes == {"canary": "applied", "prod": "applied"}
    after = json.loads(state.read_text())
    assert after["lineage"] == before["lineage"] and after["outputs"].keys() == before["outputs"].keys() - {"old"}
