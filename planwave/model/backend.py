"""What a rollout needs from whatever runs Terraform.

Rules for every backend:

- Each method is safe to call twice, also from a new process after a crash: that is how `resume` works. What a
  later call needs goes into `Run.remember` or `Run.directory` before the side effect that it describes.
- The four steps wait without a deadline. The rollout keeps the clocks, by the phase that the backend reports, and
  cancels the step's coroutine on a timeout or a stop. A cancelled step cleans nothing up; `stop` follows it, and
  must find whatever the step started, a request still in flight included.
- A run that ends badly raises `RunEnded`. `TransientError` has the same step called again.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum, StrEnum
from pathlib import Path
from typing import Protocol, Self, runtime_checkable

from pydantic import JsonValue

from planwave.model.setting_changes import SettingChange
from planwave.model.sources import Sources
from planwave.options import Options, Overrides
from planwave.plan import Plan
from planwave.plan.foresight import Foresight, Preview
from planwave.secrets.redaction import Redactor
from planwave.vocabulary import Confirmer, LogLine, Operation, Outputs, Phase
from planwave.workspace import Workspace

LogStream = Callable[[Sequence[LogLine]], None]


@dataclass(frozen=True)
class PlanRequest:
    """What to plan."""

    operation: Operation = Operation.APPLY
    targets: Sequence[str] = ()
    replacements: Sequence[str] = ()
    refresh_only: bool = False  # an apply that changes the state alone
    no_lock: bool = False  # plan without the state's lock
    upgrade: bool = False  # of providers and modules, once in a rollout
    foresight: Foresight | None = field(default=None, repr=False)  # in a fleet plan, for a workspace in a folder
    reviewed_preview: Preview | None = field(default=None, repr=False)  # to compare the plan with

    @classmethod
    def of(cls, options: Options) -> Self:
        return cls(
            options.operation, options.target, options.replace, options.refresh_only, options.no_lock, options.upgrade
        )


@dataclass(frozen=True)
class Request:
    """One attempt on one workspace."""

    rollout_id: str
    attempt: int
    plan: PlanRequest
    confirmer: Confirmer
    deadline: datetime  # until when a person may still confirm
    # Weakest first: the fleet's `vars`, then `inputs`, then `--var`.
    inputs: Outputs = field(default_factory=dict)
    text_vars: Mapping[str, str] = field(default_factory=dict, repr=False)
    message: str | None = None
    upstream_runs: frozenset[str] = frozenset()  # ids of this rollout's applies upstream, which may trigger runs here
    may_exist: bool = False  # an earlier process may have created this run, or a later attempt, without a record
    fleet: Path | None = None  # for the commands that a reason offers
    settings: tuple[SettingChange, ...] = ()  # the run is made with their new values
    waiting_run: str | None = None  # the id of somebody else's run, to adopt in place of creating one
    is_confirmed: bool = False  # the record says that its apply may have been started
    is_reattached: bool = False  # an earlier process began it, so the outputs that it saw may have changed since

    @property
    def operation(self) -> Operation:
        return self.plan.operation

    @property
    def changes_settings(self) -> bool:
        return any(each.differs for each in self.settings)


class Run(Protocol):
    """A backend's view of one attempt: what is asked, and where to put what it learns."""

    @property
    def workspace(self) -> Workspace: ...

    @property
    def request(self) -> Request: ...

    @property
    def directory(self) -> Path:
        """Private to this attempt and kept across a crash. The backend creates it, mode 0700, if it needs it."""

    @property
    def redactor(self) -> Redactor:
        """Add each secret that you learn of, before it can appear. Logs, reasons and diffs pass through it."""

    @property
    def run_id(self) -> str | None: ...

    @property
    def notes(self) -> Mapping[str, JsonValue]: ...

    def remember(self, **notes: JsonValue) -> None:
        """On disk when this returns. No secrets."""

    def identify(self, run_id: str, url: str | None = None) -> None:
        """On disk when this returns."""

    def report(self, phase: Phase, *, waiting_for: str | None = None, needs_attention: bool = False) -> None:
        """Cheap to repeat. `queued`, `preparing`/`planning`, `awaiting_approval` and `applying` each have a clock."""

    def open_log(self, name: str) -> LogStream:
        """Feed it one source from its very first line: lines that were logged under this name before are dropped."""

    def say(self, text: str, level: int = 20) -> None:
        """Log a remark of planwave's own."""

    def set_warning(self, text: str | None) -> None:
        """What a person must know whatever the outcome. It is logged, and stays in the report until it is replaced."""

    def add_timing(self, name: str, seconds: float) -> None:
        """For `parse` and `init`. The rollout times the rest."""

    def add_resource_time(self, address: str, seconds: float) -> None: ...

    def set_commit(self, commit: str) -> None:
        """Of code that the service has fetched by itself."""

    def mark_tainted(self, address: str) -> None:
        """This apply failed while creating the resource, so a retry may replace it."""


