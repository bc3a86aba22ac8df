"""The flow that workers run. Its parameters only point at a job, so they cannot ask for anything."""

import asyncio
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from prefect import Flow, flow, get_run_logger
from prefect.client.schemas.objects import FlowRun, State
from prefect.states import Cancelled, Completed, Failed

from flows.runtime.blocks import engine_and_secrets
from planwave.errors import BadInput
from planwave.local.job import WorkerJob
from planwave.local.main import Assignment, Exit
from planwave.model.backend import StopLevel
from planwave.workspace import spec_of

_PAUSE = 0.1


def _pass_cancel_on(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    """The runner is out of reach of Prefect's signals."""
    with suppress(BadInput, OSError):
        WorkerJob.named(_shared_home(), **flow_run.parameters).request_stop(StopLevel.INTERRUPT)


@flow(name="planwave-errand", persist_result=False, retries=0, on_cancellation=[_pass_cancel_on])
async def run_job(rollout: str, workspace: str, run: str, name: str) -> State[Any]:
    """One step of one workspace, for a rollout with `--work-pool`. Started by hand, it does nothing."""
    try:
        home = _shared_home()
        job = WorkerJob.named(home, rollout, workspace, run, name)
        if not job.folder.is_dir():
            raise BadInput(
                f"Worker {_worker_name()} finds no such job in {home}. Either rollout {rollout} is past it, or the "
                "worker's PLANWAVE_HOME is not the rollout's: share that folder, at the same path."
            )
        request = job.read_request()
        if not (module := spec_of(request.workspace).path).is_dir():
            raise BadInput(
                f"Worker {_worker_name()} has no folder {module}. Share the fleet with it, at the same path."
            )
        engine, secret_env = await engine_and_secrets(request.engine)
    except (BadInput, OSError) as error:
        return Failed(message=str(error))
    get_run_logger().info("The engine's log goes to the rollout: `planwave logs %s --rollout %s`.", workspace, rollout)
    assignment = Assignment(home=home, job=job, worker=_worker_name(), engine=engine, secret_env=secret_env)
    match status := await _run_job_process(assignment):
        case Exit.DONE:
            return Completed()
        case Exit.FAILED:
            return Failed(message=f"The step failed. Rollout {rollout} has the reason.")
        case Exit.STOPPED:
            return Cancelled(message="The step was stopped.")
        case Exit.NOT_WANTED:
            return Cancelled(message="Nothing was done: no rollout is waiting for this job.")
    return Failed(message=f"The runner on {assignment.worker} ended with status {status}.")


async def _run_job_process(assignment: Assignment) -> int:
    # No pipe leads out of it, or it would die with this process. Not asyncio's subprocess, for the same reason.
    complaints = os.open(assignment.job.folder / "runner.err", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    runner = subprocess.Popen(
        [sys.executable, "-P", "-m", "planwave.local.main"],
        cwd=assignment.home,
        stdin=subprocess.PIPE,
        stdout=complaints,
        stderr=complaints,
        start_new_session=True,
    )
    os.close(complaints)
    assert runner.stdin
    with runner.stdin:
        runner.stdin.write(assignment.model_dump_json().encode())
    while (status := runner.poll()) is None:
        await asyncio.sleep(_PAUSE)
    return status


def _shared_home() -> Path:
    if home := os.environ.get("PLANWAVE_HOME"):
        return Path(home).expanduser().absolute()
    raise BadInput(f"Worker {_worker_name()} has no PLANWAVE_HOME. Start it with the folder of the rollout's records.")


def _worker_name() -> str:
    return os.environ.get("PREFECT__WORKER_NAME") or socket.gethostname()
