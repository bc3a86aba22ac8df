"""One rollout's records, and finding them among the others."""

import re
import secrets
import shutil
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from planwave.errors import BadInput, RecordError
from planwave.fleet_diff.changes import WorkspaceChanges, read_changes
from planwave.fleet_diff.known import read_outliers
from planwave.fleet_diff.review import FleetDiff, fleet_diff
from planwave.fleet_file.home import OWN, Home
from planwave.model.report import Report, Row, Status
from planwave.record.documents import DamagedRecord, Stored
from planwave.record.leases import Holder, Lease
from planwave.record.migration import open_record, open_work_folder, reach_record
from planwave.record.owners import AlreadyOwned, Ownership, await_sign_of_life, heartbeat_path, is_alive, owning
from planwave.record.record import Record
from planwave.record.rollout_documents import Entry, Header, PrivateFlags, RunRecord, read_document, write_document
from planwave.record.rollout_files import RolloutFiles
from planwave.record.shared.fleet_index import index_of
from planwave.record.store import FolderStore
from planwave.vocabulary import Outcome, Phase
from planwave.workspace import Workspace

ResultT = TypeVar("ResultT")
_ID = re.compile(r"[0-9]{8}-[0-9]{6}-[0-9a-f]+")
_LATEST = 50


def new_rollout_id(created: datetime | None = None, unique: str | None = None) -> str:
    created, unique = created or datetime.now(UTC), unique or secrets.token_hex(3)
    return f"{created:%Y%m%d-%H%M%S}-{unique[-6:]}"


def is_rollout_id(text: str) -> bool:
    return _ID.fullmatch(text) is not None


def is_meant(rollout_id: str, text: str) -> bool:
    return rollout_id.startswith(text) or rollout_id.endswith(text)


class CancelRequest(Stored):
    drain: bool = False
    force: bool = False


