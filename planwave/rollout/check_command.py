"""Runs the fleet's check."""

import asyncio
import os
import shlex
import shutil
import signal
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from planwave.durations import format_duration
from planwave.options import Gate, Options


def missing_check(gate: Gate, root: Path) -> list[str]:
    if not gate.check or shutil.which(str(root / gate.check[0]) if "/" in gate.check[0] else gate.check[0]):
        return []
    return [
        f"The check {gate.check[0]!r} is not an executable file. `check` is a program and its arguments, "
        f"such as [./smoke-test.sh, --quick], run in {root}."
    ]


def unused_check(gate: Gate, options: Options) -> list[str]:
    """A message, if the fleet asks for something between waves and has none."""
    keys = " and ".join(f"`{key}`" for key in ("check", "soak") if getattr(gate, key))
    if options.waves or not keys:
        return []
    return [f"{keys} will not run: there are no waves. Add `waves: [1, 100%]` under `rollout`, or pass --waves."]


async def run_check(gate: Gate, root: Path, environment: Mapping[str, str], say: Callable[[str], None]) -> str | None:
    """Why the next wave must not start; None if it may. `say` gets each line of output."""
    command = shlex.join(gate.check)
    try:
        async with asyncio.timeout(gate.check_timeout):
            status = await _run(gate.check, root, environment, say)
    except TimeoutError:
        return f"the check `{command}` did not end within {format_duration(gate.check_timeout)}"
    except OSError as error:
        return f"the check `{command}` could not be run: {error.strerror}"
    return f"the check `{command}` exited with {status}" if status else None


class _Lines(asyncio.SubprocessProtocol):
    """Unlike `Process.wait`, this notices the exit even while a background child holds the pipe."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self.exited, self.closed = asyncio.Event(), asyncio.Event()
        self._say = say
        self._rest = b""

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        *lines, self._rest = (self._rest[-65536:] + data).split(b"\n")
        for line in lines:
            self._say(line.decode(errors="replace").rstrip())

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if self._rest:
            self.pipe_data_received(fd, b"\n")
        self.closed.set()

    def process_exited(self) -> None:
        self.exited.set()


async def _run(argv: tuple[str, ...], root: Path, extra: Mapping[str, str], say: Callable[[str], None]) -> int | None:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    process, lines = await asyncio.get_running_loop().subprocess_exec(
        lambda: _Lines(say),
        *argv,
        cwd=root,
        env={**inherited, **extra},
        stdin=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.STDOUT,
        start_new_session=True,
    )
    try:
        await lines.exited.wait()
        with suppress(TimeoutError):
            await asyncio.wait_for(lines.closed.wait(), 1.0)
        return process.get_returncode()
    finally:
        if process.get_returncode() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.get_pid(), signal.SIGTERM)
        process.close()
