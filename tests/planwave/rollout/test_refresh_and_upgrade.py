"""`apply --refresh-only` and `--upgrade`, on real engines and the simulator."""

import os
import shutil

import pytest

from planwave.errors import BadInput
from planwave.options import Options
from planwave.prepare.option_conflicts import conflicts
from planwave.simulator import Change
from tests.recovery.conftest import simulator, site  # noqa: F401
from tests.support.marks import first_then_extended
from tests.support.modules import fleet_file, module

FILES = """
resource "local_file" "kept" {
  filename = "kept"
  content  = "x"
}
data "local_file" "outside" { filename = "../outside" }
output "text" { value = data.local_file.outside.content }
"""


async def test_drift_is_accepted_through_the_guard_and_flows_downstream(site, mirror, monkeypatch):  # noqa: F811
    monkeypatch.setenv("TF_CLI_CONFIG_FILE", str(mirror))
    (site.folder / "outside").write_text("old")
    module(site.folder / "files", extra=FILES)
    module(site.folder / "app", extra='variable "text" {}\noutput "echo" { value = var.text }')
    fleet_file(site.folder, ["files", {"name": "app", "path": "app", "inputs": {"text": "files.text"}}])
    await site.rollout(1).run()
    (site.folder / "outside").write_text("new")
    (site.folder / "files" / "kept").unlink()

    held = await site.rollout(2, refresh_only=True, allow_deletes=False).run()
    assert held.outcomes == {"files": "held", "app": "skipped"}
    accepted = await site.rollout(3, refresh_only=True).run()
    assert accepted.outcomes == {"files": "applied", "app": "applied"}
    assert accepted.rows["app"].outputs["echo"] == "new"
    assert not (site.folder / "files" / "kept").exists()
    assert set((await site.rollout(4, refresh_only=True).run()).outcomes.values()) == {"no_changes"}
    assert (await site.rollout(5, changed=True).run()).outcomes == {"files": "applied", "app": "no_changes"}


async def test_drift_is_accepted_on_hcp(site):  # noqa: F811
    site.remote("edited", drift=[Change("a.b", "update", before={"size": 1}, after={"size": 2})])
    site.remote("gone", drift=[Change("a.b", "delete", before={"size": 1})])
    site.remote("clean")
    rollout = await site.rollout(refresh_only=True, allow_deletes=False).run()
    assert rollout.outcomes == {"edited": "applied", "gone": "held", "clean": "no_changes"}
    assert [change.address for change in rollout.rows["edited"].resources] == ["a.b"]
    assert [run.refresh_only for run in site.simulator.runs()] == [True] * 3
    with pytest.raises(BadInput, match="--upgrade is for tofu workspaces"):
        await site.rollout(2, upgrade=True).run()


@pytest.mark.parametrize("flags", [{"replace": ["a.b"]}, {"approve_from": "review.json"}])
def test_what_refresh_only_cannot_go_with(flags):
    (problem,) = conflicts(Options(operation="apply", refresh_only=True, **flags), can_ask=True)
    assert "--refresh-only" in problem


@pytest.mark.parametrize("engine", first_then_extended("tofu", "terraform"))
async def test_each_workspace_of_a_folder_is_upgraded_once(site, mirror, tmp_path, monkeypatch, request, engine):  # noqa: F811
    providers, calls, wrapper = tmp_path / "providers", tmp_path / "calls", tmp_path / engine
    shutil.copytree(mirror.parent / "providers", providers, copy_function=os.symlink)
    (tmp_path / "rc").write_text(mirror.read_text().replace(str(mirror.parent), str(tmp_path)))
    monkeypatch.setenv("TF_CLI_CONFIG_FILE", str(tmp_path / "rc"))
    monkeypatch.setenv("TF_PLUGIN_CACHE_DIR", str(tmp_path / "cache"))
    wrapper.write_text(f'#!/bin/sh\necho "$@" >> {calls}\nexec {request.getfixturevalue(engine)} "$@"\n')
    wrapper.chmod(0o700)
    folder = module(site.folder / "app", extra='resource "random_pet" "name" {}')
    entries = [{"name": name, "path": "app", "workspace": name} for name in ("eu", "us")]
    fleet_file(site.folder, entries, tofu={"binary": str(wrapper)})
    await site.rollout(1).run()
    for version in list(providers.glob("*/*/random/*")):
        shutil.copytree(version, version.with_name("99.0.0"), symlinks=True)

    module(folder, value="v2", extra='resource "random_pet" "name" {}\nresource "terraform_data" "flaky" {\n'
           'provisioner "local-exec" { command = "! mkdir failed-${terraform.workspace}" }\n}')  # fmt: skip
    upgraded = await site.rollout(2, upgrade=True).run()

    assert [(row.outcome, row.attempts) for row in upgraded.rows.values()] == [("applied", 2)] * 2
    assert '"99.0.0"' in (folder / ".terraform.lock.hcl").read_text()
    assert calls.read_text().count(" -upgrade") == 2
    await site.rollout(3, upgrade=True).run()
    assert calls.read_text().count(" -upgrade") == 4
