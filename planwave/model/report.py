"""The report: one shape for every rollout, in flight or finished."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from planwave.model.setting_changes import SettingChange, SettingResult
from planwave.model.waiting_runs import WaitingRun
from planwave.plan import Change, Counts, Detail
from planwave.plan.foresight import Preview
from planwave.vocabulary import Frozen, Operation, Outcome, Phase, UnresolvedKind


class Status(StrEnum):
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    CRASHED = "crashed"


class Dependency(Frozen):
    name: str
    origin: str


class UnresolvedReference(Frozen):
    what: str
    why: str
    kind: UnresolvedKind


class Span(Frozen):
    """A stretch of time in one phase. The last has no end while the workspace is in it."""

    phase: Phase
    start: datetime
    end: datetime | None = None


class ApprovalKind(StrEnum):
    AUTO = "auto"  # --auto-approve
    REVIEW = "review"  # --approve-from
    PERSON = "person"  # at the prompt or in Prefect's UI
    SHAPE = "shape"  # a person approved its shape for the rest of the rollout
    SERVICE = "service"  # confirmed in HCP Terraform
    DECLINED = "declined"


class RunSummary(Frozen):
    """What a workspace's part in a rollout came to."""

    at: datetime | None = None
    attempts: int = 0
    outcome: Outcome | None = None
    reason: str | None = None
    commit: str | None = None
    dirty: bool | None = None
    approval: ApprovalKind | None = None
    bypass: str | None = None  # the reason given to --bypass
    changes: Counts = Field(default_factory=Counts)


class CheckResult(BaseModel):
    model_config = ConfigDict(defer_build=True)

    wave: int
    workspaces: list[str]
    started_at: datetime
    finished_at: datetime | None = None
    passed: bool = False
    reason: str | None = None
    output: list[str] = Field(default_factory=list)  # its last lines


class PolicyResult(Frozen):
    name: str
    result: Literal["passed", "warned", "denied"]
    message: str | None = None  # the policy's words, masked; None if it passed and printed nothing


class Row(BaseModel):
    model_config = ConfigDict(defer_build=True)

    name: str
    backend: str  # `tofu` or `hcp`
    state: str | None = None  # where its state lives, without secrets; null in a report of 0.1.0
    wave: int = 1  # counted from 1
    phase: Phase = Phase.WAITING
    outcome: Outcome | None = None  # null until it has ended; `reason` says why
    reason: str | None = None
    warning: str | None = None  # what a person must know whatever the outcome
    is_finished: bool = False
    needs_attention: bool = False  # it has gone silent, or a lock or a policy is in its way
    waiting_for: str | None = None
    attempts: int = 0  # its runs so far, retries included
    run_id: str | None = None
    url: str | None = None
    changes: Counts = Field(default_factory=Counts)  # a count that is not known is null
    shape: str | None = None  # equal for plans with the same actions on the same addresses and attribute names
    digest: str | None = None  # a hash of the plan's actions and values; null unless the whole plan could be read
    binding: dict[str, str] | None = None  # versions and hashes of what else a review covers
    awaits: tuple[str, ...] = ()  # as WORKSPACE.OUTPUT, what a deferred one waits for; `*` is any output
    is_preview: bool = False  # its plan was made with `awaits` unknown, and is never applied
    preview: Preview | None = None  # what `--approve-from` compares the real plan with
    policies: tuple[PolicyResult, ...] = ()
    settings: tuple[SettingChange, ...] = ()  # what `--set-var` and `--set-terraform-version` change
    version_changes: tuple[str, ...] = ()  # providers and remote modules that differ from the last recorded apply
    awaits_review: bool = False  # held by the guard or for want of a review, so this report can approve its plan
    plan_detail: Detail | None = None  # how much of the plan could be read
    resources: tuple[Change, ...] = ()  # the planned changes, without values; an output is `output.NAME`
    drift: tuple[Change, ...] = ()  # what changed outside the configuration
    outputs: dict[str, JsonValue] = Field(default_factory=dict)  # a sensitive one reads "(sensitive)"
    timings: dict[str, float] = Field(default_factory=dict)  # the time in each step
    resource_times: dict[str, float] = Field(default_factory=dict)  # the time to apply each address
    timeline: list[Span] = Field(default_factory=list)
    log_bytes: int = 0
    last_output_at: datetime | None = None  # when the log last grew, which tells a slow apply from a hung one
    depends_on: tuple[Dependency, ...] = ()
    unresolved: tuple[UnresolvedReference, ...] = ()  # what may hide further dependencies
    tags: tuple[str, ...] = ()
    end_with: str | None = None  # the command that ends a run which planwave could not end
    commit: str | None = None  # of its code; null outside a repository
    dirty: bool | None = None  # its code differed from the commit
    started_by: str | None = None
    approval: ApprovalKind | None = None
    bypass: str | None = None  # the reason given to `--bypass`
    waiting_run: WaitingRun | None = None  # the run that `--adopt-waiting` found
    earlier: tuple[RunSummary, ...] = ()  # how it had ended each time that it was run again, oldest first

    @property
    def keeps_a_new_setting(self) -> bool:
        return any(each.result is SettingResult.KEPT for each in self.settings)

    def summary(self) -> RunSummary | None:
        """None if nothing has happened since the last of `earlier`."""
        last = self.earlier[-1] if self.earlier else RunSummary()
        is_notable = self.outcome is not None and (self.outcome.is_failure or self.outcome is Outcome.APPLIED)
        if self.attempts == last.attempts and not is_notable:
            return None
        at = next((span.end or span.start for span in reversed(self.timeline)), None)
        return RunSummary(at=at, **{name: getattr(self, name) for name in RunSummary.model_fields if name != "at"})


class RollbackResult(Frozen):
    """What `on_failure: rollback` came to. That is a rollout with a report of its own."""

    rollout_id: str
    status: Status
    workspaces: dict[str, Outcome | None]


class Report(BaseModel):
    model_config = ConfigDict(defer_build=True)

    format: Literal[1] = 1
    rollout_id: str  # what `status`, `resume`, `cancel` and `rollback` take
    operation: Operation
    status: Status
    reason: str | None = None  # why it stopped early
    started_at: datetime | None = None
    finished_at: datetime | None = None
    flow_run_url: str | None = None
    fleet: str | None = None  # the file or folder
    started_by: str | None = None
    checks: list[CheckResult] = Field(default_factory=list)  # each run of the check between waves
    warnings: tuple[str, ...] = ()  # about the selection
    rollback_of: str | None = None  # in a rollback, the rollout that it undoes
    rollback: RollbackResult | None = None  # what `on_failure: rollback` came to
    workspaces: list[Row]  # a row for each selected workspace

    @property
    def latest_checks(self) -> list[CheckResult]:
        """A resumed rollout runs a wave's check again, and only the last time counts."""
        return list({check.wave: check for check in self.checks}.values())
