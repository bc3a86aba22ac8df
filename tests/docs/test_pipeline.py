"""The examples under examples/ci, with their own planwave commands and a fresh clone for each job."""

import itertools
import json
import re
import shlex
import shutil
import subprocess
import textwrap
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from planwave.simulator import Simulator
from tests.docs.hosting import github_answers, gitlab_answers, run_with_api
from tests.planwave.hcp.harness import quick
from tests.support import engines
from tests.support.modules import fleet_file, module
from tests.support.repositories import commit_all, git
from tests.support.samples.previews import NO_PREVIEW
from tests.support.team import bucket, team
from tests.support.waiting import wait_until
from tests.support.webhook import webhook
from tests.team.fleets import s3_backend

__all__ = ["bucket", "team", "webhook"]

EXAMPLES = Path(__file__).parents[2] / "examples" / "ci"
WORKFLOWS = {"plan.yml": EXAMPLES / "github-plan.yml", "apply.yml": EXAMPLES / "github-apply.yml"}
GITLAB = EXAMPLES / "gitlab-ci.yml"


def commands_in(*paths, verbs="plan|apply"):
    text = "".join(path.read_text() for path in paths).replace('"$BASE"', "origin/main")
    return [shlex.split(line) for line in re.findall(rf"planwave ((?:{verbs}) [^|\n]*)", text)]


PLAN, APPLY, _ = commands_in(*WORKFLOWS.values())


def load(path):
    return YAML().load(path)


def gitlab():
    return load(GITLAB)


def step_of(workflow, name):
    steps = (step for job in load(WORKFLOWS[workflow])["jobs"].values() for step in job["steps"])
    return next(step["run"] for step in steps if step.get("name") == name)


def test_actionlint_accepts_the_github_workflows(tmp_path):
    for name, example in WORKFLOWS.items():
        shutil.copy(example, tmp_path / name)
    shutil.copy(EXAMPLES / "github-promote.yml", tmp_path / "promote.yml")
    (tmp_path / "broken.yml").write_text(WORKFLOWS["apply.yml"].read_text().replace("needs: apply", "needs: typo"))
    actionlint = engines.install("actionlint", "1.7.12") / "bin" / "actionlint"

    def lint(*names):
        return subprocess.run([actionlint, *names], cwd=tmp_path, capture_output=True, text=True, check=False)

    accepted = lint(*WORKFLOWS, "promote.yml")
    assert (accepted.returncode, accepted.stdout) == (0, "")
    assert "typo" in lint("broken.yml").stdout


def test_gitlab_runs_the_same_commands():
    assert commands_in(GITLAB) == [PLAN, APPLY]
    assert commands_in(WORKFLOWS["apply.yml"]) == [APPLY, APPLY]
    assert step_of("plan.yml", "End this job's runs") in textwrap.dedent(
        gitlab()["default"]["after_script"][0].split("\n", 1)[1].removesuffix("fi\n")
    )


def test_no_job_that_waits_holds_up_a_later_merge():
    apply, second_look = load(WORKFLOWS["apply.yml"])["jobs"].values()
    assert (apply["concurrency"]["cancel-in-progress"], "concurrency" in second_look) == (False, False)
    assert {job["steps"][0]["with"]["ref"] for job in (apply, second_look)} == {"main"}
    assert gitlab()[".apply"]["environment"]["action"] == "prepare"


def test_the_jobs_can_log_in_and_a_merge_queue_gets_its_check():
    plan, apply = map(load, WORKFLOWS.values())
    for each in (plan, apply, apply["jobs"]["second-look"]):
        assert each["permissions"]["id-token"] == "write"
    assert set(plan["on"]) == {"pull_request", "merge_group"}
    assert "head.repo.full_name == github.repository" in plan["jobs"]["plan"]["if"]


@pytest.mark.parametrize("service", ["github", "gitlab"])
def test_only_reviews_that_a_person_could_read_are_fetched(service, tmp_path):
    (repository := tmp_path / "repository").mkdir()
    commits = {kind: commit_all(repository) for kind in ("good", "fork", "expired", "direct", "queued")}
    answers = (github_answers if service == "github" else gitlab_answers)(commits)
    script = step_of("apply.yml", "Fetch the reviews of the latest merges")
    if service == "gitlab":
        script = gitlab()["default"]["before_script"][2] + gitlab()["apply"]["script"][2]

    printed = run_with_api(script, repository, tmp_path, answers)

    found = sorted(path.read_text().strip() for path in (repository / "reviews").rglob("*.json"))
    assert found == ['"good"', '"queued"']
    assert printed.count("There is no review") == 1


class Pipeline:
    """dev and prod, each a network and an app that reads it."""

    def __init__(self, planwave, team, bucket, folder):
        self._planwave, self._team, self._bucket, self._jobs = planwave, team, bucket, itertools.count()
        self.reviews = folder / "reviews"
        self.reviews.mkdir()

    def write(self, name, **options):
        extra = s3_backend(self._bucket, name) + options.pop("extra", "")
        module(self._team.origin / "stacks" / name, extra=extra, **options)

    def job(self, command, **env):
        clone = self._team.clone(f"job-{next(self._jobs)}")
        shutil.copytree(self.reviews, clone.folder / "reviews")
        result = self._planwave(*command, cwd=clone.folder, env=clone.env | env)
        report = clone.folder / command[command.index("--report") + 1]
        assert report.exists(), result
        self.report, self.comment = report, report.with_name("comment.md").read_text()
        self.rows = {row["name"]: row for row in json.loads(report.read_text())["workspaces"]}
        assert str(clone.folder) not in self.comment
        return result.code, {name: row["outcome"] for name, row in self.rows.items()}

    def merge(self, branch, edit):
        """A pull request is planned, with a role that can only read, and merged."""
        git(self._team.origin, "switch", "--create", branch)
        edit()
        self._team.push()
        planned = self.job(PLAN, AWS_ACCESS_KEY_ID="reader")
        shutil.copy(self.report, self.reviews / f"{branch}.json")
        git(self._team.origin, "switch", "main")
        git(self._team.origin, "merge", "--no-ff", "--message=Merge", branch)
        return planned


