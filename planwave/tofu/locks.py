"""File locks that die with their holder."""

import asyncio
import fcntl
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from planwave.files import make_private_folder


def open_lock(path: Path) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


def try_lock(descriptor: int, *, shared: bool = False) -> bool:
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@asynccontextmanager
async def locked(path: Path) -> AsyncIterator[int]:
    """Keeps out other tasks and other processes. A child that inherits the descriptor keeps the lock held."""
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
