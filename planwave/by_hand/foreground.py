"""Runs the engine for a person, and interrupts it once, unless they insist. A second signal abandons its work."""

import asyncio
import os
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from planwave.errors import RunEnded
from planwave.system import interrupts

LineReader = Callable[[str], None]

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_STDIN, _CHUNK, _KILLED = 0, 64 * 1024, 128
_LAST_OUTPUT_SECONDS = 1.0


class Foreground:
    """A signal goes to the engine while one runs. At other times it cancels the task that listens."""

    def __init__(self) -> None:
        self.was_signalled = False
        self._heard: asyncio.Queue[int] | None = None  # a queue while an engine runs

    @contextmanager
    def listening(self) -> Iterator[None]:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task is not None
        heard = [number for number in _SIGNALS if signal.getsignal(number) is not signal.SIG_IGN]  # as under nohup
        for number in heard:
            loop.add_signal_handler(number, self._hear, number, task.cancel)
        try:
            yield
        finally:
            for number in heard:
                loop.remove_signal_handler(number)

    async def run(
        self,
        argv: Sequence[str],
        folder: Path,
        env: Mapping[str, str],
        locks: Sequence[int],
        readers: tuple[LineReader, LineReader] | None = None,
    ) -> int:
        """Gives the exit code as a shell would. Without `readers` for stdout and stderr, the engine has our streams."""
        # Only a member of the terminal's process group may read from it, and the terminal signals all of those.
        shares_terminal = readers is None and _has_terminal()
        pipes = [os.pipe() for _ in readers or ()]
        self._heard = asyncio.Queue()
        try:
            engine = await asyncio.create_subprocess_exec(
                *argv,
                cwd=folder,
                env=env,
                stdin=asyncio.subprocess.DEVNULL if pipes else None,
                stdout=pipes[0][1] if pipes else None,
                stderr=pipes[1][1] if pipes else None,
                pass_fds=locks,
                start_new_session=not shares_terminal,
            )
        except OSError as error:
            self._heard = None
            for source, _ in pipes:
                os.close(source)
            raise RunEnded(f"Cannot start {argv[0]}: {error.strerror}.") from None
        finally:
            for _, sink in pipes:
                os.close(sink)
        passing = asyncio.create_task(_pass_on(self._heard, engine, shares_terminal=shares_terminal))
        reading = [asyncio.create_task(_read(pipe[0], read)) for pipe, read in zip(pipes, readers or (), strict=True)]
        try:
            code = await engine.wait()
            if reading:  # A provisioner's child may keep a pipe open for ever.
                await asyncio.wait(reading, timeout=_LAST_OUTPUT_SECONDS)
        finally:
            self._heard = None
            for task in (passing, *reading):
                task.cancel()
            await asyncio.wait([passing])
        return code if code >= 0 else _KILLED - code

    def _hear(self, number: int, cancel: Callable[[], object]) -> None:
        is_first, self.was_signalled = not self.was_signalled, True
        if self._heard is not None:
            self._heard.put_nowait(number)
        elif is_first:
            cancel()


async def _pass_on(heard: asyncio.Queue[int], engine: asyncio.subprocess.Process, *, shares_terminal: bool) -> None:
    """The engine's output is not ours to read, so an idle process beside it shows whether it was signalled too."""

    def send(number: int) -> None:
        if not shares_terminal or number == signal.SIGTERM:
            with suppress(ProcessLookupError):  # SIGHUP would kill it with its state unsaved.
                engine.send_signal(signal.SIGINT if number == signal.SIGHUP else number)

    idle = await asyncio.create_subprocess_shell(
        "read line", stdin=asyncio.subprocess.PIPE, start_new_session=not shares_terminal
    )
    try:
        number = await heard.get()
        seconds = interrupts.WAIT_SECONDS + (interrupts.WAIT_SECONDS_AFTER_SIGTERM if number == signal.SIGTERM else 0)
        await asyncio.wait_for(idle.wait(), seconds)
    except TimeoutError:
        send(number)
    finally:
        assert idle.stdin is not None
        idle.stdin.close()
        await idle.wait()
    while await heard.get() != signal.SIGINT:  # only a person's second Ctrl-C may cost the state
        pass
    send(signal.SIGINT)
    while True:
        send(await heard.get())


def _has_terminal() -> bool:
    try:
        return os.tcgetpgrp(_STDIN) == os.getpgrp()
    except OSError:
        return False


async def _read(descriptor: int, read: LineReader) -> None:
    stream, pending = asyncio.StreamReader(), bytearray()
    with os.fdopen(descriptor, "rb", buffering=0) as pipe:
        loop = asyncio.get_running_loop()
        transport, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(stream), pipe)
        try:
            while chunk := await stream.read(_CHUNK):
                pending += chunk
                if b"\n" in chunk:
                    *lines, pending = pending.split(b"\n")
                    for line in lines:
                        read(line.decode(errors="replace"))
        finally:
            transport.close()
            if pending:
                read(pending.decode(errors="replace"))
