import os
from contextlib import ExitStack

import pytest

from planwave.simulator import Settings, Simulator
from tests.recovery import crashing
from tests.recovery.site import Site
from tests.support.waiting import wait_until


@pytest.fixture
def simulator(monkeypatch):
    settings = Settings(requests_per_second=2000, run_lists_per_minute=None, slots=100, step_seconds=0.002)
    settings.plan_seconds = settings.apply_seconds = 0.02
    with Simulator(settings) as simulator:
        monkeypatch.setenv("TFE_ADDRESS", simulator.address)
        monkeypatch.setenv("TFE_TOKEN", simulator.token)
        yield simulator


@pytest.fixture
def site(fleet, simulator, tofu, monkeypatch):
    monkeypatch.setenv("PATH", f"{tofu.parent}{os.pathsep}{os.environ['PATH']}")
    with ExitStack() as stack:
        yield Site(fleet, simulator, stack)


@pytest.fixture
def crash(site):
    """Runs a rollout of the site until the condition holds, then kills it."""

    def run_until(condition, **flags):
        process = crashing.start(site.folder, **flags)
        try:
            wait_until(lambda: condition() or process.poll() is not None, "the moment to crash")
        finally:
            process.kill()
            process.wait()
        assert site.journal.report().status == "crashed", site.rows()

    return run_until
