"""Removes one fleet's old flow runs from Prefect's database, which may hold other fleets' and the user's own too."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import UUID

from prefect.client.orchestration import PrefectClient, get_client
from prefect.client.schemas import filters
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectNotFound

from flows.runtime.heartbeat import HOME_LABEL, PID_LABEL, home_label, liveness_of
from flows.worker_flow import run_job
from planwave.cleanup.stuck_runs import Liveness
from planwave.fleet_file.home import Home, work_folder_of
from planwave.record.rollouts import Journal, is_rollout_id

_PAGE = 200
_LOG_REMOVAL_SECONDS = 120.0


async def prune_flow_runs(home: Home, older_than: float, pruned_rollouts: Collection[str]) -> int:
    """With their task runs, logs and artifacts. Returns how many went."""
    now = datetime.now(UTC)
    cutoff = now - timedelta(seconds=min(older_than, now.timestamp()))
    before = filters.FlowRunFilter(expected_start_time=filters.FlowRunFilterExpectedStartTime(before_=now))
    async with get_client() as client:
        runs = [
            run
            for run in await _read_all(client, before)
            if _is_of_fleet(run, home, pruned_rollouts) and _is_done_with(run, home, cutoff)
        ]
        if tags := {f"rollout:{each}" for each in (*map(_rollout_of, runs), *pruned_rollouts) if each}:
            steps = await _read_all(
                client, before, filters.FlowFilter(name=filters.FlowFilterName(any_=[run_job.name]))
            )
            runs = [step for step in steps if tags.intersection(step.tags)] + runs
        for run in runs:
            await _delete(client, run.id)
        await _wait_for_logs_to_go(client, [run.id for run in runs])
    return len(runs)


def _is_of_fleet(run: FlowRun, home: Home, pruned_rollouts: Collection[str]) -> bool:
    labels = run.labels or {}
    # Only planwave's flows set that label. A subflow is part of the history of the flow that called it.
    if PID_LABEL not in labels or run.parent_task_run_id:
        return False
    if HOME_LABEL in labels:
        return labels[HOME_LABEL] == home_label(home.folder)
    fleet = Path(str(run.parameters.get("fleet", "")))
    return _rollout_of(run) in pruned_rollouts or (fleet.is_absolute() and work_folder_of(fleet) == home.folder)


def _is_done_with(run: FlowRun, home: Home, cutoff: datetime) -> bool:
    if run.state is None or run.state.timestamp > cutoff or run.state.name == "Suspended":
        return False
    if (rollout_id := _rollout_of(run)) and Journal(home, rollout_id).exists:
        return False
    return liveness_of(run) in (Liveness.FINISHED, Liveness.DEAD)


def _rollout_of(run: FlowRun) -> str | None:
    last_word = run.name.rpartition(" ")[2]
    return last_word if is_rollout_id(last_word) else None


async def _read_all(
    client: PrefectClient, wanted: filters.FlowRunFilter, flows: filters.FlowFilter | None = None
) -> list[FlowRun]:
    runs: list[FlowRun] = []
    while page := await client.read_flow_runs(
        flow_filter=flows, flow_run_filter=wanted, sort=FlowRunSort.ID_DESC, offset=len(runs)
    ):
        runs += page
    return runs


async def _delete(client: PrefectClient, flow_run_id: UUID) -> None:
    """Prefect would leave the artifacts behind."""
    of_run = filters.ArtifactFilter(flow_run_id=filters.ArtifactFilterFlowRunId(any_=[flow_run_id]))
    with suppress(ObjectNotFound):  # another `prune` is at it
        while artifacts := await client.read_artifacts(artifact_filter=of_run):
            for artifact in artifacts:
                await client.delete_artifact(artifact.id)
        await client.delete_flow_run(flow_run_id)


async def _wait_for_logs_to_go(client: PrefectClient, flow_run_ids: list[UUID]) -> None:
    """The server removes them in the background, and a private one is about to be stopped."""
    for start in range(0, len(flow_run_ids), _PAGE):
        of_runs = filters.LogFilter(flow_run_id=filters.LogFilterFlowRunId(any_=flow_run_ids[start : start + _PAGE]))
        async with asyncio.timeout(_LOG_REMOVAL_SECONDS):
            while await client.read_logs(of_runs, limit=1):
                await asyncio.sleep(0.1)
