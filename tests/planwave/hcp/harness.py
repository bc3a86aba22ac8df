"""A backend connected to a simulator, and the few moves that most tests share."""

import asyncio
import re
import threading
from contextlib import ExitStack, asynccontextmanager

import pytest

from planwave.errors import RunEnded
from planwave.hcp.backend import open_hcp
from planwave.model.catalog import Query
from planwave.simulator import Settings, Simulator
from planwave.specs.backend_settings import HcpSettings
from planwave.vocabulary import Operation
from tests.support.runs import MemoryRun
from tests.support.waiting import eventually


def quick(**changes):
    """Short runs, and a rate limit that the client learns but never reaches."""
    usual = {"requests_per_second": 2000, "plan_seconds": 0.02, "apply_seconds": 0.02, "step_seconds": 0.002}
    return Settings(**(usual | {"slots": 100, "action_delay": 0.01} | changes))


def quick_otf():
    return Settings.like_otf(plan_seconds=0.02, apply_seconds=0.02, step_seconds=0.002)


def opened(simulator, **options):
    settings = HcpSettings(organization=simulator.organization, address=simulator.address)
    return open_hcp(settings, **({"token": simulator.token, "lag": 0.5, "environment": {}} | options))


@asynccontextmanager
async def scene_with(settings, folder):
    serving = ExitStack()
    simulator = serving.enter_context(Simulator(settings))
    try:
        async with opened(simulator) as backend:
            yield Scene(simulator, backend, folder)
    finally:
        threading.Thread(target=serving.close).start()  # shutting down takes longer than most tests
    assert not simulator.token_reached_archive
    assert not [refused for refused in simulator.refused_confirms if refused.early]


class Scene:
    def __init__(self, simulator, backend, folder):
        self.simulator, self.backend, self.folder = simulator, backend, folder

    async def add(self, name="app", script=None, **options):
        self.simulator.add_workspace(name, script, **options)
        (workspace,) = await self.backend.catalog.find(Query(names=(name,)))
        return workspace

    def run_in(self, workspace, operation=Operation.APPLY, **fields):
        return MemoryRun(workspace, self.folder, operation, **fields)

    async def run(self, script=None, operation=Operation.APPLY, **fields):
        return self.run_in(await self.add("app", script), operation, **fields)

    async def plan(self, run):
        await self.backend.create(run)
        return await self.backend.await_plan(run)

    async def apply(self, run):
        plan = await self.plan(run)
        if plan.has_changes:
            await self.backend.confirm(run)
            await self.backend.await_apply(run)
        return plan

    async def ending(self, run):
        with pytest.raises(RunEnded) as caught:
            await self.apply(run)
        return caught.value

    async def reaches(self, status, name="app"):
        await eventually(lambda: self.simulator.status(name) == status, f"{name} to be {status}")

    async def stopped(self, run, stop_level):
        async def is_over():
            return not (apply_status := await self.backend.stop(run, stop_level)).is_going and apply_status

        return await eventually(is_over, "the run to be over")

    def requests(self, method, path):
        return [each for each in self.simulator.requests if each.method == method and re.fullmatch(path, each.path)]

    def actions(self, name="app"):
        return [action for action, _ in self.simulator.run(name).actions]


async def cancelled(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
