"""Runs the command in a process forked from one that has done its imports, which take most of a short rollout's time.

Prefect reads its settings on import, so such a parent serves only commands with the very environment for Prefect and
Python that it has itself. Run as a program, this file is that parent. It ends when its standard input closes.
"""

import json
import os
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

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
    def __init__(self, folder, env):
        self._address, self._env = str(folder / "forks"), _read_at_start(env)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self._address)
            listener.listen()
            self._parent = subprocess.Popen(
                [sys.executable, "-m", __name__, str(listener.fileno())],
                cwd=Path(__file__).parents[2],
                env=env,
                stdin=subprocess.PIPE,
                pass_fds=[listener.fileno()],
            )

    def can_start(self, cwd, env):
        return _read_at_start(env) == self._env and not any(Path(cwd, name).exists() for name in _FILES_READ_AT_START)

    def start(self, arguments, cwd, env, stdout, stderr):
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(self._address)
        connection.sendall(json.dumps([arguments, str(cwd), env, str(stdout), str(stderr)]).encode() + b"\n")
        return ForkedCommand(connection)

    def close(self):
        self._parent.communicate()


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


def _serve(descriptor):
    os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"  # as the command does before it imports Prefect
    import benchmarks.preloaded  # noqa: F401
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
    _serve(int(sys.argv[1]))
