"""The journal itself: its format, a full disk, damage, a lost Prefect server, and pruning."""

import asyncio
import errno
import os
import shutil
import signal
from pathlib import Path

import pytest

from flows.server import Server
from planwave.errors import RecordError
from planwave.fleet_file.home import Home
from planwave.record.rollouts import journals
from planwave.simulator import Script
from tests.recovery.site import CONSENT
from tests.support.waiting import eventually, wait_until

SAMPLE = Path(__file__).parent / "format-1"


async def test_the_stored_sample_of_format_1_can_be_read_and_cancelled(planwave, site):
    shutil.copytree(SAMPLE, site.home)
    status = planwave("status", "--json")
    assert (status.json["status"], status.outcomes) == ("crashed", {"network": "applied", "app": None, "dns": None})
    assert status.rows["network"]["changes"]["add"] == 1
    assert "Apply complete" in planwave("logs", "network").stdout
    assert [holder.workspace for holder in site.holders()] == ["app"]
    assert site.journal.store.workspace(site.journal.header().workspaces[0].key).success.fingerprint
    assert site.journal.private_flags().var == {"region": "eu"}

    # The apply of `app` ended after its rollout had died.
    result = planwave("cancel", "--json")

    assert result.outcomes == {"network": "applied", "app": "applied", "dns": "cancelled"}, result
    assert "Apply complete" in site.log("app")


def test_a_newer_format_is_refused_by_name(site):
    shutil.copytree(SAMPLE, site.home)
    (site.home / "record" / site.journal.header_path).write_text('{"format": 3}')

    with pytest.raises(RecordError, match="format 3, from a newer planwave"):
        site.journal.report()


async def test_a_full_disk_starts_nothing_more_and_gives_no_false_outcome(site, monkeypatch):
    def no_space(path, flags, *rest, real=os.open, **options):
        if flags & os.O_WRONLY and str(path).startswith(str(site.home)):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real(path, flags, *rest, **options)

    site.applying("local")
    site.remote("remote", hold="applying")
    site.remote("planning", hold="planning")
    site.local("later", depends_on=["local"])
    running = site.rollout().start()
    await eventually(lambda: site.is_blocked("local") and site.is_in(remote="applying", planning="planning"))

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", no_space)
        site.gate.touch()
        site.simulator.release("remote")
        full = await running

    assert (full.report.status, "No space left on device" in full.report.reason) == ("failed", True)
    assert full.outcomes == {"local": "applied", "remote": "applied", "planning": "skipped", "later": "skipped"}
    assert site.unfinished_runs() == {}
    site.simulator.release("planning")
    resumed = await site.rollout().run()
    assert {(outcome, site.applies(name)) for name, outcome in resumed.outcomes.items()} == {("applied", 1)}


@pytest.mark.extended
async def test_a_damaged_record_spoils_only_its_own_workspace(planwave, site, crash):
    site.applying("damaged")
    site.remote("remote", hang="plan")
    crash(lambda: site.is_blocked("damaged") and site.is_in(remote="planning"))
    record = site.record_file("damaged")
    record.write_bytes(torn := record.read_bytes()[:40])
    site.gate.touch()

    status = planwave("status", "--json")
    assert (status.code, status.outcomes) == (0, {"damaged": "unknown", "remote": None})
    assert f"{record} is damaged" in status.rows["damaged"]["reason"]
    cancelled = planwave("cancel", "--json")
    assert (cancelled.code, cancelled.outcomes) == (1, {"damaged": "unknown", "remote": "cancelled"}), cancelled
    site.simulator.set_script("remote", Script())
    for number in (1, 2):
        assert (await site.rollout(number).run()).outcomes["damaged"] == "unknown"
    assert (record.read_bytes(), site.applies("damaged")) == (torn, 1)

    await eventually(lambda: not site.engines())
    assert planwave("release", "damaged").code == 0
    assert (await site.rollout(1).run()).outcomes == {"damaged": "applied", "remote": "applied"}


@pytest.mark.extended
def test_applies_finish_and_are_recorded_when_prefects_server_goes_away(planwave, site):
    site.applying("local")
    site.remote("remote", hold="applying")
    site.local("later", depends_on=["local"])
    with Server(settings={"PREFECT_SERVER_UI_ENABLED": "false"}, private=True) as server:
        asyncio.run(server.ready())
        rollout = planwave.start("apply", *CONSENT, "--json", env={"PREFECT_API_URL": server.api_url})
        wait_until(lambda: site.is_blocked("local") and site.is_in(remote="applying"))
        os.kill(server.pid, signal.SIGKILL)
    site.gate.touch()
    site.simulator.release("remote")

    result = rollout.wait()

    assert (result.code, set(result.outcomes.values())) == (0, {"applied"}), result
    assert "Prefect did not record the end" in result.stderr
    assert "Traceback" not in result.stderr
    assert site.journal.report().status == "succeeded"


async def test_prune_keeps_what_is_young_alive_or_unsettled(planwave, site, crash):
    for name, hold in {"done": None, "orphan": "planning", "alive": "planning"}.items():
        site.remote(name, hold=hold)
    done = await site.rollout(1, select=["done"], var={"token": "hunter2"}).run()
    assert not (done.journal.folder / "private.json").exists()
    crash(lambda: site.is_in(orphan="planning"), number=2, select=["orphan"])
    running = site.rollout(3, select=["alive"]).start()
    await eventually(lambda: site.is_in(alive="planning"))

    assert planwave("prune", "--json").json["pruned"] == []
    assert planwave("prune", "--older-than", 0, "--json").json["pruned"] == [done.journal.id]
    assert len(journals(Home(site.home))) == 2

    site.simulator.release("alive")
    await running
