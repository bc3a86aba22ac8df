"""Who is at work on a rollout or an `exec`: a file lock in the work folder, and a heartbeat in a shared record.

Time decides only when a silent owner may be put out. That itself is a conditional write, which the owner looks for
before each apply, so a wrong clock can stop a rollout but never lets two apply.
"""

import fcntl
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass

from planwave.errors import RecordError
from planwave.record.documents import Stored
from planwave.record.record import Record
from planwave.system.locks import is_held, lock_unless_held


@dataclass
class Times:
    renew: float = 10.0
    expiry: float = 60.0
    poll: float = 2.0  # how often to ask a shared record for news
    clock: Callable[[], float] = time.monotonic


TIMES = Times()


class Heartbeat(Stored):
    token: str = ""  # of the process that owns it, or last did
    lock: str = ""  # tells that process's lock file from a copy of it
    expiry: float = 0.0  # seconds of silence after which it may be put out
    is_over: bool = True


class AlreadyOwned(Exception):
    """Another process is at work on it."""


@dataclass
class _Sighting:
    first: float
    last: float  # when it was last found young enough


_sightings: dict[tuple[str, int], _Sighting] = {}  # by token and revision


def heartbeat_path(owner: str) -> str:
    return f"owners/{owner}.json"


def owner_token(record: Record, owner: str) -> str:
    return _heartbeat(record, owner).token


def is_alive(record: Record, owner: str) -> bool:
    return is_held(record.lock_of(owner)) or is_alive_elsewhere(record, owner)


def is_alive_elsewhere(record: Record, owner: str) -> bool:
    return record.is_shared and _beats(record, owner, _heartbeat(record, owner))


def await_sign_of_life(record: Record, owner: str, say: Callable[[str], None]) -> None:
    """Returns once an owner on another machine has shown a sign of life, or has been silent for too long."""
    if not record.is_shared or is_held(record.lock_of(owner)):
        return
    if _beats(record, owner, first := _heartbeat(record, owner)):
        say(f"Waiting up to {first.expiry:.0f} s to see whether {owner} is alive on another machine.")
        while (beat := _heartbeat(record, owner)).revision == first.revision and _beats(record, owner, beat):
            time.sleep(TIMES.poll)


def put_out_if_dead(record: Record, owner: str) -> bool:
    """Once this is true, the owner confirms no apply that its run's document does not already show."""

    def put_out(beat: Heartbeat) -> None:
        beat.is_over = not _beats(record, owner, beat)

    if is_held(record.lock_of(owner)):
        return False
    return not record.is_shared or record.update(heartbeat_path(owner), Heartbeat(), put_out).is_over


def _heartbeat(record: Record, owner: str) -> Heartbeat:
    return record.read(heartbeat_path(owner), Heartbeat) or Heartbeat()


def _beats(record: Record, owner: str, beat: Heartbeat) -> bool:
    """Of an owner whose lock no other process holds here."""
    if beat.is_over or beat.lock == _lock_identity(record, owner):
        return False
    now = TIMES.clock()
    seen = _sightings.setdefault((beat.token, beat.revision), _Sighting(first=now, last=-TIMES.poll))
    if now - seen.first > beat.expiry:
        return False
    if now - seen.last >= TIMES.poll:  # a thousand workspaces may be waiting for it
        if (record.age_of(heartbeat_path(owner)) or 0.0) > beat.expiry:
            return False
        seen.last = now
    return True


def _lock_identity(record: Record, owner: str) -> str | None:
    with suppress(OSError):
        found = record.lock_of(owner).stat()
        return f"{socket.gethostname()}:{found.st_dev}:{found.st_ino}:{found.st_ctime_ns}"
    return None


class Ownership:
    def __init__(self, record: Record, owner: str, lock: int) -> None:
        self.lock = lock
        self.token = os.urandom(8).hex()
        self.trouble: RecordError | None = None  # why nothing more may start
        self._record, self._owner, self._path = record, owner, heartbeat_path(owner)
        self._renewed = TIMES.clock(), time.time()
        self._ending = threading.Event()

    @property
    def is_safe(self) -> bool:
        """Nobody can have put us out yet."""
        return not self._record.is_shared or (self.trouble is None and self._silence < TIMES.expiry / 2)

    def make_sure(self) -> None:
        """Between recording an apply and confirming it: a later holder then sees that apply, or we see the holder."""
        if self._record.is_shared and not self._is_ours(_heartbeat(self._record, self._owner)):
            self._note_put_out()
        if self.trouble:
            raise self.trouble

    @contextmanager
    def beating(self) -> Iterator[None]:
        if self._record.update(self._path, Heartbeat(), self._claim).token != self.token:
            raise AlreadyOwned
        renewing = threading.Thread(target=self._keep_renewing, name="planwave-heartbeat", daemon=True)
        renewing.start()
        try:
            yield
        finally:
            self._ending.set()
            renewing.join()
            with suppress(RecordError):  # it then expires
                self._record.update(self._path, Heartbeat(), self._end)

    @property
    def _silence(self) -> float:
        """The monotonic clock stands still while a laptop sleeps."""
        return max(TIMES.clock() - self._renewed[0], time.time() - self._renewed[1])

    def _is_ours(self, beat: Heartbeat) -> bool:
        return beat.token == self.token and not beat.is_over

    def _claim(self, beat: Heartbeat) -> None:
        if not _beats(self._record, self._owner, beat):
            beat.token, beat.expiry, beat.is_over = self.token, TIMES.expiry, False
            beat.lock = _lock_identity(self._record, self._owner) or ""

    def _renew(self, beat: Heartbeat) -> None:
        if self._is_ours(beat):
            beat.revision += 1

    def _end(self, beat: Heartbeat) -> None:
        if self._is_ours(beat):
            beat.is_over = True

    def _keep_renewing(self) -> None:
        """Also after trouble, so that an apply which is still finishing is not taken for dead once we are heard."""
        while not self._ending.wait(TIMES.renew):
            began = TIMES.clock(), time.time()
            try:
                beat = self._record.update(self._path, Heartbeat(), self._renew)
            except RecordError as error:
                if self._silence > TIMES.expiry:
                    self.trouble = self.trouble or RecordError(f"the lease could not be renewed. {error}")
                continue
            if not self._is_ours(beat):
                self._note_put_out()
                return
            self._renewed = began

    def _note_put_out(self) -> None:
        self.trouble = RecordError("the lease ran out while this job was silent, and another job has taken over")


@contextmanager
def owning(record: Record, owner: str) -> Iterator[Ownership]:
    """Raises `AlreadyOwned`. A child that inherits the lock keeps the owner alive here if we are killed."""
    if (lock := lock_unless_held(record.lock_of(owner))) is None:
        raise AlreadyOwned
    try:
        ownership = Ownership(record, owner, lock)
        with ownership.beating() if record.is_shared else nullcontext():
            yield ownership
    finally:
        fcntl.flock(lock, fcntl.LOCK_UN)  # also for a provisioner's child that lives on
        os.close(lock)
