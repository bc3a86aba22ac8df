"""A real, small file system fills up during an apply."""

import asyncio
import json
import os
import shutil
import subprocess
from contextlib import ExitStack

import pytest

from flows.cli.journal import release
from planwave.errors import BadInput
from planwave.fleet_file.home import Home
from planwave.record.maintenance import prune
from planwave.states.errored_state import read_state
from tests.recovery.site import Rollout
from tests.support.marks import first_then_extended
from tests.support.modules import fleet_file
from tests.support.samples.unsaved_states import push

MODULE = """
variable "fill" { default = [] }
resource "terraform_data" "many" {
  count = 8
  input = format("%%500s", "x")
}
resource "terraform_data" "last" {
  depends_on = [terraform_data.many]
  input      = format("%%9000s", "more than a block")
  provisioner "local-exec" { command = "echo ran >> %s; ${join("", [for f in var.fill : "cat /dev/zero > ${f};"])} :" }
}
output "number" { value = 9007199254740993 }
"""


@pytest.fixture
def small_disk(tmp_path):
    def mount(name):
        (folder := tmp_path / name).mkdir()
        command = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", folder]
        if not shutil.which("mount") or subprocess.run(command, capture_output=True, check=False).returncode:
            pytest.skip("this machine does not allow a tmpfs to be mounted")
        stack.callback(subprocess.run, ["umount", "--lazy", folder], check=True)
        return folder

    with ExitStack() as stack:
        yield mount


class Disks:
    """A fleet of one module. `full` names the disks that its last resource fills."""

    def __init__(self, tmp_path, mount, engine, full):
        self.fleet = mount("fleet") if full in ("shared", "journal", "both") else tmp_path
        self.module = mount("app") if full in ("module", "both") else tmp_path / "app"
        if full == "shared":
            self.module = self.fleet / "app"
        self.module.mkdir(exist_ok=True)
        self.home, self.runs, self.state = (
            self.fleet / ".planwave",
            tmp_path / "runs",
            self.module / "terraform.tfstate",
        )
        folders = {"module": [self.module], "both": [self.module, self.fleet]}.get(full, [self.fleet])
        self.fillers = [folder / "filler" for folder in folders]
        self.write_module()
        entry = {"name": "app", "path": str(self.module), "vars": {"fill": list(map(str, self.fillers))}}
        fleet_file(self.fleet, [entry])
        os.environ["PATH"] = f"{engine.parent}:/usr/bin:/bin"

    def write_module(self):
        (self.module / "main.tf").write_text(MODULE % self.runs)

    async def apply(self, number):
        return (await Rollout(self.fleet, number).run()).rows["app"]

    def make_room(self):
        for filler in self.fillers:
            filler.unlink()


@pytest.mark.parametrize("engine", first_then_extended("tofu", "terraform"))
@pytest.mark.parametrize(
    ("full", "had_state"), [("shared", False), ("shared", True), ("module", False), ("both", True)]
)
async def test_the_state_is_kept_whole_and_nothing_is_created_twice(
    engine, full, had_state, request, tmp_path, small_disk
):
    disks = Disks(tmp_path, small_disk, request.getfixturevalue(engine), full)
    if had_state:
        (disks.module / "main.tf").write_text('variable "fill" {}\nresource "terraform_data" "many" { count = 1 }')
        assert (await disks.apply(1)).outcome == "applied"
        disks.write_module()

    row = await disks.apply(2)
    [kept] = disks.home.glob("errored-states/*")
    assert (row.outcome, str(kept) in row.reason) == ("failed", True), row.reason
    assert (disks.module / "errored.tfstate").read_bytes() == kept.read_bytes()
    assert (kept.stat().st_mode & 0o777, b"9007199254740993" in kept.read_bytes()) == (0o600, True)
    assert not any('"lineage"' in log.read_text() for log in disks.home.glob("rollouts/*/workspaces/*/log"))
    assert "schema_version" in kept.read_text() and "schema_version" not in row.model_dump_json()

    disks.make_room()
    assert [(await disks.apply(number)).outcome for number in (2, 3)] == ["failed", "failed"]
    with pytest.raises(BadInput, match=str(kept)):
        await asyncio.to_thread(release, "app", disks.fleet, as_json=True)
    push(row.reason)
    await asyncio.to_thread(release, "app", disks.fleet, as_json=True)
    assert (await disks.apply(4)).outcome == "no_changes"
    assert prune(Home(disks.home), 0)
    assert (disks.runs.read_text(), read_state(kept) is not None) == ("ran\n", True)


