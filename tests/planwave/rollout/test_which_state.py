"""With real OpenTofu: a rollout uses the state that the engine would use by hand, or it changes nothing."""

import os
import shutil
import subprocess

import pytest
import yaml

from planwave.errors import BadInput
from planwave.options import Options, Overrides
from planwave.prepare import load, prepare
from planwave.record.rollouts import Journal, journals
from planwave.rollout.hooks import Hooks
from planwave.rollout.start import roll_out
from tests.planwave.tofu.state_server import state_server
from tests.support.modules import fleet_file, module

ENCRYPTED = """terraform {
  encryption {
    key_provider "pbkdf2" "k" {
      passphrase = "a long enough passphrase"
      iterations = 200000
    }
    method "aes_gcm" "m" { keys = key_provider.pbkdf2.k }
    state { method = method.aes_gcm.m }
    plan { method = method.aes_gcm.m }
  }
}"""


class Site:
    """A fleet with one module, `app`, used both by hand and through planwave."""

    def __init__(self, root, tofu):
        self.root, self.tofu, self.app = root, tofu, module(root / "app")

    def backend(self, kind, **settings):
        body = "".join(f'    {key} = "{value}"\n' for key, value in settings.items())
        (self.app / "backend.tf").write_text(f'terraform {{\n  backend "{kind}" {{\n{body}  }}\n}}\n')

    def entry(self, **keys):
        fleet_file(self.root, [{"path": "app", **keys}])

    def by_hand(self, *commands):
        for command in commands:
            subprocess.run([self.tofu, *command.split()], cwd=self.app, check=True, capture_output=True)

    def _load(self, operation, var=None, **flags):
        options = Options(
            operation=operation, fleet=self.root, auto_approve=operation in ("apply", "destroy"), retries=0, **flags
        )
        return load(options, Overrides(binary=str(self.tofu), var=var or {}))

    async def rows(self, operation="apply", **flags):
        loaded = self._load(operation, **flags)
        self.journal = Journal(loaded.config.home, f"20260101-1000{len(journals(loaded.config.home)):02}-abcdef")
        async with prepare(loaded) as prepared:
            return (await roll_out(prepared.spec, prepared.backends, self.journal, Hooks())).workspaces

    async def outcome(self, operation="apply", **flags):
        (self.row,) = await self.rows(operation, **flags)
        return self.row.outcome

    async def warnings(self):
        async with prepare(self._load("apply")) as prepared:
            return prepared.warnings

    async def refusal(self, operation="apply"):
        with pytest.raises(BadInput) as refused:
            await self.rows(operation)
        assert not self.journal.exists
        return str(refused.value)

    def save_suggested_file(self, message):
        (self.root / "planwave.yaml").write_text(message[message.index("workspaces:\n") :])


@pytest.fixture
def site(fleet, tofu):
    return Site(fleet, tofu)


@pytest.fixture
def states():
    with state_server() as server:
        yield server


async def test_a_workspace_selected_by_hand_is_refused_until_the_fleet_file_settles_it(site):
    site.by_hand("workspace new staging", "apply -auto-approve")
    module(site.root / "other")
    for operation in ("plan", "drift", "destroy", "apply"):
        message = await site.refusal(operation)
        assert "workspace: staging" in message
    site.save_suggested_file(message)
    assert {row.name: row.outcome for row in await site.rows()} == {"app": "no_changes", "other": "applied"}
    assert not (site.app / "terraform.tfstate").exists()

    site.entry()
    assert "planwave.yaml:3:\n    workspace: staging" in await site.refusal()
    fleet_file(site.root, [{"discover": "*"}])
    assert "  - path: app\n    workspace: staging" in await site.refusal()
    site.entry(workspace="default")
    assert await site.warnings() == []
    fleet_file(site.root, ["app", {"name": "staging", "path": "app", "workspace": "staging"}])
    assert await site.warnings() == []


async def test_so_is_one_in_an_upstream_that_is_only_read(site):
    site.by_hand("apply -auto-approve", "workspace new staging")
    module(site.root / "reader", inputs=["id"])
    fleet_file(site.root, ["app", {"path": "reader", "inputs": {"id": "app.id"}}])
    with pytest.raises(BadInput, match="workspace: staging"):
        await site.rows(select=["reader"])