class StopLevel(IntEnum):
    """How far `stop` may go."""

    LOOK = 0  # do nothing
    DISCARD = 1  # end the run unless it has been confirmed
    INTERRUPT = 2  # end it gently, even in mid-apply
    KILL = 3  # after an interrupt: force-cancel once the cool-off allows, or SIGKILL


class ApplyStatus(StrEnum):
    UNCONFIRMED = "unconfirmed"  # still there: queued, planning or waiting for a confirmation
    APPLYING = "applying"  # confirmed, and not over yet
    NOT_APPLIED = "not_applied"  # over or never begun; nothing was changed
    APPLIED = "applied"
    PARTLY_APPLIED = "partly_applied"  # the apply failed or was interrupted, and its state was written
    STATE_UNSAVED = "state_unsaved"  # the apply left an errored state that only a person can push
    UNKNOWN = "unknown"  # the apply began, and is gone without a trace of its end

    @property
    def is_going(self) -> bool:
        return self in (ApplyStatus.UNCONFIRMED, ApplyStatus.APPLYING)

    @property
    def leaves_run_open(self) -> bool:
        """Whether later rollouts must look at this run before they touch its workspace."""
        return self.is_going or self in (ApplyStatus.UNKNOWN, ApplyStatus.STATE_UNSAVED)


class Marker(Protocol):
    """What a run that planwave created says about itself."""

    @property
    def rollout_id(self) -> str: ...

    @property
    def attempt(self) -> int: ...

    @property
    def confirmer(self) -> Confirmer: ...

    @property
    def deadline(self) -> datetime: ...


@dataclass(frozen=True)
class FoundRun:
    """An unfinished run, anybody's, found without a journal."""

    workspace: Workspace
    run_id: str
    url: str | None
    status: str  # in the service's words
    phase: Phase
    confirmed: bool
    is_destroy: bool
    created_at: datetime
    owner: str  # who or what created it
    marker: Marker | None
    blocks: tuple[str, ...] = ()  # ids of the runs that wait behind it
    needs_override: bool = False  # rests at a policy or a run task that only a person can override
    has_message: bool = True  # some servers keep none, and then the lack of a marker says nothing


class Backend(Protocol):
    def describe(self) -> str:
        """One line on what will run the workspaces. Called after `preflight`."""

    async def preflight(self, workspaces: Sequence[Workspace], options: Options) -> list[str]:
        """Every reason why this rollout must not start, each with its fix. Starts no run.

        It is given the whole selection, other backends' workspaces included.
        """

    async def create(self, run: Run) -> None:
        """Make sure that exactly one run exists for this attempt, and that its plan is on its way."""

    async def await_plan(self, run: Run) -> Plan:
        """Return once the plan can be confirmed, needs no confirming, or was confirmed by somebody else."""

    async def confirm(self, run: Run) -> None:
        """Start the apply of that plan, at most once ever. With `Confirmer.MANUAL`, wait for a person to."""

    async def await_apply(self, run: Run) -> None:
        """Return only if the apply succeeded."""

    async def stop(self, run: Run, stop_level: StopLevel) -> ApplyStatus:
        """Look at the run afresh, log what it has written, and take the action that is due, if not yet taken.

        Does not wait: the rollout calls again while the run is going. It relies on `run_id`, `notes`, `directory`
        and the request's ids alone, because `cancel` and `cleanup` have nothing more.
        """

    async def close(self, run: Run) -> None:
        """The run is over and recorded: remove saved plans, variable files and anything else that is private."""

    async def outputs(self, run: Run, *, reveal: bool) -> Outputs:
        """The outputs in the workspace's state now; none if it has no state. Also called for a run never created.

        Without `reveal`, sensitive values may be withheld if that saves work.
        """

    async def is_empty(self, run: Run) -> bool:
        """Whether the state holds no resources. Called for a run never created."""

    async def sources(self, workspace: Workspace) -> Sources | None:
        """The files and settings that make up the workspace now; None if they are not on this machine.

        It is called several times for each run, so it must be cheap. What it cannot tell goes into `gaps`.
        """

    async def unfinished_runs(self) -> list[FoundRun]:
        """Runs that the backend can list by itself, oldest first."""


