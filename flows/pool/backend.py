"""The backend that has a work pool's workers run the engine."""

import asyncio
import os
import time
from collections.abc import Sequence
from pathlib import Path
from uuid import UUID

from flows.pool.work_pool import API_FAULTS, WorkPool, describe_fault
from planwave.errors import RunEnded, TransientError
from planwave.local.backend import LocalBackend
from planwave.local.in_folders import InFolders
from planwave.local.job import JobKind, JobRequest, JobResult, WorkerJob
from planwave.model.backend import ApplyStatus, Run, StopLevel
from planwave.options import Options, Overrides
from planwave.plan import Plan
from planwave.specs.backend_settings import EngineSettings
from planwave.system.concurrency import meanwhile
from planwave.system.locks import locked
from planwave.tofu.running.run_dir import RunDirectory
from planwave.tofu.settings.shell_values import shell_values
from planwave.vocabulary import Outcome, Outputs, Phase
from planwave.workspace import Workspace, spec_of

_PAUSE, _PREFECT_PAUSE = 0.1, 2.0
# A worker that dies just after claiming a flow run leaves it Pending for ever.
_START_LIMIT = 300.0


class PoolBackend(InFolders):
    """Never runs the engine here, so it needs neither the engine nor its credentials."""

    def __init__(self, home: Path, engine: EngineSettings, overrides: Overrides, pool: WorkPool) -> None:
        self._home, self._engine, self._overrides, self._pool = home.absolute(), engine, overrides, pool
        self._queued: dict[WorkerJob, UUID] = {}
        self._local = local = LocalBackend(home, engine, overrides)
        # These only read files, which the workers share.
        self.sources, self.plan_json, self.unfinished_runs = local.sources, local.plan_json, local.unfinished_runs

    def describe(self) -> str:
        return f"Engine: that of the workers in work pool {self._pool.name!r}"

    async def preflight(self, workspaces: Sequence[Workspace], options: Options) -> list[str]:
        problems = await self._local.preflight(workspaces, options, is_here=False)
        if any(workspace.folder for workspace in workspaces) and (problem := await self._pool.problem()):
            problems.append(problem)
        return problems

    async def create(self, run: Run) -> None:
        job = WorkerJob(run.directory, JobKind.PLAN.value)
        await self._submit(job, JobKind.PLAN, run)
        if not await self._follow(job, run, until=Phase.PLANNING):
            self._result(job, run)

    async def await_plan(self, run: Run) -> Plan:
        job = WorkerJob(run.directory, JobKind.PLAN.value)
        await self._follow(job, run)
        plan = self._result(job, run).plan
        assert plan is not None
        _run_dir(run).refuse_if_discarded()
        return plan

    async def confirm(self, run: Run) -> None:
        await self._submit(WorkerJob(run.directory, JobKind.APPLY.value), JobKind.APPLY, run)
        run.report(Phase.APPLYING)

    async def await_apply(self, run: Run) -> None:
        job = WorkerJob(run.directory, JobKind.APPLY.value)
        await self._follow(job, run)
        if job.read_result() is None and _run_dir(run).has("apply"):
            await self._follow_orphaned_apply(run)
        else:
            self._result(job, run)

    async def stop(self, run: Run, stop_level: StopLevel) -> ApplyStatus:
        apply_status = await self._local.stop(run, stop_level)
        if stop_level >= StopLevel.DISCARD:
            await self._withdraw(run)
        return apply_status

    async def close(self, run: Run) -> None:
        await self._local.close(run)
        await self._withdraw(run)

    async def outputs(self, run: Run, *, reveal: bool) -> Outputs:
        last = WorkerJob(run.directory, JobKind.APPLY if _run_dir(run).has("apply") else JobKind.PLAN).read_result()
        outputs = last.outputs if last else None
        if outputs is None or run.request.is_reattached:
            outputs = (await self._ask(JobKind.OUTPUTS, run)).outputs or {}
        run.redactor.add([output.value for output in outputs.values() if output.sensitive])
        return outputs

    async def is_empty(self, run: Run) -> bool:
        return bool((await self._ask(JobKind.IS_EMPTY, run)).is_empty)

    async def conditions(self, run: Run) -> None:
        """Not known, as the credentials are the workers'."""

    async def _ask(self, kind: JobKind, run: Run) -> JobResult:
        job = WorkerJob(run.directory, f"{kind}-{os.urandom(4).hex()}")
        await self._submit(job, kind, run)
        await self._follow(job, run)
        return self._result(job, run)

    async def _submit(self, job: WorkerJob, kind: JobKind, run: Run) -> None:
        """Returns once a worker has taken the job. A second flow run for it does no harm."""
        if job.is_taken:
            return
        async with locked(job.wanted_lock):
            job.write_request(
                JobRequest(
                    kind=kind,
                    workspace=run.workspace,
                    request=run.request,
                    engine=self._engine,
                    overrides=self._overrides,
                    shell=await shell_values(spec_of(run.workspace)) if kind is JobKind.PLAN else {},
                )
            )
            await self._report_wait(kind, run)
            try:
                self._queued[job] = await self._pool.submit(job, run)
            except API_FAULTS as error:
                fault = describe_fault(error)
                raise TransientError(
                    f"Prefect did not accept a run for work pool {self._pool.name!r}: {fault}"
                ) from None
            # Side by side, so that a slow API cannot hide a worker that has begun.
            async with meanwhile(self._watch_queue(self._queued[job], kind, run)) as watching:
                while not (job.is_taken or watching.done()):
                    await asyncio.wait([watching], timeout=_PAUSE)
                if not job.is_taken:
                    raise RunEnded(watching.result(), retryable=True)
        del self._queued[job]

    async def _watch_queue(self, flow_run_id: UUID, kind: JobKind, run: Run) -> str:
        """Returns only when no worker is going to begin, with the reason."""
        failed = f"Work pool {self._pool.name!r} did not start the {kind} step"
        last_seen_queued = time.monotonic()
        while True:
            await asyncio.sleep(_PREFECT_PAUSE)
            state = await self._pool.state_of(flow_run_id)
            if state is None or state.is_scheduled():
                last_seen_queued = time.monotonic()
            elif state.is_cancelled() or state.is_cancelling():
                raise RunEnded(f"{failed}: its flow run was cancelled.", outcome=Outcome.CANCELLED)
            elif state.is_final():
                return f"{failed}. {state.name}: {state.message}"
            elif time.monotonic() - last_seen_queued > _START_LIMIT:
                return f"{failed}: a worker claimed flow run {flow_run_id}, which is still {state.name}."
            await self._report_wait(kind, run)

    async def _report_wait(self, kind: JobKind, run: Run) -> None:
        problem = await self._pool.problem()
        if kind in (JobKind.PLAN, JobKind.APPLY):
            waiting_for = f"a worker. {problem}" if problem else f"a worker in work pool {self._pool.name!r}"
            run.report(Phase.QUEUED, waiting_for=waiting_for, needs_attention=bool(problem))
        elif problem:  # Reading a state has no row in which to show a wait.
            raise RunEnded(problem, retryable=True)

    async def _follow(self, job: WorkerJob, run: Run, until: Phase | None = None) -> bool:
        """Returns whether the job is still being run."""
        replay = self._local.replay(job, run)
        while True:
            is_being_run = job.is_being_run
            replay.catch_up()
            if replay.phase:
                run.report(replay.phase)
            if not is_being_run or (until and replay.phase is until):
                return is_being_run
            await asyncio.sleep(_PAUSE)

    def _result(self, job: WorkerJob, run: Run) -> JobResult:
        _run_dir(run)
        if (result := job.read_result()) is None:
            raise RunEnded(f"Worker {job.worker} went away during the {job.name} step.", retryable=True)
        if result.failure:
            raise result.failure.as_error()
        return result

    async def _follow_orphaned_apply(self, run: Run) -> None:
        """The runner is gone, perhaps with its machine. The engine's own files say what became of the apply."""
        while (apply_status := await self.stop(run, StopLevel.LOOK)) is ApplyStatus.APPLYING:
            await asyncio.sleep(_PAUSE)
        lost = "The worker went away during the apply"
        match apply_status:
            case ApplyStatus.APPLIED:
                return
            case ApplyStatus.UNKNOWN:
                advice = "Compare the state with what exists, then run `planwave release`."
                raise RunEnded(f"{lost}, whose end was never seen. {advice}", outcome=Outcome.UNKNOWN)
            case ApplyStatus.STATE_UNSAVED:
                raise RunEnded(f"{lost}, which could not save its state. Push the errored.tfstate beside the module.")
        raise RunEnded(f"{lost}, which did not succeed: see its log.")

    async def _withdraw(self, run: Run) -> None:
        for job in [job for job in self._queued if job.run_folder == run.directory]:
            await self._pool.withdraw(self._queued.pop(job))


def _run_dir(run: Run) -> RunDirectory:
    """Opening it also teaches the run's redactor the secrets that the runner has written down."""
    return RunDirectory(run.directory, run.redactor)
