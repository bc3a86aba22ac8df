"""One engine command that outlives planwave, and that any process can find again by its folder.

    unstarted      proof, until the supervisor empties it, that the command has yet to run
    lock           flocked from before the spawn until the supervisor is gone: alive, as seen from any machine
    host           where it was started
    claim          the engine's pid and the supervisor's, written before the engine runs: it runs at most once
    out, err       its output
    interruptible  renamed to `interrupted` by whoever sends the one SIGINT
    sweep          whatever it leaves running is to be ended, as after an interrupt
    tidy           from the command: it has ended its own processes, so there is nothing to sweep
    exit-N         its status; a name alone is atomic, and needs no free block on the disk

Whoever holds the lock and finds no claim knows that the command never ran and cannot be about to.
"""

import asyncio
import contextlib
import functools
import os
import shutil
import signal
import socket
import threading
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

import psutil

from planwave.system.files import make_private_folder, write_private
from planwave.system.locks import is_held, open_lock, try_lock

CANNOT_START = (126, 127)  # the shell's statuses for that

# $0 is the shell, $1 the command's folder, $2 the working folder; standard input is the lock. The engine runs in the
# foreground, as a background job would ignore SIGINT. What an interrupted engine leaves behind is swept afterwards.
# SIGHUP stays ignored, or it would kill the engine. So does SIGTERM for a script that wraps the engine, which must
# outlive it; the engine itself sets a handler all the same.
# An errored state is copied at once, as the next workspace to fail in that folder overwrites it.
_SUPERVISOR = """\
trap : INT; trap '' HUP TERM
"$0" -c 'set -C; echo $$ $PPID >"$1/claim" && { [ ! -e "$1/unstarted" ] || : >|"$1/unstarted"; } &&
  cd "$2" && shift 2 && exec "$@"; exit 126' "$0" "$@" </dev/null
set -- "$1" $? "$2/errored.tfstate"
if [ "$2" != 0 ] && [ -s "$3" ]; then (umask 077; cat "$3" >"$1/errored.tfstate") 2>/dev/null; fi
if [ -e "$1/interrupted" ] || { [ -e "$1/sweep" ] && [ ! -e "$1/tidy" ]; }; then kill -TERM 0; fi
: >"$1/exit-$2"
"""
_RESET_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE, signal.SIGCHLD, signal.SIGXFSZ)
_CLOCK_SLACK = 2.0  # seconds


class ProcessStage(Enum):
    NOT_STARTED = auto()
    RUNNING = auto()
    EXITED = auto()
    VANISHED = auto()  # gone, with no status


@dataclass(frozen=True)
class ProcessStatus:
    stage: ProcessStage
    code: int | None = None


