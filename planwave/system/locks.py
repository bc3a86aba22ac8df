"""File locks. The kernel drops one when its process dies, so a lock that is held proves that its holder is alive."""

import fcntl
import os
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from planwave.errors import cannot_write
from planwave.system.files import make_private_folder

# `is_held` takes the lock for an instant, which must not make a contender give up.
_TRIES, _PAUSE = 20, 0.01


def open_lock(path: Path) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


def try_lock(descriptor: int, *, shared: bool = False) -> bool:
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_held(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return not try_lock(file.fileno(), shared=True)
    except FileNotFoundError:
        return False


def lock_unless_held(path: Path) -> int | None:
    """A descriptor that holds the lock until it is closed, or None if another has it."""
    descriptor = _open_in_journal(path)
    for _ in range(_TRIES):
        if try_lock(descriptor):
            return descriptor
        time.sleep(_PAUSE)
    os.close(descriptor)
    return None


@asynccontextmanager
async def locked(path: Path) -> AsyncIterator[int]:
    """Keeps out other tasks and other processes. A child that inherits the descriptor keeps the lock held."""
    import asyncio  # `status` needs this module, and starts a tenth sooner without asyncio

    make_private_folder(path.parent)
    descriptor = open_lock(path)
    try:
        pause = 0.005
        while not try_lock(descriptor):
            await asyncio.sleep(pause)
            pause = min(pause * 1.2, 0.1)
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def locked_blocking(path: Path) -> Iterator[None]:
    """Blocks the event loop, so hold it only to read and replace a file."""
    descriptor = _open_in_journal(path)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _open_in_journal(path: Path) -> int:
    try:
        make_private_folder(path.parent)
        return open_lock(path)
    except OSError as error:
        raise cannot_write(path, error) from None