@pytest.fixture
def pipeline(planwave, team, bucket, tmp_path):
    return Pipeline(planwave, team, bucket, tmp_path)


def test_a_merge_job_does_the_work_of_one_that_was_dropped(pipeline, team):
    pipeline.write("network", run="true")
    pipeline.write("app", inputs=["network_id"])
    fleet_file(team.origin / "stacks", ["network"])
    team.push()

    def add_app():
        fleet_file(team.origin / "stacks", ["network", {"path": "app", "inputs": {"network_id": "network.id"}}])
        pipeline.write("network", value="v2")

    def add_dns():
        entries = json.loads((team.origin / "stacks/planwave.yaml").read_text())["workspaces"]
        fleet_file(team.origin / "stacks", [*entries, "dns"])
        pipeline.write("dns")

    assert pipeline.merge("one", add_app) == (0, {"network": "planned", "app": "deferred"})
    assert pipeline.merge("two", add_dns) == (0, {"dns": "planned"})

    assert pipeline.job(APPLY) == (0, dict.fromkeys(["network", "app", "dns"], "applied"))
    assert {(row["approval"], row["dirty"]) for row in pipeline.rows.values()} == {("review", False)}


@pytest.mark.extended
def test_dev_is_finished_before_prod_with_a_second_look_at_what_had_no_preview(pipeline, team, webhook):
    entries = []
    for stage in ("dev", "prod"):
        entries.append({"path": f"{stage}/network", "tags": [stage], "watch": ["release"]})
        entries.append({"path": f"{stage}/app", "tags": [stage], "inputs": {"network_id": f"{stage}/network.id"}})
    team.push()

    def create():
        for stage in ("dev", "prod"):
            pipeline.write(f"{stage}/network")
            no_preview = NO_PREVIEW.replace("PENDING", "var.network_id") if stage == "dev" else ""
            pipeline.write(f"{stage}/app", inputs=["network_id"], extra=no_preview)
        (team.origin / "stacks/release").write_text("1")
        waves = [{"tags": ["dev"]}, {"tags": ["prod"]}]
        fleet_file(team.origin / "stacks", entries, rollout={"waves": waves}, notify=[{"url": {"from_env": "CHAT"}}])

    assert pipeline.merge("one", create)[0] == 0

    code, outcomes = pipeline.job(APPLY, CHAT=webhook.url)
    assert (code, outcomes["dev/network"], outcomes["dev/app"]) == (1, "applied", "held")
    assert "applied" not in (outcomes["prod/network"], outcomes["prod/app"])
    assert pipeline.comment.startswith("## Apply awaits review"), pipeline.comment
    assert "planwave apply stacks/planwave.yaml --workspaces-from REPORT.json --approve-from" in pipeline.comment

    shutil.copy(pipeline.report, pipeline.reviews)
    code, outcomes = pipeline.job(APPLY, CHAT=webhook.url)
    assert (code, outcomes) == (0, dict.fromkeys(["dev/app", "prod/network", "prod/app"], "applied")), pipeline.comment
    assert pipeline.job(APPLY, CHAT=webhook.url) == (0, {})
    assert [each["title"].partition(":")[0] for each in webhook.messages] == ["Apply awaits review"]


@pytest.mark.extended
def test_the_comment_names_both_versions_of_a_provider(pipeline, team, mirror, monkeypatch, tmp_path):
    # One program, offered under two numbers.
    for real in mirror.parent.glob("providers/*/hashicorp/random/3.9.0"):
        for version in ("3.8.0", "3.9.0"):
            copy = tmp_path / real.relative_to(mirror.parent).with_name(version)
            shutil.copytree(real, copy, copy_function=lambda source, target: Path(target).symlink_to(source))
    (tmp_path / "mirror.tfrc").write_text(mirror.read_text().replace(str(mirror.parent), str(tmp_path)))
    monkeypatch.setenv("TF_CLI_CONFIG_FILE", str(tmp_path / "mirror.tfrc"))

    def pin(version):
        provider = f'terraform {{\nrequired_providers {{\nrandom = {{ version = "{version}" }}\n}}\n}}\n'
        pipeline.write("app", extra=provider)
        fleet_file(team.origin / "stacks", ["app"])

    team.push()
    pipeline.merge("one", lambda: pin("3.8.0"))
    assert pipeline.job(APPLY) == (0, {"app": "applied"})

    assert pipeline.merge("two", lambda: pin("3.9.0")) == (0, {"app": "no_changes"})
    assert "hashicorp/random: 3.8.0 -> 3.9.0" in pipeline.comment


@pytest.fixture
def simulator(monkeypatch):
    with Simulator(quick()) as simulator:
        monkeypatch.setenv("TFE_ADDRESS", simulator.address)
        monkeypatch.setenv("TFE_TOKEN", simulator.add_token())
        yield simulator


@pytest.mark.extended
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
    recipe = 'planwave() { echo "$@"; }\n' + step_of("plan.yml", "End this job's runs")
    (command,) = run_with_api(recipe, tmp_path / "killed", tmp_path, {}).splitlines()
    assert run_with_api(recipe, tmp_path, tmp_path, {}) == ""

    assert planwave(*command.split(), cwd=tmp_path / "killed").code == 0

    assert (simulator.status("killed"), simulator.status("other")) == ("canceled", "planning")
    simulator.release("other")
    assert jobs["other"].wait().code == 0
