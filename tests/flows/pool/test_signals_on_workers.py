"""A worker's machine is shut down, or loses a run's files, in the middle of an apply."""

import json
import shutil

import psutil
import pytest

from tests.flows.pool.test_jobs import kill_with_children, launcher, log_of, rollout_of, until_blocked  # noqa: F401
from tests.recovery.test_one_interrupt import send
from tests.support.modules import blocked_until, module


@pytest.mark.extended
async def test_sigterm_to_all_of_a_job_saves_the_state_and_a_lost_folder_is_unknown(rollout_of, launcher, fleet):  # noqa: F811
    ledger = fleet.parent / "ledger"
    for name in ("ended", "lost"):
        module(fleet / name, run=f"echo {name} >> {ledger}; {blocked_until(fleet / 'never')}")
    rollout = await rollout_of(["ended", "lost"], retries=2)
    running = rollout.start()
    await until_blocked(rollout, "ended", "lost")

    runner = psutil.Process(launcher.runners["ended", "apply"].pid)
    send([runner, *runner.children(recursive=True)])
    kill_with_children(launcher.runners["lost", "apply"])
    shutil.rmtree(rollout.journal.files("lost").run_folder(1))
    await running

    assert rollout.outcomes == {"ended": "failed", "lost": "unknown"}
    assert json.loads((fleet / "ended" / "terraform.tfstate").read_text())["resources"][0]["instances"]
    assert "Two interrupts" not in log_of(rollout, "ended")
    assert sorted(ledger.read_text().split()) == ["ended", "lost"]
