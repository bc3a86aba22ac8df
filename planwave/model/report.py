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
    backend: str
    state: str | None = None  # where its state lives, without secrets; None in a report of an earlier release
    wave: int = 1
    phase: Phase = Phase.WAITING
    outcome: Outcome | None = None
    reason: str | None = None
    warning: str | None = None  # what a person must know whatever the outcome
    is_finished: bool = False
    needs_attention: bool = False
    waiting_for: str | None = None
    attempts: int = 0
    run_id: str | None = None
    url: str | None = None
    changes: Counts = Field(default_factory=Counts)
    shape: str | None = None
    digest: str | None = None
    binding: dict[str, str] | None = None  # see `model.binding`; None in a report of an earlier release
    awaits: tuple[str, ...] = ()  # as WORKSPACE.OUTPUT, what a deferred one waits for; `*` is any output
    is_preview: bool = False  # its plan was made with those not known, and is never applied
    preview: Preview | None = None  # what `--approve-from` compares the real plan with
    policies: tuple[PolicyResult, ...] = ()
    settings: tuple[SettingChange, ...] = ()  # of --set-var and --set-terraform-version
    version_changes: tuple[str, ...] = ()  # of providers and remote modules, since the last recorded apply
    awaits_review: bool = False  # held by the guard or for want of a review, so this report can approve its plan
    plan_detail: Detail | None = None
    resources: tuple[Change, ...] = ()
    drift: tuple[Change, ...] = ()
    outputs: dict[str, JsonValue] = Field(default_factory=dict)
    timings: dict[str, float] = Field(default_factory=dict)
    resource_times: dict[str, float] = Field(default_factory=dict)
    timeline: list[Span] = Field(default_factory=list)
    log_bytes: int = 0
    last_output_at: datetime | None = None
    depends_on: tuple[Dependency, ...] = ()
    unresolved: tuple[UnresolvedReference, ...] = ()  # what may hide further dependencies
    tags: tuple[str, ...] = ()
    end_with: str | None = None  # the command that ends a run which we could not
    commit: str | None = None
    dirty: bool | None = None  # the working tree differed from the commit
    started_by: str | None = None
    approval: ApprovalKind | None = None
    bypass: str | None = None
    waiting_run: WaitingRun | None = None  # with --adopt-waiting
    earlier: tuple[RunSummary, ...] = ()  # what `resume` found and ran again, oldest first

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
    rollout_id: str
    operation: Operation
    status: Status
    reason: str | None = None  # why it stopped early
    started_at: datetime | None = None
    finished_at: datetime | None = None
    flow_run_url: str | None = None
    fleet: str | None = None  # the file or folder
    started_by: str | None = None
    checks: list[CheckResult] = Field(default_factory=list)
    warnings: tuple[str, ...] = ()  # about the selection
    rollback_of: str | None = None  # in a rollback, the rollout that it undoes
    rollback: RollbackResult | None = None
    workspaces: list[Row]

    @property
    def latest_checks(self) -> list[CheckResult]:
        """A resumed rollout runs a wave's check again, and only the last time counts."""
        return list({check.wave: check for check in self.checks}.values())
