"""Waits until a workspace is ours alone, and until what the last rollout left in it is over."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from planwave.errors import PlanwaveError, RecordError, RunEnded
from planwave.model.backend import ApplyStatus, Backend, Run, StopLevel
from planwave.record.leases import Holder
from planwave.record.rollout_documents import Entry
from planwave.record.rollouts import Journal
from planwave.rollout.attempt.cancellation import unsaved_state
from planwave.rollout.attempt.settings import settle_left_behind
from planwave.rollout.recorder import WorkspaceRecorder
from planwave.rollout.run_handles import run_left_by
from planwave.rollout.slots import Slots
from planwave.rollout.spec import RolloutSpec
from planwave.vocabulary import Confirmer, Outcome, Phase
from planwave.wording.durations import format_duration
from planwave.workspace import Workspace

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0


class ConcurrencyLeases(Protocol):
    """A second lock on a workspace, for rollouts that share no disk."""

    async def try_acquire(self, workspace: Workspace) -> str | None:
        """None once we are in; else who is in the way."""

    async def release(self, workspace: Workspace) -> None:
        """Also called when we never got in."""


class WorkspaceLock:
    def __init__(
        self,
        workspace: Workspace,
        entry: Entry,
        limit: float,
        *,
        spec: RolloutSpec,
        backend: Backend,
        recorder: WorkspaceRecorder,
        slots: Slots,
        leases: ConcurrencyLeases | None,
        journal: Journal,
    ) -> None:
        self._spec, self._backend, self._recorder, self._journal = spec, backend, recorder, journal
        self._entry, self._slots, self._leases = entry, slots, leases
        self._was_ours = False  # nobody has had the workspace, or released it, since this rollout last did
        self._workspace = workspace
        self._limit = limit
        self._lease = journal.lease(entry)
        self._left_behind: dict[Holder, Run | None] = {}
        self._folders: dict[Holder, Path | None] = {}  # where those runs took place
        self._taken = False

    async def take(self) -> None:
        name, slots = self._workspace.name, self._slots
        recorder = self._recorder
        self._lease.note_name(self._journal.clone)
        self._journal.store.refuse_if_damaged(name, self._entry.key)
        began, pause = time.monotonic(), _FIRST_PAUSE
        while not self._taken and (obstacle := await self._try()):
            if time.monotonic() - began > self._limit:
                raise RunEnded(f"queue timeout: still waiting for {obstacle} after {format_duration(self._limit)}")
            recorder.enter(Phase.WAITING, waiting_for=obstacle)
            slots.give_back(name)
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE)
        self._taken = True
        await slots.take(name)

    async def give_back(self, *, run_is_open: bool) -> None:
        try:
            self._lease.give_back(run_is_open=run_is_open)
        finally:
            if leases := self._leases:
                await leases.release(self._workspace)

    def raise_unless_released(self, run: Run, apply_status: ApplyStatus) -> None:
        """Of this rollout's own run, whose apply was never seen to end or could not save its state."""
        if self._was_ours:
            raise self._blocked(self._lease.me, run, apply_status)

    def _blocked(self, by: Holder, run: Run, apply_status: ApplyStatus) -> RunEnded:
        whose, folder = f"{by}'s", self._folders.get(by, self._entry.folder)
        return unsaved_state(whose, self._backend, run, apply_status, folder, self._spec.config) or RunEnded(
            f"the end of {whose} apply was never seen. Check the workspace, then run `planwave release`",
            outcome=Outcome.UNKNOWN,
        )

    async def _try(self) -> str | None:
        """What is in the way, if anything."""
        if holder := self._lease.try_take():
            return f"{holder}, which is working on this workspace"
        if self._leases and (obstacle := await self._leases.try_acquire(self._workspace)):
            return obstacle
        for earlier in self._lease.unsettled:
            if earlier == self._lease.me:
                self._was_ours = True
            elif obstacle := await self._settle(earlier):
                return obstacle
            self._lease.settle(earlier)
        return None

    async def _settle(self, earlier: Holder) -> str | None:
        if earlier not in self._left_behind:
            self._left_behind[earlier] = self._run_of(earlier)
        if (run := self._left_behind[earlier]) is None:
            return None
        waiting = self._spec.waiting_runs.get(self._workspace.name)
        if waiting and waiting.run_id == run.run_id:
            return None
        # Somebody was promised the chance to confirm such a run, or the service will.
        is_spoken_for = run.request.confirmer in (Confirmer.MANUAL, Confirmer.SERVICE)
        backend = self._backend
        apply_status = await backend.stop(run, StopLevel.LOOK if is_spoken_for else StopLevel.DISCARD)
        if apply_status.is_going:
            return f"the run that rollout {earlier.id} left behind to end"
        for remark in await settle_left_behind(backend, run, apply_status):
            self._recorder.say(remark)
        if apply_status in (ApplyStatus.UNKNOWN, ApplyStatus.STATE_UNSAVED):
            raise self._blocked(earlier, run, apply_status)
        if apply_status is ApplyStatus.NOT_APPLIED:  # an apply's output stays, as its own rollout has yet to log it
            with suppress(PlanwaveError):
                await backend.close(run)
        return None

    def _run_of(self, earlier: Holder) -> Run | None:
        journal = Journal(self._journal.home, earlier.id)
        try:
            header = journal.header()
            entry = next(entry for entry in header.workspaces if entry.name == earlier.workspace)
            self._folders[earlier] = entry.folder
            return run_left_by(journal, header, entry)
        except RecordError as error:
            reason = f"what rollout {earlier.id} did here is not known. {error}"
            raise RunEnded(reason, outcome=Outcome.UNKNOWN) from None
