"""`promote` on a real engine. A soak ends because the record is made older."""

import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest

from planwave.errors import BadInput
from planwave.overview.gathering import Gatherer, selected
from planwave.overview.views import render
from planwave.prepare import prepare
from planwave.prepare.on_failure import roll_back_if_due
from planwave.promotion.steps import begin
from planwave.record.fleetwide.freezes import FreezeNotice
from planwave.rollout.hooks import Hooks
from planwave.rollout.start import roll_out
from tests.old_code.conftest import Repository, module
from tests.old_code.test_at import uploaded
from tests.support.repositories import commit_all, git
from tests.support.units import terragrunt_binary

CHECK = ["sh", "-c", 'case "$PLANWAVE_OUTPUTS" in *bad*) exit 1;; esac']


def fleet(*names, **rollout):
    """The first letter of a name is its wave."""
    entries = [{"path": "app", "name": name, "workspace": name, "tags": [name[0]]} for name in names]
    waves = [{"tags": ["d"]}, {"tags": ["s"], "soak": "24h"}, {"tags": ["p"]}]
    waves = [wave for wave in waves if any(each["tags"] == wave["tags"] for each in entries)]
    return {"planwave.yaml": {"rollout": {"waves": waves, "check": CHECK, **rollout}, "workspaces": entries}}


def app(value, extra=""):
    return {"app/main.tf": module(value, extra)}


async def promote(repository, **flags):
    """What it applied, by workspace. `repository.promotion` has the rest."""
    hooks = Hooks()

    async def roll_back(loaded, journal):
        async with prepare(loaded) as ready:
            return await roll_out(ready.spec, ready.backends, journal, hooks)

    async def run(ready, journal):
        report = await roll_out(ready.spec, ready.backends, journal, hooks)
        await roll_back_if_due(ready, journal, report, hooks, roll_back)
        return report

    repository.promotion = promotion = await begin(repository.load(**flags))
    await promotion.go(prepare, run, hooks)
    repository.report, repository.waves = promotion.report, promotion.look.choices
    return {row.name: row.commit for row in promotion.report.workspaces if row.outcome == "applied"}


def a_day_passes(repository):
    for path in repository.root.glob(".planwave/record/workspaces/*.json"):
        document = json.loads(path.read_text())
        for turn in document["applies"]:
            for name in filter(turn.get, ("at", "checked_at", "check_failed_at")):
                turn[name] = (datetime.fromisoformat(turn[name]) - timedelta(hours=25)).isoformat()
        path.write_text(json.dumps(document))


def value(repository, name):
    return repository.value(f"app/terraform.tfstate.d/{name}")


async def test_a_commit_reaches_production_after_its_soak_while_main_moves_on(repository):
    one = repository.commit(fleet("dev", "staging", "prod") | app("one"))
    assert await promote(repository) == {"dev": one, "staging": one}
    two = repository.commit(app("two"))
    repository.write(app("not committed"))
    before = repository.as_git_sees_it()

    assert await promote(repository) == {"dev": two}

    assert (repository.report.status, [each.wave for each in repository.report.checks]) == ("succeeded", [2, 1])
    async with selected(repository.load("plan"), None) as prepared:
        overview = await Gatherer(prepared, list(prepared.spec.after)).overview()
    assert overview.waves == repository.waves
    assert [each["commit"] for each in json.loads(render(overview, ".json"))["waves"]] == [two, one, None]
    for page in (render(overview, ".html"), render(overview, ".md")):
        assert f"Wave 2: {one[:8]}, soaking; waits for its soak, until" in page
        assert "Wave 3: nothing yet; waits for wave 2 to pass a newer commit" in page

    a_day_passes(repository)
    assert await promote(repository) == {"prod": one, "staging": two}
    assert [value(repository, name) for name in ("dev", "staging", "prod")] == ["two", "two", "one"]
    assert (repository.as_git_sees_it(), repository.checkouts()) == (before, [])


@pytest.mark.extended
async def test_a_fault_found_in_a_soak_is_rolled_back_and_stays_out_until_it_is_mended(repository):
    repository.commit(fleet("staging", "prod", on_failure="rollback") | app("one"))
    await repository.run(bypass="the start")
    a_day_passes(repository)
    bad = repository.commit(app("bad"))
    assert await promote(repository) == {"staging": bad}

    assert await promote(repository) == {}
    assert (repository.report.status, repository.report.rollback.workspaces) == ("failed", {"staging": "applied"})
    assert value(repository, "staging") == "one"

    repository.commit(app("bad", '\noutput "unrelated" { value = 1 }'))
    assert (await promote(repository), repository.report.status) == ({}, "succeeded")
    assert f"mends {bad[:8]}, which was rolled back" in repository.waves[0].waits_for

    fix = repository.commit(app("mended"))
    assert await promote(repository) == {"staging": fix}


@pytest.mark.extended
async def test_a_failed_check_lets_a_fix_in_and_a_frozen_wave_catches_up(repository):
    repository.commit(fleet("staging", "prod") | app("bad"))
    await promote(repository)
    a_day_passes(repository)
    assert (await promote(repository), repository.report.status) == ({}, "failed")
    fix = repository.commit(app("mended"))
    assert (await promote(repository), repository.report.status) == ({"staging": fix}, "succeeded")

    freezes, prod = repository.load().config.freezes, [repository.promotion.reader.workspaces["prod"]]
    freezes.add(FreezeNotice(reason="holidays", by="me", at=datetime.now(UTC)), prod, None)
    a_day_passes(repository)
    newer = repository.commit(app("newer"))
    assert (await promote(repository), repository.report.status) == ({"staging": newer}, "succeeded")
    assert "holidays" in repository.waves[1].waits_for

    freezes.end(prod, None)
    assert await promote(repository) == {"prod": fix}


