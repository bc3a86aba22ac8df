"""What one clone has done, another can see. Real OpenTofu, with the states and the record in moto."""

import json
import re
import sys

import pytest

from flows.cli.journal import show_log
from planwave.errors import BadInput
from planwave.record.history import applied_in, history_of
from planwave.record.maintenance import prune
from planwave.record.rollouts import find_journal, journals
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


async def test_another_clone_sees_an_apply_also_after_prune(team, push, bucket):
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
    with pytest.raises(BadInput, match="Logs stay on the machine that made them"):
        show_log("app", ben.folder, None, follow=False)

    assert prune(ben.home, 0) == [first.journal.id]
    cy = team.clone("cy")
    assert journals(cy.home) == []
    assert not [path for path in bucket.documents() if path.startswith(("rollouts/", "runs/", "fleets/", "probes/"))]
    assert applied_in(cy.home, first.journal.id) == applied_in(cy.home, first.journal.id[-6:]) == ["app"]
    assert len(history_of(cy.home, "app")[1]) == 1


async def test_a_mistyped_state_key_is_held_in_another_clone(team, push):
    push()
    await run(team.clone("ana"), 1)
    push(key="aap")
    second = await run(team.clone("ben"), 2)
    assert second.outcomes == {"app": "held"}
    assert "--allow-new-state" in second.rows["app"].reason


async def test_a_plan_needs_no_right_to_write_and_an_apply_does(team, push, bucket, capsys):
    push()
    ana = team.clone("ana")
    ana.env["AWS_ACCESS_KEY_ID"] = "reader"
    planned = await run(ana, 1, operation="plan")
    assert (planned.report.status, planned.outcomes) == ("succeeded", {"app": "planned"})
    with ana.active():
        assert find_journal(ana.home, None).report().workspaces[0].resources
        show_log("app", ana.folder, None, follow=False)
    assert "terraform_data.main" in capsys.readouterr().out
    with pytest.raises(BadInput, match=r"needs to write to the record.*access is denied"):
        await run(ana, 2)
    assert bucket.documents() == {}
    assert not list(ana.home.folder.glob("shared/*/unsent/*"))


MARKED = """
variable "token" { sensitive = true }
variable "plain" {}
resource "terraform_data" "marked" {
  for_each = toset(["MARK-key"])
  input    = { secret = var.token, plain = var.plain, written = "MARK-value" }
  provisioner "local-exec" { command = "echo MARK-log" }
}
output "plain" { value = "MARK-output" }
output "secret" {
  value     = var.token
  sensitive = true
}
"""
FAILING = 'resource "terraform_data" "a" {\n provisioner "local-exec" { command = "echo MARK-error; exit 1" }\n}\n'


async def test_no_value_output_or_log_reaches_the_bucket(team, push, bucket):
    team.push({"bad/main.tf": FAILING, "last/main.tf": "", "say.py": "print('MARK-said')\n"})
    push(
        code=MARKED,
        workspaces=[
            {"path": "app", "vars": {"token": "MARK-secret", "plain": "MARK-var"}},
            {"path": "bad"},
            {"path": "last"},
        ],
        policies=[{"name": "talks", "command": [sys.executable, "say.py"]}],
        rollout={
            "waves": [2, "100%"],
            "max_failures": 1,
            "retries": 0,
            "check": ["sh", "-c", "echo MARK-check; exit 1"],
        },
    )
    ana = team.clone("ana", shares=False)
    done = await run(ana, 1, var={"plain": "MARK-flag"})
    assert done.outcomes == {"app": "applied", "bad": "failed", "last": "skipped"}

    here = set(re.findall(r"MARK-\w+", done.report.model_dump_json()))
    assert here >= {"MARK-key", "MARK-output", "MARK-error", "MARK-said", "MARK-check"}
    assert [path for path, data in bucket.documents().items() if b"MARK" in data] == []
    assert "MARK-error" in history_of(ana.home, "bad")[1][0].reason
    assert history_of(team.clone("ben").home, "bad")[1][0].reason == "see the log of the job that ran it, on ana"
