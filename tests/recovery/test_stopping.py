"""Each way of stopping the real command, with a workspace of each backend parked in each phase."""

import asyncio
import json
import os
import pty
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress

import pytest

from planwave.simulator import Script
from tests.recovery.site import CONSENT, HELD_LOCK
from tests.support import prefect_api as stored
from tests.support.cli import COMMAND
from tests.support.marks import first_then_extended
from tests.support.rollouts import Person
from tests.support.waiting import eventually, wait_until

PHASES = {
    "t-waiting": "waiting",
    "t-preparing": "preparing",
    "t-planning": "planning",
    "t-applying": "applying",
    "t-retrying": "retrying",
    "h-waiting": "waiting",
    "h-pending": "queued",
    "h-queued": "queued",
    "h-planning": "planning",
    "h-resting": "awaiting_approval",
    "h-applying": "applying",
    "h-retrying": "retrying",
}
FLAGS = {"concurrency": 20, "backoff_min": 3600, "backoff_max": 3600}
ARGUMENTS = (*CONSENT, "--concurrency", 20, "--backoff-min", "1h", "--backoff-max", "1h", "--json")
STOPPED = dict.fromkeys(PHASES, "cancelled") | {"t-retrying": "failed", "h-retrying": "failed"}


class Parked:
    def __init__(self, site, *, stubborn=False):
        self.site = site
        self.states = site.state_server(slow=stubborn)
        site.applying("t-applying", states=self.states)
        site.local("t-waiting", depends_on=["t-applying"])
        site.local("t-preparing", extra=f'module "m" {{ source = "http://127.0.0.1:{site.silent_port()}/m.zip" }}')
        site.local("t-planning", states=site.state_server(lock=HELD_LOCK), lock_timeout="10m")
        site.local("t-retrying", then="exit 1")
        site.remote("h-applying", hang="apply", ignores_cancel=stubborn)
        site.remote("h-waiting", depends_on=["h-applying"])
        site.remote("h-pending")
        site.simulator.lock("h-pending")
        site.remote("h-queued", hold="plan_queued")
        site.remote("h-planning", hang="plan")
        site.remote("h-resting", policy="soft")
        site.remote("h-retrying", fail_plans=1)

    def __call__(self):
        site = self.site
        remote = {name: site.simulator.status(name) for name in ("h-applying", "h-queued")}
        is_there = remote == {"h-applying": "applying", "h-queued": "plan_queued"}
        return is_there and site.is_in(**PHASES) and site.is_blocked("t-applying")

    def drain(self):
        """Once all else has stopped, lets the two applies finish."""
        site = self.site
        wait_until(lambda: site.is_in(**{name: "done" for name in PHASES if "applying" not in name}), "the rest to end")
        site.gate.touch()
        site.simulator.release("h-applying")

    def assert_nothing_is_left(self):
        site = self.site
        assert site.unfinished_runs() == {}
        wait_until(lambda: not site.engines(), "the engines' children to go")
        applied = {name: count for name in PHASES if (count := site.applies(name))}
        assert applied == {"t-applying": 1, "h-applying": 1, "t-retrying": 1}

    def assert_stopped_gently(self, *, interrupts=1):
        site = self.site
        self.assert_nothing_is_left()
        assert site.private_files() == site.holders() == []
        assert self.states.lock is None
        assert json.loads(self.states.states["/app"])["resources"][0]["name"] == "main"
        assert site.log("t-applying").count("Interrupt received") == interrupts
        assert "Two interrupts" not in site.log("t-applying")
        assert site.actions("h-applying") == ["apply", *["cancel"] * interrupts]
        assert site.journal.report().status == "cancelled"


def flow_run_id(site):
    return site.journal.header().flow_run_id


WAYS = {
    "SIGINT to the group": lambda process, site, run: os.killpg(process.pid, signal.SIGINT),
    "SIGTERM": lambda process, site, run: process.send_signal(signal.SIGTERM),
    "SIGHUP": lambda process, site, run: process.send_signal(signal.SIGHUP),
    "Prefect": lambda process, site, run: stored.set_state(
        os.environ["PREFECT_API_URL"], flow_run_id(site), "CANCELLING"
    ),
    "cancel": lambda process, site, run: run("cancel"),
}


