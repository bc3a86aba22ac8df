"""`resume` on a machine that cannot read the first one's pin, and so cannot tell what has been edited."""

import asyncio
from unittest import mock

import pytest

from planwave.errors import RunEnded
from planwave.record.leases import Holder, Lease
from planwave.record.migration import reach_record
from planwave.record.owners import owning
from planwave.record.rollout_documents import Entry
from planwave.record.rollouts import Journal
from planwave.vocabulary import Output, Phase
from tests.support.rollouts import Rollout, workspace
from tests.support.scripted import Script, ScriptedBackend
from tests.support.team import Team
from tests.support.versioned import VersionedBackend
from tests.support.waiting import eventually

ROLLOUT = "20260101-100001-abcdef"


@pytest.fixture
def clones(tmp_path):
    team = Team(tmp_path / "team", str(tmp_path / "record"))
    team.push({"README": ""})
    return team.clone("ana"), team.clone("ben")


def job(clone, backend, fleet, rollout=ROLLOUT, **flags):
    reach_record(home := clone.home, to_write=True)
    return Rollout(home, backend, fleet, journal=Journal(home, rollout), fleet=home.fleet, **flags)


async def die_while_planning(name, rollout):
    task = rollout.start()
    await eventually(lambda: rollout.phase(name) == "planning")
    task.cancel()
    await asyncio.wait([task])


@pytest.mark.parametrize("waves", ["1,100%", [{"tags": ["dev"]}, {"tags": ["prod"]}]], ids=["by size", "by tag"])
async def test_a_plan_that_is_made_afresh_waits_for_its_wave(clones, tmp_path, waves):
    ana, ben = clones
    site = VersionedBackend(tmp_path, [workspace("dev", tags=("dev",)), workspace("prod", tags=("prod",))])
    check = site.gate.model_copy(update={"check": ("sh", "-c", f"! grep -q bad {tmp_path}/live")})
    plan = site.await_plan

    async def hanging_in_prod(run):
        if run.workspace.name == "prod":
            run.report(Phase.PLANNING)
            await asyncio.Event().wait()
        return await plan(run)

    with ana.active(), mock.patch.object(site, "await_plan", hanging_in_prod):
        await die_while_planning("prod", job(ana, site, site.fleet, waves=waves, file=check))
    site.module_of.update(dev="new", prod="new")  # another machine can see a new file, even without a commit
    site.code["new"] = "bad"
    with ben.active():
        resumed = await job(ben, site, site.fleet, waves=waves, file=check).run()

    assert (site.live, resumed.report.status) == ({"dev": "bad"}, "failed")


async def test_a_workspace_that_was_left_out_as_unchanged_gets_a_later_edit(clones):
    ana, ben = clones
    fleet = [workspace("net"), workspace("app", inputs={"id": "net.id"}), workspace("dns")]
    failing_once = [Script(), Script(plan_error=RunEnded("login")), Script()]
    backend = ScriptedBackend(net=Script(outputs={"id": Output("same")}), dns=failing_once)
    with ana.active():
        await job(ana, backend, fleet, "20260101-100000-abcdef").run()
        backend.fingerprints.update(net="edited", dns="edited")
        first = await job(ana, backend, fleet, changed=True, retries=0, max_failures=1).run()
    assert first.outcomes == {"net": "applied", "dns": "failed"}

    backend.fingerprints["app"] = "edited"
    with ben.active():
        resumed = await job(ben, backend, fleet, changed=True).run()
    assert resumed.outcomes == dict.fromkeys(("net", "app", "dns"), "applied")


@pytest.mark.parametrize("only_looks", [False, True])
def test_a_job_that_waits_for_a_resumed_rollout_does_not_hold_it_up(clones, only_looks):
    ana, ben = (reach_record(clone.home, to_write=True) for clone in clones)
    entry = Entry(name="app", backend="scripted", identity="state", key="state", wave=1)
    resumed, other = Holder(ROLLOUT, "app"), Holder("20260101-100002-abcdef", "app")
    with owning(ana, resumed.id):
        assert Lease(ana, entry, resumed).try_take() is None

    with owning(ben, resumed.id), owning(ben, other.id):
        assert Lease(ben, entry, other, only_looks=only_looks).try_take() == resumed
        assert Lease(ben, entry, resumed).try_take() is None
