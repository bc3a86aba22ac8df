"""The value that a secret replaces is hidden too."""

import pytest

from planwave.plan.reader import read_plan
from planwave.secrets.redaction import Redactor
from tests.planwave.secrets.views import TOKEN, leaks, shown, write
from tests.support.modules import fleet_file

CALLING = """
resource "terraform_data" "a" {
  input            = { header = "Bearer ${var.token}", size = "%s" }
  triggers_replace = [%s]
}
output "header" { value = "Bearer ${var.token}" }
"""


@pytest.mark.parametrize(
    ("operation", "code"),
    [
        ("apply", CALLING % ("large", "")),
        ("apply", CALLING % ("large", "var.token")),
        ("destroy", CALLING % ("small", "")),
        ("apply", 'resource "terraform_data" "renamed" { input = var.token }'),
    ],
    ids=["update", "replace", "destroy", "removed from the code"],
)
async def test_the_old_secret_is_in_no_view(site, monkeypatch, operation, code):
    write(site / "app", TOKEN + CALLING % ("small", ""))
    fleet_file(site, [{"path": "app", "env": {"TF_VAR_token": {"from_env": "DEPLOY"}}}])
    monkeypatch.setenv("DEPLOY", "opensesame")
    await shown(site)
    write(site / "app", TOKEN + code)
    monkeypatch.setenv("DEPLOY", "swordfish")
    rollout = await shown(site, operation)
    assert rollout.outcomes == {"app": "applied"} and not leaks(rollout, "opensesame", "swordfish")
    assert ('input.size = "small" -> "large"' in rollout.log("app")) == ("large" in code)


def diff(before, after, part="resource_changes", **change):
    """As HCP Terraform gives it, with no code to follow."""
    (redactor := Redactor()).add(["swordfish", "constant"])
    entry = {"address": "a.b", "change": {"actions": ["update"], "before": before, "after": after, **change}}
    document = {"plan_format_version": "1.0", part: [entry]}
    return "\n".join(read_plan(document, redactor, refresh_only=part == "resource_drift").diff)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("Key opensesame", "Key swordfish"),
        ("constant opensesame", "constant swordfish"),
        (["opensesame", "x"], ["x", "swordfish"]),
        ([{"name": "b", "value": "opensesame"}, {"name": "a"}], [{"name": "a"}, {"name": "b", "value": "swordfish"}]),
        ({"old": "opensesame"}, {"new": "swordfish"}),
        ({"opensesame": "x"}, {"swordfish": "x"}),
        ('{"a": "opensesame"}', '{"a": "swordfish"}'),
        ("run\nlogin opensesame\n", "run\nlogin swordfish\n"),
    ],
)
def test_wherever_it_stood(before, after):
    drifts = [diff({"x": old}, {"x": new}, "resource_drift") for old, new in [(before, after), (after, before)]]
    for text in (diff({"x": before}, {"x": after}), *drifts):
        assert "(sensitive)" in text and "opensesame" not in text


def test_a_change_beside_a_secret_that_stays_is_shown():
    assert '"north (sensitive)" -> "south (sensitive)"' in diff({"x": "north swordfish"}, {"x": "south swordfish"})
