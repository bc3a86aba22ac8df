"""Runs the deployments' flow runs, each in a process of its own, until asked to stop."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from uuid import UUID

import httpx
import psutil
from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import FlowRun
from prefect.deployments.runner import RunnerDeployment

from blocks import HcpTerraform, OpenTofu
from flows.server.internals import Poll, embedded_runner, is_flow_process
from flows.server.process import without_credentials
from flows.service.abandoned_runs import AbandonedRuns
from flows.service.deployments import refuse_taken
from flows.service.schedules import register_keeping_schedules
from planwave.errors import PlanwaveError

_PAUSING_SECONDS = 15.0
_POLL_LIMIT_SECONDS = 60.0
_FAILING_SECONDS = 300.0  # of failed polls, before `serve` gives up or, in an outage, says so again
_KILL_AFTER_SECONDS = 30.0  # as Prefect does on Cancel; a rollout ends its runs well within that


class DeploymentRunner:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._runner = embedded_runner("planwave", self._poll)
        self._ids: list[UUID] = []
        self._failing_since: float | None = None
        self._closing = asyncio.Event()
        self._fault: str | None = None

    async def register(self, deployments: Sequence[RunnerDeployment]) -> None:
        async with get_client() as client:
            for deployment in deployments:
                await refuse_taken(client, deployment)
            for block in (HcpTerraform, OpenTofu):
                await block.aregister_type_and_schema(client=client)
            self._ids = [
                await register_keeping_schedules(client, deployment, self._runner.aadd_deployment, self._say)
                for deployment in deployments
            ]

    async def run(self, *, closing: asyncio.Event, cancelling: asyncio.Event) -> None:
        """Takes no run after `closing`. Those under way finish, or are cancelled once `cancelling` is set.

        Raises `PlanwaveError` if it can take no more runs, so that `serve` never stays up without working.
        """
        self._closing = closing
        if closing.is_set():
            await self._pause_deployments()
            return
        canceller = asyncio.create_task(_cancel_flow_processes(cancelling))
        closer = asyncio.create_task(self._stop_after(closing))
        sweeper = asyncio.create_task(AbandonedRuns(self._ids, self._say).keep_sweeping())
        try:
            await self._runner.start()
            if closing.is_set():
                await closer
            else:
                self._fault = "Prefect's runner stopped polling"
        except Exception as error:
            self._fault = f"Prefect's runner failed with {_describe(error)}"
        finally:
            for task in (closer, canceller, sweeper):
                task.cancel()
        if self._fault:
            raise PlanwaveError(f"No more runs can be started: {self._fault}. Mend that, and start `serve` again.")

    async def _stop_after(self, closing: asyncio.Event) -> None:
        await closing.wait()
        self._runner.stopping = True
        while not self._runner.started:
            await asyncio.sleep(0.05)
        await self._runner.astop()
        await self._pause_deployments()

    async def _poll(self, ask_prefect: Poll) -> list[FlowRun]:
        """Never fails: Prefect's runner would give up, and take the running rollouts down with it."""
        if self._runner.stopping:
            return []
        try:
            async with asyncio.timeout(_POLL_LIMIT_SECONDS):
                due = await ask_prefect()
        except Exception as error:
            self._note_failed_poll(error)
            return []
        if self._failing_since is not None:
            self._say("Prefect answers again.")
        self._failing_since = None
        return due

    def _note_failed_poll(self, error: Exception) -> None:
        if self._failing_since is not None:
            if time.monotonic() - self._failing_since < _FAILING_SECONDS:
                return
            if not _is_outage(error):
                self._fault = f"asking Prefect for runs keeps failing with {_describe(error)}"
                self._say(f"Stopping once the running rollouts have ended: {self._fault}.")
                self._closing.set()
                return
        self._failing_since = time.monotonic()
        self._say(f"Prefect does not answer ({_describe(error)}). Rollouts go on; trying again.")

    async def _pause_deployments(self) -> None:
        """Or their schedules would heap up late runs for the next start."""
        try:
            async with asyncio.timeout(_PAUSING_SECONDS), get_client() as client:
                await asyncio.gather(*map(client.pause_deployment, self._ids))
        except Exception as error:
            self._say(
                f"Could not pause the deployments ({type(error).__name__}), so their schedules go on adding runs."
            )


def _is_outage(error: Exception) -> bool:
    """It may pass by itself, as a refused key or a bug will not."""
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.is_server_error or error.response.status_code == httpx.codes.TOO_MANY_REQUESTS
    return isinstance(error, httpx.TransportError | OSError)


def _describe(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return _describe(error.exceptions[0])
    if isinstance(error, httpx.HTTPStatusError):
        return f"HTTP {error.response.status_code}"
    return without_credentials(": ".join(filter(None, (type(error).__name__, str(error)))))


async def _cancel_flow_processes(cancelling: asyncio.Event) -> None:
    """All at once. Prefect's runner would cancel one after another, for up to 30 s each."""
    await cancelling.wait()
    told: dict[int, float] = {}
    while True:
        for child in psutil.Process().children():
            with suppress(psutil.Error):
                if not is_flow_process(child):
                    continue
                if child.pid not in told:
                    told[child.pid] = time.monotonic()
                    child.terminate()
                elif time.monotonic() - told[child.pid] > _KILL_AFTER_SECONDS:
                    child.kill()
        await asyncio.sleep(0.25)
