"""Brings into the shared record what only this machine knows: its earlier record, and results that were not sent.

Both are merged with what is there, and twice does no harm. So a kill loses nothing, and several people's can arrive.
"""

import json
import os
import shutil
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path

from planwave.errors import RecordError
from planwave.fleet_file.home import Home
from planwave.record.clones import BY_FOLDER, Clone
from planwave.record.documents import (
    Apply,
    DamagedRecord,
    HistoryPage,
    NameRecord,
    Stored,
    WorkspaceRecord,
    parse,
    turn_of,
)
from planwave.record.fleetwide.drift import note_drift, read_drift
from planwave.record.fleetwide.freezes import FREEZES_PATH, FreezeList
from planwave.record.record import Record, StoredT
from planwave.record.rollout_documents import Header, RunRecord
from planwave.record.shared.allowed import shared, shared_run
from planwave.record.shared.conditional import probe, swap
from planwave.record.shared.fleet_index import index_path
from planwave.record.shared.outbox import KINDS_IN_ORDER
from planwave.record.shared.record import SharedRecord, attempt_of, last_attempt_of
from planwave.record.store import FolderStore, Unusable
from planwave.system.files import write_private
from planwave.system.locks import is_held, lock_unless_held

_LONG_AGO = datetime.min.replace(tzinfo=UTC)
# They go with another document, or never: they are about this machine.
_MOVED_APART = ("locks/", "damaged/", "owners/", "history/", "had-state/", "runs/", "rollouts/")


def arrive(record: Record, *, to_write: bool) -> None:
    assert isinstance(record, SharedRecord) and record.home.fleet
    try:
        if to_write:
            probe(record.store)
        else:
            record.store.list("probes/", 1)
        with nullcontext() if to_write else suppress(RecordError):
            _Move(record, record.home.fleet).run()
            _send_unsent(record)
    except RecordError as error:
        raise Unusable(str(error)) from None


def _send_unsent(record: SharedRecord) -> None:
    for folder in record.unsent.glob("*/"):
        if is_held(folder / "locks" / "owner") or (lock := lock_unless_held(folder / "locks" / "owner")) is None:
            continue
        try:
            kept = FolderStore(folder)
            for kind in chain(*KINDS_IN_ORDER):
                found = [(path, got[0]) for path in kept.list(kind) if (got := kept.get(path))]
                record.each(lambda each: _send(record, *each), found)
            shutil.rmtree(folder, ignore_errors=True)
        finally:
            os.close(lock)


def _send(record: SharedRecord, path: str, data: bytes) -> None:
    with suppress(DamagedRecord):  # torn by a power cut; the lease then still blocks its workspace
        parse(data, Stored, path)
        if path.startswith("workspaces/"):
            _merge_workspace(record, parse(data, WorkspaceRecord, path), is_unsent=True)
        elif path.startswith("names/"):
            _merge_name(record, parse(data, NameRecord, path))
        else:
            record.publish(path, data)


