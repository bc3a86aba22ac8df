"""References whose address is computed, on a real engine."""

import asyncio
import json
from dataclasses import replace

import pytest

from planwave.errors import BadInput
from planwave.fleet_file.home import Home
from planwave.record.documents import WorkspaceRecord
from planwave.record.migration import open_record
from planwave.report.markdown import render_markdown
from planwave.rollout.hooks import Steps
from tests.recovery.site import Rollout
from tests.support.modules import fleet_file

# No static reading can tell what `file` returns.
FROM_A_FILE = '../${trimspace(file("upstream"))}/terraform.tfstate'
ENCRYPTED_PLAN = """terraform {
  encryption {
    key_provider "pbkdf2" "k" {
      passphrase = "sixteen characters or more"
      iterations = 200000
    }
    method "aes_gcm" "m" { keys = key_provider.pbkdf2.k }
    plan { method = method.aes_gcm.m }
  }
}"""


class Estate:
    def __init__(self, folder):
        self.folder, self.rollouts = folder, 0

    def module(self, name, *, value='"v1"', reads=None, path=FROM_A_FILE, extra=""):
        (self.folder / name).mkdir(exist_ok=True)
        if reads:
            (self.folder / name / "upstream").write_text(reads)
            extra += f'\ndata "terraform_remote_state" "up" {{\n backend = "local"\n config = {{ path = "{path}" }}\n}}'
            value = "data.terraform_remote_state.up.outputs.v"
        (self.folder / name / "main.tf").write_text(
            f'resource "terraform_data" "main" {{\n input = {value}\n'
            f' provisioner "local-exec" {{\n when = destroy\n command = "echo {name} >> ../destroyed"\n }}\n}}\n'
            f'output "v" {{ value = terraform_data.main.output }}\n{extra}\n'
        )

    def value(self, name):
        return json.loads((self.folder / name / "terraform.tfstate").read_text())["outputs"]["v"]["value"]

    def forget_edges(self):
        record = open_record(Home(self.folder / ".planwave"))
        for path in record.paths("workspaces/"):
            record.set(record.read(path, WorkspaceRecord).key, edges=())

    async def run(self, operation="apply", **flags):
        self.rollouts += 1
        if operation == "plan":
            flags |= {"auto_approve": False, "allow_deletes": False}
        return await Rollout(self.folder, self.rollouts, operation=operation, **{"concurrency": 1} | flags).run()


@pytest.fixture
def estate(tmp_path):
    return Estate(tmp_path)


@pytest.mark.extended
async def test_a_key_made_from_a_fleet_variable_is_ordered(estate):
    estate.module("app", reads="-", path="../net-${var.env}/terraform.tfstate", extra='variable "env" {}')
    estate.module("net-dev")
    fleet_file(estate.folder, [{"path": "app", "vars": {"env": "dev"}}, "net-dev"])
    await estate.run(concurrency=4, strict=True)
    estate.module("net-dev", value='"v2"')
    rollout = await estate.run(concurrency=4)
    assert (estate.value("app"), rollout.rows["app"].attempts) == ("v2", 1)


async def test_a_reader_follows_its_upstream_from_first_plan_to_destroy(estate):
    estate.module("app", reads="net")
    estate.module("net")
    with pytest.raises(BadInput, match=r"--strict: app: data\.terraform_remote_state\.up: cannot be evaluated"):
        await estate.run(strict=True)
    planned = await estate.run("plan")
    assert planned.outcomes == {"app": "deferred", "net": "planned"}
    assert "perhaps that of net" in planned.rows["app"].reason

    first = await estate.run(waves=(1, 2))
    assert first.outcomes == {"app": "applied", "net": "applied"}
    assert (first.rows["net"].wave, first.rows["app"].wave, first.rows["app"].unresolved) == (1, 2, ())

    estate.forget_edges()
    estate.module("net", value='"v2"')
    assert (await estate.run("plan")).rows["app"].reason == "waits on net.v"

    estate.forget_edges()
    stale = await estate.run()  # the first plan of app has no changes
    assert (estate.value("app"), stale.rows["app"].attempts) == ("v2", 2)
    assert [each.name for each in stale.rows["app"].depends_on] == ["net"]

    estate.module("net", value='"v3"')
    remembered = await estate.run(select=("net",), with_downstream=True)
    assert (estate.value("app"), remembered.rows["app"].attempts) == ("v3", 1)

    estate.forget_edges()
    fleet_file(estate.folder, ["app", "net"])  # a destroy goes from the back
    await estate.run("destroy", waves=(1, 2))
    assert (estate.folder / "destroyed").read_text().split() == ["app", "net"]


@pytest.mark.extended
async def test_a_chain_of_states_that_do_not_exist_yet(estate):
    estate.module("a", reads="b")
    estate.module("b", reads="c")
    estate.module("c")
    estate.module("lost", reads="nowhere")
    rollout = await estate.run()
    assert rollout.outcomes == {"a": "applied", "b": "applied", "c": "applied", "lost": "failed"}
    assert "Unable to find remote state" in rollout.rows["lost"].reason
    assert "lost: data.terraform_remote_state.up: cannot be evaluated" in render_markdown(rollout.report)