async def test_the_shell_is_compared_too(site, monkeypatch):
    site.by_hand("workspace new staging", "workspace select default")
    assert await site.warnings() == []
    monkeypatch.setenv("TF_WORKSPACE", "staging")
    assert "workspace: staging" in await site.refusal("destroy")
    monkeypatch.setenv("TF_WORKSPACE", "elsewhere")
    assert "workspace: elsewhere" in await site.refusal("destroy")
    monkeypatch.delenv("TF_WORKSPACE")

    monkeypatch.setenv("TF_DATA_DIR", "own-data")
    site.by_hand("workspace select staging")
    assert "own-data has selected" in await site.refusal()


@pytest.mark.parametrize(
    ("variable", "arguments", "expected"),
    [
        ("TF_CLI_ARGS_init", "-backend-config=path=x.tfstate", "backend_config: {path: x.tfstate}"),
        ("TF_CLI_ARGS", "-no-color --backend-config 'path=x.tfstate'", "backend_config: {path: x.tfstate}"),
        ("TF_CLI_ARGS_init", "-backend-config=x.hcl", "backend_config_files: [app/x.hcl]"),
        ("TF_CLI_ARGS_apply", "-state=x.tfstate", "backend_config: {path: x.tfstate}"),
    ],
)
async def test_arguments_in_the_shell_that_choose_a_state(site, monkeypatch, variable, arguments, expected):
    site.backend("local")
    (site.app / "x.hcl").write_text('# where\npath = "x.tfstate"\n')
    monkeypatch.setenv(variable, arguments)
    assert expected in await site.refusal()
    site.entry(backend_config={"path": "x.tfstate"})
    await site.warnings()


async def test_backend_settings_given_by_hand_are_refused_until_the_fleet_file_has_them(site):
    site.backend("local")
    site.by_hand("init -backend-config=path=prod.tfstate", "apply -auto-approve")
    message = await site.refusal()
    assert 'path = "prod.tfstate"' in message
    site.save_suggested_file(message)
    assert await site.outcome() == "no_changes"
    assert site.row.state == f"local:{site.app}/prod.tfstate"
    assert site.journal.files("app").log.read_text().splitlines()[0] == f"State: {site.row.state}"


async def test_credentials_are_neither_a_difference_nor_printed(site, states):
    address = states.config()["address"]
    with_user = address.replace("//", "//me:hunter2hunter2@")
    site.backend("http")
    site.by_hand(f"init -backend-config=address={with_user} -backend-config=password=swordfish99")
    message = await site.refusal()
    assert yaml.safe_load(message[message.index("workspaces:\n") :])["workspaces"][0]["backend_config"] == {
        "address": address
    }
    assert "hunter2" not in message and "swordfish" not in message
    site.backend("http", address=address)
    assert await site.warnings() == []


async def test_an_edited_path_is_held_in_every_operation_until_a_new_state_is_allowed(site):
    site.backend("local", path="old.tfstate")
    site.by_hand("init")
    assert await site.outcome() == "applied"
    site.backend("local", path="new.tfstate")
    for operation in ("plan", "drift", "destroy", "apply"):
        assert await site.outcome(operation) == "held"
        assert all(part in site.row.reason for part in ("old.tfstate", "new.tfstate", "init -migrate-state"))
    assert not (site.app / "new.tfstate").exists()
    assert await site.outcome(allow_new_state=True) == "applied"
    assert await site.outcome() == "no_changes"


@pytest.mark.parametrize("how", ["migrated", "copied", "moved"])
async def test_a_state_that_was_taken_along_is_used(site, how):
    site.backend("local", path="old.tfstate")
    site.by_hand("init", "apply -auto-approve")
    site.backend("local", path="new.tfstate")
    assert "init -migrate-state" in await site.refusal()
    if how == "migrated":
        site.by_hand("init -migrate-state -force-copy")
    else:
        (shutil.copy if how == "copied" else shutil.move)(site.app / "old.tfstate", site.app / "new.tfstate")
    assert await site.outcome() == "no_changes"


