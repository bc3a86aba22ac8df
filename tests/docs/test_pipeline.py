"""The examples under examples/ci, with their own planwave commands and a fresh clone for each job."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from planwave.simulator import Simulator
from tests.planwave.hcp.harness import quick
from tests.support import engines
from tests.support.modules import fleet_file, module
from tests.support.previews import NO_PREVIEW
from tests.support.repositories import commit_all, git
from tests.support.waiting import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples" / "ci"
WORKFLOWS = {"plan.yml": EXAMPLES / "github-plan.yml", "apply.yml": EXAMPLES / "github-apply.yml"}


def commands_in(*paths, verbs="plan|apply"):
    text = "".join(path.read_text() for path in paths).replace('"$BASE"', "origin/main")
    return [shlex.split(line) for line in re.findall(rf"planwave ((?:{verbs}) [^|\n]*)", text)]


def test_actionlint_accepts_the_github_workflows(tmp_path):
    for name, example in WORKFLOWS.items():
        shutil.copy(example, tmp_path / name)
    (tmp_path / "broken.yml").write_text(WORKFLOWS["apply.yml"].read_text().replace("needs: apply", "needs: typo"))
    actionlint = engines.install("actionlint", "1.7.12") / "bin" / "actionlint"

    def lint(*names):
        return subprocess.run([actionlint, *names], cwd=tmp_path, capture_output=True, text=True, check=False)

    accepted = lint(*WORKFLOWS)
    assert (accepted.returncode, accepted.stdout) == (0, "")
    assert "typo" in lint("broken.yml").stdout


def test_gitlab_runs_the_same_commands():
    gitlab = EXAMPLES / "gitlab-ci.yml"
    assert commands_in(gitlab) == commands_in(*WORKFLOWS.values())
    assert commands_in(gitlab, verbs="cancel") == commands_in(WORKFLOWS["plan.yml"], verbs="cancel")


def test_a_pull_request_that_changes_an_upstreams_output(planwave, tmp_path):
    origin, states = tmp_path / "origin", tmp_path / "states"

    def write(name, **options):
        backend = f'terraform {{\n backend "local" {{ path = "{states / name}.tfstate" }}\n}}'
        module(origin / "stacks" / name, extra=backend, **options)

    def job(name, command, branch="main", artifact=None):
        git(tmp_path, "clone", "--branch", branch, origin, clone := tmp_path / name / "checkout")
        if artifact:
            shutil.copy(artifact, clone)
        result = planwave(*command, cwd=clone)
        report = clone / command[command.index("--report") + 1]
        rows = json.loads(report.read_text())["workspaces"]
        return result.code, {row["name"]: row["outcome"] for row in rows}, report

    def resource_of(name):
        return json.loads((states / f"{name}.tfstate").read_text())["resources"][0]["instances"][0]["attributes"]

    write("network", run="true")
    write("app", inputs=["network_id"])
    (origin / "stacks" / "app" / "zones.tf").write_text(NO_PREVIEW.replace("PENDING", "var.network_id"))
    write("dns")
    fleet_file(origin / "stacks", ["network", {"path": "app", "inputs": {"network_id": "network.id"}}, "dns"])
    commit_all(origin)
    assert job("first", ["apply", "stacks", "--auto-approve", "--report", "first.json"])[0] == 0
    app_before = resource_of("app")
    git(origin, "switch", "--create", "change")
    write("network", value="v2", run="true")
    commit_all(origin)
    plan, apply, second_look = commands_in(*WORKFLOWS.values())

    code, outcomes, review = job("plan", plan, "change")
    assert (code, outcomes) == (0, {"network": "planned", "app": "deferred"})
    assert "waits on network.id" in review.with_name("comment.md").read_text()

    git(origin, "switch", "main")
    git(origin, "merge", "--no-ff", "--message=Merge", "change")
    code, outcomes, applied = job("apply", apply, artifact=review)
    assert (code, outcomes) == (1, {"network": "applied", "app": "held"})
    assert resource_of("app") == app_before
    assert app_before["input"]["value"] in applied.with_name("comment.md").read_text()

    assert job("second-look", second_look, artifact=applied)[:2] == (0, {"network": "no_changes", "app": "applied"})
    assert resource_of("app") != app_before


@pytest.fixture
def simulator(monkeypatch):
    with Simulator(quick()) as simulator:
        monkeypatch.setenv("TFE_ADDRESS", simulator.address)
        monkeypatch.setenv("TFE_TOKEN", simulator.add_token())
        yield simulator


def test_the_end_of_a_cancelled_job_ends_only_its_own_runs(planwave, simulator, tmp_path):
    jobs = {}
    for name in ("killed", "other"):
        simulator.add_workspace(name)
        simulator.hold(name, "planning")
        (tmp_path / name / "stacks").mkdir(parents=True)
        fleet_file(tmp_path / name / "stacks", [{"hcp": name}], hcp={"organization": "acme"})
        jobs[name] = planwave.start("apply", "stacks", "--auto-approve", cwd=tmp_path / name)
    wait_until(lambda: all(simulator.status(name) == "planning" for name in jobs))
    jobs["killed"].process.kill()
    jobs["killed"].wait()
    (recipe,) = commands_in(WORKFLOWS["plan.yml"], verbs="cancel")

    assert planwave(*recipe, cwd=tmp_path / "killed").code == 0

    assert (simulator.status("killed"), simulator.status("other")) == ("canceled", "planning")
    simulator.release("other")
    assert jobs["other"].wait().code == 0
