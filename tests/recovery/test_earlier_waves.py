"""With no record, the engine tells what an earlier wave runs: for units, remote modules and HCP workspaces."""

import os
import shutil

import pytest

from planwave.simulator import Script
from tests.support.modules import fleet_file, module
from tests.support.repositories import commit_all, git
from tests.support.units import rolled, terragrunt_binary, unit

DEV_FIRST = {"waves": [{"select": ["dev"]}]}


async def test_an_hcp_workspace_waits_for_one_on_the_same_repository(site, simulator, fleet):
    for name in ("dev", "prod"):
        simulator.add_workspace(name, Script(), repository="acme/infra")
    fleet_file(fleet, [{"hcp": "dev"}, {"hcp": "prod"}], hcp={"organization": "acme"}, rollout=DEV_FIRST)
    assert (await site.rollout(1, select=("prod",)).run()).outcomes == {"prod": "held"}
    await site.rollout(2, select=("dev",)).run()
    shutil.rmtree(site.home)
    assert (await site.rollout(3, select=("prod",)).run()).outcomes == {"prod": "applied"}
    assert (simulator.applies("dev"), site.unfinished_runs()) == (1, {})


@pytest.mark.extended
async def test_a_unit_waits_for_one_with_the_same_remote_source(site, fleet, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(terragrunt_binary().parent), prepend=os.pathsep)
    commit_all(module(tmp_path / "library" / "m").parent)
    git(tmp_path / "library", "tag", "v1.0.0")
    for name in ("dev", "prod"):
        unit(fleet / name, f"git::file://{tmp_path}/library//m?ref=v1.0.0")
    fleet_file(fleet, [{"terragrunt": "*"}], rollout=DEV_FIRST)
    assert "dev has changes" in (await rolled(fleet, select=("prod",))).rows["prod"].reason
    await rolled(fleet, select=("dev",))
    shutil.rmtree(fleet / ".planwave" / "record" / "workspaces")
    assert (await rolled(fleet, select=("prod",))).outcomes == {"prod": "applied"}
