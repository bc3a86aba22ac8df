"""What `--approve-from` binds, with each plan and apply in a clone of its own."""

import itertools
import json
import os
import shutil
from contextlib import ExitStack

import pytest

from planwave.errors import BadInput
from tests.recovery.site import HELD_LOCK, Rollout, Site
from tests.support.modules import fleet_file, module
from tests.support.repositories import commit_all
from tests.support.samples.previews import NO_PREVIEW

NO_CONSENT = {"auto_approve": False, "allow_deletes": False}


@pytest.fixture(autouse=True)
def _engine(tofu, monkeypatch):
    monkeypatch.setenv("PATH", f"{tofu.parent}{os.pathsep}{os.environ['PATH']}")


class Jobs:
    def __init__(self, fleet, scratch):
        self._fleet, self._scratch, self._numbers = fleet, scratch, itertools.count()

    async def run(self, **flags):
        """The result's `saved` is its report."""
        clone = self._scratch / f"clone-{next(self._numbers)}" / "fleet"
        shutil.copytree(self._fleet, clone)
        rollout = await Rollout(clone, **NO_CONSENT | flags).run()
        rollout.saved = clone / "report.json"
        rollout.saved.write_text(rollout.report.model_dump_json())
        return rollout

    async def review(self, **flags):
        return (await self.run(operation="plan", **flags)).saved


@pytest.fixture
def jobs(fleet, tmp_path):
    return Jobs(fleet, tmp_path)


def kept_in(path):
    return f'terraform {{\n backend "local" {{ path = "{path}" }}\n}}'


async def test_a_review_is_bound_to_the_state_the_provisioners_and_the_providers_settings(fleet, jobs):
    provider = 'variable "region" {}\nresource "terraform_data" "x" {\n provisioner "local-exec" {\n'
    provider += '  command = "true"\n  environment = { REGION = var.region }\n }\n}'

    def write(version, workspace):
        module(fleet / "moved")
        module(fleet / "command", run=f"echo {version}")
        module(fleet / "variable", extra=provider)
        module(fleet / "account")
        module(fleet / "role")
        module(fleet / "token", run="echo same")
        entries = [
            {"path": "moved", "workspace": workspace},
            {"path": "variable", "vars": {"region": version}},
            {"path": "account", "env": {"AWS_PROFILE": version}},
            {"path": "role", "env_command": ["sh", "-c", "echo {}", version]},
            {"path": "token", "env": {"API_TOKEN": f"token-of-{version}"}},
        ]
        fleet_file(fleet, ["command", *entries])

    write("one", "staging")
    review = await jobs.review()
    write("two", "production")
    applied = await jobs.run(approve_from=review)

    assert [name for name, outcome in applied.outcomes.items() if outcome != "held"] == ["token"]
    assert applied.outcomes["token"] == "applied"
    reasons = {name: row.reason for name, row in applied.rows.items()}
    assert "staging/terraform.tfstate, not for" in reasons["moved"]
    assert "its code changed" in reasons["command"] and "its variables changed" in reasons["variable"]
    assert "its env settings changed" in reasons["account"]
    assert "its source of credentials changed" in reasons["role"]


async def test_a_fetched_module_is_bound_and_its_folder_is_not(fleet, jobs, tmp_path):
    library = tmp_path / "library"
    paths = 'resource "terraform_data" "paths" { input = [path.module, abspath(path.root)] }'
    module(library, run="echo one", extra=paths)
    commit_all(library)
    module(fleet / "app", extra=f'module "fetched" {{ source = "git::file://{library}" }}')
    fleet_file(fleet, ["app"])
    review = await jobs.review()

    same = await jobs.run(approve_from=review)
    module(library, run="echo two", extra=paths)
    commit_all(library)
    edited = await jobs.run(approve_from=review)

    assert same.outcomes == {"app": "applied"}
    assert f"its module git::file://{library} changed" in edited.rows["app"].reason


async def test_another_state_at_the_same_address_was_not_reviewed(fleet, jobs, tmp_path):
    state = tmp_path / "app.tfstate"
    module(fleet / "app", extra=kept_in(state))
    fleet_file(fleet, ["app"])
    await jobs.run(auto_approve=True)
    module(fleet / "app", value="v2", extra=kept_in(state))
    review = await jobs.review()

    state.write_text(json.dumps(json.loads(state.read_text()) | {"lineage": "another-account"}))

    assert "another state at the same address" in (await jobs.run(approve_from=review)).rows["app"].reason


