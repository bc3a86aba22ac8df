"""`freeze` and `unfreeze`, as their deployments run them."""

import asyncio
from collections.abc import Mapping
from typing import Any

from prefect.client.schemas.objects import State
from prefect.logging import get_run_logger
from prefect.states import Completed

from flows.runtime.blocks import PrefectBlocks
from flows.runtime.deployment_checks import load_for
from flows.runtime.fleet_overview import FleetOverview
from flows.runtime.states import refused
from flows.runtime.supervisor import current_flow_run, starter_of
from planwave.errors import PlanwaveError
from planwave.option_parsing import settings_from
from planwave.options import Options
from planwave.overview.freezing import freeze, notice_from, unfreeze
from planwave.overview.gathering import selected
from planwave.rollout.started_by import local_user
from planwave.vocabulary import Operation
from tasks.artifacts import RunArtifacts


async def freeze_or_unfreeze(parameters: Mapping[str, Any], reason: str | None = None, until: str = "") -> State[Any]:
    """Unfreezes if there is no `reason`."""
    flow_run = current_flow_run()
    try:
        notice = None if reason is None else notice_from(reason, until or None, starter_of(flow_run) or local_user())
        loaded = await load_for(flow_run, settings_from(Options, {**parameters, "operation": Operation.PLAN}))
        async with selected(loaded, PrefectBlocks(), to_write=True) as prepared:
            result = await (
                asyncio.to_thread(freeze, prepared, notice) if notice else asyncio.to_thread(unfreeze, prepared)
            )
            get_run_logger().info("%s", result.message)
            await FleetOverview(prepared).publish(RunArtifacts(flow_run.id))
    except PlanwaveError as error:
        return refused(error)
    return Completed(message=result.message)
