"""Terragrunt units on workers, whose runners get nothing but the job's request."""

import pytest

from flows.pool.backend import PoolBackend
from planwave.fleet.resolve import resolve
from planwave.fleet_file.load import load_fleet
from planwave.options import Overrides, Selection
from planwave.specs.backend_settings import EngineSettings
from tests.flows.pool.test_jobs import Launcher
from tests.support.modules import fleet_file, module
from tests.support.rollouts import Rollout
from tests.support.units import dependency, terragrunt_binary, unit


@pytest.mark.extended
async def test_workers_apply_units_and_refuse_a_mock(fleet, tofu):
    source, home = module(fleet / "modules" / "app", inputs=["up"]), fleet / ".planwave"
    unit(fleet / "live" / "net", source, 'inputs = { up = "top" }')
    reads = dependency("net", 'mock_outputs = { id = "mock" }') + "inputs = { up = dependency.net.outputs.id }"
    unit(fleet / "live" / "app", source, reads)
    fleet_file(fleet, [{"terragrunt": "live/*"}], terragrunt={"binary": str(terragrunt_binary())})
    resolved = await resolve(load_fleet(fleet), Selection(), None)
    workspaces, launcher = [resolved.workspaces[name] for name in resolved.selected], Launcher(home, tofu)

    async def rolled(**flags):
        backend = PoolBackend(home, EngineSettings(), Overrides(), launcher)
        done = await Rollout(home, backend, workspaces, retries=0, **flags).run()
        for runner in launcher.runners.values():
            runner.wait()
        return done

    assert "never applies" in (await rolled(selected=["live/app"])).row("live/app").reason
    assert (await rolled()).outcomes == {"live/net": "applied", "live/app": "applied"}
