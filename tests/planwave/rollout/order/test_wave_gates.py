"""A soak and a check for each wave, and what the record keeps of them."""

import shutil

import pytest

from planwave.fleet_file.home import Home
from planwave.fleet_file.schema import RolloutSettings
from planwave.record.migration import open_record
from planwave.record.periods import periods
from tests.planwave.rollout.order.test_canary_bypasses import STAGES, site_of


def logging(name, code=0):
    return ["sh", "-c", f"echo {name} $PLANWAVE_WORKSPACES >> checked; exit {code}"]


def stages(check=(), **own):
    return RolloutSettings(check=check, waves=[{"tags": [stage], **own.get(stage, {})} for stage in STAGES])


def present(site, name):
    return periods(open_record(Home(site.folder)).applies(name))[-1]


async def test_a_waves_own_check_replaces_the_rollouts_and_may_follow_the_last_wave(tmp_path):
    site = site_of(tmp_path, STAGES)
    file = stages(logging("usual"), staging={"check": logging("load")}, prod={"check": logging("last", 1)})
    report = (await site.rollout(file=file).run()).report
    assert site.checks() == ["usual dev", "load staging", "last prod"]
    assert (report.status, report.reason.endswith("after wave 3")) == ("failed", True)
    assert [bool(present(site, name).check_failed_at) for name in STAGES] == [False, False, True]


async def test_a_second_job_waits_only_for_the_rest_of_a_soak(tmp_path):
    site, file = site_of(tmp_path, STAGES), stages(dev={"soak": "1h"})
    await site.rollout(file=file, selected=["dev"]).run()
    record, apply = open_record(Home(tmp_path)), present(site, "dev").first
    record.note_apply(site.fleet[0].key, apply.model_copy(update={"at": apply.at.replace(year=2020)}))
    assert (await site.rollout(file=file).run()).report.status == "succeeded"
    assert present(site, "dev").checked_at


async def test_sizes_from_a_flag_are_no_way_round_the_fleets_waves(tmp_path):
    site = site_of(tmp_path, STAGES)
    assert (await site.rollout(file=stages(), waves="100%", selected=["prod"]).run()).outcomes == {"prod": "held"}


@pytest.mark.parametrize("again", ["a new clone", "--changed", "a new clone and --select"])
async def test_by_size_a_failed_check_holds_whatever_the_next_job_knows(tmp_path, again):
    copies = {} if "--select" in again else {name: f"copy for {name}" for name in STAGES}
    site = site_of(tmp_path, STAGES, copies)
    site.set_outage(True)
    await site.rollout(waves="1,100%").run()
    for folder in tmp_path.glob("*/") if "clone" in again else ():
        shutil.rmtree(folder)
    flags = {"changed": again == "--changed", "selected": ["prod"] if "--select" in again else None}
    rollout = await site.rollout(waves="1,100%", **flags).run()
    assert (list(site.live), rollout.report.status) == (["dev"], "failed")


async def test_a_change_of_its_own_needs_no_new_check(tmp_path):
    site, file = site_of(tmp_path, STAGES), stages(logging("usual"))
    await site.rollout(file=file).run()
    site.live["prod"] = "other variables"
    rollout = await site.rollout(file=file, selected=["prod"]).run()
    assert (rollout.outcomes, rollout.report.checks, len(site.requests["dev"])) == ({"prod": "applied"}, [], 1)
