"""Runs the real command in a real process."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from planwave.fleet_file.home import home_of
from planwave.record.rollouts import journals
from tests.support.waiting import wait_until

COMMAND = [sys.executable, "-m", "flows"]


@dataclass
class Result:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def rows(self):
        return {row["name"]: row for row in self.json["workspaces"]}

    @property
    def outcomes(self):
        return {name: row["outcome"] for name, row in self.rows.items()}

    def __repr__(self):
        return f"exit {self.code}\n{self.stderr[-4000:]}\n{self.stdout[-2000:]}"


class Started:
    def __init__(self, process, stdout, stderr):
        self.process = process
        self._stdout, self._stderr = stdout, stderr

    @property
    def stderr(self):
        return self._stderr.read_text(errors="replace")

    def wait(self, timeout=240):
        code = self.process.wait(timeout)
        return Result(code, self._stdout.read_text(errors="replace"), self.stderr)


class Planwave:
    """`planwave("apply", "--json")` waits for the command; `planwave.start(...)` does not."""

    def __init__(self, folder: Path, scratch: Path, forks=None):
        self.folder = folder
        self.started = []
        self._scratch = scratch
        self._forks = forks

    def __call__(self, *arguments, **options):
        return self.start(*arguments, **options).wait()

    def start(self, *arguments, env=None, cwd=None):
        stdout, stderr = (self._scratch / f"{len(self.started)}.{kind}" for kind in ("out", "err"))
        words, cwd = list(map(str, arguments)), cwd or self.folder
        env = {name: value for name, value in (os.environ | (env or {})).items() if value is not None}
        with stdout.open("wb") as out, stderr.open("wb") as err:
            if self._forks and self._forks.can_start(words, cwd, env):
                process = self._forks.start(words, cwd, env, stdout, stderr)
            else:
                process = subprocess.Popen(
                    [*COMMAND, *words],
                    cwd=cwd,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=err,
                    start_new_session=True,
                )
        self.started.append(Started(process, stdout, stderr))
        return self.started[-1]

    def journal(self):
        """The latest rollout's, once there is one."""
        return wait_until(lambda: journals(home_of(self.folder)), "a rollout to begin")[0]

    def row(self, name):
        """As `status` would show it now."""
        return next(row for row in self.journal().report().workspaces if row.name == name)

    def log(self, name):
        path = self.journal().files(name).log
        return path.read_text() if path.exists() else ""

    def stop_all(self):
        for started in self.started:
            if started.process.poll() is None:
                started.process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    started.process.wait(30)
                started.process.kill()
                started.process.wait()
