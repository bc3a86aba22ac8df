"""What one clone has done, another can see. Real OpenTofu, with the states and the record in moto."""

import json

import pytest

from planwave.record.history import applied_in, history_of
from planwave.record.rollouts import find_journal
from tests.recovery.site import Rollout

MODULE = """
terraform {
  backend "s3" {
    bucket                      = "BUCKET"
    key                         = "KEY"
    use_path_style              = true
    skip_credentials_validation = true
    skip_metadata_api_check     = true
    skip_requesting_account_id  = true
  }
}
resource "terraform_data" "main" {}
"""


@pytest.fixture
def push(team, bucket, tofu):
    def push(key="app", code="", **settings):
        fleet = {"record": bucket.url, "tofu": {"binary": str(tofu)}, "workspaces": [{"path": "app"}]} | settings
        module = MODULE.replace("BUCKET", bucket.name).replace("KEY", key) + code
        return team.push({"planwave.yaml": json.dumps(fleet), "app/main.tf": module})

    return push


async def run(clone, number, **flags):
    with clone.active():
        return await Rollout(clone.folder, number, **flags).run()


async def test_another_clone_sees_an_apply(team, push):
    commit = push()
    ana, ben = team.clone("ana", shares=False), team.clone("ben", shares=False)
    first = await run(ana, 1)
    assert first.outcomes == {"app": "applied"}
    ana.remove()

    report = find_journal(ben.home, None).report()
    assert (report.rollout_id, report.status) == (first.journal.id, "succeeded")
    assert report.fleet == str(ben.folder / "planwave.yaml")
    assert [(each.outcome, each.commit) for each in history_of(ben.home, "app")[1]] == [("applied", commit)]
    assert applied_in(ben.home, first.journal.id) == ["app"]
