"""One user at a time for each state, and the memory of a run whose end nobody saw."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache, cached_property, partial

from planwave.errors import BadInput, RecordError
from planwave.record.clones import Clone
from planwave.record.documents import DamagedRecord, Stored, WorkspaceRecord
from planwave.record.owners import (
    AlreadyOwned,
    Heartbeat,
    await_sign_of_life,
    heartbeat_path,
    is_alive,
    is_alive_elsewhere,
    owner_token,
    owning,
    put_out_if_dead,
)
from planwave.record.record import Record
from planwave.record.rollout_documents import Entry
from planwave.record.rollout_files import RolloutFiles
from planwave.system.files import file_name_for
from planwave.vocabulary import Outcome

_BY_HAND = "exec-"


@dataclass(frozen=True)
class Holder:
    id: str  # of a rollout, or of a person's `exec`
    workspace: str
    job: str | None = field(default=None, compare=False)  # who, and on which host or in which CI job
    since: datetime | None = field(default=None, compare=False)  # by its own clock, and so only to be shown
    token: str | None = field(default=None, compare=False)  # of its process: `resume` keeps the id
    is_unwatched: bool = field(default=False, compare=False)  # an `exec` whose engine no file lock of ours can show

    @property
    def is_by_hand(self) -> bool:
        return self.id.startswith(_BY_HAND)

    @property
    def must_finish(self) -> bool:
        return self.is_unwatched or not self.is_by_hand

    def __str__(self) -> str:
        name = "`planwave exec`" if self.is_by_hand else f"rollout {self.id}"
        return f"{name} ({self.job}, since {self.since:%Y-%m-%d %H:%M:%S} UTC)" if self.job and self.since else name


class LeaseRecord(Stored):
    key: str
    number: int = 0  # of a team's lease: rises with each holder, and so orders the history without a clock
    holder: Holder | None = None
    unsettled: Holder | None = None  # may have left a run behind; nothing starts until its end is known
    is_shared: bool = False  # in a work folder: the team's lease, and not this one, tells what the holder left

    @property
    def users(self) -> set[Holder]:
        """Those that leave it unsettled if they die."""
        holder = None if self.is_shared or (self.holder and not self.holder.must_finish) else self.holder
        return {each for each in (holder, self.unsettled) if each}

    @property
    def rollouts(self) -> set[Holder]:
        return {each for each in self.users if not each.is_by_hand}


class Lease:
    """On a workspace's state, on its folder if that can lead to several, and on any earlier state that is in use.

    It is taken in the work folder, and then in a shared record, where one that `only_looks` writes nothing.
    """

    def __init__(self, record: Record, entry: Entry, me: Holder | None = None, *, only_looks: bool = False) -> None:
        self.unsettled: list[Holder] = []  # as the last `try_take` found them
        self.number = 0  # see `LeaseRecord`
        self.only_looks = only_looks and record.is_shared
        self._record = record
        self._written = [record.local, record] if record.is_shared and not only_looks else [record.local]
        self._entry = entry
        self._key = record.with_host(entry.key)
        self.me = me or Holder("", entry.name)
        self._held: set[tuple[Record, str]] = set()

    def note_name(self, clone: Clone) -> None:
        """Before the lease is first taken, so that the name leads to it whatever key the entry has later."""
        entry = self._entry
        for key in filter(None, (entry.folder_key, entry.key)):
            self._written[-1].note_name(entry.name, key, clone.name_of(entry.folder) if entry.folder else None)

    @cached_property
    def keys(self) -> list[str]:
        """In one order for everybody, so that no two rollouts wait for each other."""
        name, own = self.me.workspace, {self._key, self._entry.folder_key or self._key}
        folders = self._record.named(name).folders
        # The key of a computed backend moves with its variables.
        earlier = {key for key, folder in folders.items() if folder and folder == folders.get(self._key)} - own
        in_use = [key for key in earlier if any(each.workspace == name for each in _read(self._record, key).rollouts)]
        return sorted({*own, *in_use})

    def try_take(self) -> Holder | None:
        """None once it is ours; else who has it. A holder that has died is not forgotten, but left unsettled."""

        def let_go(lease: LeaseRecord) -> None:
            if lease.holder == self.me:
                lease.holder = None

        # A rollout that is resumed here has the team's lease already, and would wait for ours as we wait for that.
        if (holder := self._take_in_order()) and self._record.is_shared:
            for record, key in [place for place in self._held if not place[0].is_shared]:
                _change(record, key, let_go)
                self._held.remove((record, key))
        return holder

    def _take_in_order(self) -> Holder | None:
        self.unsettled = []
        for record, key in self._places():
            if (lease := self._take(record, key)).holder != self.me:
                return lease.holder
            self._held.add((record, key))
            if record.is_shared and key == self._key:
                self.number = lease.number
            self._note_unsettled(lease.unsettled)
        for key in self.keys if self.only_looks else ():
            lease = _read(self._record, key)
            # Every `exec` on a state has one id, and the lock of that name here is then our own.
            is_at_work = is_alive_elsewhere if lease.holder and lease.holder.id == self.me.id else is_alive
            if lease.holder and is_at_work(self._record, lease.holder.id):
                return lease.holder
            for each in lease.rollouts:
                self._note_unsettled(each)
        return None

    def settle(self, earlier: Holder) -> None:
        def forget(lease: LeaseRecord) -> None:
            if lease.unsettled == earlier:
                lease.unsettled = None

        for record, key in self._places():
            _change(record, key, forget)

    def note_end(self, earlier: Holder, outcome: Outcome) -> None:
        """In the history, for an apply whose own rollout never saw its end."""

        def end(workspace: WorkspaceRecord) -> None:
            for place, apply in enumerate(workspace.applies):
                is_theirs = (apply.rollout_id, apply.workspace) == (earlier.id, earlier.workspace)
                if is_theirs and apply.outcome in (None, Outcome.UNKNOWN):
                    found = {"outcome": outcome, "may_have_changed": outcome is not Outcome.CANCELLED}
                    workspace.applies[place] = apply.model_copy(update=found)

        for key in () if self.only_looks else self.keys:
            self._record.change(key, end)

    def give_back(self, *, run_is_open: bool, begun_by: Holder | None = None) -> None:
        """`begun_by` is the earlier job of this rollout that began the open run."""

        def let_go(record: Record, lease: LeaseRecord) -> None:
            if self._is_superseded(record, lease):
                return
            if lease.holder == self.me:
                left = (begun_by or lease.holder) if run_is_open and not lease.is_shared else None
                lease.holder, lease.unsettled = None, lease.unsettled or left
            if lease.unsettled == self.me and not (run_is_open or self.me.is_by_hand):
                lease.unsettled = None

        for record, key in self._places():
            _change(record, key, partial(let_go, record))

    def release(self, say: Callable[[str], None]) -> bool:
        """For a person: forgets what the last run left behind. Returns whether there was anything."""
        was_blocked, named = False, self._record.named(self.me.workspace).folders
        for record in self._written:
            for key in {self._key, self._entry.folder_key or self._key, *named}:
                was_blocked |= record.set_aside_if_damaged(record.path_of("leases", key), LeaseRecord)
        for record, key in self._places():
            lease = _read(record, key)
            if lease.holder:
                was_blocked |= record.set_aside_if_damaged(heartbeat_path(lease.holder.id), Heartbeat)
                await_sign_of_life(record, lease.holder.id, say)
            self._clear(record, key)
            for earlier in lease.users:
                self.note_end(earlier, Outcome.UNKNOWN)
                was_blocked = True
        return was_blocked

    def rollouts(self) -> set[Holder]:
        """Those that have it or have left it unsettled, as far as can be read."""
        found: set[Holder] = set()
        with suppress(DamagedRecord):
            for record, key in self._places():
                found |= _read(record, key).rollouts
        return found

    def _places(self) -> list[tuple[Record, str]]:
        return [(record, key) for record in self._written for key in self.keys]

    def _take(self, record: Record, key: str) -> LeaseRecord:
        def take(lease: LeaseRecord) -> None:
            if self._is_superseded(record, lease):
                raise RecordError("another job has taken this rollout over")
            is_ours = (record, key) in self._held and lease.holder == self.me
            if not (is_ours or self._is_held_by_another(record, lease)):
                dead = lease.holder if lease.holder in lease.users else None
                lease.holder = replace(self.me, since=datetime.now(UTC))
                lease.unsettled = lease.unsettled or dead
                lease.is_shared = record is not self._written[-1]
                if record.is_shared:  # the history also counts, as a damaged lease begins anew
                    lease.number = max(lease.number, record.hints(key).last_lease_number) + 1

        return _change(record, key, take)

    def _clear(self, record: Record, key: str) -> None:
        def clear(lease: LeaseRecord) -> None:
            if not self._is_held_by_another(record, lease):
                lease.holder = None
            elif lease.holder and not lease.holder.is_by_hand:
                raise BadInput(f"{_at_the_start(lease.holder)} is working on it. Let it finish, or cancel it.")
            lease.unsettled = None

        _change(record, key, clear)

    def _note_unsettled(self, earlier: Holder | None) -> None:
        if earlier and earlier not in self.unsettled:
            self.unsettled.append(earlier)

    def _is_superseded(self, record: Record, lease: LeaseRecord) -> bool:
        """It names our rollout in another process, which is not an earlier one but has taken over from us."""
        named = (each for each in (lease.holder, lease.unsettled) if each and each == self.me)
        is_anothers = record.is_shared and any(each.token != self.me.token for each in named)
        return is_anothers and owner_token(record, self.me.id) != self.me.token

    def _is_held_by_another(self, record: Record, lease: LeaseRecord) -> bool:
        return bool(lease.holder and lease.holder.id != self.me.id and not put_out_if_dead(record, lease.holder.id))


def _read(record: Record, key: str) -> LeaseRecord:
    return record.read(record.path_of("leases", key), LeaseRecord) or LeaseRecord(key=key)


def _change(record: Record, key: str, change: Callable[[LeaseRecord], object]) -> LeaseRecord:
    """One that is given back is emptied and not deleted, as a bucket has no conditional delete."""
    return record.update(record.path_of("leases", key), LeaseRecord(key=key), change)


def _at_the_start(holder: Holder) -> str:
    return str(holder)[0].upper() + str(holder)[1:]


def rollouts_holding(record: Record, key: str) -> set[Holder]:
    return _read(record, key).rollouts


@contextmanager
def held_by_hand(record: Record, entry: Entry, clone: Clone, job: str, *, only_looks: bool) -> Iterator[int]:
    """Gives a lock for the engine to inherit, so that the lease outlasts us if we are killed.

    What blocks rollouts does not block a repair, and still blocks after one.
    """
    name, owner = entry.name, _BY_HAND + file_name_for(record.with_host(entry.key))
    with ExitStack() as stack:
        try:
            ownership = stack.enter_context(owning(record.local if only_looks else record, owner))
        except AlreadyOwned:
            holder = _read(record, entry.key).holder
            whose = f" ({holder.job})" if holder and holder.job else ""
            raise BadInput(f"Another `planwave exec` is working on {name}{whose}. Let it finish.") from None
        me = Holder(owner, name, job, token=ownership.token, is_unwatched=record.is_shared and not only_looks)
        lease = Lease(record, entry, me, only_looks=only_looks)
        try:
            holder = None
            # Either keeps rollouts out as well, while a bucket that we cannot reach does not.
            with suppress(DamagedRecord if record.is_shared else RecordError):
                lease.note_name(clone)
                holder = lease.try_take()
            if holder:
                advice = "" if holder.is_by_hand else f", or run `planwave cancel {holder.id}`"
                raise BadInput(f"{_at_the_start(holder)} is working on {name}. Let it finish{advice}.")
            yield ownership.lock
        finally:
            with suppress(RecordError):
                lease.give_back(run_is_open=False)


def lease_holders(record: Record) -> tuple[set[Holder], list[RecordError]]:
    """The rollouts that have a lease or have left one unsettled, and what is wrong with each damaged lease."""
    found = [
        lease
        for each in {record.local, record}
        for lease in each.read_many(each.paths("leases/"), LeaseRecord).values()
    ]
    holders = {holder for lease in found if isinstance(lease, LeaseRecord) for holder in lease.rollouts}
    return holders, [lease for lease in found if isinstance(lease, RecordError)]


@dataclass(frozen=True)
class LeaseState:
    holder: Holder | None = None  # alive
    unsettled: Holder | None = None  # has left an apply whose end nobody has seen


def lease_states(record: Record, entries: Sequence[Entry]) -> dict[str, LeaseState | RecordError]:
    """By name. Writes nothing and waits for nothing."""
    paths = {entry.name: record.path_of("leases", entry.key) for entry in entries}
    leases = record.read_many(list(paths.values()), LeaseRecord)
    is_at_work = cache(lambda owner: is_alive(record, owner))

    def has_apply_open(holder: Holder) -> bool:
        if holder.is_by_hand:
            return True
        run = RolloutFiles(record, holder.id).read_record(holder.workspace)
        return bool(run and run.attempt and run.attempt.confirmed)

    def state_of(lease: LeaseRecord | RecordError | None) -> LeaseState | RecordError:
        if not isinstance(lease, LeaseRecord):
            return lease or LeaseState()
        try:
            holder = lease.holder if lease.holder and is_at_work(lease.holder.id) else None
            return LeaseState(holder, next(filter(has_apply_open, lease.users - {holder}), None))
        except RecordError as error:
            return error

    return {name: state_of(leases.get(path)) for name, path in paths.items()}