async def test_a_changed_key_a_new_name_and_a_deleted_file_are_held(site):
    site.entry(workspace="blue")
    assert await site.outcome() == "applied"
    site.entry(workspace="green")
    assert await site.outcome() == "held"
    site.entry(name="renamed", workspace="green")
    assert await site.outcome() == "held"
    assert "former entry 'app'" in site.row.reason
    fleet_file(site.root, [{"path": "app", "workspace": "blue"}, {"name": "b", "path": "app", "workspace": "green"}])
    assert [row.outcome for row in await site.rows("plan")] == ["no_changes", "planned"]

    (site.app / "terraform.tfstate.d/blue/terraform.tfstate").unlink()
    for name in ("app", "renamed"):
        site.entry(name=name, workspace="blue")
        assert await site.outcome("destroy") == "held"
        assert "empty or gone" in site.row.reason


async def test_a_backend_added_over_a_local_state_is_held_and_so_is_the_way_back(site, states):
    site.by_hand("apply -auto-approve")
    first = (site.app / "terraform.tfstate").read_bytes()
    written_at = (site.app / "terraform.tfstate").stat().st_mtime
    for kind, settings in (("local", {"path": "new.tfstate"}), ("http", {"address": states.config()["address"]})):
        site.backend(kind, **settings)
        assert await site.outcome() == "held"
        assert f"{site.app}/terraform.tfstate" in site.row.reason and "init -migrate-state" in site.row.reason
    assert states.states == {} and (site.app / "terraform.tfstate").read_bytes() == first

    site.by_hand("init -migrate-state -force-copy")
    module(site.app, extra='resource "terraform_data" "more" {}')
    assert await site.outcome() == "applied"
    (site.app / "backend.tf").unlink()
    assert await site.outcome() == "held"
    (site.app / "terraform.tfstate").write_bytes(first)
    os.utime(site.app / "terraform.tfstate", (written_at, written_at))
    assert await site.outcome() == "held"
    assert "older than its last one" in site.row.reason
    (site.app / "terraform.tfstate").write_bytes(states.states["/app"])
    assert await site.outcome() == "no_changes"


async def test_a_computed_backend_whose_variable_changed_is_held(site):
    module(site.app, extra='variable "env" {}')
    site.backend("local", path="${var.env}.tfstate")
    assert await site.outcome(var={"env": "dev"}) == "applied"
    assert site.row.state == f"local:{site.app}/dev.tfstate"
    assert await site.outcome("destroy", var={"env": "prod"}) == "held"
    assert "dev.tfstate" in site.row.reason and "prod.tfstate" in site.row.reason
    assert await site.outcome(var={"env": "dev"}) == "no_changes"


@pytest.mark.extended
@pytest.mark.parametrize("extra", ["", ENCRYPTED], ids=["plain", "encrypted"])
async def test_a_remote_state_that_is_gone_is_held(site, states, extra):
    module(site.app, extra=extra)
    site.backend("http", address=states.config()["address"])
    assert await site.outcome() == "applied"
    assert await site.outcome("drift") == "no_changes"
    states.states.clear()
    for operation in ("drift", "apply"):
        assert await site.outcome(operation) == "held"
        assert site.row.digest is None
    assert states.states == {}


@pytest.mark.extended
@pytest.mark.parametrize("kind", ["local", "http"])
async def test_a_destroyed_workspace_is_not_held(site, states, kind):
    def move_to(name):
        site.backend(kind, **({"path": name} if kind == "local" else {"address": states.config(name)["address"]}))

    move_to("one")
    assert await site.outcome() == "applied"
    site.by_hand("init", "destroy -auto-approve")
    assert await site.outcome() == "applied"
    assert await site.outcome("destroy") == "applied"
    move_to("two")
    assert await site.outcome("plan") == "planned"


async def test_a_destroy_whose_upstream_is_gone_does_not_pass_over_a_lost_state(site):
    module(site.app, inputs=["id"])
    module(site.root / "net")
    fleet_file(site.root, ["net", {"path": "app", "inputs": {"id": "net.id"}}])
    await site.rows()
    for folder in ("app", "net"):
        (site.root / folder / "terraform.tfstate").unlink()
    assert await site.outcome("destroy", select=["app"]) == "held"


async def test_two_fleet_files_in_one_folder_keep_their_own_records(site):
    for name in ("dev", "prod"):
        site.entry(workspace=name)
        (site.root / "planwave.yaml").rename(site.root / f"{name}.yaml")
    for name in ("dev", "prod"):
        site.root = site.app.parent / f"{name}.yaml"
        assert await site.outcome() == "applied"
