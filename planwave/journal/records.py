"""The journal's documents, and how one is read and written."""

import json
from datetime import datetime
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from planwave.errors import RecordError, cannot_write
from planwave.files import write_private
from planwave.model import Confirmer, Frozen, Operation
from planwave.report.model import CheckResult, Dependency, Row, Status, UnresolvedReference
from planwave.waiting_runs import WaitingRun
from planwave.workspace import Workspace

FORMAT = 1


class Document(BaseModel):
    model_config = ConfigDict(defer_build=True)

    format: Literal[1] = 1


class Entry(Frozen):
    """A selected workspace, as it was when the rollout began."""

    name: str
    backend: str
    identity: str
    wave: int = 1
    depends_on: tuple[Dependency, ...] = ()
    tags: tuple[str, ...] = ()
    folder: Path | None = None
    only_if_changed: bool = False  # --changed kept it only because an upstream may change its inputs
    state: str | None = None
    unresolved: tuple[UnresolvedReference, ...] = ()
    waiting_run: WaitingRun | None = None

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

    def as_workspace(self) -> Workspace:
        return Workspace(self.name, self.backend, self.identity)


class Header(Document):
    id: str
    operation: Operation
    status: Status = Status.RUNNING
    reason: str | None = None
    started_at: datetime
    finished_at: datetime | None = None
    fleet: Path
    flags: dict[str, JsonValue]
    flow_run_id: str | None = None
    flow_run_url: str | None = None
    runs_may_exist: bool = False  # it began on another machine, whose journal is lost
    started_by: str | None = None
    checks: list[CheckResult] = Field(default_factory=list)
    warnings: tuple[str, ...] = ()
    workspaces: list[Entry]


class OpenAttempt(BaseModel):
    """Written before a run is created, and removed only once its end is known and recorded."""

    model_config = ConfigDict(defer_build=True)

    number: int
    confirmer: Confirmer
    deadline: datetime
    fingerprint: str | None = None
    confirmed: bool = False  # written before the confirmation is sent
    notes: dict[str, JsonValue] = Field(default_factory=dict)
    logged: dict[str, int] = Field(default_factory=dict)
    read: str | None = None  # a hash of the upstream outputs that it was planned with; the first release kept none


class Record(Document):
    revision: int = 0
    row: Row
    attempt: OpenAttempt | None = None
    tainted: list[str] = Field(default_factory=list)
    partly_applied: bool = False
    dropped: bool = False  # --changed found it unchanged after all, so it is left out of the report
    is_outdated: bool = False  # its last run was not of the pinned code, so `resume` runs it again
    is_stand_in: bool = Field(default=False, exclude=True)  # for one that cannot be read; never written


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
    try:
        return kind.model_validate_json(content)
    except ValidationError:
        raise RecordError(_explain_unreadable(path, content)) from None


def write_document(path: Path, document: Document, *, durable: bool = True) -> None:
    try:
        write_private(path, document.model_dump_json().encode(), durable=durable)
    except OSError as error:
        raise cannot_write(path, error) from None


def _explain_unreadable(path: Path, content: bytes) -> str:
    try:
        if (found := json.loads(content)["format"]) > FORMAT:
            return f"{path} has format {found}, from a newer planwave. Upgrade planwave to read it."
    except (ValueError, LookupError, TypeError):
        pass
    return (
        f"{path} is damaged, and planwave will not guess what it said. Restore it from a backup; or check the "
        "workspace by hand, then run `planwave release` on it."
    )