class Process:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._reaped = asyncio.Event()

    @property
    def was_interrupted(self) -> bool:
        return (self.folder / "interrupted").exists()

    @property
    def is_unstarted(self) -> bool:
        return self.status().stage is ProcessStage.NOT_STARTED

    @property
    def is_expected(self) -> bool:
        """`expect` was called, and the command has not run since."""
        try:
            return (self.folder / "unstarted").stat().st_size > 0
        except FileNotFoundError:
            return False

    @property
    def is_elsewhere(self) -> bool:
        """It was started on another machine, in another container or before a reboot, so its pids mean nothing."""
        try:
            return (self.folder / "host").read_text() != this_host()
        except FileNotFoundError:
            return False

    @property
    def seconds(self) -> float:
        """How long a command took that has exited."""
        ended = max((marker.stat().st_mtime for marker in self.folder.glob("exit-*")), default=0.0)
        return max(0.0, ended - (self.folder / "host").stat().st_mtime)

    def status(self) -> ProcessStatus:
        # The lock first: the status is written before it is released.
        return (
            ProcessStatus(ProcessStage.RUNNING)
            if is_held(self.folder / "lock") and self._exit_code() is None
            else self._unlocked_status()
        )

    def expect(self) -> None:
        if self.is_unstarted and not self.is_expected:
            write_private(self.folder / "unstarted", b"\n")

    def sweep_afterwards(self) -> None:
        write_private(self.folder / "sweep", b"")

    def count_as_started_unless_expected(self) -> None:
        """If its files are gone, it has vanished like one on a lost machine, and nobody can start it again."""
        if not self.is_expected and (self.is_unstarted or not (self.folder / "host").exists()):
            write_private(self.folder / "host", b"lost")

    @contextlib.asynccontextmanager
    async def unstarted(self) -> AsyncIterator[int | None]:
        """The lock, with which nobody else can start the command; or None if it has been started."""
        lock = open_lock(make_private_folder(self.folder) / "lock")
        try:
            while not (held := try_lock(lock)) and self._pids() is None:
                await asyncio.sleep(0.005)
            yield lock if held and self._unlocked_status().stage is ProcessStage.NOT_STARTED else None
        finally:
            os.close(lock)

    async def start(
        self, argv: Sequence[str], cwd: Path, env: Mapping[str, str], *, last_check: Callable[[], None] | None = None
    ) -> None:
        """At most once ever. `last_check` may raise; with one, that holds across a power cut too."""
        async with self.unstarted() as lock:
            if lock is None:
                return
            if last_check:
                last_check()
            (self.folder / "claim").unlink(missing_ok=True)  # an empty one, from a full disk
            (self.folder / "interruptible").touch(0o600)
            write_private(self.folder / "host", this_host().encode(), durable=last_check is not None)
            self._reap(self._spawn(lock, argv, cwd, env))

    async def pause(self, seconds: float) -> None:
        """Sleep, but no longer than until a command that this object started has ended."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._reaped.wait()
        self._reaped.clear()

    def interrupt(self) -> bool:
        """Send the one SIGINT, unless anybody has. False also if there is nothing here to signal yet."""
        return not self.was_interrupted and self._interrupt_once(
            lambda engine: _beneath_wrappers(engine).send_signal(signal.SIGINT)
        )

    def kill(self) -> bool:
        """SIGKILL for the engine, its providers and its provisioners."""
        if (engine := self._engine()) is None:
            return False
        with contextlib.suppress(ProcessLookupError):
            os.killpg(os.getsid(engine.pid), signal.SIGKILL)
        return True

    def _interrupt_once(self, send: Callable[[psutil.Process], None]) -> bool:
        if (engine := self._engine()) is None:
            return False
        try:
            (self.folder / "interruptible").rename(self.folder / "interrupted")
        except FileNotFoundError:
            return False
        with contextlib.suppress(psutil.Error, ProcessLookupError):
            send(engine)
        return True

    def _unlocked_status(self) -> ProcessStatus:
        if (code := self._exit_code()) is not None:
            return ProcessStatus(ProcessStage.EXITED, code)
        if self._pids() is None:
            # After a power cut the claim may be lost although the engine ran.
            return ProcessStatus(ProcessStage.VANISHED if self.is_elsewhere else ProcessStage.NOT_STARTED)
        return ProcessStatus(ProcessStage.RUNNING if self._engine() else ProcessStage.VANISHED)

    def _exit_code(self) -> int | None:
        with contextlib.suppress(FileNotFoundError):
            for entry in self.folder.iterdir():
                if entry.name.startswith("exit-"):
                    return int(entry.name.removeprefix("exit-"))
        return None

    def _pids(self) -> tuple[int, int] | None:
        try:
            engine, supervisor = map(int, (self.folder / "claim").read_text().split())
        except (FileNotFoundError, ValueError):
            return None
        return engine, supervisor

    def _engine(self) -> psutil.Process | None:
        """The live engine, and never a stranger that was given its pid."""
        if self.is_elsewhere or (pids := self._pids()) is None:
            return None
        pid, supervisor = pids
        with contextlib.suppress(psutil.Error, ProcessLookupError, PermissionError):
            engine = psutil.Process(pid)
            claimed_at = (self.folder / "claim").stat().st_mtime
            is_ours = is_held(self.folder / "lock") or engine.create_time() <= claimed_at + _CLOCK_SLACK
            if is_ours and os.getsid(pid) == supervisor and engine.status() != psutil.STATUS_ZOMBIE:
                return engine
        return None

    def _spawn(self, lock: int, argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> int:
        shell = _shell_for(env)
        append = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        return os.posix_spawn(
            shell,
            [shell, "-c", _SUPERVISOR, shell, str(self.folder.absolute()), str(cwd), *argv],
            env,
            file_actions=[
                (os.POSIX_SPAWN_DUP2, lock, 0),
                (os.POSIX_SPAWN_OPEN, 1, str(self.folder / "out"), append, 0o600),
                (os.POSIX_SPAWN_OPEN, 2, str(self.folder / "err"), append, 0o600),
            ],
            setsid=True,
            setsigdef=_RESET_SIGNALS,
            setsigmask=(),
        )

    def _reap(self, pid: int) -> None:
        """Not asyncio's subprocesses: they are killed when their loop closes."""
        loop = asyncio.get_running_loop()

        def wait() -> None:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(self._reaped.set)

        threading.Thread(target=wait, name=f"reap-{pid}", daemon=True).start()


@functools.cache
def this_host() -> str:
    """Equal exactly where pids mean the same."""
    try:
        return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        return socket.gethostname()


def shell_for_any_variable() -> str:
    """dash drops variables with names such as TF_VAR_my-name; bash passes them on."""
    return shutil.which("bash") or "/bin/sh"


def _shell_for(env: Mapping[str, str]) -> str:
    if all(name.isascii() and name.isidentifier() for name in env):
        return "/bin/sh"
    return shell_for_any_variable()


def _beneath_wrappers(process: psutil.Process) -> psutil.Process:
    """A shell script that wraps the engine does not pass a signal on, so it goes to the engine itself."""
    if _program(process) not in ("sh", "dash", "bash", "zsh", "busybox"):
        return process
    return next((child for child in process.children(True) if _program(child) in ("tofu", "terraform")), process)


def _program(process: psutil.Process) -> str:
    try:
        return Path(process.exe()).name
    except psutil.Error:
        return ""
