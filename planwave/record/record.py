"""The one user of the store: it reads and writes documents, and keeps what is known of each workspace."""

import socket
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from planwave.errors import RecordError
from planwave.record.clones import Clone
from planwave.record.documents import (
    Apply,
    DamagedRecord,
    HistoryPage,
    NameRecord,
    Stored,
    WorkspaceRecord,
    parse,
)
from planwave.record.store import ABSENT, Conflict, FolderStore, Store
from planwave.system.files import file_name_for
from planwave.system.locks import is_held
from planwave.vocabulary import Outcome

StoredT = TypeVar("StoredT", bound=Stored)
_PAGE = 20  # a workspace's document holds up to twice as many applies, however long its history is


class Record:
    """Get one from `open_record`. A `key` is a workspace's; a `path` is that of a document in the store."""

    def __init__(self, home: Path, store: Store | None = None) -> None:
        self.home = home
        self._store = store or FolderStore(home / "record")

    def read(self, path: str, kind: type[StoredT], clone: Clone | None = None) -> StoredT | None:
        if (found := self._store.get(path)) is None:
            return None
        return parse(clone.show_in(found[0]) if clone else found[0], kind, self._store.name_of(path))

    def write(self, path: str, document: Stored, clone: Clone | None = None, *, durable: bool = True) -> None:
        """For a document that has one writer at a time."""
        document.revision += 1
        data = document.model_dump_json().encode()
        self._store.put(path, clone.hide_in(data) if clone else data, durable=durable)

    def update(self, path: str, blank: StoredT, change: Callable[[StoredT], object]) -> StoredT:
        """`change` edits the document in place, and is called again if somebody else was quicker."""
        while True:
            data, version = self._store.get(path) or (blank.model_dump_json().encode(), ABSENT)
            document = parse(data, type(blank), self._store.name_of(path))
            before = document.model_dump_json()
            change(document)
            if document.model_dump_json() == before:
                return document
            document.revision += 1
            with suppress(Conflict):
                self._store.put(path, document.model_dump_json().encode(), version)
                return document

    def exists(self, path: str) -> bool:
        return self._store.get(path) is not None

    def paths(self, prefix: str) -> list[str]:
        return self._store.list(prefix)

    def delete(self, path: str) -> None:
        self._store.delete(path)

    def set_aside_if_damaged(self, path: str, kind: type[Stored]) -> bool:
        try:
            self.read(path, kind)
        except DamagedRecord:
            self._store.put(f"damaged/{path}", (self._store.get(path) or (b"",))[0])
            self._store.delete(path)
            return True
        return False

    def lock_of(self, owner: str) -> Path:
        """Held for as long as a rollout, or a person's command, is at work."""
        return self.home / "record" / "locks" / owner

    def is_alive(self, owner: str) -> bool:
        return is_held(self.lock_of(owner))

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

    def hints(self, key: str) -> WorkspaceRecord:
        """For what only costs a plan if it is lost. A damaged document is reported once its lease is taken."""
        with suppress(RecordError):
            return self.workspace(key)
        return WorkspaceRecord(key=self.with_host(key))

    def refuse_if_damaged(self, name: str, key: str) -> None:
        for each in self._keys_in_use(name, key):
            self.workspace(each)

    def set_aside_damaged(self, name: str, key: str) -> bool:
        found = [self.set_aside_if_damaged(self.path_of("names", name), NameRecord)]
        paths = [self.path_of("workspaces", each) for each in self._keys_in_use(name, key)]
        return any(found + [self.set_aside_if_damaged(path, WorkspaceRecord) for path in paths])

    def set(self, key: str, **fields: object) -> None:
        def assign(workspace: WorkspaceRecord) -> None:
            for name, value in fields.items():
                setattr(workspace, name, value)

        self._change(key, assign)

    def set_hints(self, key: str, **fields: object) -> None:
        with suppress(RecordError):
            self.set(key, **fields)

    def note_apply(self, key: str, apply: Apply) -> None:
        def add(workspace: WorkspaceRecord) -> None:
            applies = [each for each in workspace.applies if _turn_of(each) != _turn_of(apply)]
            if len(applies) >= 2 * _PAGE:
                self.write(self._page(key, workspace.pages), HistoryPage(applies=applies[:_PAGE]))
                applies, workspace.pages = applies[_PAGE:], workspace.pages + 1
            workspace.applies = [*applies, apply]

        self._change(key, add)

    def note_check_passed(self, key: str, began_at: datetime, ended_at: datetime | None = None) -> None:
        """It vouches for the last apply that ended before it began."""

        def mark(workspace: WorkspaceRecord) -> None:
            for place, apply in reversed(list(enumerate(workspace.applies))):
                if apply.outcome in (Outcome.APPLIED, Outcome.NO_CHANGES) and apply.at and apply.at <= began_at:
                    checked_at = apply.checked_at or ended_at or datetime.now(UTC)
                    workspace.applies[place] = apply.model_copy(update={"checked_at": checked_at})
                    return
                if apply.may_have_changed:
                    return

        self._change(key, mark)

    def applies(self, name: str) -> list[Apply]:
        """All of them, to each state that the workspace has had."""
        found: list[Apply] = []
        for key in self.named(name).folders:
            workspace = self.workspace(key)
            for number in range(workspace.pages):
                if (page := self.read(self._page(key, number), HistoryPage)) is None:
                    raise RecordError(f"{self._store.name_of(self._page(key, number))} is gone. Restore it.")
                found += page.applies
            found += workspace.applies
        return list({_turn_of(each): each for each in found if each.workspace == name}.values())

    def named(self, name: str) -> NameRecord:
        return self.read(self.path_of("names", name), NameRecord) or NameRecord(name=name)

    def change_name(self, name: str, change: Callable[[NameRecord], object]) -> None:
        self.update(self.path_of("names", name), NameRecord(name=name), change)

    def note_name(self, name: str, key: str, folder: str | None) -> None:
        self.change_name(name, lambda named: named.folders.update({self.with_host(key): folder}))

    def _keys_in_use(self, name: str, key: str) -> list[str]:
        return [*{self.with_host(key), *(use.key for use in self.named(name).last.values())}]

    def _change(self, key: str, change: Callable[[WorkspaceRecord], object]) -> None:
        self.update(self.path_of("workspaces", key), WorkspaceRecord(key=self.with_host(key)), change)

    def _page(self, key: str, number: int) -> str:
        return f"history/{file_name_for(self.with_host(key))}/{number}.json"


def _turn_of(apply: Apply) -> tuple[str, str, int]:
    return apply.rollout_id, apply.workspace, apply.turn
