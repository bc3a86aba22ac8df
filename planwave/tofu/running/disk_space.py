"""Makes sure of room on the disk before an apply, and holds it against other writers."""

import contextlib
import ctypes
import errno
import math
import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from planwave.errors import RunEnded

_KEEP_SIZE = 1  # FALLOC_FL_KEEP_SIZE
_FEWEST_INODES = 16
_MOST_EXTRA = 8 * 1024 * 1024


def require_room(needs: Sequence[tuple[Path, int]]) -> None:
    """Each need is a folder, which may not exist yet, and a number of bytes. Needs on one file system add up."""
    by_device: defaultdict[int, list[tuple[Path, int]]] = defaultdict(list)
    for path, size in needs:
        folder = next(each for each in (path, *path.parents) if each.exists())
        if os.access(folder, os.W_OK):  # a module may be mounted read-only
            by_device[folder.stat().st_dev].append((folder, size))
    for together in by_device.values():
        folder, needed = together[0][0], sum(size for _, size in together)
        disk = os.statvfs(folder)
        # A file system without a limit reports a total of zero.
        if disk.f_blocks and (free := disk.f_bavail * disk.f_frsize) < needed:
            lack = f"has {free // 1024} KiB free, and saving the state may take {math.ceil(needed / 1024)} KiB"
        elif disk.f_files and disk.f_favail < _FEWEST_INODES:
            lack = "can hold hardly any more files"
        else:
            continue
        raise RunEnded(f"The apply was not started: the disk of {folder} {lack}. Make room and run `planwave resume`.")


def with_margin(size: int, folder: Path) -> int:
    """A state can outgrow any estimate, so take more where there is plenty."""
    disk = os.statvfs(folder)
    return size + min(_MOST_EXTRA, disk.f_bavail * disk.f_frsize // 16)


def reserve(path: Path, size: int) -> None:
    """Blocks for the next `size` bytes of a file, whose length stays as it is. Raises `OSError` on a full disk."""
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        _allocate(file.fileno(), os.fstat(file.fileno()).st_size, size)


def give_back(path: Path) -> None:
    """Frees what `reserve` took and nothing has used."""
    with contextlib.suppress(OSError):
        os.truncate(path, path.stat().st_size)


def hold_room(folder: Path, size: int) -> IO[bytes] | None:
    """Until the file is closed. It has no name, so the module's `fileset` cannot see it, nor a crash leave it."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as on_error:
        file = on_error.enter_context(tempfile.TemporaryFile(dir=folder))
        _allocate(file.fileno(), 0, size)
        on_error.pop_all()
        return file
    return None


def _allocate(descriptor: int, offset: int, size: int) -> None:
    """Does nothing where the system cannot. Not `os.posix_fallocate`, which would make the file longer."""
    if sys.platform == "linux":
        failed = ctypes.CDLL(None, use_errno=True).fallocate(
            descriptor, _KEEP_SIZE, ctypes.c_int64(offset), ctypes.c_int64(size)
        )
        if failed and (code := ctypes.get_errno()) in (errno.ENOSPC, errno.EDQUOT):
            raise OSError(code, os.strerror(code))
