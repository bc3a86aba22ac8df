"""The records that make up the simulated organization."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from planwave.simulator import tarballs
from planwave.simulator.script import Change, Output, Script, StageName, Verdict
from planwave.simulator.variables import SimulatedVariable

FINAL = frozenset(
    {"applied", "planned_and_finished", "policy_soft_failed", "errored", "discarded", "canceled", "force_canceled"}
)
Access = Literal["none", "read", "plan", "write", "admin"]
_ACCESS_ORDER = ("none", "read", "plan", "write", "admin")
# A run's life: each step yields the seconds to sleep, or None to wait until it is woken.
Steps = Generator[float | None, None, None]


class Refused(Exception):
    """The service says no, with this HTTP status."""

    def __init__(self, status: int, detail: str = "") -> None:
        super().__init__(detail or str(status))
        self.status = status
        self.detail = detail


@dataclass(frozen=True, slots=True)
class Actor:
    name: str
    kind: Literal["user", "team", "organization"] = "user"
    access: Access = "admin"
    can_override: bool = True

    @property
    def id(self) -> str:
        return f"user-{self.name}"


@dataclass(slots=True)
class Project:
    id: str
    name: str
    tags: dict[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class Configuration:
    id: str
    workspace: SimulatedWorkspace = field(repr=False)
    status: str
    speculative: bool = False
    auto_queue_runs: bool = False
    uploader: Actor | None = None
    commit: str | None = None  # that the uploader pushed to version control
    provisional: bool = False
    created: float = 0.0
    archive: bytes | None = field(default=None, repr=False)  # None until something is uploaded

    @property
    def files(self) -> dict[str, str]:
        """Each file's text, and "-> TARGET" for a link."""
        return tarballs.unpack(self.archive or b"")


@dataclass(slots=True)
class Diff:
    """What one plan found."""

    changes: list[Change] = field(default_factory=list)
    drift: list[Change] = field(default_factory=list)
    outputs_before: dict[str, Output] = field(default_factory=dict)
    outputs_after: dict[str, Output] = field(default_factory=dict)
    has_changes: bool = False

    def count(self, *actions: str) -> int:
        return sum(change.action in actions for change in self.changes)

    @property
    def counts(self) -> tuple[int, int, int, int]:
        """Added, changed, destroyed and imported."""
        added, destroyed = self.count("create", "replace"), self.count("delete", "replace")
        return added, self.count("update"), destroyed, self.count("import")


@dataclass(slots=True)
class PlanOrApply:
    """A run's plan or apply."""

    kind: Literal["plan", "apply"]
    status: str = "pending"
    started: float | None = None
    ended: float | None = None
    seconds: float = 0.0
    log: list[bytes] | None = field(default=None, repr=False)


@dataclass(slots=True)
class TaskStage:
    name: StageName
    task: Verdict | None
    opa: Verdict | None
    status: str = "pending"


