"""One rollout at a time per workspace, and what blocks one."""

import json

import pytest

from tests.recovery.site import CONSENT, HELD_LOCK
from tests.support.waiting import eventually


async def test_a_second_rollout_waits_visibly_and_within_a_limit(site):
    site.applying("local")
    site.remote("remote", hold="applying")
    first = site.rollout(1)
    running = first.start()
    await eventually(lambda: site.is_in(local="applying", remote="applying"))

    impatient = await site.rollout(2, queue_timeout=0.2).run()
    waiting = site.rollout(3).start()
    await eventually(lambda: all(first.journal.id in (row.waiting_for or "") for row in site.rows().values()))
    assert len(site.simulator.runs()) == 1
    site.gate.touch()
    site.simulator.release("remote")

    assert all(f"still waiting for rollout {first.journal.id}" in row.reason for row in impatient.rows.values())
    assert (await running).outcomes == (await waiting).outcomes == {"local": "applied", "remote": "applied"}


async def test_a_dead_holder_blocks_nobody_but_its_running_apply_is_waited_for(site, crash):
    site.applying("local")
    site.remote("remote", policy="soft")
    crash(lambda: site.is_blocked("local") and site.is_in(remote="awaiting_approval"))

    running = site.rollout(2, operation="plan").start()
    await eventually(lambda: site.is_in(remote="done") and "left behind" in (site.rows()["local"].waiting_for or ""))
    site.gate.touch()

    assert (await running).outcomes["local"] == "planned"
    assert site.simulator.runs("remote")[0].status == "discarded"


@pytest.mark.extended
async def test_an_unknown_apply_blocks_every_rollout_until_it_is_released(planwave, site, crash):
    states = site.state_server()
    backend = 'variable "key" {}\nterraform {\n  backend "local" { path = "${var.key}.tfstate" }\n}'
    site.applying("local", extra=backend, vars={"key": "one"})
    site.local("later", depends_on=["local"], states=states)
    crash(lambda: site.is_blocked("local"))
    too_soon = planwave("release", "local")
    assert (too_soon.code, "still running" in too_soon.stderr) == (3, True), too_soon
    site.kill_engines()
    site.gate.touch()

    resumed = await site.rollout(1).run()
    assert resumed.outcomes == {"local": "unknown", "later": "skipped"}
    fleet_file = site.folder / "planwave.yaml"
    original = fleet_file.read_text()
    fleet_file.write_text(original.replace('"one"', '"two"'))
    moved = await site.rollout(2).run()
    assert moved.journal.header().workspaces[0].identity != resumed.journal.header().workspaces[0].identity
    assert moved.outcomes == resumed.outcomes
    assert resumed.journal.id in moved.rows["local"].reason
    assert site.applies("local") == 1

    assert planwave("release", "local", "--json").json["released"] is True
    fleet_file.write_text(original)
    hint = planwave("status", resumed.journal.id).stdout.partition("anew): planwave ")[2].split()
    result = planwave(*hint, *CONSENT, "--json")

    assert (result.code, result.outcomes) == (0, {"local": "applied", "later": "applied"}), result
    assert site.private_files() == site.holders() == []


async def test_a_held_state_lock_is_its_own_failure(site):
    site.local("local", states=site.state_server(lock=HELD_LOCK))

    row = (await site.rollout(retries=0).run()).rows["local"]

    assert row.outcome == "failed"
    assert "held by ci@runner-7" in row.reason
    assert "force-unlock 4f1c-held" in row.reason


@pytest.mark.extended
async def test_an_errored_state_is_kept_and_blocks_until_it_is_released(planwave, site):
    states = site.state_server()
    states.refuses_writes = True
    site.local("local", states=states)
    site.remote("remote", fail_applies=1, errored_state=True)
    errored = site.folder / "local" / "errored.tfstate"

    for number in (1, 1, 2):
        rollout = await site.rollout(number).run()
        assert rollout.outcomes == {"local": "failed", "remote": "failed"}
        assert all("state push" in row.reason for row in rollout.rows.values())
        assert str(errored) in rollout.rows["local"].reason
        [copy] = site.folder.rglob("errored-states/*")
        assert str(copy) in rollout.rows["local"].reason
    assert (site.applies("local"), site.applies("remote")) == (1, 1)

    kept = planwave("release", "local", "--json").json["errored_state"]
    assert json.loads((site.folder / kept).read_text())["resources"]
    states.refuses_writes = False
    assert (await site.rollout(3).run()).outcomes == {"local": "applied", "remote": "failed"}