@pytest.mark.parametrize("way", first_then_extended(*WAYS))
def test_every_way_of_stopping_takes_the_same_path(planwave, site, prefect_api, way):
    parked = Parked(site)
    rollout = planwave.start("apply", *ARGUMENTS)
    wait_until(parked, "every phase")

    asked = WAYS[way](rollout.process, site, planwave)
    result = rollout.wait()

    assert (result.code, result.outcomes) == (130, STOPPED), result
    assert way != "cancel" or asked.code == 0
    assert "Traceback" not in result.stderr
    assert "partly applied" in result.rows["t-applying"]["reason"]
    assert stored.flow_run(prefect_api, flow_run_id(site))["state_type"] == "CANCELLED"
    parked.assert_stopped_gently()


SIGTERM_AS_THE_FLOW_STARTS = """
import asyncio, signal
from flows.cli import main
from flows.rollout_flow import rollout

@rollout.on_running
async def terminate(flow, flow_run, state):
    asyncio.get_running_loop().call_soon(signal.raise_signal, signal.SIGTERM)
    await asyncio.sleep(0)

main()
"""


@pytest.mark.extended
def test_sigterm_as_the_flow_starts_cancels_the_rollout(planwave, site, prefect_api):
    site.local("locked", states=site.state_server(lock=HELD_LOCK), lock_timeout="5m")
    command = [sys.executable, "-c", SIGTERM_AS_THE_FLOW_STARTS, "apply", *CONSENT]

    result = subprocess.run(command, cwd=site.folder, capture_output=True, text=True, timeout=120)

    assert (result.returncode, "Traceback" in result.stderr) == (130, False), result.stderr
    assert (site.rows()["locked"].outcome, site.engines(), site.private_files()) == ("cancelled", [], [])
    assert stored.flow_run(prefect_api, flow_run_id(site))["state_type"] == "CANCELLED"


@pytest.mark.extended
def test_a_second_ctrl_c_interrupts_nothing_twice_and_abandons_nothing(planwave, site):
    parked = Parked(site)
    parked.states.states = slow = site.state_server(slow=True).states
    rollout = planwave.start("apply", *ARGUMENTS)
    wait_until(parked, "every phase")

    rollout.process.send_signal(signal.SIGINT)
    wait_until(lambda: "Interrupt received" in site.log("t-applying"))
    os.killpg(rollout.process.pid, signal.SIGINT)
    wait_until(lambda: "none is interrupted twice" in " ".join(rollout.stderr.split()))
    slow.may_write.set()
    result = rollout.wait()

    assert (result.code, result.outcomes) == (130, STOPPED), result
    parked.assert_stopped_gently()


def test_cancel_ends_what_a_dead_rollout_left(planwave, site, crash):
    crash(parked := Parked(site), **FLAGS)
    assert planwave("status", "--json").json["status"] == "crashed"

    result = planwave("cancel", "--json")

    assert (result.code, result.outcomes) == (0, dict.fromkeys(PHASES, "cancelled")), result
    parked.assert_stopped_gently()


def begin(planwave, crash, parked, alive):
    if not alive:
        return crash(parked, **FLAGS)
    rollout = planwave.start("apply", *ARGUMENTS)
    wait_until(parked, "every phase")
    return rollout


@pytest.mark.extended
@pytest.mark.parametrize("alive", [True, False], ids=["alive", "dead"])
def test_drain_lets_applies_finish_and_ends_the_rest(planwave, site, crash, alive):
    parked = Parked(site)
    site.simulator.set_script("h-applying", Script(converges=False))
    site.simulator.hold("h-applying", "applying")
    rollout = begin(planwave, crash, parked, alive)

    cancel = planwave.start("cancel", "--drain", "--json")
    parked.drain()
    result = cancel.wait()

    expected = STOPPED if alive else dict.fromkeys(PHASES, "cancelled")
    assert (result.code, result.outcomes) == (0, expected | {"t-applying": "applied", "h-applying": "applied"}), result
    assert not alive or rollout.wait().code == 130
    assert "Apply complete" in site.log("t-applying")
    parked.assert_stopped_gently(interrupts=0)