@pytest.mark.extended
async def test_workspaces_come_and_go_while_a_commit_soaks(repository):
    one = repository.commit(fleet("s-old", "s-kept", "p-old", "p-kept") | app("one"))
    await promote(repository)
    repository.commit(fleet("s-kept", "p-kept") | {"new/main.tf": module("new")})
    files = fleet("s-kept", "p-kept")
    files["planwave.yaml"]["workspaces"] += [
        {"path": "new", "name": name, "workspace": name, "tags": [name[0]]} for name in ("s-new", "p-new")
    ]
    two = repository.commit(files)
    assert (await promote(repository), repository.waves[0].state) == ({}, "soaking")

    a_day_passes(repository)
    assert await promote(repository) == {"p-kept": one, "s-new": two}
    a_day_passes(repository)
    assert await promote(repository) == {"p-new": two}
    assert (await promote(repository), repository.promotion.reports) == ({}, [])


@pytest.mark.extended
async def test_waves_by_size_see_one_commit_through_before_the_next(repository):
    one = repository.commit(fleet("a", "b", "c", "d", waves=[1, 3, "100%"], soak="24h") | app("one"))
    assert (await promote(repository), repository.report.status) == ({"a": one}, "succeeded")
    two = repository.commit(app("two"))
    assert await promote(repository) == {}

    a_day_passes(repository)
    assert await promote(repository) == {"b": one, "c": one}
    a_day_passes(repository)
    assert await promote(repository) == {"d": one, "a": two}
    assert (repository.report.status, repository.waves[0].state) == ("succeeded", "soaking")


@pytest.mark.extended
async def test_two_at_once_apply_each_workspace_once(repository):
    one = repository.commit(fleet("staging", "prod") | app("one"))

    both = await asyncio.gather(promote(repository), promote(Repository(repository.top)))

    assert sorted(both, key=len) == [{}, {"staging": one}]


@pytest.mark.extended
async def test_a_shallow_clone_is_told_to_fetch_the_commit_that_is_due(repository, tmp_path):
    files = fleet("staging", "prod") | app("one")
    files["planwave.yaml"]["record"] = str(tmp_path / "record")
    files["app/state.tf"] = f'terraform {{\nbackend "local" {{ workspace_dir = "{tmp_path}/states" }}\n}}'
    files["planwave.yaml"]["rollout"]["waves"][0].pop("soak")
    one = repository.commit(files)
    assert await promote(repository, select=["staging"]) == {"staging": one}
    repository.commit(app("two"))
    git(tmp_path, "clone", "--depth=1", f"file://{repository.top}", "shallow")
    git(tmp_path, "clone", f"file://{repository.top}", "whole")

    with pytest.raises(BadInput, match="shallow clone"):
        await promote(Repository(tmp_path / "shallow"), select=["prod"])
    assert await promote(Repository(tmp_path / "whole"), select=["prod"]) == {"prod": one}


@pytest.mark.extended
async def test_units_and_uploaded_code_are_promoted_and_code_that_hcp_fetches_is_refused(repository, simulator):
    for name in ("prod", "other"):
        simulator.add_workspace(name)
    settings = {
        "hcp": {"organization": "acme"},
        "terragrunt": {"binary": str(terragrunt_binary())},
        "rollout": {"waves": [{"select": ["live/*"], "soak": "24h"}, {"select": ["prod", "other"]}]},
        "workspaces": [{"terragrunt": "live/*"}, {"hcp": "prod", "upload": "app"}, {"hcp": "other"}],
    }
    unit = {"live/staging/terragrunt.hcl": 'terraform { source = "../../app" }'}
    one = repository.commit({"planwave.yaml": settings} | unit | app("one"))
    with pytest.raises(BadInput, match="other: the code is not in this repository"):
        await promote(repository)
    assert await promote(repository, exclude=["other"]) == {"live/staging": one}
    two = repository.commit(app("two"))

    a_day_passes(repository)
    assert await promote(repository, exclude=["other"]) == {"prod": one, "live/staging": two}
    assert uploaded(simulator, "prod") == module("one")


@pytest.mark.extended
async def test_a_module_on_a_branch_reaches_production_in_the_version_that_has_passed(repository, tmp_path):
    def release(value):
        (library / "main.tf").write_text(module(value))
        commit_all(library)

    (library := tmp_path / "library").mkdir()
    release("v1")
    call = f'module "m" {{ source = "git::file://{library}?ref=main" }}'
    one = repository.commit(fleet("dev", "staging", "prod") | app("one", call))
    await promote(repository)
    two = repository.commit(app("two", call))
    await promote(repository)

    a_day_passes(repository)
    assert await promote(repository) == {"prod": one, "staging": two}  # though dev has moved on

    repository.commit(app("three", call))
    await promote(repository)
    release("v2")
    a_day_passes(repository)
    await promote(repository, select=["prod", "staging"])
    assert (repository.report.status, value(repository, "prod")) == ("failed", "one")