class Journal(RolloutFiles):
    def __init__(self, home: Home, rollout_id: str) -> None:
        super().__init__(open_record(home), rollout_id)
        self.ownership: Ownership  # while it is `owned`

    @property
    def exists(self) -> bool:
        return self.store.local.exists(self.header_path) or (self.is_shared and self.store.exists(self.header_path))

    @property
    def is_alive(self) -> bool:
        return is_alive(self._owner_record, self.id)

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Only the owner acts on a rollout, and the rollout is alive for as long as it has one."""
        open_work_folder(self.home.folder, to_write=True)
        with ExitStack() as stack:
            try:
                self.ownership = stack.enter_context(owning(self._owner_record, self.id))
            except AlreadyOwned:
                raise self._still_running() from None
            self.store.delete(self.path("cancel"))
            # An owner that was killed while it read a workspace's outputs has left variables and secrets there.
            for folder in self.folder.glob("workspaces/*/read-*"):
                shutil.rmtree(folder, ignore_errors=True)
            yield

    @property
    def _owner_record(self) -> Record:
        return self.store if self.is_shared else self.store.local

    @asynccontextmanager
    async def in_use(self, workspaces: Iterable[Workspace] = ()) -> AsyncIterator[None]:
        """For its owner. What it will read of a shared record is fetched now, and what it writes is sent behind."""
        record = self.store
        async with record.written_behind(must_arrive=self.is_shared):
            with self.reading_from(await record.call(self.fetch)):
                if record.is_shared:
                    kinds = ((("names", each.name), ("workspaces", each.key)) for each in workspaces)
                    paths = [record.path_of(*each) for both in kinds for each in both]
                    await record.call(record.read_many, paths, Stored)
                try:
                    yield
                finally:
                    with suppress(RecordError):  # the next command sends it
                        await record.flush()

    def remove(self) -> None:
        """The header first: half a rollout could be resumed, and would run again what it has forgotten."""
        for record in {self.store, self.store.local}:
            record.delete(self.header_path)
        for record in {self.store, self.store.local}:
            record.each(record.delete, record.paths(f"runs/{self.id}/"))
        self._owner_record.delete(heartbeat_path(self.id))
        remove_folder(self.folder)
        self.store.lock_of(self.id).unlink(missing_ok=True)

    def names_applied(self) -> list[str]:
        """The workspaces that it changed, wholly or in part, or may have."""
        with self.reading_from(self.fetch()):
            header = self.header()
            records = [self.record(entry) for entry in header.workspaces if header.operation.applies]
        return [each.row.name for each in records if each.may_have_changed_in_any_turn]

    def refuse_if_foreign(self) -> None:
        """Its names and paths would be taken for ours."""
        if self.is_shared and not self.clone.may_be(repository := self.header().repository):
            raise BadInput(f"Rollout {self.id} is of the repository {repository}. Run this in a clone of that one.")

    def lease(self, entry: Entry, job: str | None = None) -> Lease:
        me = Holder(self.id, entry.name, job, token=self.ownership.token if self.is_shared else None)
        return Lease(self.store, entry, me, only_looks=not self.is_shared)

    def refuse_if_alive(self, say: Callable[[str], None]) -> None:
        await_sign_of_life(self._owner_record, self.id, say)
        if self.is_alive:
            raise self._still_running()

    def _still_running(self) -> BadInput:
        return BadInput(
            f"Rollout {self.id} is still running. Follow it with `planwave status {self.id}`, "
            f"or stop it with `planwave cancel {self.id}`."
        )

    def private_flags(self) -> PrivateFlags:
        flags = read_document(self.folder / "private.json", PrivateFlags)
        if flags is None and (header := self.header()).has_private_flags and header.status is not Status.SUCCEEDED:
            raise BadInput(
                f"Rollout {self.id} had flags such as --var, which only {self.folder / 'private.json'} on its own "
                "machine holds. Resume it there, or cancel it and start a new one."
            )
        return flags or PrivateFlags()

    def write_private_flags(self, flags: PrivateFlags) -> None:
        write_document(self.folder / "private.json", flags)

    def remove_private_flags(self) -> None:
        (self.folder / "private.json").unlink(missing_ok=True)

    @property
    def flags_are_lost(self) -> bool:
        """It was pieced together from markers, which say nothing of variables or targets."""
        return self.store.exists(self.path("flags-lost"))

    def note_flags_lost(self) -> None:
        open_record(self.home, to_write=True).write(self.path("flags-lost"), Stored())

    def cancel_request(self) -> CancelRequest | None:
        return self.store.read(self.path("cancel"), CancelRequest)

    def request_cancel(self, request: CancelRequest) -> None:
        self.store.write(self.path("cancel"), request.model_copy(), durable=False)

    def record(self, entry: Entry) -> RunRecord:
        record = self.read_record(entry.name) or RunRecord(row=entry.blank_row())
        record.row.log_bytes = self.files(entry.name).log_size()
        return record

    def set_aside_if_damaged(self, workspace: str) -> bool:
        with suppress(DamagedRecord):
            self.read_record(workspace)
            return False
        self.store.local.delete(self.record_path(workspace, durable=False))
        records = {self.store, self.store.local}
        return any([record.set_aside_if_damaged(self.record_path(workspace), RunRecord) for record in records])  # noqa: C419

    def record_or_stand_in(self, entry: Entry) -> RunRecord:
        """One damaged record must not hide the others."""
        try:
            return self.record(entry)
        except RecordError as error:
            row = entry.blank_row()
            row.phase, row.outcome, row.reason = Phase.DONE, Outcome.UNKNOWN, str(error)
            row.is_finished = row.needs_attention = True
            row.log_bytes = self.files(entry.name).log_size()
            return RunRecord(row=row, is_stand_in=True)

    @property
    def known_outliers(self) -> Path:
        return self.folder / "outliers.json"

    def fleet_diff(self, rows: Sequence[Row]) -> FleetDiff:
        return fleet_diff(rows, self.changes_of, self.diff_of, read_outliers(self.known_outliers, rows))

    def changes_of(self, workspace: str) -> WorkspaceChanges | None:
        return read_changes(self.files(workspace).changes)

    def diff_of(self, workspace: str) -> str:
        return self.files(workspace).read_diff()

    def report(self) -> Report:
        # Asked first: an owner writes its last header before it lets go.
        alive = self.is_alive
        with self.reading_from(self.fetch() if self._fetched is None else self._fetched):
            header = self.header()
            if header.status is Status.RUNNING and not (alive or self.is_alive):
                header.status = Status.CRASHED
            records = [self.record_or_stand_in(entry) for entry in header.workspaces]
        return make_report(header, [record.row for record in records if not record.dropped])


def make_report(header: Header, rows: list[Row]) -> Report:
    return Report(
        rollout_id=header.id,
        operation=header.operation,
        status=header.status,
        reason=header.reason,
        started_at=header.started_at,
        finished_at=header.finished_at,
        flow_run_url=header.flow_run_url,
        fleet=str(header.fleet),
        started_by=header.started_by,
        checks=header.checks,
        warnings=header.warnings,
        rollback_of=header.rollback_of,
        rollback=header.rollback,
        workspaces=rows,
    )


def remove_folder(folder: Path) -> None:
    try:
        with suppress(FileNotFoundError):
            shutil.rmtree(folder)
    except OSError as error:
        raise RecordError(f"Cannot remove {folder}: {error.strerror}.") from None


def each_journal(found: Sequence[Journal], call: Callable[[Journal], ResultT]) -> list[ResultT]:
    """Many at a time, if each waits for a network."""
    if not (found and found[0].store.is_shared):
        return [call(journal) for journal in found]
    with ThreadPoolExecutor(16) as threads:
        return list(threads.map(call, found))


def rollouts_run_in(folder: Path) -> list[RolloutFiles]:
    """For one who knows only the work folder: with a team's record or without."""
    records = open_record(Home(folder)), Record(Home(folder), FolderStore(folder / OWN))
    return [RolloutFiles(record, Path(path).stem) for record in records for path in record.paths("rollouts/")]


