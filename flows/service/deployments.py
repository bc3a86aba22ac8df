"""The deployments that `planwave serve` offers for one fleet."""

import inspect
import math
import re
from datetime import UTC, datetime, timedelta
from typing import Any

from prefect import Flow
from prefect.client.orchestration import PrefectClient
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.schedules import Cron, Interval
from prefect.schedules import Schedule as PrefectSchedule
from prefect.types.entrypoint import EntrypointType

from flows import deployed
from flows.runtime.served_root import ServedRoot
from planwave.errors import BadInput
from planwave.fleet_file.load import Fleet
from planwave.fleet_file.schedules import Schedule
from planwave.option_parsing import settings_from
from planwave.options import Options
from planwave.prepare.option_conflicts import conflicts
from planwave.wording.durations import format_duration

FLOWS: dict[str, Flow[..., Any]] = {
    flow.fn.__name__: flow
    for flow in (
        deployed.plan,
        deployed.apply,
        deployed.promote,
        deployed.rollback,
        deployed.destroy,
        deployed.drift,
        deployed.cleanup,
        deployed.freeze,
        deployed.unfreeze,
    )
}
_AS_ROLLOUT = {"cleanup": "plan", "promote": "apply"}
_RECENTLY = timedelta(seconds=60)


def deployments_for(fleet: Fleet, served: ServedRoot, name: str) -> list[RunnerDeployment]:
    """Raises `BadInput` for a schedule that could never run."""
    where = {"fleet": str(fleet.location.relative_to(served.root))}
    schedules: dict[str, list[PrefectSchedule]] = {operation: [] for operation in FLOWS}
    problems = []
    for index, schedule in enumerate(fleet.schedules):
        problems += [f"{fleet.where('schedules', index)}: {problem}" for problem in _problems_with(schedule, served)]
        schedules[schedule.operation].append(_in_prefect(schedule, index))
    if problems:
        raise BadInput(*problems)
    return [
        RunnerDeployment.from_flow(
            flow,
            name=operation,
            parameters=where,
            schedules=schedules[operation],
            tags=["planwave"],
            version=served.version,
            entrypoint_type=EntrypointType.MODULE_PATH,
        ).model_copy(update={"flow_name": name})
        for operation, flow in FLOWS.items()
    ]


async def refuse_taken(client: PrefectClient, deployment: RunnerDeployment) -> None:
    """Two fleets under one name would each be handed the other's runs."""
    try:
        found = await client.read_deployment_by_name(deployment.full_name)
    except ObjectNotFound:
        return
    seen = max(moment for moment in (found.last_polled, found.updated, found.created) if moment)
    is_served = not found.paused and datetime.now(UTC) - seen < _RECENTLY
    if found.work_pool_name or (is_served and found.version != deployment.version):
        owner = f"the work pool {found.work_pool_name}" if found.work_pool_name else "another fleet's `planwave serve`"
        raise BadInput(f"The deployment {deployment.full_name} belongs to {owner}. Pass another --name.")


def _parameters_of(schedule: Schedule) -> dict[str, Any]:
    parameters = schedule.flags.model_dump(mode="json", exclude_unset=True)
    if "older_than" in parameters:
        parameters["older_than"] = f"{math.ceil(schedule.older_than)}s"
    return {name: value for name, value in parameters.items() if value not in (None, False, [])}


def _problems_with(schedule: Schedule, served: ServedRoot) -> list[str]:
    parameters, operation = _parameters_of(schedule), schedule.operation
    known = inspect.signature(FLOWS[operation].fn).parameters
    if unknown := [name for name in parameters if name not in known]:
        return [f"`{name}` has no meaning for `{operation}`; remove it" for name in unknown]
    flags = settings_from(Options, {**parameters, "operation": _AS_ROLLOUT.get(operation, operation)})
    try:
        served.confine(flags)
    except BadInput as error:
        return list(error.problems)
    return [] if operation == "cleanup" else conflicts(flags, can_ask=True)


def _in_prefect(schedule: Schedule, index: int) -> PrefectSchedule:
    slug = re.sub(r"[^a-z0-9]+", "-", f"{index + 1}-{schedule.name or schedule.operation}".lower())
    common: dict[str, Any] = {"timezone": schedule.timezone, "slug": slug, "parameters": _parameters_of(schedule)}
    if schedule.cron:
        return Cron(schedule.cron, **common)
    assert schedule.interval is not None
    return Interval(timedelta(seconds=schedule.interval), **common)


def describe_schedule(schedule: Schedule) -> str:
    if schedule.interval:
        return f"{schedule.operation} every {format_duration(schedule.interval)}"
    return f"{schedule.operation} at `{schedule.cron}` ({schedule.timezone or 'UTC'})"
