"""The record of a team. This machine keeps its own rollouts in full, and shares what `allowed` lets through."""

import json
import os
import re
from collections.abc import AsyncIterator, Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import TypeVar

from planwave.errors import RecordError
from planwave.fleet_file.home import OWN, Home
from planwave.fleet_file.record_address import RecordAddress
from planwave.record.documents import Apply, WorkspaceRecord, parse, turn_of
from planwave.record.record import Record, StoredT, edited
from planwave.record.shared.allowed import shared
from planwave.record.shared.conditional import Edit, swap
from planwave.record.shared.outbox import Outbox, in_parallel
from planwave.record.store import FolderStore, Store
from planwave.system.files import file_name_for

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")
_CLOUD_VARIABLES = ("AWS_", "GOOGLE_", "AZURE_", "ARM_")
_REMEMBERED = ("workspaces/", "names/")
_CALLS = ThreadPoolExecutor(32, "record-call")
_outboxes: dict[Path, Outbox] = {}  # by `unsent`, so that all parts of a rollout see the same documents


class TakenOver(RecordError):
    """Another clone has gone on with the rollout, and its word counts."""


class SharedRecord(Record):
    is_shared = True

    def __init__(self, home: Home, address: RecordAddress) -> None:
        cloud = frozenset(each for each in os.environ.items() if each[0].startswith(_CLOUD_VARIABLES))
        super().__init__(home, _store_at(address, cloud))
        self.place = str(address)
        self.local = Record(home, FolderStore(home / OWN))
        self.notes = home / "shared" / file_name_for(f"{address}{dict(address.options).get('account', '')}")
        self.unsent = self.notes / "unsent"
        self._taken_over: TakenOver | None = None

    def update(
        self,
        path: str,
        blank: StoredT,
        change: Callable[[StoredT], object],
        before_storing: Callable[[StoredT], object] | None = None,
    ) -> StoredT:
        if self._store_of(path) is not self.store:
            return self.local.update(path, blank, change, before_storing)
        name = self.store.name_of(path)
        there = partial(edited, blank=blank, name=name, change=change, before_storing=before_storing)
        if outbox := self._outbox_of(path):
            outbox.get(path)
            outbox.change(path, partial(edited, blank=blank, name=name, change=change), there)
            data = outbox.get(path)
        else:
            data, _ = swap(self.store, path, there)
        return parse(data or blank.model_dump_json().encode(), type(blank), name)

    def publish(self, path: str, data: bytes) -> None:
        """A header or a run, in place of an earlier version. If that is a later owner's, `flush` raises."""
        ours = rank_of(data)

        def replace(stored: bytes | None) -> bytes | None:
            if stored and rank_of(stored)[0] > ours[0]:
                self._taken_over = TakenOver("Another clone has taken this rollout over, so it starts nothing here.")
            return data if stored is None or rank_of(stored) < ours else None

        self._edit(path, replace)

    def delete(self, path: str) -> None:
        super().delete(path)
        if outbox := self._outbox_of(path):
            outbox.get(path, afresh=True)

    def note_apply(self, key: str, apply: Apply) -> None:
        if (outbox := _outboxes.get(self.unsent)) and (known := outbox.applies_known.get(self.with_host(key))):
            known.add(attempt_of(apply))
        super().note_apply(key, shared(apply, self.host))

    def each(self, call: Callable[[ItemT], ResultT], items: Iterable[ItemT]) -> list[ResultT]:
        return in_parallel(call, items)

    async def call(self, function: Callable[..., ResultT], *arguments: object) -> ResultT:
        import asyncio

        return await asyncio.wrap_future(_CALLS.submit(function, *arguments))

    async def flush(self) -> None:
        import asyncio

        if outbox := _outboxes.get(self.unsent):
            await asyncio.wrap_future(outbox.flush())
        if self._taken_over:
            raise self._taken_over

    async def recall(self, name: str, key: str) -> None:
        paths = [self.path_of("names", name), self.path_of("workspaces", key)]
        await self.call(self.each, partial(self._get, afresh=True), paths)
        if outbox := _outboxes.get(self.unsent):
            outbox.applies_known[self.with_host(key)] = {last_attempt_of(self.workspace(key))}
        if earlier := set(self._keys_in_use(name, key)) - {self.with_host(key)}:
            await self.call(self.workspaces, earlier)

    @asynccontextmanager
    async def written_behind(self, *, must_arrive: bool = True) -> AsyncIterator[None]:
        if self.unsent in _outboxes:
            yield
            return
        _outboxes[self.unsent] = Outbox(self.store, self.unsent / os.urandom(6).hex())
        try:
            yield
        finally:
            _outboxes.pop(self.unsent).close(keeps_unsent=must_arrive)

    def _fence(self, key: str) -> Callable[[WorkspaceRecord], bool]:
        outbox = _outboxes.get(self.unsent)
        known = outbox.applies_known.get(self.with_host(key)) if outbox else None
        return lambda workspace: known is None or last_attempt_of(workspace) in known

    def _edit(self, path: str, edit: Edit) -> None:
        if outbox := _outboxes.get(self.unsent):
            outbox.change(path, edit, edit)
        else:
            swap(self.store, path, edit)

    def _get(self, path: str, *, afresh: bool = False) -> bytes | None:
        outbox = self._outbox_of(path)
        return outbox.get(path, afresh=afresh) if outbox else super()._get(path)

    def _outbox_of(self, path: str) -> Outbox | None:
        return _outboxes.get(self.unsent) if path.startswith(_REMEMBERED) else None

    def _store_of(self, path: str) -> Store:
        """A rollout that only looks keeps its documents here, as it may have no right to write."""
        rollout = re.match(r"(?:runs|rollouts)/([^/.]+)", path)
        is_local = path.startswith("had-state/") or (rollout and self.local_mark(rollout[1]).exists())
        return self.local.store if is_local else self.store


def attempt_of(apply: Apply) -> Hashable:
    return turn_of(apply), apply.attempts


def last_attempt_of(workspace: WorkspaceRecord) -> Hashable:
    return attempt_of(workspace.applies[-1]) if workspace.applies else None


def rank_of(document: bytes) -> tuple[int, int]:
    """Of two versions of a header or a run, the higher counts. A damaged one is the lowest."""
    with suppress(ValueError, TypeError, AttributeError):
        fields = json.loads(document)
        return int(fields.get("handovers", 0)), int(fields.get("revision", 0))
    return -1, -1


@lru_cache(maxsize=16)
def _store_at(address: RecordAddress, cloud_variables: frozenset[tuple[str, str]]) -> Store:
    if address.folder:
        return FolderStore(address.folder)
    from planwave.record.shared.bucket import BucketStore

    return BucketStore(address)