def own_journals(home: Home) -> list[Journal]:
    """Those that have run in this work folder."""
    return [Journal(home, Path(path).stem) for path in open_record(home).local.paths("rollouts/")]


def journals(home: Home, *, every: bool = False) -> list[Journal]:
    """The fleet's, newest first. Of a shared record only the latest and this machine's own, unless `every`."""
    record = open_record(home)
    ids = {Path(path).stem for path in record.local.paths("rollouts/")}
    ids |= index_of(record, None if every else _LATEST).keys()
    found = [Journal(home, each) for each in sorted(ids)]
    in_second = Counter(journal.id[:15] for journal in found)
    latest = max(in_second, default="")

    def start_of(journal: Journal) -> tuple[str, float]:
        """Ids resolve seconds."""
        with suppress(RecordError):
            if in_second[journal.id[:15]] > 1 and (journal.id[:15] == latest or not record.is_shared):
                return journal.id[:15], journal.header().started_at.timestamp()
        return journal.id[:15], 0.0

    return sorted(found, key=start_of, reverse=True)


def find_journal(home: Home, rollout_id: str | None) -> Journal:
    """By its id or either end of it; the latest without one."""
    place = reach_record(home).place
    if rollout_id and is_rollout_id(rollout_id) and (named := Journal(home, rollout_id)).exists:
        return named
    found = journals(home)
    if rollout_id and not (is_rollout_id(rollout_id) and found):
        found = journals(home, every=True)
    if not found:
        raise BadInput(f"No rollout is recorded in {place}. Run this from the fleet's folder, or pass --fleet.")
    if rollout_id is None:
        return next((journal for journal in found if journal.exists), found[0])
    matching = [journal for journal in found if is_meant(journal.id, rollout_id)]
    if len(matching) != 1:
        how_many = "More than one rollout" if matching else "No rollout"
        raise BadInput(f"{how_many} in {place} matches {rollout_id!r}. `planwave status --all` lists them.")
    return matching[0]
