"""A job's bucket, engine, check and clock. Each of the first three only asks the schedule's process."""

import asyncio
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta, tzinfo
from multiprocessing.connection import Client
from pathlib import Path
from typing import Any

from benchmarks.schedules.fleets import version_in
from planwave.errors import RunEnded
from planwave.local.backend import LocalBackend
from planwave.model.backend import ApplyStatus, Conditions, Run, StopLevel
from planwave.model.sources import Sources
from planwave.modules.parse import parse
from planwave.modules.sources import read_sources
from planwave.options import Gate
from planwave.plan import NO_CHANGES, Action, Change, Counts, Plan
from planwave.vocabulary import Outcome, Outputs
from planwave.workspace import Workspace, spec_of

_CHANGE = Change(action=Action.UPDATE, address="thing.main")
_UPDATE = Plan(True, Counts(add=0, change=1, destroy=0), changes=(_CHANGE,), digest="digest")
_real_time = time.time


class Line:
    """A connection for each thread, so that one slow answer holds up no other."""

    address, job, skew = "", 0, 0.0
    _own = threading.local()

    @classmethod
    def ask(cls, *request: object) -> Any:
        if not hasattr(cls._own, "connection"):
            cls._own.connection = Client(cls.address)
        cls._own.connection.send((cls.job, *request))
        if isinstance(answer := cls._own.connection.recv(), Exception):
            raise answer
        return answer


class Bucket:
    def get(self, key: str) -> Any:
        return Line.ask("get", key)

    def put(self, key: str, data: bytes, if_version: str | None = None, *, durable: bool = True) -> Any:
        return Line.ask("put", key, data, if_version)

    def list(self, prefix: str, limit: int | None = None) -> Any:
        return Line.ask("list", prefix)

    def age_of(self, key: str) -> Any:
        return Line.ask("age_of", key)

    def delete(self, key: str) -> None:
        Line.ask("delete", key)

    def name_of(self, key: str) -> str:
        return f"bucket/{key}"


class Engine(LocalBackend):
    """As with the real one, an apply outlives its job, and only its run's folder tells how it ended."""

    async def preflight(self, workspaces: Sequence[Workspace], *arguments: Any, **named: Any) -> list[str]:
        return []

    async def sources(self, workspace: Workspace) -> Sources:
        module = await parse(spec_of(workspace).path)
        return read_sources(workspace, module, engine="scripted", text_vars={}, data=self._home / "data")

    async def create(self, run: Run) -> None:
        if run.run_id is None:
            run.identify(f"{run.request.rollout_id}-{run.request.attempt}")
        if not run.directory.exists():
            run.directory.mkdir(parents=True)

    async def await_plan(self, run: Run) -> Plan:
        version = version_in(self._home.parent)
        has_changes = await asyncio.to_thread(Line.ask, "plan", run.workspace.name, run.directory, version)
        return _UPDATE if has_changes else NO_CHANGES

    async def confirm(self, run: Run) -> None:
        Line.ask("apply", run.workspace.name, run.directory)

    async def await_apply(self, run: Run) -> None:
        status = await asyncio.to_thread(Line.ask, "follow", run.workspace.name, run.directory)
        if status is ApplyStatus.UNKNOWN:
            raise RunEnded("The apply is gone and left no exit status.", outcome=Outcome.UNKNOWN)
        if status is not ApplyStatus.APPLIED:
            raise RunEnded(f"The apply ended as {status}.", retryable=True)

    async def stop(self, run: Run, stop_level: StopLevel) -> ApplyStatus:
        if not run.directory.exists():
            return ApplyStatus.UNKNOWN if run.request.is_confirmed else ApplyStatus.NOT_APPLIED
        return ApplyStatus(Line.ask("stop", run.workspace.name, run.directory, stop_level))

    async def close(self, run: Run) -> None:
        pass

    async def outputs(self, run: Run, *, reveal: bool) -> Outputs:
        return {}

    async def is_empty(self, run: Run) -> bool:
        return False

    async def conditions(self, run: Run) -> Conditions:
        return Conditions(Line.ask("serial", run.workspace.name), "lineage")


async def run_check(gate: Gate, root: Path, environment: Mapping[str, str], say: Callable[[str], None]) -> str | None:
    passed = await asyncio.to_thread(Line.ask, "check", "".join(environment["PLANWAVE_WORKSPACES"].split()))
    return None if passed else "the check failed"


def skewed_time() -> float:
    return _real_time() + Line.skew


class _AnyDatetime(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, datetime)


class SkewedDatetime(datetime, metaclass=_AnyDatetime):
    @classmethod
    def now(cls, tz: tzinfo | None = None) -> Any:
        return datetime.now(tz) + timedelta(seconds=Line.skew)
