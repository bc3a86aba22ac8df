"""Runs and times whole commands, in a scratch folder, with a Prefect server of their own."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from benchmarks.figures import WorkNotDone, require
from flows.server import Server
from tests.support import engines, prefect_api

TERRAGRUNT_VERSION = "1.0.6"
_NOT_INHERITED = ("TF_", "TFE_", "TG_", "TOFU_", "PREFECT_", "PLANWAVE_", "PYTHONDONTWRITEBYTECODE")
_TASKS_BY_OUTCOME = {"applied": 4, "no_changes": 2}
_PATIENCE = 30  # seconds without one more task run being recorded


@dataclass(frozen=True)
class Timed:
    seconds: float
    cpu_seconds: float  # with its children's
    peak_megabytes: float  # its own alone
    stdout: str

    @cached_property
    def report(self) -> dict[str, Any]:
        report: dict[str, Any] = json.loads(self.stdout)
        return report

    @property
    def outcomes(self) -> Counter[str]:
        return Counter(row["outcome"] for row in self.report["workspaces"])


@dataclass(frozen=True)
class Rig:
    folder: Path
    api: str
    repeats: int
    seeds: tuple[int, ...]
    is_small: bool
    tree: Path | None = None  # of real code, which is only read

    def planwave(self, fleet: Path, *arguments: object, env: Mapping[str, str] | None = None, code: int = 0) -> Timed:
        command = [sys.executable, "-m", "flows", *map(str, arguments)]
        return time_command(command, fleet, {"PREFECT_API_URL": self.api, **(env or {})}, code)

    def apply(self, fleet: Path, *arguments: object, env: Mapping[str, str] | None = None) -> Timed:
        return self.planwave(fleet, "apply", "--auto-approve", "--json", *arguments, env=env)

    def terragrunt(self, fleet: Path, at_once: int) -> Timed:
        flags = ["--non-interactive", "--no-color", "--parallelism", str(at_once)]
        # Its provider cache races with an unpacked mirror.
        env = {"TG_TF_PATH": str(engines.tofu_binary()), "TG_NO_AUTO_PROVIDER_CACHE_DIR": "true"}
        return time_command([str(terragrunt_binary()), "run", "--all", *flags, "--", "apply"], fleet, env)

    def flow_run_of(self, rollout: Timed) -> str:
        (flow_run,) = prefect_api.flow_runs(self.api, name=rollout.report["rollout_id"])
        require("the flow run's state", flow_run["state_type"], "COMPLETED")
        return str(flow_run["id"])

    def verify(self, rollout: Timed, **outcomes: int) -> int:
        """That the workspaces ended so, and that Prefect has every task run. Returns how many those are."""
        require("outcomes", dict(rollout.outcomes), {name: count for name, count in outcomes.items() if count})
        expected = sum(_TASKS_BY_OUTCOME[name] * count for name, count in outcomes.items())
        query = {
            "flow_runs": {"id": {"any_": [self.flow_run_of(rollout)]}},
            "task_runs": {"state": {"type": {"any_": ["COMPLETED"]}}},
        }
        recorded, deadline = 0, time.monotonic() + _PATIENCE
        while recorded < expected and time.monotonic() < deadline:
            time.sleep(0.5)
            if (count := prefect_api.call(self.api, "POST", "/task_runs/count", query)) > recorded:
                recorded, deadline = count, time.monotonic() + _PATIENCE
        require("completed task runs in Prefect", recorded, expected)
        return recorded


def terragrunt_binary() -> Path:
    return Path(engines.install("terragrunt", TERRAGRUNT_VERSION)) / "bin" / "terragrunt"


@contextmanager
def open_rig(*, repeats: int, seeds: tuple[int, ...], is_small: bool, tree: Path | None = None) -> Iterator[Rig]:
    """The server is the one that `planwave serve` starts, on a new database."""
    with tempfile.TemporaryDirectory(prefix="planwave-bench-") as scratch:
        folder = Path(scratch).resolve()
        environment = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)} | {
            "CHECKPOINT_DISABLE": "1",
            "PATH": f"{engines.tofu_binary().parent}{os.pathsep}{os.environ['PATH']}",
            "PREFECT_HOME": str(folder / "prefect"),
            "TF_CLI_CONFIG_FILE": str(engines.mirror_config()),
            "XDG_CACHE_HOME": str(folder / "cache"),
        }
        with mock.patch.dict(os.environ, environment, clear=True), Server() as server:
            asyncio.run(server.ready())
            yield Rig(folder, server.api_url, repeats, seeds, is_small, tree)


def time_command(command: list[str], cwd: Path, env: Mapping[str, str], code: int = 0) -> Timed:
    """From before the spawn until after the exit. An empty value in `env` unsets the variable."""
    environment = {name: value for name, value in {**os.environ, **env}.items() if value}
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started = time.monotonic()
        process = subprocess.Popen(command, cwd=cwd, env=environment, stdin=subprocess.DEVNULL, stdout=out, stderr=err)
        with _sampling_memory(process.pid) as samples:
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.monotonic() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        err.seek(0)
        if process.returncode != code:
            raise WorkNotDone(f"`{' '.join(command)}` exited with {process.returncode}:\n{err.read()[-3000:]}")
        return Timed(seconds, usage.ru_utime + usage.ru_stime, max(samples, default=0) / 1e6, out.read())


@contextmanager
def _sampling_memory(pid: int) -> Iterator[list[int]]:
    """The kernel's own peak would take in the engine's, and this process's at the fork."""
    samples: list[int] = []
    over = threading.Event()

    def sample() -> None:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            while not over.wait(0.1):
                samples.append(process.memory_info().rss)

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        over.set()
        thread.join()
