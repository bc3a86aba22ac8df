"""The one user of the store: it reads and writes documents, and keeps what is known of each workspace."""

import socket
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from planwave.errors import RecordError
from planwave.fleet_file.home import Home
from planwave.record.clones import Clone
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
from planwave.record.periods import periods
from planwave.record.store import ABSENT, Conflict, FolderStore, Store
from planwave.system.files import file_name_for

StoredT = TypeVar("StoredT", bound=Stored)
ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")
_PAGE = 20  # a workspace's document holds up to twice as many applies, however long its history is


class Record:
    """Get one from `open_record`. A `key` is a workspace's; a `path` is that of a document in the store."""

    is_shared = False  # see `SharedRecord`

    def __init__(self, home: Home, store: Store | None = None) -> None:
        self.home = home
        self.store = store or FolderStore(home / "record")
        self.place = str(home)  # for a message
        self.local = self  # what only this machine sees

    def read(self, path: str, kind: type[StoredT], clone: Clone | None = None) -> StoredT | None:
        if (data := self._get(path)) is None:
            return None
        return parse(clone.show_in(data) if clone else data, kind, self._store_of(path).name_of(path))

    def read_many(self, paths: Iterable[str], kind: type[StoredT]) -> dict[str, StoredT | RecordError | None]:
        """As they are stored now. A damaged one is given as its error; a store that fails raises."""
        paths, found = list(paths), dict[str, StoredT | RecordError | None]()
        for path, data in zip(paths, self.each(lambda path: self._get(path, afresh=True), paths), strict=True):
            try:
                found[path] = None if data is None else parse(data, kind, self.store.name_of(path))
            except DamagedRecord as error:
                found[path] = error
        return found

    def write(self, path: str, document: Stored, clone: Clone | None = None, *, durable: bool = True) -> None:
        """For a document that has one writer at a time."""
        document.revision += 1
        data = document.model_dump_json().encode()
        self._store_of(path).put(path, clone.hide_in(data) if clone else data, durable=durable)

    def update(
        self,
        path: str,
        blank: StoredT,
        change: Callable[[StoredT], object],
        before_storing: Callable[[StoredT], object] | None = None,
    ) -> StoredT:
        """`change` edits the document in place. It may be called again, also later, if somebody else was quicker."""
        name = self.store.name_of(path)
        while True:
            data, version = self.store.get(path) or (None, ABSENT)
            with suppress(Conflict):
                if changed := edited(data, blank, name, change, before_storing):
                    self.store.put(path, changed, version)
                return parse(changed or data or blank.model_dump_json().encode(), type(blank), name)

    def exists(self, path: str) -> bool:
        return self._get(path) is not None

    def age_of(self, path: str) -> float | None:
        return self._store_of(path).age_of(path)

    def paths(self, prefix: str) -> list[str]:
        return self._store_of(prefix).list(prefix)

    def delete(self, path: str) -> None:
        self._store_of(path).delete(path)

    def set_aside_if_damaged(self, path: str, kind: type[Stored]) -> bool:
        try:
            self.read(path, kind)
        except DamagedRecord:
            self._store_of(path).put(f"damaged/{path}", self._get(path) or b"")
            self.delete(path)
            return True
        return False

    def each(self, call: Callable[[ItemT], ResultT], items: Iterable[ItemT]) -> list[ResultT]:
        """Many at a time, if each waits for a network."""
        return [call(item) for item in items]

    async def call(self, function: Callable[..., ResultT], *arguments: object) -> ResultT:
        """Off the event loop, if it waits for a network."""
        return function(*arguments)

    def written_behind(self, *, must_arrive: bool = True) -> AbstractAsyncContextManager[None]:
        """Within it, a write may return before it is stored. So `flush` before the side effect that it announces."""
        return nullcontext()

    async def flush(self) -> None:
        """Returns when all that was written so far is stored. If it raises, planwave goes on trying."""

    def publish(self, path: str, data: bytes) -> None:
        """Gives the team its part of a document that is kept in `local`."""

    async def recall(self, name: str, key: str) -> None:
        """Once a workspace's lease is ours: what its last holder has written, in place of what we remember."""

    def local_mark(self, rollout_id: str) -> Path:
        """Present if the rollout is not shared."""
        return self.home / "rollouts" / rollout_id / "local"

    def _get(self, path: str, *, afresh: bool = False) -> bytes | None:
        found = self._store_of(path).get(path)
        return found[0] if found else None

    def _fence(self, key: str) -> Callable[[WorkspaceRecord], bool]:
        """Tells whether nobody else has applied since we took the lease, which a lock in the work folder ensures."""
        return lambda workspace: True

    def _store_of(self, path: str) -> Store:
        return self.store

    def lock_of(self, owner: str) -> Path:
        """Held for as long as a rollout, or a person's command, is at work."""
        return self.home / "record" / "locks" / owner

    def with_host(self, key: str) -> str:
        """Two machines may each have a local state at the same path."""
        return f"local:{self.host}:{key.removeprefix('local:')}" if key.startswith("local:/") else key

    @cached_property
    def host(self) -> str:
        """Noted in the work folder, as a laptop's name changes, and so does that of each container on one volume."""
        with suppress(OSError):
            return (self.home / "host").read_text()
        return socket.gethostname()

    def path_of(self, kind: str, key: str) -> str:
        return f"{kind}/{file_name_for(self.with_host(key))}.json"

    def workspace(self, key: str) -> WorkspaceRecord:
        return self.read(self.path_of("workspaces", key), WorkspaceRecord) or WorkspaceRecord(key=self.with_host(key))

    def workspaces(self, keys: Iterable[str]) -> dict[str, WorkspaceRecord | RecordError]:
        """See `read_many`."""
        paths = {key: self.path_of("workspaces", key) for key in keys}
        found = self.read_many(paths.values(), WorkspaceRecord)
        return {key: found[path] or WorkspaceRecord(key=self.with_host(key)) for key, path in paths.items()}

    def hints(self, key: str) -> WorkspaceRecord:
        """For what only costs a plan if it is lost. A damaged document is reported once its lease is taken."""
        with suppress(RecordError):
            return self.workspace(key)
        return WorkspaceRecord(key=self.with_host(key))

    def all_hints(self, keys: Iterable[str]) -> dict[str, WorkspaceRecord]:
        keys = list(keys)
        return dict(zip(keys, self.each(self.hints, keys), strict=True))

    def refuse_if_damaged(self, name: str, key: str) -> None:
        for each in self._keys_in_use(name, key):
            self.workspace(each)

    def set_aside_damaged(self, name: str, key: str) -> bool:
        found = [self.set_aside_if_damaged(self.path_of("names", name), NameRecord)]
        paths = [self.path_of("workspaces", each) for each in self._keys_in_use(name, key)]
        return any(found + [self.set_aside_if_damaged(path, WorkspaceRecord) for path in paths])

    def set(self, key: str, **fields: object) -> None:
        is_ours = self._fence(key)

        def assign(workspace: WorkspaceRecord) -> None:
            for name, value in fields.items() if is_ours(workspace) else ():
                setattr(workspace, name, value)

        self.change(key, assign)

    def set_hints(self, key: str, **fields: object) -> None:
        with suppress(RecordError):
            self.set(key, **fields)

    def note_apply(self, key: str, apply: Apply) -> None:
        self.change(key, lambda workspace: workspace.add(apply))

    def applies(self, name: str, clone: Clone | None = None, keys: Sequence[str] | None = None) -> list[Apply]:
        """To each state that the workspace has had. With a clone, not those of a namesake in another repository."""
        found: list[Apply] = []
        for key, folder in self.named(name).folders.items():
            if keys is not None and key not in keys:
                continue
            if clone and folder and not clone.may_be(folder.rpartition("//")[0]):
                continue
            workspace = self.workspace(key)
            pages = [self.page_path(key, number) for number in range(workspace.pages)]
            for path, page in self.read_many(pages, HistoryPage).items():
                if not isinstance(page, HistoryPage):
                    raise page or RecordError(f"{self.store.name_of(path)} is gone. Restore it.")
                found += page.applies
            found += workspace.applies
        return list({turn_of(each): each for each in found if each.workspace == name}.values())

    def named(self, name: str) -> NameRecord:
        return self.read(self.path_of("names", name), NameRecord) or NameRecord(name=name)

    def change_name(self, name: str, change: Callable[[NameRecord], object]) -> None:
        self.update(self.path_of("names", name), NameRecord(name=name), change)

    def note_name(self, name: str, key: str, folder: str | None) -> None:
        self.change_name(name, lambda named: named.folders.update({self.with_host(key): folder}))

    def _keys_in_use(self, name: str, key: str) -> list[str]:
        return [*{self.with_host(key), *(use.key for use in self.named(name).last.values())}]

    def change(self, key: str, change: Callable[[WorkspaceRecord], object]) -> None:
        self.update(self.path_of("workspaces", key), WorkspaceRecord(key=self.with_host(key)), change, self._turn_pages)

    def _turn_pages(self, workspace: WorkspaceRecord) -> None:
        """A page is only added to, as a writer who then loses the race for the workspace may have been there."""

        def add(page: HistoryPage) -> None:
            page.applies += [each for each in workspace.applies[:_PAGE] if each not in page.applies]

        while len(workspace.applies) > 2 * _PAGE:
            self.update(self.page_path(workspace.key, workspace.pages), HistoryPage(applies=[]), add)
            ran = periods([*workspace.carried, *workspace.applies[:_PAGE]])
            workspace.carried = ran[-1].outline if ran else []
            workspace.applies, workspace.pages = workspace.applies[_PAGE:], workspace.pages + 1

    def page_path(self, key: str, number: int) -> str:
        return f"history/{file_name_for(self.with_host(key))}/{number}.json"


def edited(
    data: bytes | None,
    blank: StoredT,
    name: str,
    change: Callable[[StoredT], object],
    before_storing: Callable[[StoredT], object] | None = None,
) -> bytes | None:
    """None if the change makes no difference."""
    document = blank.model_copy(deep=True) if data is None else parse(data, type(blank), name)
    before = document.model_dump_json()
    change(document)
    if document.model_dump_json() == before:
        return None
    if before_storing:
        before_storing(document)
    document.revision += 1
    return document.model_dump_json().encode()
