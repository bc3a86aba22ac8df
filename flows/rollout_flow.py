"""The rollout flow: prepare, then fan out, with four tasks for each workspace."""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from prefect import flow
from prefect.client.schemas.objects import State

from flows.pool.across_machines import across_machines
from flows.runtime.blocks import PrefectBlocks
from flows.runtime.deployment_checks import load_for
from flows.runtime.run_journal import journal_of
from flows.runtime.states import final_state, refused
from flows.runtime.supervisor import Supervisor, supervised
from planwave.errors import PlanwaveError
from planwave.model.report import Report
from planwave.option_parsing import settings_from
from planwave.options import Options
from planwave.prepare import LoadedFleet, PreparedRollout, prepare
from planwave.prepare.on_failure import roll_back_if_due
from planwave.record.rollouts import Journal
from planwave.rollout.hooks import Hooks, Steps
from planwave.rollout.start import roll_out
from planwave.rollout.stopping.stop import unless_stopped
from tasks.steps import await_apply, await_plan, confirm, create

Duration = str | float | None


@flow(name="planwave", persist_result=False)
async def rollout(
    operation: Literal["plan", "apply", "destroy", "drift"] = "plan",
    fleet: str | Path = ".",
    *,
    organization: str | None = None,
    select: list[str] | None = None,
    exclude: list[str] | None = None,
    tag: list[str] | None = None,
    project: str | None = None,
    workspaces_from: str | Path | None = None,
    all: bool = False,
    with_upstream: bool = False,
    with_downstream: bool = False,
    changed: bool = False,
    no_infer: bool = False,
    concurrency: int | None = None,
    waves: str | list[int | str] | None = None,
    max_failures: int | str | None = None,
    retries: int | None = None,
    backoff_min: Duration = None,
    backoff_max: Duration = None,
    queue_timeout: Duration = None,
    plan_timeout: Duration = None,
    apply_timeout: Duration = None,
    approval_timeout: Duration = None,
    stall_after: Duration = None,
    stop_grace: Duration = None,
    auto_approve: bool = False,
    approve_from: str | Path | None = None,
    allow_deletes: bool = False,
    manual_confirm: bool = False,
    no_wait: bool = False,
    force: bool = False,
    target: list[str] | None = None,
    replace: list[str] | None = None,
    message: str | None = None,
    work_pool: str | None = None,
    no_diffs: bool = False,
    allow_new_state: bool = False,
    strict: bool = False,
    upgrade: bool = False,
    refresh_only: bool = False,
    allow_code_change: bool = False,
    applied_in: str | None = None,
    no_lock: bool = False,
    since: str | None = None,
    adopt_waiting: bool = False,
    bypass: str | None = None,
    at: str | None = None,
    rollback_of: str | None = None,
) -> State[Any]:
    """Roll one operation across a fleet. The parameters are the command line's flags; None means the fleet file's.

    Returns the report. Raises `RolloutFailed`, which carries it, if some workspace did not succeed.
    """
    return await prepare_and_run(dict(locals()))


async def prepare_and_run(parameters: Mapping[str, Any]) -> State[Any]:
    """For `rollout` and the deployments' flows. A command prepares before its flow run begins, and then calls `run`."""
    try:
        async with supervised(Hooks()) as supervisor, AsyncExitStack() as stack:
            flow_run, stop, can_ask = supervisor.flow_run, supervisor.hooks.stop, bool(supervisor.hooks.approver)
            loaded = await unless_stopped(stop, load_for(flow_run, settings_from(Options, parameters)))
            journal = journal_of(flow_run, loaded.config)
            preparing = prepare(loaded, journal, can_ask=can_ask, blocks=PrefectBlocks(), pools=across_machines)
            prepared = await unless_stopped(stop, stack.enter_async_context(preparing))
            report = await run(prepared, journal, supervisor, ran_before=flow_run.run_count > 1)
    except PlanwaveError as error:
        return refused(error)
    return final_state(report)


async def run(prepared: PreparedRollout, journal: Journal, supervisor: Supervisor, *, ran_before: bool) -> Report:
    """Fans out: each workspace goes through these tasks when its turn comes."""
    steps = Steps(
        create=supervisor.as_step(create),
        await_plan=supervisor.as_step(await_plan),
        confirm=supervisor.as_step(confirm),
        await_apply=supervisor.as_step(await_apply),
    )

    async def roll(prepared: PreparedRollout, journal: Journal, *, ran_before: bool = False) -> Report:
        await supervisor.announce(prepared, journal)
        return await roll_out(
            prepared.spec,
            prepared.backends,
            journal,
            replace(supervisor.hooks, steps=steps, leases=prepared.leases),
            flow_run_id=str(supervisor.flow_run.id),
            flow_run_url=supervisor.url,
            started_by=supervisor.started_by,
            ran_before=ran_before,
        )

    async def roll_back(loaded: LoadedFleet, own: Journal) -> Report:
        try:
            async with prepare(loaded, blocks=PrefectBlocks(), pools=across_machines) as ready:
                return await roll(ready, own)
        finally:
            await supervisor.return_to(prepared, journal, report)

    report = await roll(prepared, journal, ran_before=ran_before)
    await roll_back_if_due(prepared, journal, report, supervisor.hooks, roll_back)
    await supervisor.publish(report)
    return report
