"""One piece of work for a worker, as a folder that both sides can see.

    order.json   what to do; only the rollout writes it, so Prefect's parameters cannot ask for anything
    wanted       flocked by the rollout while it waits for a worker: without that, the request is void
    working      flocked by the runner
    taken        the worker's name; a job is run at most once
    events       the runner's log lines and phases
    stop-N       asks the runner to stop, with that `StopLevel`
    answer.json  how it ended

The runner locks `working` and then looks at `wanted`; the rollout lets go of `wanted` and then looks at `working`. So
a job never starts behind the back of somebody who has seen it idle.
"""

import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Self

from planwave.errors import BadInput, RunEnded
from planwave.fleet_file.home import Home
from planwave.model.backend import Request, StopLevel
from planwave.options import Overrides
from planwave.plan import Plan
from planwave.plan.states import PlanFailed, StateReads
from planwave.record.rollouts import Journal, is_rollout_id
from planwave.specs.backend_settings import EngineSettings
from planwave.system.files import write_private
from planwave.system.locks import is_held
from planwave.tofu.running.run_dir import JOBS_FOLDER
from planwave.vocabulary import Frozen, Outcome, Outputs
from planwave.workspace import Workspace

_PLAIN_NAME = re.compile(r"[a-z0-9_]+(-[a-z0-9]+)?")


class JobKind(StrEnum):
    PLAN = "plan"
    APPLY = "apply"
    OUTPUTS = "outputs"
    IS_EMPTY = "is_empty"


class JobRequest(Frozen):
    kind: JobKind
    workspace: Workspace
    request: Request
    engine: EngineSettings
    overrides: Overrides
    shell: dict[str, str] = {}  # see `shell_values`


class JobFailure(Frozen):
    reason: str
    outcome: Outcome = Outcome.FAILED
    retryable: bool = False
    reads: StateReads | None = None

    def as_error(self) -> RunEnded:
        if self.reads:
            return PlanFailed(self.reason, self.reads, retryable=self.retryable)
        return RunEnded(self.reason, outcome=self.outcome, retryable=self.retryable)


class JobResult(Frozen):
    failure: JobFailure | None = None
    plan: Plan | None = None
    outputs: Outputs | None = None
    is_empty: bool | None = None


@dataclass(frozen=True)
class WorkerJob:
    run_folder: Path
    name: str

    @classmethod
    def all_in(cls, run_folder: Path) -> list[Self]:
        """Those that a worker has begun, oldest first."""
        locks = sorted((run_folder / JOBS_FOLDER).glob("*/working"), key=lambda path: path.stat().st_mtime)
        return [cls(run_folder, lock.parent.name) for lock in locks]

    @classmethod
    def named(cls, home: Path, rollout: str, workspace: str, run: str, name: str) -> Self:
        """From a flow run's parameters, which anybody may have typed. It is always beneath `home`."""
        if not (is_rollout_id(rollout) and _PLAIN_NAME.fullmatch(run) and _PLAIN_NAME.fullmatch(name)):
            raise BadInput("These parameters name no job. Only a rollout with --work-pool starts this deployment.")
        return cls(Journal(Home(home), rollout).files(workspace).folder / run, name)

    @property
    def folder(self) -> Path:
        return self.run_folder / JOBS_FOLDER / self.name

    @property
    def request_file(self) -> Path:
        return self.folder / "order.json"

    @property
    def wanted_lock(self) -> Path:
        return self.folder / "wanted"

    @property
    def working_lock(self) -> Path:
        return self.folder / "working"

    @property
    def events_file(self) -> Path:
        return self.folder / "events"

    @property
    def is_wanted(self) -> bool:
        return is_held(self.wanted_lock)

    @property
    def is_taken(self) -> bool:
        return (self.folder / "taken").exists()

    @property
    def is_being_run(self) -> bool:
        return is_held(self.working_lock) and not (self.folder / "answer.json").exists()

    @property
    def worker(self) -> str:
        return (self.folder / "taken").read_text()

    @property
    def stop_level(self) -> StopLevel:
        asked = (StopLevel(int(path.name.removeprefix("stop-"))) for path in self.folder.glob("stop-*"))
        return max(asked, default=StopLevel.LOOK)

    def request_stop(self, stop_level: StopLevel) -> None:
        (self.folder / f"stop-{stop_level.value}").touch(0o600)

    def take(self, worker: str) -> None:
        write_private(self.folder / "taken", worker.encode(), durable=True)

    def write_request(self, request: JobRequest) -> None:
        write_private(self.request_file, request.model_dump_json().encode())

    def read_request(self) -> JobRequest:
        try:
            return JobRequest.model_validate_json(self.request_file.read_bytes())
        except ValueError:  # Its message would quote the request's secrets.
            raise BadInput("The worker cannot read its request. Give it the same planwave as the rollout.") from None

    def write_result(self, result: JobResult) -> None:
        write_private(self.folder / "answer.json", result.model_dump_json().encode(), durable=True)

    def read_result(self) -> JobResult | None:
        try:
            return JobResult.model_validate_json((self.folder / "answer.json").read_bytes())
        except FileNotFoundError:
            return None


def remove_finished_jobs(run_folder: Path) -> None:
    if (run_folder / JOBS_FOLDER).exists() and not any(job.is_being_run for job in WorkerJob.all_in(run_folder)):
        shutil.rmtree(run_folder / JOBS_FOLDER, ignore_errors=True)
        with suppress(OSError):
            run_folder.rmdir()  # if it was made for the job alone
