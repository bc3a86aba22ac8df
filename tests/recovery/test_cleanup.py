import shutil
from datetime import UTC, datetime, timedelta

import pytest

from planwave.cleanup.scope import prepare_cleanup
from planwave.cleanup.stuck_runs import Liveness, reason_to_spare
from planwave.hcp.runs.marker import MessageMarker
from planwave.model.backend import FoundRun
from planwave.options import CleanupOptions, Options
from planwave.prepare import load
from planwave.rollout.stopping.stop import Stop
from planwave.vocabulary import Confirmer, Phase
from tests.recovery.site import CONSENT
from tests.support.waiting import eventually, wait_until

NOW = datetime(2026, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("confirmer", "hours_left", "phase", "rollout", "flags", "spared_for"),
    [
        (None, 0, "queued", "UNKNOWN", {}, "--any-source"),
        (None, 0, "queued", "UNKNOWN", {"any_source": True}, None),
        (None, 0, "applying", "UNKNOWN", {"any_source": True}, "--include-applying"),
        ("planwave", 1, "planning", "UNKNOWN", {}, None),
        ("planwave", 1, "applying", "DEAD", {"force": True}, "--include-applying"),
        ("planwave", 1, "applying", "DEAD", {"include_applying": True}, None),
        ("planwave", -1, "queued", "ALIVE", {"any_source": True, "force": True}, "still running"),
        ("planwave", 1, "awaiting_approval", "UNKNOWN", {}, None),
        ("manual", 1, "awaiting_approval", "FINISHED", {}, "waits for a person"),
        ("person", 1, "awaiting_approval", "UNKNOWN", {}, "waits for a person"),
        ("manual", -1, "awaiting_approval", "FINISHED", {}, None),
        ("manual", 1, "awaiting_approval", "DEAD", {}, None),
    ],
)
def test_which_runs_are_spared(confirmer, hours_left, phase, rollout, flags, spared_for):
    marker = confirmer and MessageMarker("id", 1, Confirmer(confirmer), NOW + timedelta(hours=hours_left))
    run = FoundRun(None, "run-1", None, phase, Phase(phase), phase == "applying", False, NOW, "someone", marker)

    reason = reason_to_spare(run, Liveness[rollout], CleanupOptions(**flags), NOW)

    assert spared_for in reason if spared_for else reason is None


async def sweep(site, *, meanwhile=lambda: None, elsewhere=Liveness.UNKNOWN, **flags):
    async def liveness(rollout_id):
        return elsewhere

    loaded = load(Options(operation="plan", fleet=site.folder))
    async with prepare_cleanup(loaded, CleanupOptions(**{"older_than": 0} | flags), liveness) as cleanup:
        await cleanup.find()
        meanwhile()
        await cleanup.end(Stop())
    return {row.workspace: row.result for row in (*cleanup.report.runs, *cleanup.report.spared)}


def test_the_command_clears_an_organization_with_no_journal(planwave, site, crash, tmp_path):
    simulator = site.simulator
    for name in ("stuck", "young"):
        site.remote(name, hang="plan")
    site.remote("applying", hang="apply")
    crash(lambda: site.unfinished_runs() == {"stuck": "planning", "young": "planning", "applying": "applying"})
    shutil.rmtree(site.home)
    ours, theirs = simulator.run("stuck"), simulator.queue_run("stuck", by="dana")
    for run in (ours, theirs, simulator.run("applying")):
        simulator.backdate(run, 7200)
    (tmp_path / "empty").mkdir()
    simulator.settings.requests_per_second = simulator.settings.run_lists_per_minute = 30

    listed = planwave("cleanup", "--organization", "acme", "--json", cwd=tmp_path / "empty")
    (row,) = listed.json["runs"]
    assert (row["run_id"], row["status"], row["blocks"], row["result"]) == (ours.id, "planning", [theirs.id], "listed")
    assert row["age_seconds"] >= 7200
    assert {row["owner"] for row in listed.json["spared"]} == {"dana", row["owner"]}
    assert (listed.code, ours.actions) == (0, [])

    ended = planwave("cleanup", "--auto-approve", "--any-source", "--include-applying")
    assert (ended.code, "3 ended; 1 unfinished run left out as too young" in ended.stdout) == (0, True), ended
    assert site.unfinished_runs() == {"young": "planning"}
    assert "planning" not in theirs.statuses
    assert simulator.rate_limited == 0


@pytest.mark.extended
def test_prefect_knows_a_rollout_to_be_alive_whose_journal_is_elsewhere(planwave, site):
    def clean():
        return planwave("cleanup", "--older-than", 0, "--auto-approve", "--json", env={"PLANWAVE_HOME": "elsewhere"})

    site.remote("remote", hang="plan")
    rollout = planwave.start("apply", *CONSENT)
    wait_until(lambda: site.is_in(remote="planning"))

    assert [row["reason"] for row in clean().json["spared"]] == ["its rollout is still running"]
    rollout.process.kill()
    rollout.wait()
    assert [row["result"] for row in clean().json["runs"]] == ["ended"]


async def test_a_living_rollout_is_spared(site):
    site.applying("local")
    site.remote("remote", hang="plan")
    rollout = site.rollout()
    running = rollout.start()
    await eventually(lambda: site.is_in(local="applying", remote="planning"))

    assert await sweep(site, include_applying=True, any_source=True, force=True) == {"remote": "spared"}

    rollout.stop.cancel("enough")
    await running


async def test_local_orphans_are_found_although_another_record_is_damaged(site, crash):
    site.applying("local")
    site.applying("damaged")
    crash(lambda: site.is_blocked("local") and site.is_blocked("damaged"))
    site.record_file("damaged").write_text("{")
    (site.home / "record" / "leases" / "torn.json").write_text("")

    assert await sweep(site, include_applying=True, elsewhere=Liveness.ALIVE) == {"local": "spared"}
    assert await sweep(site) == {"local": "spared"}
    assert await sweep(site, include_applying=True) == {"local": "ended"}
    assert await sweep(site, include_applying=True) == {}


async def test_each_run_is_read_again_just_before_it_is_ended(site):
    site.remote("remote", hold="applying")
    run = site.simulator.queue_run("remote")
    await eventually(lambda: site.simulator.run(run).waits_for == "confirmation")

    def confirm():
        site.simulator.confirm(run)
        wait_until(lambda: site.simulator.status("remote") == "applying")

    assert await sweep(site, any_source=True, meanwhile=confirm) == {"remote": "spared"}
    assert site.simulator.status("remote") == "applying"


async def test_a_run_that_waits_for_an_override_is_spared_unless_its_rollout_is_dead(site, crash):
    site.remote("remote", policy="soft")
    crash(lambda: site.is_in(remote="awaiting_approval"))
    shutil.rmtree(site.home)

    assert await sweep(site) == {"remote": "spared"}
    assert await sweep(site, elsewhere=Liveness.DEAD) == {"remote": "ended"}


@pytest.mark.parametrize(("force", "result"), [(False, "still_going"), (True, "ended")])
async def test_force_cancel_needs_force(site, monkeypatch, force, result):
    monkeypatch.setattr("planwave.cleanup.sweep._GRACE", 1.5)
    monkeypatch.setattr("planwave.cleanup.sweep._GRACE_BEFORE_FORCE", 0.1)
    site.remote("remote", hang="plan", ignores_cancel=True)
    site.simulator.queue_run("remote")
    await eventually(lambda: site.simulator.status("remote") == "planning")

    assert await sweep(site, any_source=True, force=force) == {"remote": result}
    assert site.actions("remote") == ["cancel", *["force-cancel"] * force]
