"""A rollout's documents, and the files in its work folder."""

from datetime import datetime
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from planwave.errors import RecordError, cannot_write
from planwave.model.report import CheckResult, Dependency, RollbackResult, Row, Status, UnresolvedReference
from planwave.model.waiting_runs import WaitingRun
from planwave.record.clones import Clone
from planwave.record.documents import Apply, Stored, parse
from planwave.system.files import write_private
from planwave.vocabulary import Confirmer, Frozen, Operation, Outcome
from planwave.workspace import Workspace

MAY_HAVE_CHANGED = (Outcome.APPLIED, Outcome.UNKNOWN, Outcome.STARTED)


class Entry(Frozen):
    """A selected workspace, as it was when the rollout began."""

    name: str
    backend: str
    identity: str
    key: str
    folder_key: str | None = None
    wave: int = 1
    depends_on: tuple[Dependency, ...] = ()
    tags: tuple[str, ...] = ()
    folder: Path | None = None
    only_if_changed: bool = False  # --changed kept it only because an upstream may change its inputs
    state: str | None = None
    unresolved: tuple[UnresolvedReference, ...] = ()
    waiting_run: WaitingRun | None = None
    commit: str | None = None  # if its code is not the working tree's
    checkout: str | None = None  # the name of the folder that then holds it

    def blank_row(self) -> Row:
        return Row(
            name=self.name,
            backend=self.backend,
            state=self.state,
            wave=self.wave,
            depends_on=self.depends_on,
            unresolved=self.unresolved,
            tags=self.tags,
            waiting_run=self.waiting_run,
        )

    def has_state_of(self, workspace: Workspace) -> bool:
        """The identity may differ between clones, and the key may follow the shell."""
        return workspace.identity == self.identity or workspace.key == self.key

    def as_workspace(self) -> Workspace:
        return Workspace(self.name, self.backend, self.identity, record_key=self.key)


class OfRollout(Stored):
    handovers: int = 0  # how often another work folder has gone on with it; an earlier one's version never counts

    @property
    def rank(self) -> tuple[int, int]:
        return self.handovers, self.revision


class Header(OfRollout):
    id: str
    operation: Operation
    status: Status = Status.RUNNING  # one that is running, but whose owner is gone, is shown as crashed
    reason: str | None = None
    started_at: datetime
    finished_at: datetime | None = None
    written_at: datetime | None = None  # what `prune` goes by
    fleet: Path
    repository: str = ""  # in a shared record: see `Clone.label`
    flags: dict[str, JsonValue]  # what `resume` runs with; never those of approval
    flow_run_id: str | None = None
    flow_run_url: str | None = None
    runs_may_exist: bool = False  # it began on another machine, whose journal is lost
    has_private_flags: bool = False  # which only the work folder holds
    started_by: str | None = None
    checks: list[CheckResult] = Field(default_factory=list)
    warnings: tuple[str, ...] = ()
    rollback: RollbackResult | None = None
    workspaces: list[Entry]

    @property
    def rollback_of(self) -> str | None:
        return str(self.flags.get("rollback_of") or "") or None


class Applied(Stored):
    """What `prune` leaves of a rollout, for `--applied-in`."""

    repository: str = ""
    workspaces: list[str]


class OpenAttempt(BaseModel):
    """Written before a run is created, and removed only once its end is known and recorded."""

    model_config = ConfigDict(defer_build=True)

    number: int
    # In a shared record, the name of its run folder: two machines may each have begun an attempt of this number.
    label: str | None = None
    lease_number: int = 0  # see `LeaseRecord.number`
    confirmer: Confirmer
    deadline: datetime
    fingerprint: str | None = None  # of the planned files and variables; `resume` discards a plan of others
    code: dict[str, str] | None = None  # see `CodeReader`
    confirmed: bool = False  # written before the confirmation is sent
    notes: dict[str, JsonValue] = Field(default_factory=dict)  # what the HCP backend has done, or is about to do
    logged: dict[str, int] = Field(default_factory=dict)  # how many lines of each source are in the log
    read: str | None = None  # a hash of the upstream outputs that it was planned with; the first release kept none


class RunRecord(OfRollout):
    """A workspace's part in one rollout."""

    row: Row
    attempt: OpenAttempt | None = None  # one write sets the outcome and clears this
    tainted: list[str] = Field(default_factory=list)  # the resources that this rollout's failed applies left so
    partly_applied: bool = False  # one of those applies changed something
    partly_applied_in: int | None = None  # the last turn that did so
    # What its confirmed plans did that old code cannot know of, for a rollback.
    forgotten: list[str] = Field(default_factory=list)
    moved: dict[str, str] = Field(default_factory=dict)  # by new address, the old one
    dropped: bool = False  # --changed found it unchanged after all, so it is left out of the report
    is_outdated: bool = False  # its last run was not of the pinned code, so `resume` runs it again
    canary_wave: int | None = None  # its wave in this turn, if a later one is to follow
    is_stand_in: bool = Field(default=False, exclude=True)  # for one that cannot be read; never written
    is_from_elsewhere: bool = False  # of this turn, the row has only what is shared: no outputs, and no plan

    @property
    def may_have_changed(self) -> bool:
        """Its state, in this turn or by an earlier one's failed apply."""
        return self.partly_applied or self.may_have_changed_in_this_turn

    @property
    def may_have_changed_in_any_turn(self) -> bool:
        return self.may_have_changed or any(each.outcome in MAY_HAVE_CHANGED for each in self.row.earlier)

    @property
    def may_have_changed_in_this_turn(self) -> bool:
        is_partial = self.partly_applied and self.partly_applied_in in (None, len(self.row.earlier))
        is_in_flight = self.attempt is not None and self.attempt.confirmed
        is_only_blocked = self.row.outcome is Outcome.UNKNOWN and self.attempt is None  # by another rollout's apply
        return is_in_flight or is_partial or (self.row.outcome in MAY_HAVE_CHANGED and not is_only_blocked)


def applies_of(header: Header, record: RunRecord, clone: Clone) -> list[Apply]:
    """One for each of its turns, unless it was skipped."""
    row, has_changed = record.row, record.may_have_changed_in_this_turn
    return [
        Apply(
            **dict(run) | {"at": run.at or header.started_at, "reason": run.reason and clone.hide(run.reason)},
            workspace=row.name,
            rollout_id=header.id,
            turn=turn,
            operation=header.operation,
            started_by=header.started_by,
            rollback_of=header.rollback_of,
            is_partial=bool(header.flags.get("target") or header.flags.get("refresh_only")),
            may_have_changed=has_changed if turn == len(row.earlier) else run.outcome in MAY_HAVE_CHANGED,
        )
        for turn, run in enumerate((*row.earlier, row.summary()))
        if run
    ]


class Document(BaseModel):
    """A file in the work folder."""

    model_config = ConfigDict(defer_build=True)

    format: Literal[1] = 1


class PrivateFlags(Document):
    var: dict[str, str] = Field(default_factory=dict, repr=False)
    binary: str | None = None
    tofu_version: str | None = None
    set_var: dict[str, str] = Field(default_factory=dict, repr=False)
    set_terraform_version: str | None = None


DocumentT = TypeVar("DocumentT", bound=Document)


def read_document(path: Path, kind: type[DocumentT]) -> DocumentT | None:
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise RecordError(f"Cannot read {path}: {error.strerror}.") from None
    return parse(content, kind, str(path))


def write_document(path: Path, document: Document) -> None:
    try:
        write_private(path, document.model_dump_json().encode(), durable=True)
    except OSError as error:
        raise cannot_write(path, error) from None
