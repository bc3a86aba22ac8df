"""Settings with real processes: the command's flags, and a rollout that is killed on the way to a new version."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from planwave.fleet_file.home import Home
from planwave.hcp.backend import open_hcp
from planwave.model.catalog import Query
from planwave.record.rollouts import Journal
from planwave.rollout.start import recorded_overrides
from planwave.simulator import Script, Simulator
from planwave.specs.backend_settings import HcpSettings
from tests.planwave.hcp.harness import quick
from tests.support.rollouts import Rollout
from tests.support.waiting import wait_until

NAMES = [f"app-{number:02}" for number in range(80)]
BROKEN, PLANNING, APPLYING = NAMES[3], NAMES[4], NAMES[5]
ROLLOUT_ID = "20260101-100000-abcdef"


async def roll_out(home, address, token, **overrides):
    """Without Prefect, whose task runs would take most of the time."""
    async with open_hcp(HcpSettings(organization="acme", address=address), token=token, environment={}) as backend:
        fleet = await backend.catalog.find(Query())
        flags = {"waves": "2,10%,100%", "max_failures": 1, "retries": 0, "concurrency": 12}
        return await Rollout(home, backend, fleet, journal=Journal(Home(home), ROLLOUT_ID), **flags, **overrides).run()


@pytest.mark.extended
def test_80_workspaces_in_three_waves_with_a_failure_and_a_kill(tmp_path):
    journal = Journal(Home(tmp_path), ROLLOUT_ID)
    with Simulator(quick()) as sim:
        for name in NAMES:
            sim.add_workspace(name, Script(fail_plans=9 * (name == BROKEN))).terraform_version = "1.5.7"
        sim.hold(PLANNING, "planning")
        sim.hold(APPLYING, "applying")

        command = [sys.executable, "-m", "tests.e2e.test_hcp_settings", tmp_path, sim.address, sim.token]
        with subprocess.Popen(command, cwd=Path(__file__).parents[2]) as killed:
            try:
                wait_until(lambda: (sim.status(PLANNING), sim.status(APPLYING)) == ("planning", "applying"), "wave 2")
                wait_until(lambda: journal.report().workspaces[NAMES.index(BROKEN)].outcome == "failed", "the failure")
            finally:
                killed.kill()
        on_new_version = {name for name in NAMES if sim.workspace(name).terraform_version == "1.9.8"}
        assert {PLANNING, APPLYING} <= on_new_version <= set(NAMES[:8]) - {BROKEN}
        sim.release(PLANNING)
        sim.release(APPLYING)

        resumed = asyncio.run(roll_out(tmp_path, sim.address, sim.token, **recorded_overrides(journal).given()))

        assert resumed.outcomes == dict.fromkeys(NAMES, "applied") | {BROKEN: "failed"}
        assert [row.wave for row in resumed.report.workspaces] == [1] * 2 + [2] * 6 + [3] * 72
        for row in resumed.report.workspaces:
            version, applies, result = ("1.5.7", 0, "not_kept") if row.name == BROKEN else ("1.9.8", 1, "kept")
            assert sim.workspace(row.name).terraform_version == version
            assert [run.terraform_version for run in sim.runs(row.name) if run.apply.started] == ["1.9.8"] * applies
            assert [(each.old, each.new, each.result) for each in row.settings] == [("1.5.7", "1.9.8", result)]


def test_the_command_takes_both_flags_and_warns_of_tofu_version(planwave):
    with Simulator(quick()) as sim:
        sim.add_workspace("app").terraform_version = "1.5.7"
        flags = "--organization acme --all --set-terraform-version 1.9.8 --set-var size=a=b --tofu-version 1.9.1"
        env = {"TFE_ADDRESS": sim.address, "TFE_TOKEN": sim.token}

        result = planwave("apply", "--auto-approve", "--json", *flags.split(), env=env)

        assert (result.code, sim.workspace("app").terraform_version, sim.variables("app")) == (
            0,
            "1.9.8",
            {"size": "a=b"},
        )
    assert [(each["old"], each["new"]) for each in result.rows["app"]["settings"]] == [
        ("1.5.7", "1.9.8"),
        (None, "a=b"),
    ]
    assert "--tofu-version has no effect" in result.stderr and "use --set-terraform-version" in result.stderr


if __name__ == "__main__":
    asyncio.run(roll_out(Path(sys.argv[1]), *sys.argv[2:], set_terraform_version="1.9.8"))
