"""During a rollout, documents are read from memory and written behind, so that no request holds up the event loop.

What is not sent yet is also kept in the work folder. If this process ends first, the next command sends it.
"""

import json
import os
import shutil
import threading
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from planwave.errors import RecordError
from planwave.record.documents import DamagedRecord
from planwave.record.shared.conditional import NOTHING, Edit, Found, swap
from planwave.record.store import FolderStore, Store
from planwave.system.locks import lock_unless_held

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")
# Whoever finds a document can rely on those of the earlier kinds: a closed run is in the history, and so on.
KINDS_IN_ORDER = (("workspaces/", "names/"), ("runs/",), ("rollouts/",), ("fleets/",))
_RETRY_SECONDS = 1.0
_IN_THE_POOL = "record-request"
_REQUESTS = ThreadPoolExecutor(32, _IN_THE_POOL)


def in_parallel(call: Callable[[ItemT], ResultT], items: Iterable[ItemT]) -> list[ResultT]:
    """The first failure calls off those that have not begun."""
    if threading.current_thread().name.startswith(_IN_THE_POOL):  # it would wait for the threads that wait for it
        return [call(item) for item in items]
    return list(_REQUESTS.map(call, items))


@dataclass(eq=False)
class _Change:
    here: Edit
    there: Edit


@dataclass
class _Document:
    stored: Found
    current: bytes | None
    edits: list[_Change] = field(default_factory=list)  # that lead from the one to the other
    sendings: int = 0


class Outbox:
    def __init__(self, store: Store, folder: Path) -> None:
        self.applies_known: dict[str, set[Hashable]] = {}  # by key: the last before our lease, and our own
        self._store, self._folder = store, folder
        self._lock_file = lock_unless_held(folder / "locks" / "owner")
        self._kept = FolderStore(folder, syncs=False)
        self._documents: dict[str, _Document] = {}
        self._due: set[str] = set()
        self._waiting: list[Future[None]] = []
        self._changed = threading.Condition()
        self._is_closed = False
        threading.Thread(target=self._send_until_closed, name="record-outbox", daemon=True).start()

    def get(self, path: str, *, afresh: bool = False) -> bytes | None:
        with self._changed:
            document = self._documents.get(path)
            if document and not afresh:
                return document.current
            sendings = document.sendings if document else 0
        found = self._store.get(path) or NOTHING
        with self._changed:
            document = self._documents.setdefault(path, _Document(found, found[0]))
            if document.sendings == sendings:  # else what came back from that write is at least as new
                self._rebase(document, found)
            return document.current

    def change(self, path: str, here: Edit, there: Edit) -> None:
        """`here` gives the document for this process at once, and `there` the one to store, later."""
        with self._changed:
            document = self._documents.setdefault(path, _Document(NOTHING, None))
            if (current := here(document.current)) is None:
                return
            document.current = current
            document.edits.append(_Change(here, there))
            self._due.add(path)
            self._keep(path, document)
            self._changed.notify()

    def flush(self) -> Future[None]:
        """Done when all changes so far are stored, or when a try at that has failed."""
        with self._changed:
            self._waiting.append(done := Future[None]())
            done.set_running_or_notify_cancel()
            self._changed.notify()
        return done

    def close(self, *, keeps_unsent: bool) -> None:
        with self._changed:
            self._is_closed = True
            if not (self._due and keeps_unsent):
                shutil.rmtree(self._folder, ignore_errors=True)
            if self._lock_file is not None:
                os.close(self._lock_file)
            self._changed.notify()

    def _send_until_closed(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._due or self._waiting or self._is_closed)
                if self._is_closed:
                    return
                waiting, self._waiting = self._waiting, []
                due = {path: list(self._documents[path].edits) for path in self._due}
            try:
                for kinds in KINDS_IN_ORDER:
                    in_parallel(self._send, [each for each in due.items() if each[0].startswith(kinds)])
            except Exception as error:
                for each in waiting:
                    each.set_exception(error)
                with self._changed:
                    self._changed.wait_for(lambda: self._waiting or self._is_closed, _RETRY_SECONDS)
            else:
                for each in waiting:
                    each.set_result(None)

    def _send(self, due: tuple[str, list[_Change]]) -> None:
        path, edits = due
        document = self._documents[path]

        def edit_all(data: bytes | None) -> bytes | None:
            edited = data
            with suppress(DamagedRecord):  # which stops its workspace, and need not stop the others
                for edit in edits:
                    edited = edit.there(edited) or edited
            return None if edited is data else edited

        stored = swap(self._store, path, edit_all, document.stored)
        with self._changed:
            document.edits = [each for each in document.edits if each not in edits]
            document.sendings += 1
            self._rebase(document, stored)
            if not document.edits:
                self._due.discard(path)
            if not self._is_closed:
                self._keep(path, document)

    def _rebase(self, document: _Document, stored: Found) -> None:
        document.stored, document.current = stored, stored[0]
        with suppress(RecordError):
            for edit in document.edits:
                document.current = edit.here(document.current) or document.current

    def _keep(self, path: str, document: _Document) -> None:
        """Of a workspace, only the fields that we have changed, as others may change the rest meanwhile."""
        with suppress(RecordError, ValueError):
            if not (document.edits and document.current):
                self._kept.delete(path)
                return
            fields = json.loads(document.current)
            if path.startswith("workspaces/"):
                before = json.loads(document.stored[0] or b"{}")
                always = ("key", "applies")
                fields = {name: value for name, value in fields.items() if name in always or value != before.get(name)}
            self._kept.put(path, json.dumps(fields).encode())
