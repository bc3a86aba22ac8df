"""The rule for waves and the newer commit, with each job in a fresh clone. Real OpenTofu, with a bucket and without."""

import asyncio
import itertools
import json

import pytest

from tests.recovery.site import Rollout
from tests.support.marks import extended

NO_CONSENT = {"auto_approve": False, "allow_deletes": False}
BY_TAG = [{"tags": ["dev"]}, {"tags": ["prod"]}]
SHARED, ALONE = "with a record", "with no record"


def code(version, more=""):
    return (
        'terraform {\n backend "local" {}\n}\n'
        f'resource "terraform_data" "main" {{ input = "{version}" }}\n'
        f'output "id" {{ value = terraform_data.main.output }}\n{more}'
    )


READER = code("reader", 'variable "id" {}\nresource "terraform_data" "copy" { input = var.id }')


class Pipeline:
    def __init__(self, team, tofu, states, shares):
        self.team, self._tofu, self._states, self._shares = team, tofu, states, shares
        self._numbers = itertools.count(1)

    def entry(self, name, path, **more):
        state = {"path": str(self._states / f"{name}.tfstate")}
        return {"name": name, "path": path, "tags": [name.split("-")[0]], "backend_config": state, **more}

    def push(self, entries, modules, **rollout):
        fleet = {"tofu": {"binary": str(self._tofu)}, "workspaces": entries} | ({"rollout": rollout} if rollout else {})
        return self.team.push(
            {f"{path}/main.tf": text for path, text in modules.items()} | {"planwave.yaml": json.dumps(fleet)}
        )

    def clone(self, at=None):
        clone = self.team.clone(f"job-{next(self._numbers)}", at=at, shares=self._shares)
        (clone.folder / ".planwave" / "host").write_text("runner")  # the states are files on one machine
        return clone

    async def job(self, clone=None, **flags):
        clone = clone or self.clone()
        with clone.active():
            rollout = await Rollout(clone.folder, next(self._numbers), **flags).run()
        rollout.saved = clone.folder.parent / "report.json"
        rollout.saved.write_text(rollout.report.model_dump_json())
        return rollout

    async def review(self, **flags):
        return (await self.job(operation="plan", **NO_CONSENT | flags)).saved


@pytest.fixture
def ci(team, tofu, tmp_path, record):
    return Pipeline(team, tofu, tmp_path, record == SHARED)


def both(quick):
    """One of the two is enough for each commit."""
    return pytest.mark.parametrize("record", [quick, *extended({SHARED, ALONE} - {quick})])


@both(ALONE)
async def test_a_job_that_is_run_again_takes_no_change_past_a_failing_check(ci):
    ci.push(
        [ci.entry(name, "app") for name in ("dev", "prod")], {"app": code("bad")}, waves=[1, "100%"], check=["false"]
    )
    for canary in ("applied", "no_changes"):
        job = await ci.job()
        assert (job.outcomes, job.report.status) == ({"dev": canary, "prod": "skipped"}, "failed")
        assert [(check.workspaces, check.passed) for check in job.report.checks] == [(["dev"], False)]


@pytest.mark.parametrize("record", extended([SHARED, ALONE]))
async def test_a_deferred_workspace_finishes_its_wave_first(ci):
    entries = [ci.entry("dev-net", "net"), ci.entry("dev-app", "app", inputs={"id": "dev-net.id"})]
    no_preview = READER + '\nresource "terraform_data" "counted" { count = var.id == "" ? 0 : 1 }'
    ci.push([*entries, ci.entry("prod-net", "net")], {"net": code("v1"), "app": no_preview}, waves=BY_TAG)
    first = await ci.job(approve_from=await ci.review(), **NO_CONSENT)
    assert first.outcomes == {"dev-net": "applied", "dev-app": "held", "prod-net": "held"}
    assert "dev-app is held" in first.rows["prod-net"].reason
    second = await ci.job(approve_from=first.saved, workspaces_from=first.saved, **NO_CONSENT)
    assert second.outcomes == {"dev-net": "no_changes", "dev-app": "applied", "prod-net": "applied"}


@both(SHARED)
async def test_selecting_production_ships_only_what_a_canary_ran(ci):
    ci.push([ci.entry(name, "app") for name in ("dev", "prod")], {"app": code("v1")}, waves=BY_TAG, check=["true"])
    early = await ci.job(select=("prod",))
    assert (early.outcomes, early.report.checks) == ({"prod": "held"}, [])
    assert "dev has changes that are not applied" in early.rows["prod"].reason
    await ci.job(select=("dev",))
    late = await ci.job(select=("prod",))
    assert (late.outcomes, [check.passed for check in late.report.checks]) == ({"prod": "applied"}, [True])


