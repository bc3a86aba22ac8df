"""Whether a run of a deployment may start, and with which fleet."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import (
    FlowRunFilter,
    FlowRunFilterDeploymentId,
    FlowRunFilterState,
    FlowRunFilterStateType,
)
from prefect.client.schemas.objects import FlowRun, StateType

from flows.runtime.heartbeat import liveness_of
from flows.runtime.served_root import VERSION_PREFIX, ServedRoot
from planwave.cleanup.stuck_runs import Liveness
from planwave.errors import BadInput, PlanwaveError
from planwave.fleet_file.load import notifications_in
from planwave.fleet_file.schema import Notification
from planwave.options import Options
from planwave.prepare import LoadedFleet, load
from planwave.vocabulary import Operation

_ASKING_SECONDS = 15.0
_CONFIRMED = "planwave.confirmed"
# These choose where the credentials are used, which is for the deployment's author to say.
_FIXED_BY_DEPLOYMENT = ("organization", "work_pool")


class StillRunning(PlanwaveError):
    """An earlier run of the same schedule has not ended, so this one is left out."""


async def load_for(flow_run: FlowRun, flags: Options) -> LoadedFleet:
    """A flow that a program calls is trusted as that program is. One that has a deployment is confined."""
    if flow_run.deployment_id is None:
        return load(flags)
    served = ServedRoot.from_environment()
    if flags.operation is Operation.DESTROY and is_scheduled(flow_run):
        raise BadInput("A destroy cannot be scheduled, so nothing was destroyed. Delete the schedule.")
    version = flow_run.deployment_version or ""
    if version.startswith(VERSION_PREFIX) and version != served.version:
        raise BadInput(f"This run was created for another fleet than {served.root}, which is served now. Start anew.")
    await _refuse_overrides(flow_run, flags)
    if is_scheduled(flow_run) and (earlier := await _earlier_run(flow_run)):
        raise StillRunning(f"Left out, as this schedule's run {earlier.name!r} has not ended.")
    return load(served.confine(flags), within=served.root)


def notifications_for(flow_run: FlowRun) -> tuple[Notification, ...]:
    """Of a deployment's run that was refused, perhaps before its fleet was loaded."""
    with suppress(PlanwaveError):
        flags = Options(operation=Operation.PLAN, fleet=Path(str(flow_run.parameters.get("fleet") or ".")))
        return notifications_in(ServedRoot.from_environment().confine(flags).fleet)
    return ()


async def take_confirmation(flow_run: FlowRun, typed: str) -> bool:
    """The typed word that a destroy needs confirms one flow run, with its retries.

    So it moves from the run's parameters, which Copy to new run fills in, to a label that names this run.
    """
    if typed.strip() != "destroy":
        return (flow_run.labels or {}).get(_CONFIRMED) == str(flow_run.id)
    if flow_run.deployment_id:
        with suppress(Exception):
            async with asyncio.timeout(_ASKING_SECONDS), get_client() as client:
                await client.update_flow_run_labels(flow_run.id, {_CONFIRMED: str(flow_run.id)})
                await client.update_flow_run(flow_run.id, parameters={**flow_run.parameters, "confirm": ""})
    return True


def is_scheduled(run: FlowRun) -> bool:
    return run.auto_scheduled or (run.created_by is not None and run.created_by.type == "SCHEDULE")


async def _refuse_overrides(flow_run: FlowRun, flags: Options) -> None:
    given = {name: value for name in _FIXED_BY_DEPLOYMENT if (value := getattr(flags, name))}
    if not (given or flow_run.job_variables):
        return
    assert flow_run.deployment_id is not None
    async with get_client() as client:
        deployment = await client.read_deployment(flow_run.deployment_id)
    problems = [
        f"A run cannot choose its `{name}`. Set it in the fleet file or in the deployment's own parameters."
        for name, value in given.items()
        if value != (deployment.parameters or {}).get(name)
    ]
    problems += [
        f"A run cannot set the job variable `{name}`. Set it on the deployment or its work pool."
        for name, value in (flow_run.job_variables or {}).items()
        if value != (deployment.job_variables or {}).get(name)
    ]
    if problems:
        raise BadInput(*problems)


async def _earlier_run(flow_run: FlowRun) -> FlowRun | None:
    """Not a deployment's concurrency limit: that turns people away too, and kills a run that loses its server."""
    assert flow_run.deployment_id is not None
    going = FlowRunFilter(
        deployment_id=FlowRunFilterDeploymentId(any_=[flow_run.deployment_id]),
        state=FlowRunFilterState(type=FlowRunFilterStateType(any_=[StateType.RUNNING, StateType.PAUSED])),
    )
    runs: list[FlowRun] = []
    # Without an answer the run goes ahead: the locks on the workspaces keep it safe.
    with suppress(Exception):
        async with asyncio.timeout(_ASKING_SECONDS), get_client() as client:
            runs = await client.read_flow_runs(flow_run_filter=going)
    alike = (run for run in runs if is_scheduled(run) and _schedule_of(run) == _schedule_of(flow_run))
    return next((run for run in alike if _turn(run) < _turn(flow_run) and liveness_of(run) is Liveness.ALIVE), None)


def _schedule_of(run: FlowRun) -> object:
    return run.created_by and run.created_by.id


def _turn(run: FlowRun) -> tuple[datetime, str]:
    return run.start_time or datetime.now(UTC), str(run.id)