@dataclass(eq=False, slots=True)
class SimulatedWorkspace:
    id: str
    name: str
    project: Project
    scripts: Sequence[Script]
    created: float
    tags: tuple[str, ...] = ()
    bindings: dict[str, str] = field(default_factory=dict)
    execution_mode: str = "remote"
    auto_apply: bool = False
    auto_apply_run_trigger: bool = False
    allow_destroy_plan: bool = True
    structured_logs: bool = True
    terraform_version: str = "latest"
    variables: dict[str, SimulatedVariable] = field(default_factory=dict, repr=False)  # by id
    # Caps what any token may do here.
    access: Access = "admin"
    working_directory: str = ""
    repository: str | None = None
    # What a run gets if it names none.
    configuration: Configuration | None = field(default=None, repr=False)
    upstream: list[SimulatedWorkspace] = field(default_factory=list, repr=False)
    downstream: list[SimulatedWorkspace] = field(default_factory=list, repr=False)

    runs: list[SimulatedRun] = field(default_factory=list, repr=False)
    waiting: deque[SimulatedRun] = field(default_factory=deque, repr=False)
    current_run: SimulatedRun | None = field(default=None, repr=False)
    locked_by: SimulatedRun | Actor | None = field(default=None, repr=False)
    lock_reason: str | None = None
    holds: set[str] = field(default_factory=set)
    plans: int = 0
    # Applies that started, whatever became of them.
    applies: int = 0

    resources: dict[str, Change] = field(default_factory=dict, repr=False)
    # Each scripted change that has been applied, with the variables of the run that did so.
    settled: dict[str, tuple[Change, dict[str, str]]] = field(default_factory=dict, repr=False)
    settled_drift: list[Change] = field(default_factory=list, repr=False)
    outputs: dict[str, Output] = field(default_factory=dict, repr=False)
    state_written: float | None = None
    uploaded_state: bytes | None = field(default=None, repr=False)  # by an engine that executes locally

    @property
    def effective_bindings(self) -> dict[str, str]:
        return self.project.tags | self.bindings

    def allows(self, actor: Actor, needed: Access) -> bool:
        if actor.kind == "organization" and needed != "read":
            return False
        return min(_ACCESS_ORDER.index(self.access), _ACCESS_ORDER.index(actor.access)) >= _ACCESS_ORDER.index(needed)


@dataclass(eq=False, slots=True)
class SimulatedRun:
    id: str
    workspace: SimulatedWorkspace = field(repr=False)
    configuration: Configuration = field(repr=False)
    script: Script = field(repr=False)
    creator: Actor
    created: float
    # Exactly as they were sent.
    attributes: dict[str, Any]
    message: str
    variables: dict[str, str]
    auto_apply: bool
    plan_only: bool
    source: str
    triggered_by: SimulatedRun | None = field(default=None, repr=False)
    # With the workspace's variables and those of its sets.
    effective_variables: dict[str, str] = field(default_factory=dict, repr=False)
    terraform_version: str | None = None  # None until the run has taken one

    status: str = "pending"
    history: list[tuple[str, float]] = field(default_factory=list)
    waits_for: Literal["confirmation", "override"] | None = None
    plan: PlanOrApply = field(default_factory=lambda: PlanOrApply("plan"))
    apply: PlanOrApply = field(default_factory=lambda: PlanOrApply("apply"))
    diff: Diff = field(default_factory=Diff, repr=False)
    stages: dict[str, TaskStage] = field(default_factory=dict)
    cost_status: str = "pending"
    policy_status: str = "pending"

    # An action that was answered with 202, whether or not it shows yet.
    accepted: Literal["apply", "discard"] | None = None
    was_confirmable: bool = False
    about_to_auto_apply: bool = False
    confirmed_by: Actor | None = None
    overridden_by: Actor | None = None
    canceled_at: float | None = None
    # Every action asked of this run, refused or not, with its comment.
    actions: list[tuple[str, str | None]] = field(default_factory=list)

    steps: Steps | None = field(default=None, repr=False)
    held: bool = False
    has_slot: bool = False

    def suffixed(self, prefix: str) -> str:
        """The id of the run's plan, apply, cost estimate and so on."""
        return prefix + self.id[3:]

    @property
    def is_final(self) -> bool:
        return self.status in FINAL

    @property
    def is_destroy(self) -> bool:
        return bool(self.attributes.get("is-destroy"))

    @property
    def refresh_only(self) -> bool:
        return bool(self.attributes.get("refresh-only"))

    @property
    def applied(self) -> bool:
        """Whether the infrastructure really changed as planned."""
        return self.apply.status == "finished"

    @property
    def statuses(self) -> list[str]:
        return [status for status, _ in self.history]

    @property
    def operation(self) -> str:
        if self.plan_only:
            return "plan_only"
        if self.is_destroy:
            return "destroy"
        if self.refresh_only:
            return "refresh_only"
        return "empty_apply" if self.attributes.get("allow-empty-apply") else "plan_and_apply"


@dataclass(frozen=True, slots=True)
class RefusedConfirm:
    run_id: str
    status: str
    # False for a repeat, or a race lost to somebody else.
    early: bool
