"""Consoles that take all text literally and outlive their terminal."""

import contextlib
import os
import sys
from typing import TextIO, cast

from rich.console import Console

from planwave.report.streams import backlog_of
from planwave.vocabulary import Outcome, Phase

STYLES: dict[str, str] = {
    Outcome.APPLIED: "green",
    Outcome.PLANNED: "cyan",
    Outcome.DEFERRED: "blue",
    Outcome.STARTED: "cyan",
    Outcome.HELD: "yellow",
    Outcome.FAILED: "red",
    Outcome.UNKNOWN: "bold magenta",
    Outcome.SKIPPED: "dim",
    Outcome.CANCELLED: "yellow",
    Phase.WAITING: "dim",
    Phase.PLANNING: "cyan",
    Phase.AWAITING_APPROVAL: "yellow",
    Phase.APPLYING: "green",
    Phase.RETRYING: "yellow",
    Phase.STOPPING: "yellow",
    "drifted": "bold yellow",
    "destroyed": "green",
    "destroying": "green",
    "paused": "yellow",
    "succeeded": "green",
    "crashed": "red",
}


class _ErrorIgnoringStream:
    """Drops what cannot be written: a rollout must finish cleaning up after a hang-up or a closed pipe."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self.encoding = getattr(stream, "encoding", None) or "utf-8"

    @property
    def backlog(self) -> int:
        return backlog_of(self._stream)

    def isatty(self) -> bool:
        return self._stream is not None and not self._stream.closed and self._stream.isatty()

    def write(self, text: str) -> int:
        if self._stream is not None:
            try:
                self._stream.write(text.encode(self.encoding, "replace").decode(self.encoding))
                self._stream.flush()
            except BlockingIOError:
                pass  # the reader is only slow
            except (OSError, ValueError):
                _discard_output(self._stream)
                self._stream = None
        return len(text)

    def flush(self) -> None:
        """Every write is flushed already."""


def _discard_output(stream: TextIO) -> None:
    # Python flushes the standard streams at exit, and would turn a failure there into exit status 120.
    with contextlib.suppress(OSError, ValueError), open(os.devnull, "w") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), stream.fileno())


def console_for(stream: TextIO | None) -> Console:
    forgiving = _ErrorIgnoringStream(stream)
    return Console(
        file=cast(TextIO, forgiving),
        force_terminal=forgiving.isatty(),
        color_system=None if os.environ.get("NO_COLOR") else "auto",
        markup=False,
        emoji=False,
        highlight=False,
        soft_wrap=True,
    )


def unread_bytes(console: Console) -> int:
    return console.file.backlog if isinstance(console.file, _ErrorIgnoringStream) else 0


def make_console(stderr: bool = False) -> Console:
    return console_for(sys.stderr if stderr else sys.stdout)