class _Move:
    """The work folder's own record is copied and stays, as another fleet file beside this one may still use it."""

    def __init__(self, record: SharedRecord, fleet: Path) -> None:
        self._record, self._fleet = record, fleet
        self._old = Record(record.home)

    def run(self) -> None:
        home, note = self._record.home, self._record.notes / "moved"
        folders = [home / "record" / kind for kind in ("workspaces", "rollouts", "leases", FREEZES_PATH)]
        stamp = " ".join(str(each.stat().st_mtime_ns) for each in folders if each.exists())
        if not stamp or (note.exists() and note.read_text() == stamp):
            return
        ids = [Path(path).stem for path in self._old.paths("rollouts/")]
        if running := next((each for each in ids if is_held(home / "record" / "locks" / each)), None):
            if note.exists():
                return
            raise Unusable(
                f"The records in {home} must move to `record`, but rollout {running} is using them. Let it end."
            )
        self._clone = Clone.of(self._fleet, home)
        self._was = Clone.of(self._fleet, Home(home.folder))
        self._move_all(ids, is_first=not note.exists())
        write_private(note, stamp.encode(), durable=True)

    def _move_all(self, ids: list[str], *, is_first: bool) -> None:
        record = self._record
        for path in self._old.paths("had-state/"):
            record.local.store.put(path, self._bytes(path))
        kinds = [f"{each.name}/" for each in (record.home / "record").glob("*/")]
        facts = [path for kind in kinds if kind not in _MOVED_APART for path in self._old.paths(kind)]
        # Later, a lease or a freeze that is gone from the team's record was ended there.
        facts = [path for path in facts if is_first or path.startswith(KINDS_IN_ORDER[0])]
        record.each(self._move_fact, [path for path in facts if not path.startswith("names/")])
        record.each(self._move_fact, [path for path in facts if path.startswith("names/")])
        record.each(self._move_rollout, ids)
        with suppress(DamagedRecord):  # the next drift run finds it again
            if found := read_drift(self._old):
                note_drift(record, {self._key(key): each for key, each in found.items()})
        if is_first and self._old.exists(FREEZES_PATH):
            self._move_freezes(self._parsed(FREEZES_PATH, self._bytes(FREEZES_PATH), FreezeList))

    def _move_freezes(self, mine: FreezeList) -> None:
        for freeze in mine.freezes:
            freeze.fleet = self._name(freeze.fleet)
            freeze.keys = {name: self._key(key) for name, key in freeze.keys.items()}

        def add(theirs: FreezeList) -> None:
            theirs.freezes += [each for each in mine.freezes if each not in theirs.freezes]

        self._record.update(FREEZES_PATH, FreezeList(), add)

    def _move_fact(self, path: str) -> None:
        record, data = self._record, self._bytes(path)
        if path.startswith("workspaces/"):
            mine = self._parsed(path, data, WorkspaceRecord)
            pages = (self._old.read(self._old.page_path(mine.key, each), HistoryPage) for each in range(mine.pages))
            applies = [*(each for page in pages if page for each in page.applies), *mine.applies]
            given = mine.model_dump(exclude_defaults=True) | {"key": self._key(mine.key), "success": mine.success}
            given["applies"] = [shared(each, record.host) for each in applies]
            _merge_workspace(record, WorkspaceRecord.model_validate(given), is_unsent=False)
        elif path.startswith("names/"):
            named = self._parsed(path, data, NameRecord)
            named.folders = {self._key(key): each and self._name(each) for key, each in named.folders.items()}
            named.last = {
                self._name(fleet): use.model_copy(update={"key": self._key(use.key)})
                for fleet, use in named.last.items()
            }
            _merge_name(record, named)
        else:
            fields = self._parsed(path, data, Stored).model_dump(mode="json")
            if isinstance(key := fields.get("key"), str) and path == record.path_of(kind := path.split("/")[0], key):
                fields["key"] = self._key(key)
                path = record.path_of(kind, fields["key"])
            if path.startswith("leases/"):
                self._move_lease(path, fields["key"], fields.get("unsettled") or fields.get("holder"))
            else:
                swap(record.store, path, lambda theirs: None if theirs else json.dumps(fields).encode())

    def _move_lease(self, path: str, key: str, left: object) -> None:
        """Nothing is running, so whoever is named there may have left a run behind."""

        def block(theirs: bytes | None) -> bytes | None:
            fields = parse(theirs or b"{}", Stored, self._record.store.name_of(path)).model_dump(mode="json")
            return None if fields.get("unsettled") else json.dumps(fields | {"key": key, "unsettled": left}).encode()

        if isinstance(left, dict) and not left["id"].startswith("exec-"):
            swap(self._record.store, path, block)

    def _move_rollout(self, rollout_id: str) -> None:
        record, header_path = self._record, f"rollouts/{rollout_id}.json"
        if (arrived := record.notes / "moved-rollouts" / rollout_id).exists():
            return
        documents = {path: self._bytes(path) for path in self._old.paths(f"runs/{rollout_id}/")}
        try:
            header = parse(self._bytes(header_path), Header, header_path)
        except DamagedRecord:
            return  # its applies are in the history, and a lease that names it still blocks
        keys = ("key", "folder_key")
        header.workspaces = [
            entry.model_copy(update={name: self._key(key) for name in keys if (key := getattr(entry, name))})
            for entry in header.workspaces
        ]
        header.repository = self._clone.label
        if not header.operation.applies:
            write_private(record.local_mark(rollout_id), b"", durable=True)
        for path, data in (*documents.items(), (header_path, header.model_dump_json().encode())):
            if not record.local.exists(path):
                record.local.store.put(path, data)
        if header.operation.applies:
            self._publish(header, documents)
        write_private(arrived, b"")

    def _publish(self, header: Header, documents: dict[str, bytes]) -> None:
        record = self._record
        for path, data in documents.items():
            if Path(path).name in ("pin.json", "fetched.json", "flags-lost.json"):
                record.publish(path, data)
            elif Path(path).name != "cancel.json":
                try:
                    part = shared_run(parse(data, RunRecord, path), record.host).model_dump_json().encode()
                except DamagedRecord:
                    if path.endswith(".progress.json"):
                        continue
                    part = b'{"damaged": true}'  # and so it stays, without what it may quote
                record.publish(path.replace(".progress.json", ".json"), part)
        record.publish(f"rollouts/{header.id}.json", shared(header, record.host).model_dump_json().encode())
        fleet = Path(self._clone.show(str(header.fleet)))
        record.publish(index_path(self._clone, fleet, header.id), Stored().model_dump_json().encode())

    def _parsed(self, path: str, data: bytes, kind: type[StoredT]) -> StoredT:
        try:
            return parse(data, kind, self._old.store.name_of(path))
        except DamagedRecord as error:
            raise Unusable(f"{error} Do that without `record`, as these records cannot move before.") from None

    def _bytes(self, path: str) -> bytes:
        if (found := self._old.store.get(path)) is None:
            raise RecordError(f"{self._old.store.name_of(path)} went away while the records were moved.")
        return found[0]

    def _key(self, key: str) -> str:
        kind, _, rest = key.partition(":")
        return f"{kind}:{self._name(rest)}" if key.startswith(BY_FOLDER) else key

    def _name(self, name: str) -> str:
        """A path in the repository, which in a shared record says whose it is."""
        label, _, path = name.rpartition("//")
        return name if label != self._was.label else (self._clone.label and f"{self._clone.label}//") + path