@pytest.mark.parametrize("record", extended([SHARED, ALONE]))
async def test_a_reader_that_was_merged_first_is_planned_and_held_for_review(ci):
    net, app = ci.entry("net", "net"), ci.entry("app", "app", inputs={"id": "net.id"})
    ci.push([net], {"net": code("v1")})
    await ci.job()
    ci.push([net], {"net": code("v2")})
    review = await ci.review()
    ci.push([net, app], {"net": code("v1"), "app": READER})
    await ci.job()
    ci.push([net, app], {"net": code("v2")})
    merged = await ci.job(approve_from=review, workspaces_from=review, **NO_CONSENT)
    assert (merged.outcomes, merged.rows["app"].awaits_review) == ({"net": "applied", "app": "held"}, True)


@pytest.mark.extended
@both(SHARED)
async def test_an_old_clone_does_not_undo_a_newer_commit(ci):
    ci.push([ci.entry("app", "app")], {"app": code("v1")})
    old = ci.clone()
    newer = ci.push([ci.entry("app", "app")], {"app": code("v2")})
    await ci.job()
    held = (await ci.job(old)).rows["app"]
    assert (held.outcome, f"newer commit {newer[:12]}" in held.reason) == ("held", True)
    assert (await ci.job(old, bypass="v2 is broken")).outcomes == {"app": "applied"}


@pytest.mark.extended
@pytest.mark.parametrize(("record", "changed"), [(SHARED, False), (SHARED, True), (ALONE, False)])
async def test_a_late_job_does_not_apply_what_has_been_reverted(ci, changed):
    commits = []
    for version in ("good", "bad", "good"):
        commits.append(ci.push([ci.entry("app", "app")], {"app": code(version)}))
        if version == "good":
            await ci.job(changed=changed)
    held = (await ci.job(ci.clone(at=commits[1]))).rows["app"]
    assert (held.outcome, f"newer commit {commits[2][:12]}" in held.reason) == ("held", True)


@pytest.mark.extended
@pytest.mark.parametrize("record", [SHARED])
@pytest.mark.parametrize("canary_had", ["a variable", "an edit", "the same"])
async def test_a_resume_elsewhere_goes_on_only_with_what_the_canary_ran(ci, monkeypatch, tmp_path, canary_had):
    always = 'resource "terraform_data" "always" { triggers_replace = timestamp() }\n' * (canary_had == "the same")
    module = code("${var.image}", always + 'variable "image" { default = "unchecked" }\n')
    entries, healthy = [ci.entry(name, "app") for name in ("dev", "prod")], tmp_path / "healthy"
    ci.push(entries, {"app": module}, waves=BY_TAG, check=["test", "-e", str(healthy)])
    laptop, runner = ci.clone(), ci.clone()
    if canary_had == "an edit":
        (laptop.folder / "app/main.tf").write_text(module.replace("unchecked", "good"))
    with laptop.active(), monkeypatch.context() as shell:
        if canary_had == "a variable":
            shell.setenv("TF_VAR_image", "good")
        assert (await Rollout(laptop.folder).run()).outcomes == {"dev": "applied", "prod": "skipped"}
    healthy.touch()
    with runner.active():
        resumed = await Rollout(runner.folder).run()
    assert resumed.outcomes == {"dev": "applied", "prod": "applied" if canary_had == "the same" else "held"}
    assert resumed.rows["dev"].attempts == 1


@pytest.mark.parametrize("record", extended([SHARED]))
async def test_a_canary_that_was_changed_by_hand_vouches_for_nothing(ci, planwave):
    module = code("${var.image}", 'variable "image" { default = "bad" }\n')
    ci.push([ci.entry(name, "app") for name in ("dev", "prod")], {"app": module}, waves=BY_TAG, check=["true"])
    await ci.job(laptop := ci.clone(), select=("dev",))
    repair = ("exec", "dev", "--", "apply", "-auto-approve", "-var=image=good")
    assert (await asyncio.to_thread(planwave, *repair, cwd=laptop.folder, env=laptop.env)).code == 0
    assert (await ci.job(select=("prod",))).outcomes == {"prod": "held"}
