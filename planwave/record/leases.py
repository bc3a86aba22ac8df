"""One user at a time for each state, and the memory of a run whose end nobody saw."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

from planwave.errors import BadInput, RecordError
from planwave.record.clones import Clone
from planwave.record.documents import Stored
from planwave.record.record import Record
from planwave.record.rollout_documents import Entry
from planwave.system.files import file_name_for
from planwave.system.locks import lock_unless_held
from planwave.vocabulary import Frozen

_BY_HAND = "exec-"


class Holder(Frozen):
    id: str  # of a rollout, or of a person's `exec`
    workspace: str

    @property
    def is_by_hand(self) -> bool:
        return self.id.startswith(_BY_HAND)

    def __str__(self) -> str:
        return "`planwave exec`" if self.is_by_hand else f"rollout {self.id}"


class LeaseRecord(Stored):
    key: str
    holder: Holder | None = None
    unsettled: Holder | None = None  # may have left a run behind; nothing starts until its end is known

    @property
    def rollouts(self) -> set[Holder]:
        return {each for each in (self.holder, self.unsettled) if each and not each.is_by_hand}


class Lease:
    """On a workspace's state, on its folder if that can lead to several, and on any earlier state that is in use."""

    def __init__(self, record: Record, entry: Entry, holder_id: str) -> None:
        self.unsettled: list[Holder] = []  # as the last `try_take` found them
        self._record = record
        self._entry = entry
        self._key = record.with_host(entry.key)
        self.me = Holder(id=holder_id, workspace=entry.name)
        self._held: set[str] = set()

    def note_name(self, clone: Clone) -> None:
        """Before the lease is first taken, so that the name leads to it whatever key the entry has later."""
        entry = self._entry
        for key in filter(None, (entry.folder_key, entry.key)):
            self._record.note_name(entry.name, key, clone.name_of(entry.folder) if entry.folder else None)

    @cached_property
    def keys(self) -> list[str]:
        """In one order for everybody, so that no two rollouts wait for each other."""
        name = self.me.workspace
        folders = self._record.named(name).folders
        # The key of a computed backend moves with its variables.
        earlier = [key for key, folder in folders.items() if folder and folder == folders.get(self._key)]
        in_use = [key for key in earlier if any(each.workspace == name for each in self._read(key).rollouts)]
        return sorted({self._key, self._entry.folder_key or self._key, *in_use})

    def try_take(self) -> Holder | None:
        """None once it is ours; else who has it. A holder that has died is not forgotten, but left unsettled."""

        def take(lease: LeaseRecord) -> None:
            is_ours = lease.key in self._held and lease.holder == self.me
            if not (is_ours or self._is_held_by_another(lease)):
                dead = lease.holder if lease.holder in lease.rollouts else None
                lease.holder, lease.unsettled = self.me, lease.unsettled or dead

        self.unsettled = []
        for key in self.keys:
            lease = self._change(key, take)
            if lease.holder != self.me:
                return lease.holder
            self._held.add(key)
            if lease.unsettled and lease.unsettled not in self.unsettled:
                self.unsettled.append(lease.unsettled)
        return None

    def settle(self, earlier: Holder) -> None:
        def forget(lease: LeaseRecord) -> None:
            if lease.unsettled == earlier:
                lease.unsettled = None

        for key in self.keys:
            self._change(key, forget)

    def give_back(self, *, run_is_open: bool) -> None:
        def let_go(lease: LeaseRecord) -> None:
            if lease.holder == self.me:
                lease.holder, lease.unsettled = None, lease.unsettled or (self.me if run_is_open else None)
            if lease.unsettled == self.me and not run_is_open:
                lease.unsettled = None

        for key in self.keys:
            self._change(key, let_go)

    def release(self) -> bool:
        """For a person: forgets what the last run left behind. Returns whether there was anything."""

        def clear(lease: LeaseRecord) -> None:
            if not self._is_held_by_another(lease):
                lease.holder = None
            elif lease.holder and not lease.holder.is_by_hand:
                raise BadInput(f"Rollout {lease.holder.id} is working on it. Let it finish, or cancel it.")
            lease.unsettled = None

        was_blocked = False
        for key in {self._key, self._entry.folder_key or self._key, *self._record.named(self.me.workspace).folders}:
            was_blocked |= self._record.set_aside_if_damaged(self._path(key), LeaseRecord)
        for key in self.keys:
            was_blocked |= bool(self._read(key).rollouts)
            self._change(key, clear)
        return was_blocked

    def _is_held_by_another(self, lease: LeaseRecord) -> bool:
        return bool(lease.holder and lease.holder.id != self.me.id and self._record.is_alive(lease.holder.id))

    def _path(self, key: str) -> str:
        return self._record.path_of("leases", key)

    def _read(self, key: str) -> LeaseRecord:
        return self._record.read(self._path(key), LeaseRecord) or LeaseRecord(key=key)

    def _change(self, key: str, change: Callable[[LeaseRecord], object]) -> LeaseRecord:
        """One that is given back is emptied and not deleted, as a bucket has no conditional delete."""
        return self._record.update(self._path(key), LeaseRecord(key=key), change)


@contextmanager
def held_by_hand(record: Record, entry: Entry, clone: Clone) -> Iterator[int]:
    """Gives a lock for the engine to inherit, so that the lease outlasts us if we are killed.

    What blocks rollouts does not block a repair, and still blocks after one.
    """
    name, lease = entry.name, Lease(record, entry, _BY_HAND + file_name_for(entry.key))
    lock = lock_unless_held(record.lock_of(lease.me.id))
    if lock is None:
        raise BadInput(f"Another `planwave exec` is working on {name}. Let it finish.")
    try:
        holder = None
        with suppress(RecordError):  # which keeps rollouts out as well
            lease.note_name(clone)
            holder = lease.try_take()
        if holder and holder.is_by_hand:
            raise BadInput(f"Another `planwave exec` is working on {name}. Let it finish.")
        if holder:
            raise BadInput(
                f"Rollout {holder.id} is working on {name}. Let it finish, or run `planwave cancel {holder.id}`."
            )
        yield lock
    finally:
        with suppress(RecordError):
            lease.give_back(run_is_open=False)
        fcntl.flock(lock, fcntl.LOCK_UN)  # also for a provisioner's child that lives on
        os.close(lock)


def lease_holders(record: Record) -> tuple[set[Holder], list[RecordError]]:
    """The rollouts that have a lease or have left one unsettled, and what is wrong with each damaged lease."""
    holders, damaged = set[Holder](), []
    for path in record.paths("leases/"):
        try:
            holders |= lease.rollouts if (lease := record.read(path, LeaseRecord)) else set()
        except RecordError as error:
            damaged.append(error)
    return holders, damaged
