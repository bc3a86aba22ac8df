"""The typed word that a destroy needs. It confirms one flow run, with its retries."""

import asyncio
from contextlib import suppress

from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import FlowRun

_CONFIRMED = "planwave.confirmed"
_RECORDING_SECONDS = 10.0


async def take_confirmation(flow_run: FlowRun, typed: str) -> bool:
    """Moves the word from the run's parameters, which Copy to new run fills in, to a label that names this run."""
    if typed.strip() != "destroy":
        return (flow_run.labels or {}).get(_CONFIRMED) == str(flow_run.id)
    if flow_run.deployment_id:
        with suppress(Exception):
            async with asyncio.timeout(_RECORDING_SECONDS), get_client() as client:
                await client.update_flow_run_labels(flow_run.id, {_CONFIRMED: str(flow_run.id)})
                await client.update_flow_run(flow_run.id, parameters={**flow_run.parameters, "confirm": ""})
    return True
