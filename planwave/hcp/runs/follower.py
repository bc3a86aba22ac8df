"""Follows one run: reports where it is, streams its logs, and explains its end."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from planwave.engine_output.diagnosis import lost_state
from planwave.errors import RunEnded, TransientError
from planwave.hcp.api.catalog import workspace_id_of
from planwave.hcp.api.client import Client
from planwave.hcp.api.snapshot import Snapshot
from planwave.hcp.api.status import FINAL, SUCCEEDED, RunAction, RunProgress, apply_status_of, locate
from planwave.hcp.api.transport import RequestRefused
from planwave.hcp.runs.failures import failure_of
from planwave.hcp.runs.logs import RemoteLog
from planwave.hcp.runs.notes import AttemptNotes
from planwave.hcp.runs.policies import FailedChecks, failed_checks
from planwave.hcp.runs.waiting import Wait, wait_in_queue, wait_in_status
from planwave.hcp.runs.watcher import RunWatcher, WatchedRun
from planwave.model.backend import ApplyStatus, Run
from planwave.vocabulary import Phase

_PENDING_IS_USUAL_FOR = 0.3  # seconds
_OFFER_IS_FRESH_FOR = 5.0


class RunFollower:
    def __init__(
        self, client: Client, watcher: RunWatcher, run: Run, on_blocked: Callable[[Run, Snapshot], Awaitable[None]]
    ) -> None:
        self.run_id = run.run_id or ""
        self.url = client.link(run.workspace, self.run_id)
        self.plan_log = RemoteLog(client, run, "plan")
        self.apply_log = RemoteLog(client, run, "apply")
        self.last: Snapshot | None = None
        self._last_at = -math.inf
        self._client = client
        self._watcher = watcher
        self.run = run
        self._on_blocked = on_blocked
        self._wait = Wait()
        self._wait_status = ""
        self._wait_expires = 0.0
        self._final_fate: ApplyStatus | None = None

    def take_fresh_offer(self) -> Snapshot | None:
        """Once: the last snapshot, if it has only just offered a confirmation. The server refuses one that is late."""
        is_fresh, self._last_at = time.monotonic() - self._last_at < _OFFER_IS_FRESH_FOR, -math.inf
        return self.last if is_fresh and self.last and locate(self.last).may_confirm else None

    async def read(self) -> Snapshot:
        return await self._take_in(await self._client.run(self.run_id))

    async def follow(self, until: Callable[[RunProgress], bool], log: RemoteLog | None = None) -> Snapshot:
        """Waits out faults of the server. What it returns was read during this call."""
        if self.last and not until(locate(self.last)):
            snapshot = self.last
        elif until(locate(snapshot := await self.read())):
            return snapshot
        with self._watcher.watching(snapshot) as watch:
            async with self._streaming(log, watch):
                while not until(locate(snapshot)):
                    await self._report(snapshot, watch)
                    snapshot = await self._take_in(await self._next(watch))
        return snapshot

    async def await_decision(self) -> bool:
        """Reports nothing meanwhile. Returns whether the run was confirmed, rather than ended."""
        snapshot = self.last or await self.read()
        with self._watcher.watching(snapshot) as watch:
            while not ((position := locate(snapshot)).is_confirmed or position.is_finished):
                snapshot = await self._take_in(await self._next(watch))
        return position.is_confirmed

    async def apply_status(self, snapshot: Snapshot) -> ApplyStatus:
        """Of a finished run. Logs its last lines, once."""
        if self._final_fate is None:
            apply_status = apply_status_of(snapshot)
            await self.plan_log.finish()
            await self.apply_log.finish()
            if apply_status is ApplyStatus.PARTLY_APPLIED:
                apply_status = await self._fate_of_broken_apply(snapshot)
            for address, seconds in self.apply_log.facts.resource_times.items():
                self.run.add_resource_time(address, seconds)
            for address in self.apply_log.facts.failed_creations:
                self.run.mark_tainted(address)
            self._final_fate = apply_status
        return self._final_fate

    async def ending(self, snapshot: Snapshot) -> RunEnded:
        """Of a run that finished without succeeding."""
        apply_status = await self.apply_status(snapshot)
        checks = FailedChecks()
        if apply_status is ApplyStatus.NOT_APPLIED and snapshot.status in ("errored", "policy_soft_failed"):
            snapshot = await self._client.with_plan(snapshot)
            if not snapshot.plan or snapshot.plan.status != "errored":
                checks = await failed_checks(self._client, self.run_id)
        log = self.plan_log if apply_status is ApplyStatus.NOT_APPLIED else self.apply_log
        return failure_of(
            snapshot,
            apply_status,
            log.facts,
            checks,
            self.run.redactor,
            stopped_by_us=bool(AttemptNotes(self.run).actions),
            log_is_whole=log.is_complete and not log.facts.is_blank,
        )

    async def _fate_of_broken_apply(self, snapshot: Snapshot) -> ApplyStatus:
        log = self.apply_log.facts
        if lost_state(log.errors + log.plain_errors) or await self._client.has_errored_state(snapshot):
            return ApplyStatus.STATE_UNSAVED
        return (
            ApplyStatus.UNKNOWN
            if RunAction.FORCE_CANCEL in AttemptNotes(self.run).actions
            else ApplyStatus.PARTLY_APPLIED
        )

    async def _take_in(self, snapshot: Snapshot) -> Snapshot:
        if snapshot.status in FINAL - SUCCEEDED - {"discarded"}:
            # Timestamps may be missing, so only the apply itself can say that it never began.
            snapshot = await self._client.with_apply(snapshot)
        self.last, self._last_at = snapshot, time.monotonic()
        if snapshot.commit:
            self.run.set_commit(snapshot.commit)
        self.plan_log.see(snapshot)
        self.apply_log.see(snapshot)
        return snapshot

    async def _next(self, watch: WatchedRun) -> Snapshot:
        warned = False
        while True:
            try:
                return await self._watcher.next(watch)
            except TransientError as fault:
                if not warned:
                    warned = True
                    self.run.say(f"Cannot see the run for now, and will keep trying: {fault}", logging.WARNING)

    @asynccontextmanager
    async def _streaming(self, log: RemoteLog | None, watch: WatchedRun) -> AsyncIterator[None]:
        if log is None:
            yield
            return
        task = asyncio.create_task(log.stream(self._watcher.__len__, watch.nudge))
        try:
            yield
        finally:
            if task.done() and not task.cancelled():
                task.result()
            task.cancel()

    async def _report(self, snapshot: Snapshot, watch: WatchedRun) -> None:
        position = locate(snapshot)
        if AttemptNotes(self.run).confirm_accepted and not position.is_confirmed:
            self.run.report(Phase.APPLYING)  # the confirmation has yet to show
            return
        if snapshot.status != self._wait_status:
            self._wait, self._wait_status, self._wait_expires = Wait(), snapshot.status, 0.0
        if snapshot.status == "pending":
            if watch.idle_seconds >= _PENDING_IS_USUAL_FOR and time.monotonic() >= self._wait_expires:
                with suppress(RequestRefused, TransientError):
                    await self._look_at_queue()
                self._wait_expires = time.monotonic() + min(1 + watch.idle_seconds / 4, 60)
        elif not position.needs_attention:
            self._wait = wait_in_status(snapshot, watch.idle_seconds, self.url)
        elif not self._wait.reason:
            checks = await failed_checks(self._client, self.run_id)
            self._wait = Wait(f"a person to override {checks}, which failed, or to discard the run at {self.url}", True)
        self.run.report(position.phase, waiting_for=self._wait.reason, needs_attention=self._wait.needs_attention)

    async def _look_at_queue(self) -> None:
        workspace = await self._client.workspace(workspace_id_of(self.run.workspace))
        self._wait = wait_in_queue(self.run_id, workspace)
        current = Snapshot.current_of(workspace.item, workspace)
        if current and current.id != self.run_id:
            await self._on_blocked(self.run, current)
