"""One rollout per workspace, through the concurrency limits of a real Prefect server."""

import asyncio
import os
import sys
from contextlib import AsyncExitStack
from dataclasses import replace

import pytest
from prefect.client.orchestration import get_client

from flows.pool import leases
from flows.pool.leases import PrefectLeases, limit_name, open_leases
from planwave.workspace import Workspace
from tests.support.rollouts import Rollout
from tests.support.scripted import ScriptedBackend
from tests.support.waiting import eventually


@pytest.fixture
async def client(in_prefect):
    async with get_client() as client:
        yield client


@pytest.fixture
def app():
    return Workspace("app", "scripted", f"state {os.urandom(4).hex()}")


async def slots_taken(client, workspace):
    return (await client.read_global_concurrency_limit_by_name(limit_name(workspace.identity))).active_slots


async def test_a_rollout_on_another_disk_waits_visibly_and_within_the_queue_timeout(client, app, tmp_path):
    async with AsyncExitStack() as stack:

        async def rollout_on(machine, **flags):
            rollout = Rollout(tmp_path / machine, ScriptedBackend(), [app], **flags)
            own = await stack.enter_async_context(open_leases(client, tmp_path / machine))
            rollout.hooks = replace(rollout.hooks, leases=own)
            return rollout

        holder = await stack.enter_async_context(open_leases(client, tmp_path / "holder"))
        assert await holder.try_acquire(app) is None

        impatient = await (await rollout_on("impatient", queue_timeout=0.2, retries=0)).run()
        assert impatient.outcomes == {"app": "failed"}
        assert "queue timeout" in impatient.row("app").reason

        patient = await rollout_on("patient")
        running = patient.start()
        await eventually(lambda: (row := patient.row("app")) and row.waiting_for, "the wait to show")
        assert limit_name(app.identity) in patient.row("app").waiting_for
        assert await slots_taken(client, app) == 1
        await holder.release(app)
        await running
        assert patient.outcomes == {"app": "applied"}
        assert await slots_taken(client, app) == 0


async def test_a_slot_is_renewed_and_is_released_when_the_work_is_cancelled(client, app, tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "_RENEW_SECONDS", 0.05)
    renewed = asyncio.Event()
    renew = client.renew_concurrency_lease

    async def noting(*arguments):
        await renew(*arguments)
        renewed.set()

    monkeypatch.setattr(client, "renew_concurrency_lease", noting)

    async def hold():
        async with open_leases(client, tmp_path) as holder:
            await holder.try_acquire(app)
            await asyncio.Event().wait()

    holding = asyncio.create_task(hold())
    await eventually(renewed.is_set, "a renewal")
    assert await slots_taken(client, app) == 1
    holding.cancel()
    await asyncio.gather(holding, return_exceptions=True)
    assert await slots_taken(client, app) == 0


async def test_a_living_holder_on_the_same_disk_keeps_its_slot(client, app, tmp_path):
    holder, other = PrefectLeases(client, tmp_path), PrefectLeases(client, tmp_path)
    assert await holder.try_acquire(app) is None
    assert "another rollout" in await other.try_acquire(app)
    await other.release(app)
    assert await slots_taken(client, app) == 1
    await holder.release(app)
    assert await other.try_acquire(app) is None
    await other.release(app)


HOLD_AND_DIE = """
import asyncio, os, pathlib, signal, sys
from prefect.client.orchestration import get_client
from flows.pool.leases import PrefectLeases
from planwave.workspace import Workspace

async def main():
    async with get_client() as client:
        await PrefectLeases(client, pathlib.Path(sys.argv[1])).try_acquire(Workspace("app", "tofu", sys.argv[2]))
        os.kill(os.getpid(), signal.SIGKILL)

asyncio.run(main())
"""


@pytest.mark.extended
async def test_a_killed_holder_does_not_lock_out_its_own_resume(client, app, tmp_path):
    holder = await asyncio.create_subprocess_exec(sys.executable, "-c", HOLD_AND_DIE, tmp_path, app.identity)
    await holder.wait()
    assert await slots_taken(client, app) == 1

    async with open_leases(client, tmp_path) as resumed:
        assert await resumed.try_acquire(app) is None
        assert await slots_taken(client, app) == 1
    assert await slots_taken(client, app) == 0
