"""Somebody else signals the engine too, as when a CI job is cancelled."""

import json
import signal
import time
from contextlib import suppress

import psutil
import pytest

from tests.planwave.terragrunt.conftest import calls  # noqa: F401
from tests.support.modules import blocked_until, fleet_file, module
from tests.support.units import hook, unit
from tests.support.waiting import eventually, wait_until


class SlowToWrite(dict):
    has_begun = False  # the first thing that an interrupted engine does

    def __setitem__(self, key, state):
        self.has_begun = True
        time.sleep(2)
        super().__setitem__(key, state)


@pytest.fixture
def states(site):
    """The backend of `app`, whose apply waits in its one resource."""
    server = site.state_server()
    server.states = SlowToWrite()
    site.applying("app", states=server)
    return server


def is_saved(states):
    resources = json.loads(states.states["/app"])["resources"]
    return [each["name"] for each in resources if each["instances"]] == ["main"] and states.lock is None


def send(processes, number=signal.SIGTERM):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def engine_of(site):
    (claim,) = site.home.glob("rollouts/*/workspaces/*/run-1/commands/apply/claim")
    return psutil.Process(int(claim.read_text().split()[0]))


@pytest.mark.extended
@pytest.mark.parametrize("first", ["planwave", "the engine"])
def test_sigterm_to_every_process_of_a_job_loses_nothing(planwave, site, states, first):
    started = planwave.start("apply", "--auto-approve", "--json")
    wait_until(lambda: site.is_blocked("app"))
    command = psutil.Process(started.process.pid)
    others = command.children(recursive=True)

    if first == "planwave":
        command.terminate()
        wait_until(lambda: "Stopping: cancelled by SIGTERM" in site.log("app"))
        send(others)
    else:
        send(reversed(others))
        wait_until(lambda: "Interrupt received" in site.log("app"))
        command.terminate()
    result = started.wait()

    assert "Two interrupts" not in site.log("app") and is_saved(states)
    assert (result.code, result.outcomes) == (130, {"app": "cancelled"})
    assert "partly applied" in result.rows["app"]["reason"]


@pytest.mark.extended
def test_exec_passes_on_no_sigterm_that_the_engine_has_had(planwave, site, states):
    started = planwave.start("exec", "app", "--", "apply", "-auto-approve")
    wait_until(lambda: site.applies("app"))
    command = psutil.Process(started.process.pid)

    send(command.children(recursive=True))
    wait_until(lambda: states.states.has_begun)
    command.terminate()
    result = started.wait()

    assert "Two interrupts" not in result.stderr and is_saved(states)


@pytest.mark.extended
def test_exec_passes_on_no_sigterm_after_its_sigint(planwave, site, states):
    started = planwave.start("exec", "app", "--", "apply", "-auto-approve")
    wait_until(lambda: site.applies("app"))

    started.process.send_signal(signal.SIGINT)
    wait_until(lambda: states.states.has_begun)
    started.process.terminate()
    result = started.wait()

    assert "Two interrupts" not in result.stderr and is_saved(states)


async def test_an_engine_that_alone_is_signalled_is_cancelled_and_not_tried_again(site):
    site.applying("app")
    rollout = site.rollout(retries=2)
    running = rollout.start()
    await eventually(lambda: site.is_blocked("app"))

    send([engine_of(site)], signal.SIGHUP)
    send([engine_of(site)])
    await eventually(lambda: "Interrupt received" in site.log("app") or running.done())
    site.gate.touch()
    await running

    assert (rollout.outcomes, site.applies("app")) == ({"app": "cancelled"}, 1)


@pytest.mark.extended
async def test_a_units_engine_is_interrupted_once_and_its_error_hook_waits_for_it(site, calls, tofu):  # noqa: F811
    states = site.state_server()
    states.states = SlowToWrite()
    backend = f'terraform {{\n backend "http" {{ address = "{states.config()["address"]}" }}\n}}'
    module(site.folder / "source", run=blocked_until(site.gate), extra=backend)
    seen = site.folder / "seen"
    script = f"ls {site.home}/rollouts/*/workspaces/*/run-1/commands/apply > {seen}"
    unit(site.folder / "app", "../source", terraform=hook("after", ["apply"], script, "run_on_error = true"))
    wrapper = site.folder / "tofu"
    wrapper.write_text(f'#!/bin/sh\n{tofu} "$@"\nexit $?\n')
    wrapper.chmod(0o700)
    fleet_file(site.folder, [{"terragrunt": "app"}])
    rollout = site.rollout(overrides={"binary": str(wrapper)})
    running = rollout.start()
    await eventually(lambda: site.is_blocked("app") or running.done())

    claims = site.home.glob("rollouts/*/workspaces/*/run-1/*/apply/claim")  # the engine's and Terragrunt's
    supervisors = [psutil.Process(int(claim.read_text().split()[1])) for claim in claims]
    send([each for top in supervisors for each in (top, *top.children(recursive=True))])
    rollout.stop.cancel("cancelled by SIGTERM")
    await running

    assert "Two interrupts" not in site.log("app") and is_saved(states)
    assert rollout.outcomes == {"app": "cancelled"}
    assert not seen.exists() or "exit-1" in seen.read_text()
