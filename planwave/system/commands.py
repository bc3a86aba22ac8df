"""Runs a program that must not outlive its caller. The engine, which must, has a supervisor instead."""

import asyncio
import os
import shutil
import signal
from asyncio.subprocess import DEVNULL, PIPE, STDOUT
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import psutil

_LOOK_EVERY = 0.1
_SECONDS_FOR_OUTPUT = 1.0  # after its exit, as a child that it leaves in the background may hold the pipe for ever
_SECONDS_TO_STOP = 2.0


@dataclass(repr=False)
class Execution:
    pid: int = 0
    code: int | None = None  # None while it runs, and after a timeout
    out: bytearray = field(default_factory=bytearray)
    err: bytearray = field(default_factory=bytearray)


async def run_command(
    argv: Sequence[str | Path],
    folder: Path | None = None,
    env: Mapping[str, str] | None = None,
    *,
    timeout: float | None = None,
    stdin: IO[bytes] | None = None,
    as_one_stream: bool = True,
    most_bytes: int | None = None,
    read: Callable[[bytes], None] | None = None,
    watch: Callable[[Execution], None] = lambda execution: None,
) -> Execution:
    """Raises `OSError` if it cannot be started. Its output reaches no disk: `read` gets it, or else it is kept.

    `watch` is called every so often while it runs. If that raises, and on a timeout or a cancellation, the program is
    ended with all that it has started.
    """
    execution = Execution()
    transport, output = await asyncio.get_running_loop().subprocess_exec(
        lambda: _Output(execution, most_bytes, read),
        *argv,
        cwd=folder,
        env=env,
        stdin=stdin or DEVNULL,
        stderr=STDOUT if as_one_stream else PIPE,
        start_new_session=True,
    )
    execution.pid = transport.get_pid()
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not (await asyncio.wait([output.exited], timeout=_LOOK_EVERY))[0]:
                    watch(execution)
        if output.exited.done():
            execution.code = transport.get_returncode()
            await asyncio.wait([output.closed], timeout=_SECONDS_FOR_OUTPUT)
        return execution
    finally:
        try:
            if execution.code is None:
                await _end(execution.pid, output)
        finally:
            transport.close()


def is_runnable(program: str, folder: Path, search_path: str | None = None) -> bool:
    """By a command that starts in that folder."""
    return shutil.which(folder / program if "/" in program else program, path=search_path) is not None


def without_prefect(env: Mapping[str, str]) -> dict[str, str]:
    """A user's program that uses Prefect must not take itself for a part of our flow."""
    return {name: value for name, value in env.items() if not name.startswith("PREFECT_")}


def descendants_of(pid: int) -> list[psutil.Process]:
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return []


class _Output(asyncio.SubprocessProtocol):
    """Unlike `Process.wait`, this tells the exit from the end of the output."""

    def __init__(self, execution: Execution, most_bytes: int | None, read: Callable[[bytes], None] | None) -> None:
        self.exited, self.closed = asyncio.Future[None](), asyncio.Future[None]()
        self._execution, self._most_bytes, self._read = execution, most_bytes, read

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if self._read:
            self._read(data)
            return
        kept = self._execution.out if fd == 1 else self._execution.err
        kept += data if self._most_bytes is None else data[: self._most_bytes - len(kept)]

    def process_exited(self) -> None:
        self.exited.set_result(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set_result(None)


async def _end(pid: int, output: _Output) -> None:
    """A descendant may have left the group, and a member of the group may have lost its parent."""
    descendants = descendants_of(pid)
    try:
        _signal_group(pid, signal.SIGTERM)
        await asyncio.wait([output.closed], timeout=_SECONDS_TO_STOP)
    finally:
        _signal_group(pid, signal.SIGKILL)
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()
    await asyncio.wait([output.exited], timeout=_SECONDS_TO_STOP)


def _signal_group(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, number)
