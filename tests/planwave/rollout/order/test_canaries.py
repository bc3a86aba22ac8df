"""What reaches the last wave is what the canary ran and the check passed."""

import asyncio
import json
import shutil
from dataclasses import replace

import pytest

from planwave.errors import RunEnded
from planwave.fleet_file.home import Home
from planwave.options import Gate
from planwave.record import maintenance
from planwave.record.history import applied_in, history_of
from planwave.report.markdown import render_markdown
from planwave.ui import Answer
from tests.support.rollouts import Person, Rollout, workspace
from tests.support.scripted import Script, ScriptedBackend, plan_of
from tests.support.versioned import VersionedBackend
from tests.support.waiting import eventually

BY_SIZE, BY_TAG = "1,100%", [{"tags": ["dev"]}, {"tags": ["prod"]}]
both_kinds = pytest.mark.parametrize("waves", [BY_SIZE, BY_TAG], ids=["by size", "by tag"])
PRODUCTION = ["p1", "p2", "p3"]


@pytest.fixture
def site(tmp_path):
    fleet = [workspace("dev", tags=("dev",)), *(workspace(name, tags=("prod",)) for name in PRODUCTION)]
    return VersionedBackend(tmp_path, fleet)


@pytest.fixture
async def spoiled(site, waves):
    """The canary runs a bad version, and its check has failed."""
    site.code["shared"] = "bad"
    rollout = await site.rollout(waves=waves).run()
    assert (site.live, rollout.report.status) == ({"dev": "bad"}, "failed")
    return rollout


def edit_at(site, when, version="v2"):
    site.on_event = lambda *event: site.code.update(shared=version) if event == when else None


def declining(*names):
    return Person(*[lambda question: Answer(frozenset(row.name for row in question.rows) - set(names))] * 9)


@pytest.mark.parametrize("when", [("dev", "applied"), ("p1", "create")], ids=["in the soak", "during the plan"])
async def test_an_edit_holds_the_next_wave(site, when):
    edit_at(site, when)
    rollout = await site.rollout(waves=BY_SIZE, concurrency=1).run()
    assert (site.live, rollout.outcomes["p1"]) == ({"dev": "v1"}, "held")
    assert "shared/main.tf" in rollout.row("p1").reason


async def test_an_edit_can_be_allowed(site):
    edit_at(site, ("dev", "applied"))
    rollout = await site.rollout(waves=BY_SIZE, allow_code_change=True).run()
    assert (rollout.report.status, site.holders("v2")) == ("succeeded", PRODUCTION)


@both_kinds
@pytest.mark.parametrize(
    "again",
    [{}, {"changed": True}, {"waves": ()}, {"waves": "2"}, {"selected": ["p2"]}],
    ids=["the same", "--changed", "no waves", "other waves", "another selection"],
)
async def test_a_failed_check_blocks_every_later_apply_until_it_passes(site, spoiled, waves, again):
    for _ in range(2):
        rollout = await site.rollout(**{"waves": waves} | again).run()
        assert (site.live, rollout.report.status) == ({"dev": "bad"}, "failed")
    assert site.checks() == ["1 dev"] * 3
    assert spoiled.journal.id in rollout.report.reason


@both_kinds
async def test_neither_prune_nor_release_forgives_a_check_and_only_a_bypass_passes_it(site, spoiled, waves):
    canary = spoiled.journal.header().workspaces[0]
    assert maintenance.prune(Home(site.folder), 0) == [spoiled.journal.id]
    maintenance.release(Home(site.folder), canary)
    assert (await site.rollout(selected=["p1"]).run()).outcomes == {"p1": "skipped"}
    bypassed = await site.rollout(waves=waves, bypass="the check is wrong").run()
    assert (site.holders("bad"), bypassed.report.checks) == (["dev", *PRODUCTION], [])


@both_kinds
@pytest.mark.parametrize("how", ["apply", "resume", "canary alone"])
async def test_a_fix_reaches_the_canary_and_then_the_rest(site, spoiled, waves, how):
    site.code["shared"] = "v2"
    if how == "canary alone":
        assert (await site.rollout(waves=waves, selected=["dev"]).run()).report.status == "succeeded"
    await site.rollout(waves=waves, journal=spoiled.journal if how == "resume" else None).run()
    assert site.passed()[0] == {"dev": "v2"}
    assert site.holders("v2") == ["dev", *PRODUCTION]