@pytest.mark.extended
@pytest.mark.parametrize("alive", [True, False], ids=["alive", "dead"])
def test_force_kills_only_what_will_not_stop(planwave, site, crash, alive):
    rollout = begin(planwave, crash, parked := Parked(site, stubborn=True), alive)

    result = planwave("cancel", "--force", "--json")

    expected = STOPPED if alive else dict.fromkeys(PHASES, "cancelled")
    assert (result.code, result.outcomes) == (0, expected | {"t-applying": "unknown", "h-applying": "unknown"}), result
    assert not alive or rollout.wait().code == 130
    assert site.actions("h-applying") == ["apply", "cancel", "force-cancel"]
    assert site.log("t-applying").count("Interrupt received") == 1
    parked.assert_nothing_is_left()


@pytest.mark.extended
@pytest.mark.parametrize("way", ["ctrl-c", "hang-up"])
def test_stopping_at_the_prompt_discards_the_plans(planwave, site, way):
    site.local("local")
    site.remote("remote")
    keyboard, terminal = pty.openpty()
    # Opening a terminal makes it the controlling one of a session's leader.
    shell = ["sh", "-c", f'exec "$@" <{os.ttyname(terminal)}', "sh", *COMMAND, "apply"]
    with subprocess.Popen(shell, cwd=site.folder, stdout=terminal, stderr=terminal, start_new_session=True) as process:
        try:
            os.close(terminal)
            wait_until(lambda: site.is_in(local="awaiting_approval", remote="awaiting_approval"))
            if way == "ctrl-c":
                os.write(keyboard, b"\x03")
                with suppress(OSError):
                    while os.read(keyboard, 4096):
                        pass
            os.close(keyboard)
            assert process.wait(120) == 130
        finally:
            process.kill()

    assert {name: row.outcome for name, row in site.rows().items()} == {"local": "cancelled", "remote": "cancelled"}
    assert (site.simulator.status("remote"), site.applies("local"), site.private_files()) == ("discarded", 0, [])


@pytest.mark.parametrize("how", [{}, {"drain": True}, {"force": True}, {"hurry": True}], ids=str)
async def test_every_kind_of_stop_discards_plans_that_await_approval(site, how):
    site.local("local")
    site.remote("remote")
    rollout = site.rollout(person=Person(lambda _: asyncio.Event().wait()))
    running = rollout.start()
    await eventually(lambda: site.is_in(local="awaiting_approval", remote="awaiting_approval"))

    rollout.stop.cancel("stopped", **how)
    await running

    assert rollout.outcomes == {"local": "cancelled", "remote": "cancelled"}
    assert (site.simulator.status("remote"), site.applies("local"), site.private_files()) == ("discarded", 0, [])


@pytest.mark.extended
@pytest.mark.parametrize("alive", [True, False], ids=["alive", "dead"])
async def test_eighty_runs_are_cleared_and_no_waiting_one_gets_to_start(planwave, site, crash, monkeypatch, alive):
    # The order is what is tested, however slow the machine.
    monkeypatch.setattr("planwave.rollout.attempt.cancellation._QUEUE_FIRST_SECONDS", 120)
    monkeypatch.setattr("planwave.rollout.stopping.stop.HURRIED_SECONDS", 180)
    site.simulator.settings.slots = 10
    for number in range(80):
        site.remote(f"app-{number}", hang="plan")

    def all_in_place():
        phases = Counter(row.phase for row in site.rows().values())
        return len(site.simulator.runs()) == 80 and phases == {"planning": 10, "queued": 70}

    if alive:
        rollout = site.rollout(concurrency=80)
        running = rollout.start()
        await eventually(all_in_place)
        rollout.stop.cancel("stopped", hurry=True)
        await running
    else:
        crash(all_in_place, concurrency=80)
        assert planwave("cancel").code == 0

    assert site.unfinished_runs() == {}
    assert {row.outcome for row in site.rows().values()} == {"cancelled"}
    assert sum("planning" in run.statuses for run in site.simulator.runs()) == 10
