"""What a rollout asks of Prefect about its work pool."""

import asyncio
import math
import time
from contextlib import suppress
from uuid import UUID

import httpx
from prefect.client.orchestration import PrefectClient
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.client.schemas.objects import FlowRun, State
from prefect.exceptions import ObjectNotFound, PrefectException
from prefect.states import Cancelled

from flows.server.process import without_credentials
from flows.worker_flow import run_job
from planwave.local.job import WorkerJob
from planwave.model.backend import Run

API_FAULTS = (httpx.HTTPError, PrefectException, OSError)
ANSWER_LIMIT = 30.0
_FRESH_SECONDS = 3.0
_WITHDRAW_LIMIT = 5.0
_BETWEEN_READS_SECONDS, _PAGE = 1.0, 200


def describe_fault(error: Exception) -> str:
    if isinstance(error, httpx.HTTPStatusError):
        return f"HTTP {error.response.status_code}"
    return "no answer" if isinstance(error, TimeoutError) else without_credentials(str(error) or type(error).__name__)


class WorkPool:
    def __init__(self, client: PrefectClient, name: str) -> None:
        self.name = name
        self._client = client
        self._deployment_id: UUID | None = None
        self._registering, self._looking = asyncio.Lock(), asyncio.Lock()
        self._problem: str | None = None
        self._looked_at = self._read_at = -math.inf
        self._reading = asyncio.Lock()
        self._asked: set[UUID] = set()
        self._answers: dict[UUID, State[object] | None] = {}

    async def problem(self) -> str | None:
        """Why nothing would start there now, with the fix. All the waiting workspaces share one look."""
        async with self._looking:
            if time.monotonic() - self._looked_at > _FRESH_SECONDS:
                try:
                    async with asyncio.timeout(ANSWER_LIMIT):
                        self._problem = await self._look()
                except (*API_FAULTS, ValueError) as error:
                    self._problem = (
                        f"The Prefect API cannot be asked about work pool {self.name!r} ({describe_fault(error)}). "
                        "Check PREFECT_API_URL and its credentials."
                    )
                self._looked_at = time.monotonic()
            return self._problem

    async def submit(self, job: WorkerJob, run: Run) -> UUID:
        rollout, workspace = run.request.rollout_id, run.workspace.name
        flow_run = await self._client.create_flow_run_from_deployment(
            await self._deployment(),
            parameters={"rollout": rollout, "workspace": workspace, "run": job.run_folder.name, "name": job.name},
            # The rollout's id stays out of the name, by which `cleanup` finds the rollout's own flow run.
            name=f"{job.name} {workspace}",
            tags=[f"rollout:{rollout}"],
        )
        return flow_run.id

    async def state_of(self, flow_run_id: UUID) -> State[object] | None:
        """None if the API does not say. All the queued steps share one request."""
        self._asked.add(flow_run_id)
        async with self._reading:
            if flow_run_id in self._asked:
                await asyncio.sleep(max(0.0, self._read_at + _BETWEEN_READS_SECONDS - time.monotonic()))
                asked = list(self._asked)
                self._answers |= await self._read_states(asked)
                self._asked.difference_update(asked)
                self._read_at = time.monotonic()
            return self._answers.pop(flow_run_id, None)

    async def _read_states(self, ids: list[UUID]) -> dict[UUID, State[object] | None]:
        states: dict[UUID, State[object] | None] = dict.fromkeys(ids, Cancelled(message="It was deleted."))
        try:
            async with asyncio.timeout(ANSWER_LIMIT):
                for start in range(0, len(ids), _PAGE):
                    unread = set(ids[start : start + _PAGE])
                    # A server may give shorter pages, so only an empty one shows that the rest are gone.
                    while unread and (runs := await self._read_runs(unread)):
                        states |= {run.id: run.state for run in runs}
                        unread -= {run.id for run in runs}
        except API_FAULTS:
            return dict.fromkeys(ids)
        return states

    async def _read_runs(self, ids: set[UUID]) -> list[FlowRun]:
        return await self._client.read_flow_runs(flow_run_filter=FlowRunFilter(id=FlowRunFilterId(any_=list(ids))))

    async def withdraw(self, flow_run_id: UUID) -> None:
        """Only tidies up: a flow run that starts all the same finds its request void."""
        with suppress(*API_FAULTS):
            async with asyncio.timeout(_WITHDRAW_LIMIT):
                if (state := (await self._client.read_flow_run(flow_run_id)).state) and state.is_scheduled():
                    await self._client.set_flow_run_state(flow_run_id, Cancelled(message="The rollout withdrew it."))

    async def _look(self) -> str | None:
        name = self.name
        try:
            pool = await self._client.read_work_pool(name)
        except ObjectNotFound:
            return (
                f"Prefect has no work pool {name!r}. Create it with `prefect work-pool create --type process {name}`."
            )
        if pool.is_paused:
            return f"Work pool {name!r} is paused. Run `prefect work-pool resume {name}`."
        queue = await self._client.read_work_queue(pool.default_queue_id)
        if queue.is_paused:
            return f"The queue of work pool {name!r} is paused. Run `prefect work-queue resume {queue.name} -p {name}`."
        workers = await self._client.read_workers_for_work_pool(name)
        if not any(worker.status == "ONLINE" for worker in workers):
            return f"Work pool {name!r} has no live worker. Start one with `prefect worker start --pool {name}`."
        return None

    async def _deployment(self) -> UUID:
        async with self._registering:
            if self._deployment_id is None:
                self._deployment_id = await self._client.create_deployment(
                    await self._client.create_flow(run_job),
                    name=self.name,
                    description=run_job.description,
                    work_pool_name=self.name,
                    entrypoint=f"{run_job.fn.__module__}.{run_job.fn.__name__}",
                    pull_steps=[],
                    parameter_openapi_schema=run_job.parameters.model_dump_for_openapi(),
                    enforce_parameter_schema=True,
                )
            return self._deployment_id
