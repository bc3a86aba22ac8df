"""Carries out one job: `python -m planwave.local.main`, with an `Assignment` on standard input.

It has a session of its own and needs no Prefect, so it outlives the worker. For as long as the engine runs, something
on its machine relays its log and can interrupt it.
"""

import asyncio
import logging
import os
import sys
import traceback
from contextlib import suppress
from enum import IntEnum
from pathlib import Path

from pydantic import Field

from planwave.environment.variables import PROVIDER_CACHE
from planwave.errors import PlanwaveError, RunEnded
from planwave.local.backend import LocalBackend
from planwave.local.events import RelayedRun
from planwave.local.job import JobFailure, JobKind, JobRequest, JobResult, WorkerJob
from planwave.model.backend import Run
from planwave.plan.states import PlanFailed
from planwave.secrets.redaction import mark_secrets
from planwave.specs.backend_settings import EngineSettings
from planwave.system.locks import locked
from planwave.tofu.settings.shell_values import refuse_other_values
from planwave.vocabulary import Frozen, Operation, Outcome, Outputs

_PAUSE = 0.1


class Assignment(Frozen):
    home: Path
    job: WorkerJob
    worker: str
    engine: EngineSettings
    secret_env: dict[str, str] = Field(repr=False)


class Exit(IntEnum):
    DONE = 0
    FAILED = 10
    STOPPED = 11
    NOT_WANTED = 12


async def run_job_here(assignment: Assignment) -> Exit:
    job = assignment.job
    async with locked(job.working_lock):
        if job.is_taken or not job.is_wanted:
            return Exit.NOT_WANTED
        request = job.read_request()
        job.take(assignment.worker)
        run = RelayedRun(job, request)
        backend = LocalBackend(assignment.home, assignment.engine, request.overrides, assignment.secret_env)
        run.say(f"The {request.kind} step runs on worker {assignment.worker}.")
        work = asyncio.create_task(_result(request, backend, run))
        await _poll_stops(job, work, backend, run, may_cancel=request.kind is not JobKind.APPLY)
        stopped = JobFailure(reason=f"The {request.kind} step was stopped.", outcome=Outcome.CANCELLED)
        result = JobResult(failure=stopped) if work.cancelled() else work.result()
        job.write_result(result)
    if result.failure is None:
        return Exit.DONE
    return Exit.STOPPED if result.failure.outcome is Outcome.CANCELLED else Exit.FAILED


async def _poll_stops(
    job: WorkerJob, work: asyncio.Task[JobResult], backend: LocalBackend, run: Run, *, may_cancel: bool
) -> None:
    """Returns once the work is over, and with it whatever it started. An apply is always followed to its end."""
    is_going = True
    while not work.done() or (work.cancelled() and is_going):
        if stop_level := job.stop_level:
            if may_cancel and not work.cancelling():
                work.cancel()
            with suppress(PlanwaveError):
                is_going = (await backend.stop_here(run, stop_level)).is_going
        await (asyncio.sleep(_PAUSE) if work.done() else asyncio.wait([work], timeout=_PAUSE))


async def _result(request: JobRequest, backend: LocalBackend, run: Run) -> JobResult:
    try:
        refuse_other_values(request.shell)
        return await _perform(request.kind, backend, run)
    except RunEnded as ending:
        reason, reads = run.redactor(ending.reason), ending.reads if isinstance(ending, PlanFailed) else None
        failure = JobFailure(reason=reason, outcome=ending.outcome, retryable=ending.retryable, reads=reads)
    except (PlanwaveError, OSError) as error:
        failure = JobFailure(reason=run.redactor(f"On the worker: {error}"))
    except Exception as error:
        run.say("".join(traceback.format_exception(error)), logging.ERROR)
        failure = JobFailure(reason=run.redactor(f"planwave hit an unexpected {type(error).__name__} on the worker."))
    return JobResult(failure=failure)


async def _perform(kind: JobKind, backend: LocalBackend, run: Run) -> JobResult:
    match kind:
        case JobKind.PLAN:
            await backend.create(run)
            plan = await backend.await_plan(run)
            return JobResult(plan=plan, outputs=None if plan.has_changes else await _outputs_if_readable(backend, run))
        case JobKind.APPLY:
            await backend.confirm(run)
            await backend.await_apply(run)
            return JobResult(outputs=await _outputs_if_readable(backend, run))
        case JobKind.OUTPUTS:
            return JobResult(outputs=await _outputs(backend, run))
        case JobKind.IS_EMPTY:
            return JobResult(is_empty=await backend.is_empty(run))


async def _outputs_if_readable(backend: LocalBackend, run: Run) -> Outputs | None:
    """The rollout asks for them next, and another flow run would cost seconds."""
    if run.request.operation is not Operation.DESTROY:
        with suppress(PlanwaveError, OSError):
            return await _outputs(backend, run)
    return None


async def _outputs(backend: LocalBackend, run: Run) -> Outputs:
    return mark_secrets(await backend.outputs(run, reveal=True), run.redactor)


def main() -> Exit:
    assignment = Assignment.model_validate_json(sys.stdin.buffer.read())
    # The apply may land on another worker, which must find the providers that init linked to.
    os.environ.setdefault(PROVIDER_CACHE, str(assignment.home / "providers"))
    return asyncio.run(run_job_here(assignment))


if __name__ == "__main__":
    sys.exit(main())
