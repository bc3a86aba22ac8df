"""Where a rollout keeps what: its documents in the record, and all else in its work folder on this machine."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from pydantic import Field

from planwave.errors import RecordError, cannot_write
from planwave.record.clones import Clone
from planwave.record.documents import parse
from planwave.record.record import Record
from planwave.record.rollout_documents import Document, Header, OfRollout, RunRecord, read_document, write_document
from planwave.record.shared.allowed import shared, shared_run
from planwave.record.shared.fleet_index import index_path
from planwave.system.files import file_name_for, make_private_folder, write_private

OfRolloutT = TypeVar("OfRolloutT", bound=OfRollout)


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
        self._clone: Clone | None = None
        self._fetched: dict[str, bytes | None] | None = None

    @property
    def is_shared(self) -> bool:
        return self.store.is_shared and not self.store.local_mark(self.id).exists()

    def keep_local(self) -> None:
        """For a rollout that only looks, and may have no right to write to the team's record."""
        if self.is_shared:
            try:
                write_private(self.store.local_mark(self.id), b"", durable=True)
            except OSError as error:
                raise cannot_write(self.folder, error) from None

    def fetch(self) -> dict[str, bytes | None]:
        """The team's header and runs, many at a time."""
        if not self.is_shared:
            return {}
        store = self.store.store
        paths = [self.header_path, *store.list(f"runs/{self.id}/")]
        return {path: got and got[0] for path, got in zip(paths, self.store.each(store.get, paths), strict=True)}

    @contextmanager
    def reading_from(self, fetched: dict[str, bytes | None]) -> Iterator[None]:
        before, self._fetched = self._fetched, fetched
        try:
            yield
        finally:
            self._fetched = before

    def path(self, document: str) -> str:
        return f"runs/{self.id}/{document}.json"

    def record_path(self, workspace: str, *, durable: bool = True) -> str:
        return self.path(file_name_for(workspace) + ("" if durable else ".progress"))

    def files(self, workspace: str) -> WorkspaceFiles:
        return WorkspaceFiles(self.folder / "workspaces" / file_name_for(workspace))

    @property
    def clone(self) -> Clone:
        if self._clone is None:
            note = None if self.store.is_shared else read_document(self.folder / "clone.json", _CloneNote)
            self._clone = note.clone if note else Clone.around(self.home)
        return self._clone

    def note_clone(self, fleet: Path) -> Clone:
        """Only a home outside the clone needs to be told where that is."""
        if (clone := Clone.of(fleet, self.home)) != Clone.around(self.home):
            write_document(self.folder / "clone.json", _CloneNote(clone=clone))
            self._clone = None
        return clone

    def header(self) -> Header:
        own = self.store.local.read(self.header_path, Header, self.clone)
        if (header := self._or_the_teams(own, self.header_path, Header)) is None:
            raise RecordError(f"The records of rollout {self.id} are gone from {self.store.place}.")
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
        clone = self.clone
        self.store.local.write(self.header_path, stored, clone)
        header.revision = stored.revision
        if self.is_shared:
            self._publish(self.header_path, shared(stored, self.store.host))
            self.store.publish(index_path(clone, header.fleet, self.id), b"{}")

    def read_record(self, workspace: str) -> RunRecord | None:
        return self._or_the_teams(self.own_record(workspace), self.record_path(workspace), RunRecord)

    def own_record(self, workspace: str) -> RunRecord | None:
        clone, local = self.clone, self.store.local
        record = local.read(self.record_path(workspace), RunRecord, clone)
        # Progress is written often and without fsync, so a power cut may tear it. Nothing depends on it.
        with suppress(RecordError):
            progress = local.read(self.record_path(workspace, durable=False), RunRecord, clone)
            if progress and (record is None or progress.rank > record.rank):
                return progress
        return record

    def write_record(self, record: RunRecord, *, durable: bool) -> None:
        name = record.row.name
        self.store.local.write(self.record_path(name, durable=durable), record, self.clone, durable=durable)
        if self.is_shared and (durable or record.row.is_finished):
            self._publish(self.record_path(name), shared_run(record, self.store.host))

    def _publish(self, path: str, document: OfRollout) -> None:
        self.store.publish(path, self.clone.hide_in(document.model_dump_json().encode()))

    def _or_the_teams(self, own: OfRolloutT | None, path: str, kind: type[OfRolloutT]) -> OfRolloutT | None:
        """Ours has more to say, unless another clone has gone on since."""
        if not self.is_shared:
            return own
        store = self.store.store
        data = (store.get(path) or (None,))[0] if self._fetched is None else self._fetched.get(path)
        theirs = None if data is None else parse(self.clone.show_in(data), kind, store.name_of(path))
        if theirs is None or (own and own.rank >= theirs.rank):
            return own
        theirs.handovers += 1  # in case we are the ones to go on with it
        return theirs
