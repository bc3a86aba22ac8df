"""Brings a deployment's schedules in line with the fleet file, and keeps those that people added in Prefect."""

import re
from collections.abc import Awaitable, Callable
from typing import Any
from uuid import UUID

from prefect.client.orchestration import PrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.objects import DeploymentSchedule
from prefect.client.schemas.responses import DeploymentResponse
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound

from flows.server.internals import without_schedules

# The deployment's description ends with this list, which tells the next start which schedules are its to remove.
_HEADING = "Schedules from the fleet file: "
_NUMBERED_SLUG = re.compile(r"[0-9]+-[a-z0-9-]*")


async def register_keeping_schedules(
    client: PrefectClient,
    deployment: RunnerDeployment,
    register: Callable[[RunnerDeployment], Awaitable[UUID]],
    say: Callable[[str], None],
) -> UUID:
    wanted = {each.slug: each for each in deployment.schedules or () if isinstance(each, DeploymentScheduleCreate)}
    listing = f"{deployment.description or ''}\n\n{_HEADING}{', '.join(map(str, wanted)) or 'none'}"
    deployment = deployment.model_copy(update={"description": listing.strip()})
    try:
        found = await client.read_deployment_by_name(deployment.full_name)
    except ObjectNotFound:
        return await register(deployment)
    for stored in found.schedules:
        named = f"the schedule {stored.slug or stored.id} of {deployment.full_name}"
        if stored.slug in wanted:
            if _meaning_of(stored) == _meaning_of(wanted[stored.slug]):
                del wanted[stored.slug]
            else:
                wanted[stored.slug] = wanted[stored.slug].model_copy(update={"active": stored.active})
                await client.delete_deployment_schedule(found.id, stored.id)
        elif _came_from_fleet_file(stored, found):
            await client.delete_deployment_schedule(found.id, stored.id)
            say(f"Removed {named}, which the fleet file no longer has.")
        elif stored.active and found.version != deployment.version:
            await client.update_deployment_schedule(found.id, stored.id, active=False)
            say(f"Switched off {named}, which was added in Prefect while another fleet was served.")
        else:
            say(f"Kept {named}, which was added in Prefect.")
    deployment_id = await register(without_schedules(deployment))
    if wanted:
        await client.create_deployment_schedules(deployment_id, list(wanted.values()))
    return deployment_id


def _came_from_fleet_file(schedule: DeploymentSchedule, deployment: DeploymentResponse) -> bool:
    _, heading, listed = (deployment.description or "").rpartition(_HEADING)
    is_numbered = bool(_NUMBERED_SLUG.fullmatch(schedule.slug or ""))
    return is_numbered and (not heading or schedule.slug in re.split(r"[,\s]+", listed))


def _meaning_of(schedule: DeploymentSchedule | DeploymentScheduleCreate) -> tuple[dict[str, Any], dict[str, Any]]:
    """Without an interval's anchor, so that a restart does not set its clock back."""
    timing = schedule.schedule.model_dump(mode="json", exclude={"anchor_date"})
    return timing | {"timezone": timing.get("timezone") or "UTC"}, schedule.parameters or {}