@pytest.mark.extended
async def test_an_encrypted_plan_is_asked_of_the_engine(estate, tofu):
    fleet_file(estate.folder, ["app", "net"], tofu={"binary": str(tofu)})
    estate.module("app", reads="net", extra=ENCRYPTED_PLAN)
    estate.module("net")
    await estate.run()
    estate.forget_edges()
    estate.module("net", value='"v2"')
    await estate.run()
    assert estate.value("app") == "v2"


async def test_a_read_that_is_put_off_until_the_apply(estate):
    estate.module("app", reads="net")
    text = (
        (estate.folder / "app/main.tf")
        .read_text()
        .replace(" backend =", " depends_on = [terraform_data.first]\n backend =")
    )
    (estate.folder / "app/main.tf").write_text(text + 'resource "terraform_data" "first" {}')
    estate.module("net")
    assert (await estate.run()).outcomes == {"app": "applied", "net": "applied"}


async def test_a_reader_whose_address_only_the_apply_knows_goes_last(estate):
    estate.module("net")
    await estate.run()
    where = 'resource "terraform_data" "where" { input = "../net/terraform.tfstate" }'
    estate.module("app", reads="net", path="${terraform_data.where.output}", extra=where)
    estate.module("net", value='"v2"')
    assert (await estate.run()).outcomes == {"app": "applied", "net": "applied"}
    assert estate.value("app") == "v2"


@pytest.mark.extended
async def test_what_cannot_be_ordered_ends_with_a_reason(estate):
    estate.module("a")
    estate.module("b")
    await estate.run()
    estate.module("a", reads="b")

    fleet_file(estate.folder, ["a", "b"], rollout={"waves": [{"select": ["a"]}, {"select": ["b"]}]})
    assert "The waves contradict the graph" in (await estate.run()).rows["a"].reason

    fleet_file(estate.folder, ["a", "b"])
    estate.forget_edges()
    estate.module("b", value="no.such.thing")
    assert (await estate.run()).outcomes == {"a": "skipped", "b": "failed"}

    estate.module("b", reads="a")
    cycle = await estate.run()
    assert cycle.outcomes == {"a": "no_changes", "b": "no_changes"}

    estate.module("a")  # the edge is now the other way round
    assert (await estate.run()).outcomes == {"a": "no_changes", "b": "no_changes"}

    outside = await estate.run(fleet=fleet_file(estate.folder, ["b"]))
    assert [item.kind for item in outside.rows["b"].unresolved] == ["outside"]


async def test_a_secret_output_of_a_late_upstream_is_masked(estate):
    estate.module("net", extra='output "key" {\n value = "hunter2-hunter2"\n sensitive = true\n}')
    await estate.run()
    echo = 'resource "terraform_data" "echo" { input = data.terraform_remote_state.up.outputs.key }'
    estate.module("app", reads="net", extra=echo)
    rollout = await estate.run(select=("app",))
    log = rollout.journal.files("app").log.read_text()
    assert "terraform_data.echo" in log and "hunter2" not in log


async def test_a_collision_refuses_only_a_rollout_that_selects_either(estate):
    estate.module("m")
    estate.module("other")
    fleet_file(estate.folder, [{"name": "a", "path": "m"}, {"name": "b", "path": "m"}, "other"])
    with pytest.raises(BadInput, match="'a' and 'b' resolve to the same state"):
        await estate.run(exclude=("b",))
    assert (await estate.run("plan", select=("other",))).outcomes == {"other": "planned"}


async def test_changed_keeps_a_reader_whose_upstream_is_not_known(estate):
    estate.module("app", reads="net")
    estate.module("net")
    await estate.run()
    estate.forget_edges()
    estate.module("net", value='"v2"')
    await estate.run(changed=True)
    assert estate.value("app") == "v2"


@pytest.mark.extended
@pytest.mark.parametrize("operation", ["apply", "destroy"])
async def test_a_plan_that_a_dead_process_left_is_settled_on_resume(estate, operation):
    estate.module("app", reads="net")
    estate.module("net")
    estate.module("top")
    fleet_file(estate.folder, ["app", "net", {"name": "top", "path": "top", "depends_on": ["app"]}])
    await estate.run()
    estate.forget_edges()
    estate.module("net", value='"v2"')

    async def die(attempt):
        await attempt.create()
        running.cancel()
        await asyncio.Event().wait()

    dying = Rollout(estate.folder, 9, operation=operation, concurrency=1)
    dying.hooks = replace(dying.hooks, steps=Steps(create=die))
    running = dying.start()
    await asyncio.wait([running])
    assert [row.name for row in dying.journal.report().workspaces if row.attempts] == ["app"]
    await Rollout(estate.folder, 9, operation=operation, concurrency=1).run()
    if operation == "apply":
        assert estate.value("app") == "v2"
    else:
        assert (estate.folder / "destroyed").read_text().split() == ["top", "app", "net"]
