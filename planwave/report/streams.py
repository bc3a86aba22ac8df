"""The command's stdout and stderr. A result waits for its reader. Progress does not, so nobody holds up a rollout."""

import io
import math
import os
import select
import stat
import sys
import threading
import time
from functools import cache
from queue import SimpleQueue
from typing import Any, TextIO

MOST_UNREAD = 16 << 20  # bytes, beyond which progress is dropped
_STDIN, _CLOSED = 0, -1
_CHUNK = 1 << 16  # small enough to see a slow reader's progress, and large enough to keep up with a busy event loop
_POLL_SECONDS = 0.005


class _Output(io.RawIOBase):
    """Keeps the first error and drops the rest, so that a command goes on to its own exit code."""

    def __init__(self, descriptor: int, after: "Progress | None" = None) -> None:
        self._descriptor, self._after = descriptor, after
        self.error: OSError | None = None

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def write(self, data: Any) -> int:
        left = memoryview(data)
        if left and self._after:
            self._after.wait_for_reader(math.inf)
        while left and not self.error:
            try:
                left = left[os.write(self._descriptor, left) :]
            except BlockingIOError:  # another process has made the descriptor non-blocking
                select.select([], [self._descriptor], [])
            except OSError as error:
                self.error = error
        return len(data)


class Progress(_Output):
    """Written by a thread."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor)
        self._queue: SimpleQueue[bytes] = SimpleQueue()
        self._queued = self._written = 0
        threading.Thread(target=self._keep_writing, name="planwave-output", daemon=True).start()

    @property
    def unread(self) -> int:
        return self._queued - self._written

    def write(self, data: Any) -> int:
        if (size := len(data)) and self.unread < MOST_UNREAD:
            self._queued += size
            self._queue.put(bytes(data))
        return size

    def wait_for_reader(self, patience: float) -> None:
        """Gives up on one who has taken nothing for so many seconds."""
        written, since = self._written, time.monotonic()
        while self.unread and time.monotonic() - since < patience:
            time.sleep(_POLL_SECONDS)
            if written != self._written:
                written, since = self._written, time.monotonic()

    def _keep_writing(self) -> None:
        while True:
            chunk = bytearray(self._queue.get())
            while len(chunk) < _CHUNK and not self._queue.empty():
                chunk += self._queue.get()
            self._written += super().write(chunk)


def take_over_standard_streams() -> None:
    """For the rest of the process, so that Python's logging is covered too."""
    out, err = (_CLOSED if stream is None else stream.fileno() for stream in (sys.stdout, sys.stderr))
    progress = None if err == _CLOSED or stat.S_ISREG(os.fstat(err).st_mode) else Progress(err)
    # As with `2>&1` or a terminal: the result then comes after the progress.
    is_shared = _CLOSED not in (out, err) and os.path.sameopenfile(out, err)
    sys.stdout = _as_text(_Output(out, progress if is_shared else None), sys.stdout, by_line=os.isatty(out))
    sys.stderr = _as_text(progress or _Output(err), sys.stderr, by_line=True)


def stdout_error() -> OSError | None:
    """Flushes stdout, and says why it takes nothing more, if so."""
    sys.stdout.flush()
    file = getattr(sys.stdout, "buffer", None)
    return file.error if isinstance(file, _Output) else None


def wait_for_stderr(patience: float) -> None:
    sys.stderr.flush()
    if isinstance(file := getattr(sys.stderr, "buffer", None), Progress):
        file.wait_for_reader(patience)


def backlog_of(stream: object) -> int:
    """How many bytes its reader is behind."""
    return file.unread if isinstance(file := getattr(stream, "buffer", None), Progress) else 0


@cache
def terminal_on_stdin() -> TextIO:
    """A terminal on stdin is open for writing too."""
    return _as_text(Progress(_STDIN), sys.stdin, by_line=True)


def _as_text(file: Any, like: TextIO | None, *, by_line: bool) -> TextIO:
    return io.TextIOWrapper(file, like.encoding if like else "utf-8", "backslashreplace", line_buffering=by_line)
