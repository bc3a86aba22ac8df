"""What a policy prints when it exits with 0."""

import os

import pytest

from planwave.report.markdown import render_markdown
from tests.planwave.report.test_views_agree import html, overview, terminal
from tests.recovery.site import Rollout
from tests.support import engines
from tests.support.modules import fleet_file, module

SECRET = "hunter2-correct-horse"
RULE = 'package main\n\nwarn contains sprintf("rotate %s soon", [input.variables.key.value])\n'


@pytest.fixture
def planned(fleet, tofu, monkeypatch):
    programs = [str(engines.install("conftest", "0.68.0") / "bin"), str(tofu.parent), os.environ["PATH"]]
    monkeypatch.setenv("PATH", os.pathsep.join(programs))
    module(fleet / "app", extra=f'variable "key" {{\n sensitive = true\n default = "{SECRET}"\n}}')
    (fleet / "rule.rego").write_text(RULE)

    def plan(namespace):
        command = ["conftest", "test", "--policy", "rule.rego", "--namespace", namespace, "{plan}"]
        fleet_file(fleet, ["app"], policies=[{"name": "keys", "command": command}])
        return Rollout(fleet, operation="plan", auto_approve=False, allow_deletes=False).run()

    return plan


async def test_a_conftest_warning_is_in_every_view_masked(planned):
    rollout = await planned("main")

    assert (rollout.outcomes, rollout.rows["app"].policies[0].result) == ({"app": "planned"}, "passed")
    for text in (view(rollout.report) for view in (terminal, render_markdown, html, overview)):
        assert "rotate (sensitive) soon" in text and SECRET not in text


async def test_a_conftest_namespace_without_rules_passes_nothing(planned):
    row = (await planned("mian")).rows["app"]

    assert row.outcome == "held" and "found no rule" in row.reason
