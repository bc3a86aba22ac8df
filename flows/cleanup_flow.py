"""The cleanup flow: finds stuck, queued and orphaned runs, and ends them if asked to."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from prefect import flow
from prefect.client.schemas.objects import State
from prefect.logging import get_run_logger
from prefect.states import Cancelled, Completed, Failed

from flows.runtime.blocks import PrefectBlocks
from flows.runtime.deployment_checks import load_for
from flows.runtime.heartbeat import heartbeat, liveness_in_prefect, name_after_rollout
from flows.runtime.states import refused
from flows.runtime.supervisor import current_flow_run
from planwave.cleanup.scope import prepare_cleanup
from planwave.cleanup.sweep import Cleanup, CleanupReport
from planwave.cleanup.views import as_markdown
from planwave.errors import PlanwaveError
from planwave.option_parsing import settings_from
from planwave.options import CleanupOptions, Options
from planwave.rollout.stopping.signals import stopping_on_signals
from planwave.rollout.stopping.stop import Stop
from planwave.vocabulary import Operation
from planwave.wording.durations import format_duration
from tasks.artifacts import publish_markdown
from tasks.logs import as_read_here


@flow(name="planwave-cleanup", persist_result=False)
async def cleanup(
    fleet: str | Path = ".",
    *,
    organization: str | None = None,
    select: list[str] | None = None,
    exclude: list[str] | None = None,
    tag: list[str] | None = None,
    project: str | None = None,
    workspaces_from: str | Path | None = None,
    all: bool = False,
    older_than: str | float = "1h",
    any_source: bool = False,
    include_applying: bool = False,
    force: bool = False,
    auto_approve: bool = False,
) -> State[Any]:
    """List stuck and queued runs; with `auto_approve`, end them. Returns what was found."""
    return await prepare_and_clean_up(dict(locals()))


async def prepare_and_clean_up(parameters: Mapping[str, Any]) -> State[Any]:
    """For `cleanup` and its deployment's flow. A command prepares before its flow run begins, and then calls `run`."""
    stop = Stop()
    async with supervised(stop):
        try:
            options = settings_from(CleanupOptions, parameters)
            flags = settings_from(Options, {**parameters, "operation": Operation.PLAN})
            loaded = await load_for(current_flow_run(), flags)
            async with prepare_cleanup(loaded, options, liveness_in_prefect, PrefectBlocks()) as work:
                return await run(work, options, stop)
        except PlanwaveError as error:
            return refused(error)


@asynccontextmanager
async def supervised(stop: Stop) -> AsyncIterator[None]:
    warn = get_run_logger().warning
    with stopping_on_signals(stop, warn):
        async with heartbeat(current_flow_run().id, stop, warn):
            yield


async def run(
    work: Cleanup, options: CleanupOptions, stop: Stop, ask: Callable[[CleanupReport], Awaitable[bool]] | None = None
) -> State[Any]:
    flow_run, when = current_flow_run(), f"{datetime.now(UTC):%Y%m%d-%H%M%S}"
    await name_after_rollout(flow_run, "cleanup", when)
    await work.find()
    report, logger = work.report, get_run_logger()
    if report.runs and (options.auto_approve or (ask and await ask(report))):
        await work.end(stop)
    for row in (*report.runs, *report.spared):
        age, why = format_duration(row.age_seconds), f" ({as_read_here(row.reason)})" if row.reason else ""
        logger.info(
            "%s: %s, %s for %s, by %s: %s%s", row.workspace, row.run_id, row.status, age, row.owner, row.result, why
        )
    for warning in report.warnings:
        logger.warning("%s", warning)
    for step in report.advice:
        logger.info("%s", as_read_here(step))
    await name_after_rollout(flow_run, "cleanup", f"{when}: {report.headline.lower()}")
    await publish_markdown("cleanup", report.headline, as_markdown(report, as_read_here))
    if stop.cancelled:
        return Cancelled(message=report.headline)
    return Failed(message=report.headline) if report.left_going else Completed(message=report.headline, data=report)