def _merge_workspace(record: SharedRecord, mine: WorkspaceRecord, *, is_unsent: bool) -> None:
    """The applies of both, and all else from whoever has applied last."""

    def merge(theirs: WorkspaceRecord) -> None:
        ours, other = (max(map(_time_of, each.applies), default=_LONG_AGO) for each in (mine, theirs))
        # Unsent results were made under a lease, so their order is known without comparing two machines' clocks.
        is_followed = last_attempt_of(theirs) not in {None, *map(attempt_of, mine.applies)}
        if not is_followed if is_unsent else ours > other or (ours == other and not theirs.revision):
            for name in mine.model_fields_set - {"applies", "pages", "carried", "revision", "writes"}:
                setattr(theirs, name, getattr(mine, name))
        applies = {turn_of(each): each for each in theirs.applies}
        for each in mine.applies:
            known = applies.get(turn_of(each))
            if known is None or _progress_of(each) > _progress_of(known):
                theirs.add(each)
        if not is_unsent:
            theirs.applies.sort(key=_time_of)

    record.change(mine.key, merge)


def _merge_name(record: SharedRecord, mine: NameRecord) -> None:
    def used_at(key: str) -> datetime:
        last = record.hints(key).last_state
        return (last and last.written_at) or _LONG_AGO

    def merge(theirs: NameRecord) -> None:
        theirs.folders = mine.folders | theirs.folders
        for fleet, use in mine.last.items():
            known = theirs.last.get(fleet)
            if known is None or (known.key != use.key and used_at(use.key) > used_at(known.key)):
                theirs.last[fleet] = use

    record.change_name(mine.name, merge)


def _time_of(apply: Apply) -> datetime:
    return apply.at or _LONG_AGO


def _progress_of(apply: Apply) -> tuple[object, ...]:
    is_over, is_checked = apply.outcome is not None, apply.checked_at is not None
    return apply.lease_number, apply.attempts, is_over, is_checked, _time_of(apply)
