"""File locks. The kernel drops one when its process dies, which is how the dead are told from the living."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from planwave.files import make_private_folder
from planwave.journal.records import cannot_write

# `is_held` takes the lock for an instant, which must not make a contender give up.
_TRIES, _PAUSE = 20, 0.01


def try_lock(path: Path) -> int | None:
    """A descriptor that holds the lock until it is closed, or None if another has it."""
    descriptor = _open(path)
    for _ in range(_TRIES):
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return descriptor
        except BlockingIOError:
            time.sleep(_PAUSE)
    os.close(descriptor)
    return None


def is_held(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Blocks, so hold it only to read and replace a file."""
    descriptor = _open(path)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _open(path: Path) -> int:
    try:
        make_private_folder(path.parent)
        return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise cannot_write(path, error) from None
