"""Silence, timeouts and --force."""

import pytest

from tests.recovery.site import HELD_LOCK
from tests.support.waiting import eventually


async def test_silence_is_flagged_and_ends_nothing(site):
    site.applying("local")
    site.remote("remote", hold="applying")
    running = site.rollout(stall_after=0.3).start()

    def both_are_flagged():
        return site.is_in(local="applying", remote="applying") and all(r.needs_attention for r in site.rows().values())

    await eventually(both_are_flagged)
    site.gate.touch()
    site.simulator.release("remote")

    for name, row in (await running).rows.items():
        assert (row.outcome, row.needs_attention) == ("applied", False)
        assert "while applying. It may be stuck." in site.log(name)


async def test_a_timeout_ends_the_run_gently_and_is_not_retried(site):
    site.local("t-plan", states=site.state_server(lock=HELD_LOCK), lock_timeout="10m", plan_timeout=1)
    site.applying("t-apply", apply_timeout=1)
    site.remote("h-queue", hold="plan_queued", entry={"queue_timeout": 1})
    site.remote("h-plan", hang="plan", entry={"plan_timeout": 1})
    site.remote("h-approval", policy="soft", entry={"approval_timeout": 1})
    site.remote("h-apply", hang="apply", entry={"apply_timeout": 1})

    for name, row in (await site.rollout().run()).rows.items():
        assert (row.outcome, row.attempts) == ("held" if name == "h-approval" else "failed", 1)
        assert row.reason.startswith(f"{name[2:]} timeout")
    assert (site.unfinished_runs(), site.private_files()) == ({}, [])


@pytest.mark.extended
@pytest.mark.parametrize("force", [False, True])
async def test_an_apply_that_will_not_stop_is_unknown_and_killed_only_with_force(site, force):
    states = site.state_server(slow=True)
    site.applying("local", states=states)
    site.remote("remote", hang="apply", ignores_cancel=True)
    rollout = site.rollout(stop_grace=0.5, force=force)
    running = rollout.start()
    await eventually(lambda: site.is_blocked("local") and site.simulator.status("remote") == "applying")

    rollout.stop.cancel("stopped")
    await running

    assert rollout.outcomes == {"local": "unknown", "remote": "unknown"}
    assert site.actions("remote") == ["apply", "cancel", *["force-cancel"] * force]
    assert all(bool(row.end_with) is not force for row in rollout.rows.values())
    if not force:
        assert rollout.rows["local"].end_with.startswith(f"planwave cancel {rollout.journal.id} --force")
        assert states.lock
        states.states.may_write.set()
    await eventually(lambda: not site.engines())
    # Left alone, the engine finishes stopping without us, and its real end lifts the block.
    assert bool(states.lock) is force
    later = await site.rollout(2, operation="plan", select=["local"]).run()
    assert later.outcomes == {"local": "unknown" if force else "planned"}
