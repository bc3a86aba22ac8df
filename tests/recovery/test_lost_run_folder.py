"""The files of a confirmed apply are deleted, all or some. It is never taken for one that did not start."""

import os
import shutil
import signal

import pytest

from planwave.system.locks import is_held
from tests.planwave.terragrunt.conftest import calls  # noqa: F401
from tests.support.modules import fleet_file
from tests.support.waiting import eventually, wait_until


def kill_apply(site):
    (run_folder,) = site.private_files()
    os.killpg(int((run_folder / "commands/apply/claim").read_text().split()[1]), signal.SIGKILL)
    site.kill_engines()
    site.gate.touch()
    wait_until(lambda: not any(map(is_held, run_folder.rglob("lock"))))  # Terragrunt's supervisor still writes there
    return run_folder


@pytest.mark.parametrize("lost", ["", "commands", "commands/apply", "commands/apply/claim", "commands/apply/host"])
async def test_resume_and_a_new_apply_leave_it_unknown(site, crash, lost):
    site.applying("app")
    crash(lambda: site.is_blocked("app"))
    path = kill_apply(site) / lost
    shutil.rmtree(path) if path.is_dir() else path.unlink()

    for number in (1, 2) if lost else (2, 1):
        assert (await site.rollout(number).run()).outcomes == {"app": "unknown"}
    assert site.applies("app") == 1


@pytest.mark.extended
def test_cancel_and_cleanup_leave_it_blocked_until_it_is_released(planwave, site, crash):
    site.applying("app")
    crash(lambda: site.is_blocked("app"))
    shutil.rmtree(kill_apply(site))

    planwave("cleanup", "--older-than", "0s", "--auto-approve", "--include-applying")
    planwave("cancel")
    assert site.rows()["app"].outcome == "unknown"
    assert planwave("resume", "--auto-approve", "--json").outcomes == {"app": "unknown"}
    assert planwave("release", "app").code == 0
    assert planwave("resume", "--auto-approve", "--json").outcomes == {"app": "applied"}


@pytest.mark.extended
async def test_a_unit_is_unknown_too(site, crash, calls):  # noqa: F811
    site.applying("app")
    (site.folder / "app" / "terragrunt.hcl").write_text("")
    fleet_file(site.folder, [{"terragrunt": "app"}])
    crash(lambda: site.is_blocked("app"))
    shutil.rmtree(kill_apply(site))

    assert (await site.rollout().run()).outcomes == {"app": "unknown"}


async def test_a_live_rollout_does_not_start_it_again(site):
    site.applying("app")
    rollout = site.rollout(retries=2)
    running = rollout.start()
    await eventually(lambda: site.is_blocked("app"))

    site.private_files()[0].rename(site.folder / ".moved")
    await eventually(lambda: running.done() or site.rows()["app"].attempts > 1)
    site.gate.touch()
    await running

    assert (rollout.outcomes, site.applies("app")) == ({"app": "unknown"}, 1)
