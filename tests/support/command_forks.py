"""Runs the command in a process forked from one that has done its imports, which take most of a short rollout's time.

Prefect reads its settings on import, so such a parent serves only commands with the very environment for Prefect and
Python that it has itself. Commands that must do without Prefect have a second parent, which has not imported it.
Run as a program, this file is such a parent. It ends when its standard input closes.
"""

import gc
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from importlib import import_module
from pathlib import Path

_FLOW_COMMANDS = {"plan", "apply", "destroy", "drift", "resume", "promote", "rollback", "cleanup"}
_NEVER_FORKED = {"serve", "demo", "simulate"}  # they set Prefect up themselves, or their start is what is tested
_WITHOUT_PREFECT = ("flows.cli.app", "flows.cli.by_hand", "flows.cli.fleet", "flows.cli.history", "flows.cli.journal")
_READ_AT_START = ("PREFECT_", "PYTHON", "LANG", "LC_", "TZ", "TMPDIR")
_FILES_READ_AT_START = (".env", "prefect.toml", "pyproject.toml", "tasks.py", "blocks.py")


class ForkedCommand:
    """As much of `subprocess.Popen` as tests use."""

    def __init__(self, connection):
        self._connection, self._replies = connection, connection.makefile("rb", buffering=0)
        self.pid, self.returncode = int(self._replies.readline()), None

    def poll(self, timeout=0):
        if self.returncode is None and select.select([self._connection], [], [], timeout)[0]:
            with self._connection, self._replies:
                self.returncode = int(self._replies.readline())
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired("planwave", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


class CommandForks:
    """Each parent is started when it is first needed."""

    def __init__(self, folder, env):
        self._folder, self._env = folder, env
        self._parents = {}
        self._lock = threading.Lock()

    def can_start(self, arguments, cwd, env):
        return (
            bool(arguments)
            and arguments[0] not in _NEVER_FORKED
            and _read_at_start(env) == _read_at_start(self._env)
            and not any(Path(cwd, name).exists() for name in _FILES_READ_AT_START)
        )

    def start(self, arguments, cwd, env, stdout, stderr):
        kind = "flow" if arguments[0] in _FLOW_COMMANDS else "plain"
        with self._lock:
            if kind not in self._parents:
                self._parents[kind] = self._start_parent(kind)
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(str(self._folder / kind))
        connection.sendall(json.dumps([arguments, str(cwd), env, str(stdout), str(stderr)]).encode() + b"\n")
        return ForkedCommand(connection)

    def close(self):
        for parent in self._parents.values():
            parent.communicate()

    def _start_parent(self, kind):
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(self._folder / kind))
            listener.listen()
            return subprocess.Popen(
                [sys.executable, "-m", __name__, kind, str(listener.fileno())],
                cwd=Path(__file__).parents[2],
                env=self._env,
                stdin=subprocess.PIPE,
                pass_fds=[listener.fileno()],
            )


def _read_at_start(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


def _next_request(listener):
    """Returns only in the process that is to run the command. Its parent reports its pid and its exit status."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as connection, connection.makefile("rb") as lines:
            if os.fork():
                continue
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            request = json.loads(lines.readline())
            if (pid := os.fork()) == 0:
                os.setsid()
                connection.sendall(b"%d\n" % os.getpid())
                return request
            with suppress(OSError):
                connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os._exit(0)
    os._exit(0)


def _preload(kind):
    gc.disable()
    if kind == "flow":
        os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"  # as the command does before importing it
        import_module("benchmarks.preloaded")
    else:
        for name in _WITHOUT_PREFECT:
            import_module(name)
        assert "prefect" not in sys.modules
    gc.freeze()
    gc.enable()


def _serve(kind, descriptor):
    _preload(kind)
    from flows.cli import main

    arguments, cwd, env, stdout, stderr = _next_request(socket.socket(fileno=descriptor))
    for number, path in enumerate((os.devnull, stdout, stderr)):
        os.dup2(opened := os.open(path, os.O_WRONLY if number else os.O_RDONLY), number)
        os.close(opened)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[1:], sys.path[0] = arguments, cwd
    main()


if __name__ == "__main__":
    _serve(sys.argv[1], int(sys.argv[2]))