async def test_a_full_journal_alone_loses_nothing(tofu, tmp_path, small_disk):
    disks = Disks(tmp_path, small_disk, tofu, "journal")
    await disks.apply(1)
    disks.make_room()
    assert (await disks.apply(1)).outcome == "applied"
    assert disks.runs.read_text() == "ran\n"


@pytest.mark.parametrize("full", ["module", "journal", "state"])
async def test_no_apply_starts_without_room(full, tofu, tmp_path, small_disk):
    disks = Disks(tmp_path, small_disk, tofu, full)
    disk = {"module": disks.module, "journal": disks.fleet}.get(full) or small_disk("state")
    if full == "state":
        (disks.module / "backend.tf.json").write_text(
            json.dumps({"terraform": {"backend": {"local": {"path": str(disk / "app.tfstate")}}}})
        )
    (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - (200 if full == "journal" else 16) * 1024))
    row = await disks.apply(1)
    assert (row.outcome, row.attempts, disks.runs.exists()) == ("failed", 1, False)
    assert f"not started: the disk of {disk}" in row.reason


async def test_a_module_disk_that_stays_full_after_a_crash(tofu, tmp_path, small_disk, monkeypatch):
    """Only a live process holds room in the module's folder."""
    monkeypatch.setattr("planwave.tofu.running.disk_space.hold_room", lambda folder, size: None)
    disks = Disks(tmp_path, small_disk, tofu, "module")
    first = await disks.apply(1)
    errored = disks.module / "errored.tfstate"
    assert errored.stat().st_size == 0
    for row in (first, await disks.apply(1), await disks.apply(2)):
        assert (row.outcome, "errored.tfstate" in row.reason) == ("unknown", False)
        assert str(*disks.home.glob("errored-states/*")) in row.reason and "errored-states" in row.reason
    disks.make_room()
    assert f"Push {errored}" in (await disks.apply(1)).reason
    assert read_state(errored)["resources"]
    push(first.reason)


async def test_a_disk_that_cannot_reserve_room_leaves_the_workspace_unknown(tofu, tmp_path, small_disk, monkeypatch):
    monkeypatch.setattr("planwave.tofu.running.disk_space._allocate", lambda *arguments: None)
    disks = Disks(tmp_path, small_disk, tofu, "shared")
    rows = [await disks.apply(1)]
    disks.make_room()
    rows += [await disks.apply(1), await disks.apply(2)]
    assert [(row.outcome, "push" in row.reason.lower()) for row in rows] == [("unknown", False)] * 3
    assert disks.runs.read_text() == "ran\n"


@pytest.mark.extended
async def test_an_encrypted_state(tofu, tmp_path, small_disk):
    disks = Disks(tmp_path, small_disk, tofu, "shared")
    (disks.module / "encryption.tf").write_text("""
    terraform {
      encryption {
        key_provider "pbkdf2" "key" {
          passphrase = "sixteen characters or more"
          iterations = 200000
        }
        method "aes_gcm" "main" { keys = key_provider.pbkdf2.key }
        state { method = method.aes_gcm.main }
      }
    }""")
    (disks.module / "main.tf").write_text('variable "fill" {}\nresource "terraform_data" "many" { count = 1 }')
    await disks.apply(1)
    disks.write_module()
    reason = (await disks.apply(2)).reason
    disks.make_room()
    push(reason)
    await asyncio.to_thread(release, "app", disks.fleet, as_json=True)
    assert (await disks.apply(3)).outcome == "no_changes"
