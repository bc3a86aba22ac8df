"""The four tasks that each workspace goes through.

Prefect retries one after a transient error, and the attempt then waits for the configured backoff. None is cached,
as that would skip a side effect.
"""

import logging
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from typing import Any, cast

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State, TaskRun
from prefect.states import Cancelled, Completed, Failed

from planwave.checks.results import Finished, PlanAgain
from planwave.errors import TransientError
from planwave.rollout.attempt.steps import Attempt
from planwave.vocabulary import LogLine, Outcome
from tasks.logs import prefect_log, send_end_of_log
from tasks.task_runs import note_task_run

StepTask = Task[[Attempt], Any]


def _is_transient(task: Task[..., Any], task_run: TaskRun, state: State[Any]) -> bool:
    return isinstance(state.data, TransientError)


_OPTIONS: dict[str, Any] = {
    "cache_policy": NO_CACHE,
    "persist_result": False,
    "retries": 4,
    "retry_condition_fn": _is_transient,
}


@task(name="create", task_run_name="create {attempt.label}", **_OPTIONS)
async def create(attempt: Attempt) -> State[Any] | None:
    """Wait for the workspace, gather its inputs and start its plan."""
    async with _logging_to_task_run(attempt):
        await attempt.create()
    return _state_of(attempt)


@task(name="await_plan", task_run_name="await_plan {attempt.label}", **_OPTIONS)
async def await_plan(attempt: Attempt) -> State[Any] | None:
    """Follow the plan until it can be judged."""
    async with _logging_to_task_run(attempt):
        await attempt.await_plan()
    return _state_of(attempt)


@task(name="confirm", task_run_name="confirm {attempt.label}", **_OPTIONS)
async def confirm(attempt: Attempt) -> State[Any] | None:
    """Get the plan approved, take a slot and start its apply."""
    async with _logging_to_task_run(attempt):
        await attempt.confirm()
    return _state_of(attempt)


@task(name="await_apply", task_run_name="await_apply {attempt.label}", **_OPTIONS)
async def await_apply(attempt: Attempt) -> State[Any] | None:
    """Follow the apply to its end."""
    async with _logging_to_task_run(attempt):
        await attempt.await_apply()
    return _state_of(attempt)


async def run_task(step: StepTask, attempt: Attempt) -> None:
    """Raises only what kept the step from finishing: a workspace's failure is in `attempt.result`."""
    state = await cast(Awaitable[State[Any]], step(attempt, return_state=True))
    if attempt.result is None and not state.is_completed():
        await state.aresult()


@asynccontextmanager
async def _logging_to_task_run(attempt: Attempt) -> AsyncIterator[None]:
    name, redact = attempt.recorder.row.name, attempt.recorder.redactor
    note_task_run(name)
    async with prefect_log(name) as log:
        with attempt.recorder.forwarding_to(log):
            try:
                yield
            except TransientError as error:
                raise TransientError(redact(str(error))) from None
    if (result := attempt.result) is None:
        return
    if not attempt.may_be_repeated:
        send_end_of_log(name)
    if isinstance(result, Finished) and result.outcome.is_failure:
        async with prefect_log(name) as log:  # after the end of a capped log
            log([LogLine(f"{result.outcome.capitalize()}: {redact(result.reason)}", logging.ERROR)])


def _state_of(attempt: Attempt) -> State[Any] | None:
    if (result := attempt.result) is None:
        return None
    reason = attempt.recorder.redactor(result.reason)
    if isinstance(result, PlanAgain):
        # Only a workspace that goes back to the scheduler is sure to get another plan.
        return Completed(name="Postponed", message=reason) if result.after_others else Failed(message=reason)
    if result.outcome.is_success:
        return Completed(message=reason) if reason else None
    if result.outcome in (Outcome.CANCELLED, Outcome.SKIPPED):
        return Cancelled(message=reason)
    return Failed(name=result.outcome.capitalize(), message=reason)