@pytest.mark.parametrize("binding", [None, {"provisioners": "0" * 32}])
async def test_a_report_of_an_earlier_release_approves_nothing(fleet, jobs, binding):
    module(fleet / "app", run="true")
    fleet_file(fleet, ["app"])
    review = await jobs.review()
    report = json.loads(review.read_text())
    report["workspaces"][0]["binding"] = binding
    review.write_text(json.dumps(report))

    row = (await jobs.run(approve_from=review)).rows["app"]
    assert (row.outcome, "from an earlier release" in row.reason) == ("held", True)


async def test_an_unreviewed_workspace_never_takes_the_canarys_place(fleet, jobs, tmp_path):
    for name in ("unreviewed", "canary", "rest"):
        module(fleet / name, run=f"echo {name} >> {tmp_path}/order")
    module(fleet / "broken", extra='output "x" { value = nothing.here }')
    entries = ["unreviewed", "broken", "canary", {"path": "rest", "depends_on": ["unreviewed"]}]
    fleet_file(fleet, entries, rollout={"waves": [1, "100%"], "check": ["sh", "-c", f"echo check >> {tmp_path}/order"]})
    review = await jobs.review(select=("canary", "rest"))

    applied = await jobs.run(approve_from=review)

    assert applied.outcomes == {"unreviewed": "held", "broken": "failed", "canary": "applied", "rest": "applied"}
    assert (tmp_path / "order").read_text().split() == ["canary", "check", "rest"]


async def test_a_deferred_workspace_holds_back_its_followers_and_gets_a_second_look(fleet, jobs, tmp_path):
    module(fleet / "network", extra=kept_in(tmp_path / "network.tfstate"))
    module(
        fleet / "app", inputs=["id"], extra=NO_PREVIEW.replace("PENDING", "var.id") + kept_in(tmp_path / "app.tfstate")
    )
    module(fleet / "dns")
    entries = ["network", {"path": "app", "inputs": {"id": "network.id"}}, {"path": "dns", "depends_on": ["app"]}]
    fleet_file(fleet, entries)

    first = await jobs.run(approve_from=await jobs.review())
    second = await jobs.run(approve_from=first.saved, select=("network", "app"))

    assert first.outcomes == {"network": "applied", "app": "held", "dns": "skipped"}
    assert second.outcomes == {"network": "no_changes", "app": "applied"}
    with pytest.raises(BadInput, match="no plan in it awaits a review"):
        await jobs.run(approve_from=second.saved)


async def test_a_denied_plan_is_not_offered_for_review(fleet, jobs):
    module(fleet / "app")
    fleet_file(fleet, ["app"], policies=[{"name": "no", "command": ["false"]}])
    review = await jobs.review()
    fleet_file(fleet, ["app"])

    assert "was held in the reviewed report" in (await jobs.run(approve_from=review)).rows["app"].reason


async def test_the_workspaces_of_a_report_can_be_selected_even_if_there_are_none(fleet, jobs):
    fleet_file(fleet, [module(fleet / name).name for name in ("a", "b")])
    review = await jobs.review(select=("b",))

    assert (await jobs.run(approve_from=review, workspaces_from=review)).outcomes == {"b": "applied"}
    review.write_text(json.dumps(json.loads(review.read_text()) | {"workspaces": []}))
    nothing = await jobs.run(approve_from=review, workspaces_from=review)
    assert (nothing.outcomes, nothing.report.status) == ({}, "succeeded")
    review.write_text('["a-secret"]')
    with pytest.raises(BadInput, match=r"--workspaces-from: \S+ is not a planwave report"):
        await jobs.run(operation="plan", workspaces_from=review)


@pytest.mark.parametrize("operation", ["plan", "drift"])
async def test_with_no_lock_a_locked_state_can_be_planned(fleet, operation):
    with ExitStack() as stack:
        site = Site(fleet, None, stack)
        states = site.state_server(lock=HELD_LOCK)
        site.local("app", states=states)

        locking = await site.rollout(1, operation=operation, retries=0, **NO_CONSENT).run()
        lock_free = await site.rollout(2, operation=operation, no_lock=True, **NO_CONSENT).run()

    assert (locking.report.status, lock_free.report.status, states.lock) == ("failed", "succeeded", HELD_LOCK)
