"""Keeps in touch with the flow run: hears of Cancel, and lets others see that the rollout is alive."""

import asyncio
import hashlib
import itertools
import os
import socket
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import copy_context
from pathlib import Path
from typing import Any
from uuid import UUID

import psutil
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterName
from prefect.client.schemas.objects import FlowRun, State, StateType
from prefect.client.schemas.sorting import FlowRunSort
from prefect.context import FlowRunContext
from prefect.states import Completed

from flows.runtime.served_root import ServedRoot
from planwave.cleanup.stuck_runs import Liveness
from planwave.fleet_file.home import work_folder_of
from planwave.report.facts.ending import AFTER_A_PAUSE, PAUSED_IN_PREFECT
from planwave.rollout.stopping.stop import Stop
from planwave.system.concurrency import meanwhile

_CANCELLED, _CANCELLED_STATES = "cancelled in Prefect", (StateType.CANCELLING, StateType.CANCELLED)
_DRIFT_TAG = "drift-found"
_EXPLAINING_SECONDS = 2.0
_POLL_SECONDS, _POLLS_PER_SIGN = 2.0, 15
_PRESUMED_ALIVE_SECONDS = 300.0
_NAMING_SECONDS = 10.0
_FIRST_SIGN_SECONDS = 3.0
_CLOCK_ERROR_SECONDS = 10.0
_SEEN, _MACHINE = "planwave.seen-at", "planwave.machine"
PID_LABEL, HOME_LABEL = "planwave.pid", "planwave.home"


@asynccontextmanager
async def heartbeat(flow_run_id: UUID, stop: Stop, say: Callable[[str], None]) -> AsyncIterator[None]:
    """A flow that no runner started gets no signal on Cancel, so its state is polled."""
    signed = asyncio.Event()
    async with meanwhile(_poll(flow_run_id, stop, say, signed)):
        yield
        # `prune` knows a run by its labels, so even the shortest needs them.
        with suppress(TimeoutError):
            await asyncio.wait_for(signed.wait(), _FIRST_SIGN_SECONDS)


def cancelled_in_prefect(flow_run_id: UUID) -> str | None:
    """The reason for a SIGTERM that Prefect sent for Cancel. It blocks briefly, so that nothing starts meanwhile."""
    states: list[StateType | None] = []

    def ask() -> None:
        with suppress(Exception), get_client(sync_client=True) as client:
            states.append(client.read_flow_run(flow_run_id).state_type)

    asking = threading.Thread(target=copy_context().run, args=[ask], daemon=True)
    asking.start()
    asking.join(_EXPLAINING_SECONDS)
    return _CANCELLED if any(state in _CANCELLED_STATES for state in states) else None


async def name_after_rollout(flow_run: FlowRun, operation: str, rollout_id: str, drifted: int = 0) -> None:
    """Drift shows in the name and a tag."""
    name = f"{operation} {rollout_id}" + (f" found {drifted:,} drifted" if drifted else "")
    with suppress(Exception):
        async with asyncio.timeout(_NAMING_SECONDS), get_client() as client:
            tags = None
            if drifted or _DRIFT_TAG in flow_run.tags:
                tags = [tag for tag in flow_run.tags if tag != _DRIFT_TAG] + [_DRIFT_TAG] * bool(drifted)
            await client.update_flow_run(flow_run.id, name=name, tags=tags)


async def show_drift_in_state(flow: object, flow_run: FlowRun, state: State[Any]) -> None:
    """As a second state, since a state's name is also its event's, and automations wait for Completed."""
    with suppress(Exception):
        async with asyncio.timeout(_NAMING_SECONDS), get_client() as client:
            if _DRIFT_TAG in (await client.read_flow_run(flow_run.id)).tags:
                drifted: State[None] = Completed(name="Drifted", message=state.message)
                await client.set_flow_run_state(flow_run.id, drifted, force=True)


async def liveness_in_prefect(rollout_id: str) -> Liveness:
    """For a rollout whose journal is not here. A killed run stays Running, so the state alone does not tell."""
    async with get_client() as client:
        runs = await client.read_flow_runs(
            flow_run_filter=FlowRunFilter(name=FlowRunFilterName(like_=rollout_id)),
            sort=FlowRunSort.EXPECTED_START_TIME_DESC,
            limit=20,
        )
    found = [liveness_of(run) for run in runs]
    return Liveness.ALIVE if Liveness.ALIVE in found else next(iter(found), Liveness.UNKNOWN)


def liveness_of(run: FlowRun) -> Liveness:
    if run.state_type in (StateType.COMPLETED, StateType.FAILED):
        return Liveness.FINISHED
    if run.state_type in (StateType.CRASHED, StateType.CANCELLED):
        return Liveness.DEAD
    if run.state_type in (StateType.SCHEDULED, StateType.PENDING):
        return Liveness.ALIVE  # about to be retried
    if is_alive_here(run) is False:
        return Liveness.DEAD
    labels = run.labels or {}
    # A run that has only just begun has left no sign yet.
    silence = time.time() - float(labels.get(_SEEN, run.start_time.timestamp() if run.start_time else 0))
    return Liveness.ALIVE if silence < _PRESUMED_ALIVE_SECONDS else Liveness.UNKNOWN


def is_alive_here(run: FlowRun) -> bool | None:
    """None if the run's process was not on this machine."""
    labels = run.labels or {}
    if labels.get(_MACHINE) != _machine():
        return None
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(int(labels[PID_LABEL]))
        # After a reboot, another process may have the id.
        is_newer = process.create_time() > float(labels.get(_SEEN, "inf")) + _CLOCK_ERROR_SECONDS
        return process.status() != psutil.STATUS_ZOMBIE and not is_newer
    return False


def home_label(home: Path) -> str:
    return hashlib.sha256(os.fsencode(os.path.realpath(home))).hexdigest()[:16]


def _fleet_labels() -> dict[str, str]:
    """From the parameters alone, so that a run which is refused or skipped has them too."""
    if (context := FlowRunContext.get()) and (run := context.flow_run):
        root = ServedRoot.from_environment().root if run.deployment_id else Path()
        with suppress(OSError, ValueError):
            return {HOME_LABEL: home_label(work_folder_of(root / str(run.parameters.get("fleet") or ".")))}
    return {}


def _machine() -> str:
    """Equal only where process ids mean the same."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {namespace.readlink() if namespace.is_symlink() else ''}".strip()


async def _poll(flow_run_id: UUID, stop: Stop, say: Callable[[str], None], signed: asyncio.Event) -> None:
    heard = False
    labels: dict[str, int | str] = {_MACHINE: _machine(), PID_LABEL: os.getpid(), **_fleet_labels()}
    async with get_client() as client:
        for turn in itertools.count():
            # The rollout goes on without Prefect's server.
            with suppress(Exception):
                if turn % _POLLS_PER_SIGN == 0 or not signed.is_set():
                    await client.update_flow_run_labels(flow_run_id, {_SEEN: time.time(), **labels})
                    signed.set()
                elif not heard:
                    run = await client.read_flow_run(flow_run_id)
                    if run.state_name == "Suspended" and not stop.cancelled:
                        say(f"Paused in Prefect: running applies finish, and nothing more starts. {AFTER_A_PAUSE}")
                        stop.pause(PAUSED_IN_PREFECT)
                    if heard := run.state_type in _CANCELLED_STATES:
                        say("Stopping, as the run was cancelled in Prefect.")
                        stop.cancel(_CANCELLED, hurry=True)
            await asyncio.sleep(_POLL_SECONDS)
