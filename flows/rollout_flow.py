"""The rollout flow, for Python programs and the command line."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from prefect import flow
from prefect.client.schemas.objects import State

from flows.runtime.rollout_run import RolloutFlowRun
from flows.runtime.states import final_state, refused
from planwave.errors import PlanwaveError
from planwave.rollout.context import Steps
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
) -> State[Any]:
    """Roll one operation across a fleet. The parameters are the command line's flags; None means the fleet file's.

    Returns the report. Raises `RolloutFailed`, which carries it, if some workspace did not succeed.
    """
    return await run_rollout(dict(locals()))


async def run_rollout(parameters: Mapping[str, Any]) -> State[Any]:
    """The body of `rollout` and of the deployments' flows."""
    run = RolloutFlowRun()
    try:
        async with run.supervised():
            fleet = await run.load(parameters)
            selected = await run.select(fleet)
            steps = Steps(
                create=run.as_step(create),
                await_plan=run.as_step(await_plan),
                confirm=run.as_step(confirm),
                await_apply=run.as_step(await_apply),
            )
            report = await run.fan_out(selected, steps)
            run.publish(report)
    except PlanwaveError as error:
        return refused(error)
    return final_state(report, returns_report=run.command.loaded is None)  # a command has it already