async def test_a_fix_goes_to_the_canary_although_an_earlier_workspace_now_changes_too(site):
    await site.rollout(waves=BY_SIZE).run()
    site.live["p1"] = "drifted"
    site.set_outage(True)
    await site.rollout(waves=BY_SIZE).run()
    site.code["shared"] = "v2"
    await site.rollout(waves=BY_SIZE).run()
    assert site.holders("v2") == ["p1"]


async def test_fresh_clones_that_each_select_one_do_not_spread_a_change(tmp_path):
    site = VersionedBackend(tmp_path, [workspace(f"w{number:02}") for number in range(20)])
    site.code["shared"] = "bad"
    for name in ("w19", "w18", "w00"):
        await site.rollout(waves=BY_SIZE, selected=[name]).run()
        for folder in ("record", "rollouts"):
            shutil.rmtree(tmp_path / folder)
    assert site.holders("bad") == ["w19"]


async def test_an_unrelated_workspace_is_not_blocked(site):
    site.module_of["p3"], site.code["shared"] = "other", "bad"
    await site.rollout(waves=BY_SIZE, selected=["dev", "p1"]).run()
    assert (await site.rollout(selected=["p2"]).run()).outcomes == {"p2": "skipped"}
    assert (await site.rollout(selected=["p3"]).run()).outcomes == {"p3": "applied"}


async def test_a_new_change_gets_its_own_canary_after_an_owed_check_has_passed(site):
    site.module_of["dev"] = "own"
    site.set_outage(True)
    await site.rollout(waves=BY_SIZE).run()
    site.set_outage(False)
    site.code["shared"] = "bad"
    await site.rollout(waves=BY_SIZE).run()
    assert site.holders("bad") == ["p1"]


@pytest.mark.parametrize("selected", [None, PRODUCTION])
async def test_waves_by_selection_need_no_records(site, selected):
    site.live["dev"] = "v1"
    site.set_outage(True)
    await site.rollout(waves=BY_TAG, selected=selected).run()
    assert (site.live, site.checks()) == ({"dev": "v1"}, ["1 dev"])


@both_kinds
async def test_a_check_that_a_kill_prevented_is_owed(site, waves):
    site.code["shared"] = "bad"
    site.on_event = lambda name, event: event == "applied" and running.cancel()
    running = site.rollout(waves=waves).start()
    await asyncio.wait([running])
    site.on_event = lambda name, event: None
    assert site.checks() == []
    await site.rollout(waves=waves).run()
    assert (site.live, site.checks()) == ({"dev": "bad"}, ["1 dev"])


async def test_a_second_rollout_waits_out_the_soak_of_the_first(site):
    for flags in ({}, {"changed": True}):
        rollout, said = site.rollout(waves=BY_SIZE, file=Gate(soak="1h"), **flags), []
        rollout.hooks.observer.said = said.append
        running = rollout.start()
        await eventually(lambda said=said: any("soak for" in line.text for line in said))
        rollout.stop.cancel("asked")
        await running
    assert site.live == {"dev": "v1"}


async def test_a_destroy_owes_its_check_too(site):
    await site.rollout().run()
    site.set_outage(True)
    for _ in range(2):
        await site.rollout(operation="destroy", waves=BY_SIZE).run()
    assert site.holders(None) == ["p3"]


async def test_a_workspace_without_sources_owes_its_check_too(site):
    async def none(workspace):
        return None

    site.sources, site.code["shared"] = none, "bad"
    for _ in range(2):
        await site.rollout(waves=BY_SIZE).run()
    assert site.live == {"dev": "bad"}


async def test_the_check_is_told_the_outputs_and_its_own_output_is_reported(site):
    gate = Gate(check=("sh", "-c", 'echo "$PLANWAVE_OUTPUTS"; cat "$PLANWAVE_OUTPUTS_FILE"; echo; echo made-up-token'))
    for selected in (None, ["p1"]):
        gate = gate.model_copy(update={"check": (*gate.check, "another")})
        rollout = await site.rollout(waves=BY_TAG, file=gate, selected=selected).run()
        (check,) = rollout.journal.report().checks
        assert (check.wave, check.workspaces, check.passed) == (1, ["dev"], True)
        assert list(map(json.loads, check.output[:2])) == [{"dev": {"version": "v1"}}] * 2
        assert check.output[2:] == ["(sensitive)"]


@pytest.mark.parametrize("waves", [BY_SIZE])
async def test_a_failed_check_shows_its_output_in_markdown(spoiled):
    assert "unhealthy" in render_markdown(spoiled.report)


