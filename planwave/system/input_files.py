"""Reads a file that the user named, which may turn out to be a pipe, a device or endless."""

import os
import select
import stat
from pathlib import Path

from planwave.errors import BadInput

_WRITER_WAIT_MILLISECONDS = 3000


def read_limited(path: Path, limit: int, *, if_too_large: str) -> bytes:
    """A pipe is read to its end. Raises `OSError`, or `BadInput` with a message that begins with the path."""
    size = f"the limit of {limit // 2**20} MiB"
    mode = path.stat().st_mode
    if stat.S_ISCHR(mode) or stat.S_ISBLK(mode):
        raise BadInput(f"{path}: is a device, which may never end; name a file or a pipe within {size}")
    # A plain open would wait for ever on a named pipe that nobody writes to.
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        if stat.S_ISFIFO(mode):
            poll = select.poll()
            poll.register(file, select.POLLIN)
            poll.poll(_WRITER_WAIT_MILLISECONDS)
        os.set_blocking(file.fileno(), True)
        content = file.read(limit + 1)
    if len(content) > limit:
        raise BadInput(f"{path}: larger than {size}; {if_too_large}")
    if stat.S_ISFIFO(mode) and not content:
        raise BadInput(f"{path}: is a pipe to which nothing was written; check its writer, or name a file")
    return content
