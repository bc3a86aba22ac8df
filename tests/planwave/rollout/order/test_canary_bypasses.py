"""Ordinary ways of running a rollout that must not take a change past its canary."""

import pytest

from planwave.model.sources import Sources
from tests.planwave.rollout.order.test_canaries import BY_SIZE, BY_TAG, both_kinds, declining
from tests.support.rollouts import workspace
from tests.support.versioned import VersionedBackend

STAGES = ["dev", "staging", "prod"]
BY_STAGE = [{"tags": [stage]} for stage in STAGES]


def site_of(folder, names, modules=None):
    return VersionedBackend(folder, [workspace(name, tags=(name.split("-")[0],)) for name in names], modules)


def by_service(folder):
    names = ["dev-app", "dev-db", "prod-app", "prod-db"]
    return site_of(folder, names, {name: name.split("-")[1] for name in names})


async def stage_by_stage(site, *stages):
    return [(await site.rollout(waves=BY_STAGE, selected=[stage]).run()).outcomes[stage] for stage in stages]


async def test_a_healthy_stage_that_owes_a_check_still_waits_for_the_stage_before(tmp_path):
    site = site_of(tmp_path, STAGES)
    assert await stage_by_stage(site, "dev", "staging") == ["applied", "applied"]
    site.gate = site.gate.model_copy(
        update={"check": ("sh", "-c", '! grep -q "\\"$PLANWAVE_WORKSPACES\\": \\"bad" live')}
    )
    site.code["shared"] = "bad"
    assert await stage_by_stage(site, "dev", "staging") == ["applied", "skipped"]
    site.code["shared"] = "v2"
    assert await stage_by_stage(site, *STAGES) == ["applied"] * 3


async def test_a_fix_needs_a_bypass_to_reach_a_stage_that_makes_every_check_fail(tmp_path):
    site = site_of(tmp_path, STAGES)
    await stage_by_stage(site, "dev", "staging")
    site.live["staging"], site.code["shared"] = "bad", "v2"
    assert await stage_by_stage(site, *STAGES) == ["applied", "skipped", "held"]
    await site.rollout(waves=BY_STAGE, selected=["staging"], bypass="staging fails every check").run()
    assert await stage_by_stage(site, "prod") == ["applied"]
    assert site.checks()[-2:] == ["1 dev", "2 staging"]


@both_kinds
async def test_a_failure_budget_opens_no_wave_until_something_has_succeeded(tmp_path, waves):
    site = site_of(tmp_path, ["dev", "prod"], {"dev": "a copy"})
    site.failing = {"dev"}
    rollout = await site.rollout(waves=waves, max_failures=1).run()
    assert (site.live, rollout.row("prod").reason) == ({}, "nothing in wave 1 succeeded")


async def test_code_that_only_a_failed_canary_has_goes_no_further(tmp_path):
    site = by_service(tmp_path)
    site.failing = {"dev-db"}
    rollout = await site.rollout(waves=BY_TAG, max_failures=1).run()
    assert list(rollout.outcomes.values()) == ["applied", "failed", "applied", "held"]
    assert "dev-db is failed" in rollout.row("prod-db").reason


@pytest.mark.parametrize(("failing", "goes_on"), [({"staging-1"}, True), ({"staging-1", "staging-2"}, False)])
async def test_the_budget_lets_some_of_a_waves_canaries_fail_but_never_all(tmp_path, failing, goes_on):
    site = site_of(tmp_path, ["dev", "staging-1", "staging-2", "prod"])
    site.failing = failing
    await site.rollout(waves=BY_STAGE, max_failures=2).run()
    assert ("prod" in site.live) is goes_on


def link_code(site):
    """Each workspace's folder has a link to its module's file."""

    async def sources(workspace):
        module, link = site.module_of[workspace.name], site.folder / f"{workspace.name}.tf"
        if not link.is_symlink():
            link.symlink_to(site.folder / module)
        return Sources({str(link): site.code[module]}, read=frozenset([str(link)]))

    site.sources = sources


async def test_code_shared_through_links_waits_for_an_owed_check(tmp_path):
    site = site_of(tmp_path, STAGES)
    link_code(site)
    site.code["shared"] = "bad"
    await site.rollout(waves=BY_SIZE, selected=["dev", "staging"]).run()
    assert (await site.rollout(selected=["prod"]).run()).outcomes == {"prod": "skipped"}


@pytest.mark.parametrize("declined", ["dev-app", "dev-db"])
async def test_code_shared_through_links_stays_behind_a_declined_canary(tmp_path, declined):
    site = by_service(tmp_path)
    link_code(site)
    rollout = await site.rollout(waves=BY_TAG, person=declining(declined)).run()
    assert rollout.outcomes[declined.replace("dev", "prod")] == "held"


async def test_resume_warns_if_the_rollout_has_no_record_of_its_code(tmp_path):
    site = site_of(tmp_path, STAGES)
    site.failing = {"prod"}
    first = await site.rollout(waves=BY_STAGE).run()
    for is_pinned in (True, False):
        if not is_pinned:
            first.journal.store.delete(first.journal.path("pin"))
        resumed, said = site.rollout(waves=BY_STAGE, journal=first.journal), []
        resumed.hooks.observer.said = said.append
        await resumed.run()
        assert any("do not run again: dev, staging" in line.text for line in said) is not is_pinned