@runtime_checkable
class GivesPlanJson(Protocol):
    """A backend whose plans policies can judge."""

    async def plan_json(self, run: Run) -> bytes:
        """After `await_plan`: the plan as `show -json` prints it. The run's redactor knows its secrets by then."""


@dataclass(frozen=True)
class Conditions:
    """Never stored as they are."""

    values: object = field(repr=False)  # the state's version, and the values that credentials bring
    state_secret: str | None = field(repr=False)  # random, and known only to those who can read the state


@runtime_checkable
class KnowsConditions(Protocol):
    """A backend whose plans depend on more than the sources and the upstream outputs."""

    async def conditions(self, run: Run) -> Conditions | None:
        """None if they are not known.

        Called after a run that succeeded, and by `--changed` for a run never created.
        """


@dataclass(frozen=True)
class StateInUse:
    identity: str
    name: str  # for a person, and not masked yet


@runtime_checkable
class RunsInFolders(Protocol):
    """A backend that runs the engine in each workspace's own folder."""

    def state_in_use(self, workspace: Workspace) -> StateInUse | None:
        """Where the last `init` found a computed backend to lead; None if the workspace's own address holds."""

    def how_to_push(self, run: Run, folder: Path | None, fleet: Path, overrides: Overrides) -> str | None:
        """What a person must do with a state that the run's apply could not save; None if nothing was kept.

        `folder` is the workspace's, if the errored state there is whole and this apply's.
        """

    def settings_binding(self, workspace: Workspace) -> dict[str, str]:
        """For a review: hashes of the entry's settings that choose accounts and regions."""

    async def declares_output(self, workspace: Workspace, name: str) -> bool: ...

    async def inputs_may_choose_state(self, workspace: Workspace) -> bool: ...


@runtime_checkable
class FetchesOutputs(Protocol):
    """A backend whose units fetch their dependencies' outputs themselves."""

    def fetched_outputs(self, run: Run) -> dict[Path, Outputs]:
        """After `create`: what the plan was given, by each dependency's folder, as far as that is known."""


@runtime_checkable
class UploadsCode(Protocol):
    """A backend whose workspaces store the code that runs get by default."""

    async def keep_unchanged_code(self, run: Run) -> None:
        """In place of `confirm`, for an apply whose plan has no changes and which nothing holds."""


@dataclass(frozen=True)
class Settlement:
    changes: tuple[SettingChange, ...]
    remarks: tuple[str, ...] = ()
    error: Exception | None = None  # why some are still pending


class SettingWriter(Protocol):
    """Keeps what it owes in `Run.directory`, and never overwrites a value that somebody else has set meanwhile."""

    async def read(self, run: Run, overrides: Overrides) -> tuple[SettingChange, ...]:
        """Before `create`: what would change, with the old values as this attempt first found them."""

    async def withdraw(self, run: Run) -> None:
        """After the plan: take back whatever `create` had to write, unless the run has been confirmed."""

    async def place(self, run: Run) -> None:
        """Give the workspace the new values."""

    async def settle(self, run: Run, apply_status: ApplyStatus, *, succeeded: bool) -> Settlement:
        """The run is over: leave the workspace with the values that it has earned. It needs no more than `stop`."""


@runtime_checkable
class ChangesSettings(Protocol):
    """A backend whose workspaces store variables and a version of their own."""

    @property
    def settings(self) -> SettingWriter: ...

    async def await_decision_elsewhere(self, run: Run) -> bool:
        """Waits until somebody confirms the planned run on the service (True) or it ends unconfirmed (False)."""

    async def setting_problems(
        self, workspaces: Sequence[Workspace], options: Options, overrides: Overrides
    ) -> list[str]:
        """Like `preflight`, for the variables that runs are passed and the settings that are to change."""
