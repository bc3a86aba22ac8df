"""Where a rollout keeps what: its documents in the record, and all else in its work folder on this machine."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from pydantic import Field

from planwave.errors import RecordError, cannot_write
from planwave.record.clones import Clone
from planwave.record.record import Record
from planwave.record.rollout_documents import Document, Header, RunRecord, read_document, write_document
from planwave.system.files import file_name_for, make_private_folder


class _CloneNote(Document):
    clone: Clone


class _CheckLogs(Document):
    by_start: dict[datetime, list[str]] = Field(default_factory=dict)


@dataclass(frozen=True)
class WorkspaceFiles:
    folder: Path

    @property
    def log(self) -> Path:
        return self.folder / "log"

    @property
    def diff(self) -> Path:
        return self.folder / "diff"

    @property
    def changes(self) -> Path:
        return self.folder / "changes.json"

    def read_diff(self) -> str:
        try:
            return self.diff.read_text(errors="replace")
        except OSError:
            return ""

    def run_folder(self, label: int | str) -> Path:
        return self.folder / f"run-{label}"

    def append_log(self, content: bytes) -> None:
        try:
            descriptor = os.open(
                make_private_folder(self.folder) / "log", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600
            )
            with os.fdopen(descriptor, "wb") as file:
                file.write(content)
        except OSError as error:
            raise cannot_write(self.log, error) from None

    def log_size(self) -> int:
        return self.log.stat().st_size if self.log.exists() else 0

    def remove_run_folders(self) -> None:
        for folder in self.folder.glob("run-*"):
            shutil.rmtree(folder, ignore_errors=True)


class RolloutFiles:
    def __init__(self, record: Record, rollout_id: str) -> None:
        self.store = record
        self.home = record.home
        self.id = rollout_id
        self.folder = record.home / "rollouts" / rollout_id
        self.header_path = f"rollouts/{rollout_id}.json"

    def path(self, document: str) -> str:
        return f"runs/{self.id}/{document}.json"

    def record_path(self, workspace: str, *, durable: bool = True) -> str:
        return self.path(file_name_for(workspace) + ("" if durable else ".progress"))

    def files(self, workspace: str) -> WorkspaceFiles:
        return WorkspaceFiles(self.folder / "workspaces" / file_name_for(workspace))

    @property
    def clone(self) -> Clone:
        note = read_document(self.folder / "clone.json", _CloneNote)
        return note.clone if note else Clone.around(self.home)

    def note_clone(self, fleet: Path) -> Clone:
        """Only a home outside the clone needs to be told where that is."""
        if (clone := Clone.of(fleet, self.home)) != Clone.around(self.home):
            write_document(self.folder / "clone.json", _CloneNote(clone=clone))
        return clone

    def header(self) -> Header:
        if (header := self.store.read(self.header_path, Header, self.clone)) is None:
            raise RecordError(f"The records of rollout {self.id} are gone from {self.home}.")
        with suppress(RecordError):
            logs = read_document(self.folder / "check-logs.json", _CheckLogs) if header.checks else None
            for check in header.checks:
                check.output = logs.by_start.get(check.started_at, []) if logs else []
        return header

    def write_header(self, header: Header, at: datetime | None = None) -> None:
        if logs := {check.started_at: check.output for check in header.checks if check.output}:
            write_document(self.folder / "check-logs.json", _CheckLogs(by_start=logs))
        header.written_at = at or datetime.now(UTC)
        header.has_private_flags |= (self.folder / "private.json").exists()
        stored = header.model_copy(
            update={"checks": [each.model_copy(update={"output": []}) for each in header.checks]}
        )
        self.store.write(self.header_path, stored, self.clone)
        header.revision = stored.revision

    def read_record(self, workspace: str) -> RunRecord | None:
        clone = self.clone
        record = self.store.read(self.record_path(workspace), RunRecord, clone)
        # Progress is written often and without fsync, so a power cut may tear it. Nothing depends on it.
        with suppress(RecordError):
            progress = self.store.read(self.record_path(workspace, durable=False), RunRecord, clone)
            if progress and progress.revision > (record.revision if record else 0):
                return progress
        return record

    def write_record(self, record: RunRecord, *, durable: bool) -> None:
        self.store.write(self.record_path(record.row.name, durable=durable), record, self.clone, durable=durable)