@both_kinds
async def test_resume_after_a_fix_runs_the_canary_again_first(site, waves):
    site.failing = {"p1"}
    first = await site.rollout(waves=waves, concurrency=1).run()
    site.failing, site.code["shared"] = set(), "v2"
    resumed = await site.rollout(waves=waves, journal=first.journal).run()

    assert site.passed() == [{"dev": "v1"}, {"dev": "v2"}]
    assert site.holders("v2") == ["dev", *PRODUCTION]
    assert [(run.outcome, run.reason) for run in resumed.row("p1").earlier] == [("failed", "the plan failed")]
    assert "the plan failed" in render_markdown(resumed.report)
    assert [(run.outcome, run.approval) for run in history_of(Home(site.folder), "dev")[1]] == [("applied", "auto")] * 2


async def test_a_retry_of_a_rollout_that_succeeded_applies_no_new_code(site):
    first = await site.rollout(waves=BY_SIZE).run()
    site.code["shared"] = "v2"
    said, retry = [], site.rollout(waves=BY_SIZE, journal=first.journal)
    retry.hooks = replace(retry.hooks, log=said.extend)
    await retry.run()
    assert (site.holders("v2"), "nothing to resume" in said[0].text) == ([], True)


async def test_resume_with_changed_takes_in_a_canary_that_it_had_left_out(site):
    site.failing = {"p1"}
    await site.rollout(waves=BY_TAG, concurrency=1).run()
    second = await site.rollout(waves=BY_TAG, concurrency=1, changed=True).run()
    assert "dev" not in second.outcomes
    site.failing, site.code["shared"] = set(), "bad"
    await site.rollout(waves=BY_TAG, changed=True, journal=second.journal).run()
    assert site.live == {"dev": "bad"}


async def test_resume_runs_again_what_reads_an_edited_workspace(tmp_path):
    fleet = [workspace("net"), workspace("app", inputs={"v": "net.version"}), workspace("other"), workspace("last")]
    site = VersionedBackend(tmp_path, fleet, {"net": "net"})
    site.failing = {"last"}
    first = await site.rollout().run()
    site.code["net"] = "v2"
    await site.rollout(journal=first.journal).run()
    assert [len(site.requests[name]) for name in ("net", "app", "other")] == [2, 2, 1]
    assert applied_in(Home(tmp_path), first.journal.id) == ["net", "app", "other"]


async def test_a_declined_plan_spends_no_budget(tmp_path):
    site = VersionedBackend(tmp_path, [workspace(f"w{number:02}") for number in range(29)] + [workspace("x", "w05")])
    rollout = await site.rollout(waves="1,50%,100%", person=declining("w05")).run()
    assert len(site.live) == 28
    assert (rollout.outcomes["w05"], rollout.outcomes["x"]) == ("held", "skipped")
    assert rollout.row("w05").approval == "declined"


@both_kinds
async def test_a_wave_of_which_nothing_was_approved_does_not_open_the_next(site, waves):
    rollout = await site.rollout(waves=waves, person=declining("dev")).run()
    assert (site.live, rollout.row("p1").reason) == ({}, "nothing in wave 1 was approved")


async def test_code_that_only_a_declined_canary_has_goes_no_further(tmp_path):
    names = ["dev-app", "dev-db", "prod-app", "prod-db"]
    fleet = [workspace(name, tags=(name.split("-")[0],)) for name in names]
    site = VersionedBackend(tmp_path, fleet, {name: name.split("-")[1] for name in names})
    rollout = await site.rollout(waves=BY_TAG, person=declining("dev-db")).run()
    assert list(rollout.outcomes.values()) == ["applied", "held", "applied", "held"]
    assert "dev-db was declined" in rollout.row("prod-db").reason


async def test_the_error_comes_first_when_a_reviewed_retry_is_held(tmp_path):
    fleet, review = [workspace("app")], tmp_path / "review.json"
    planned = await Rollout(tmp_path, ScriptedBackend(), fleet, operation="plan").run()
    review.write_text(planned.report.model_dump_json())
    failure = Script(apply_error=RunEnded("local-exec provisioner error", retryable=True))
    backend = ScriptedBackend(app=[failure, Script(plan=plan_of(("replace", "thing.main"), digest="other"))])
    reason = (await Rollout(tmp_path, backend, fleet, approve_from=review).run()).row("app").reason
    assert reason.startswith("local-exec provisioner error")
    assert "differs from the reviewed one" in reason
