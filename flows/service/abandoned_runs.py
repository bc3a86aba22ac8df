"""Marks Crashed the served runs whose process is gone, as after a reboot. Nothing else would ever end them."""

import asyncio
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from uuid import UUID

import httpx
from prefect.client.orchestration import PrefectClient, get_client
from prefect.client.schemas.filters import (
    FlowRunFilter,
    FlowRunFilterDeploymentId,
    FlowRunFilterState,
    FlowRunFilterStateType,
)
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.states import Crashed

from flows.runtime.heartbeat import is_alive_here, liveness_of
from planwave.cleanup.stuck_runs import Liveness

_SWEEP_SECONDS = 30.0
# A retried run has its old process's labels at first, and a run needs time to be heard after an outage of the server.
_SETTLING = timedelta(minutes=2)
_LONGEST_START = timedelta(minutes=5)
_UNDER_WAY = [StateType.PENDING, StateType.RUNNING, StateType.PAUSED, StateType.CANCELLING]
_MESSAGE = "Its process is gone. Its runs may still be going: Retry continues the rollout."


class AbandonedRuns:
    def __init__(self, deployment_ids: Sequence[UUID], say: Callable[[str], None]) -> None:
        self._under_way = FlowRunFilter(
            deployment_id=FlowRunFilterDeploymentId(any_=list(deployment_ids)),
            state=FlowRunFilterState(type=FlowRunFilterStateType(any_=_UNDER_WAY)),
        )
        self._say = say
        self._started = self._in_touch_since = datetime.now(UTC)

    async def keep_sweeping(self) -> None:
        while True:
            try:
                await self._sweep()
            except httpx.HTTPError:  # The runner's own poll reports an outage.
                self._in_touch_since = datetime.now(UTC)
            except Exception as error:
                self._say(f"Could not look for runs whose process is gone ({type(error).__name__}). Trying again.")
            await asyncio.sleep(_SWEEP_SECONDS)

    async def _sweep(self) -> None:
        async with get_client() as client:
            for run in await client.read_flow_runs(flow_run_filter=self._under_way):
                await self._mark_crashed_if_abandoned(client, run)

    async def _mark_crashed_if_abandoned(self, client: PrefectClient, run: FlowRun) -> None:
        while await self._is_abandoned(client, run):
            # Since it was read, its process may have ended in good order, or a person may have answered it.
            judged, run = run, await client.read_flow_run(run.id)
            if run.state_id == judged.state_id:
                await client.set_flow_run_state(run.id, Crashed(message=_MESSAGE), force=True)
                self._say(f"Marked the run {run.name!r} Crashed, as its process is gone. Retry continues it.")
                return

    async def _is_abandoned(self, client: PrefectClient, run: FlowRun) -> bool:
        if run.state is None or run.state.type not in _UNDER_WAY:
            return False
        if run.state.name == "Suspended":  # which has no process by design
            return False
        now, entered = datetime.now(UTC), run.state.timestamp
        if run.state.is_pending():
            return now - entered > _LONGEST_START
        if (is_alive := is_alive_here(run)) is True:
            return False
        if now - entered < _SETTLING and await self._was_launched_since_start(client, run):
            return False
        return is_alive is False or (now - self._in_touch_since > _SETTLING and liveness_of(run) is not Liveness.ALIVE)

    async def _was_launched_since_start(self, client: PrefectClient, run: FlowRun) -> bool:
        """An answer or a Cancel gives a run a new state, but no new process."""
        states = await client.read_flow_run_states(run.id)
        return any(state.is_pending() and state.timestamp > self._started for state in states)
