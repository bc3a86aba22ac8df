"""Waits until a workspace is ours alone, and until what the last rollout left in it is over."""

import asyncio
import shlex
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar

from planwave.errors import PlanwaveError, RecordError, RunEnded
from planwave.model.backend import ApplyStatus, Backend, Run, StopLevel
from planwave.record.documents import DamagedRecord
from planwave.record.leases import Holder
from planwave.record.owners import TIMES
from planwave.record.rollout_documents import Entry
from planwave.record.rollouts import Journal
from planwave.rollout.attempt.cancellation import unsaved_state
from planwave.rollout.attempt.settings import settle_left_behind
from planwave.rollout.recorder import WorkspaceRecorder
from planwave.rollout.run_handles import run_left_by
from planwave.rollout.slots import Slots
from planwave.rollout.spec import RolloutSpec
from planwave.rollout.started_by import this_job
from planwave.vocabulary import Confirmer, Outcome, Phase
from planwave.wording.durations import format_duration
from planwave.workspace import Workspace

T = TypeVar("T")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
_ENDS = {
    ApplyStatus.NOT_APPLIED: Outcome.CANCELLED,
    ApplyStatus.APPLIED: Outcome.APPLIED,
    ApplyStatus.PARTLY_APPLIED: Outcome.FAILED,
    ApplyStatus.STATE_UNSAVED: Outcome.FAILED,
    ApplyStatus.UNKNOWN: Outcome.UNKNOWN,
}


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
        on_error: Callable[[RecordError], None],
    ) -> None:
        self._spec, self._backend, self._recorder, self._journal = spec, backend, recorder, journal
        self._entry, self._slots, self._leases = entry, slots, leases
        self._was_ours: Holder | None = None  # if nobody has had it, or released it, since this rollout last did
        self._blocked_by: Holder | None = None
        self._workspace = workspace
        self._limit = limit
        self._record, self._on_error = journal.store, on_error
        self._lease = journal.lease(entry, this_job())
        self._left_behind: dict[Holder, Run | None] = {}
        self._folders: dict[Holder, Path | None] = {}  # where those runs took place
        self._taken = False
        self._turn = threading.Lock()

    async def take(self) -> None:
        name, slots = self._workspace.name, self._slots
        recorder = self._recorder
        began, pause = time.monotonic(), _FIRST_PAUSE
        longest = 5 * TIMES.poll if self._record.is_shared else _LONGEST_PAUSE
        with self._halting_on_error():
            await self._record.call(self._lease.note_name, self._journal.clone)
            while not self._taken and (obstacle := await self._try()):
                if time.monotonic() - began > self._limit:
                    raise RunEnded(f"queue timeout: still waiting for {obstacle} after {format_duration(self._limit)}")
                recorder.enter(Phase.WAITING, waiting_for=obstacle)
                slots.give_back(name)
                await asyncio.sleep(pause)
                pause = min(pause * 1.5, longest)
            if not self._taken:
                await self._record.recall(name, self._entry.key)
            self._taken = True
            self._record.refuse_if_damaged(name, self._entry.key)
        await slots.take(name)

    @property
    def number(self) -> int:
        return self._lease.number

    def has_had_a_later_holder(self, number: int) -> bool:
        return self._record.hints(self._entry.key).last_lease_number > number

    async def refuse_if_in_doubt(self) -> None:
        """A process that was suspended may have lost its lease, and must not write over the next holder."""
        if not self._journal.ownership.is_safe:
            await self.make_sure()

    async def make_sure(self) -> None:
        """The last step before a confirmation: it is in the record, and nobody has taken us for dead."""
        await self._recorder.flush()
        with self._halting_on_error():
            await self._record.call(self._journal.ownership.make_sure)

    async def give_back(self, *, run_is_open: bool) -> None:
        """Only once the next holder can read what we did. Failing that, it ends with the rollout."""
        try:
            await self._recorder.flush()
            with self._halting_on_error():
                await self._change(partial(self._lease.give_back, run_is_open=run_is_open, begun_by=self._blocked_by))
        finally:
            if leases := self._leases:
                await leases.release(self._workspace)

    @contextmanager
    def _halting_on_error(self) -> Iterator[None]:
        try:
            yield
        except RecordError as error:
            if not isinstance(error, DamagedRecord):  # which stops this workspace alone
                self._on_error(error)
            raise

    async def _change(self, change: Callable[[], T]) -> T:
        """A thread outlives a wait that is broken off, and must not take the lease after it was given back."""

        def in_turn() -> T:
            with self._turn:
                return change()

        return await self._record.call(in_turn)

    def raise_unless_released(self, run: Run, apply_status: ApplyStatus) -> None:
        """Of this rollout's own run, whose apply was never seen to end or could not save its state."""
        if self._was_ours:
            self._blocked_by = self._was_ours
            raise self._blocked(self._was_ours, run, apply_status)

    def _blocked(self, by: Holder, run: Run, apply_status: ApplyStatus) -> RunEnded:
        whose, folder = f"rollout {by.id}'s", self._folders.get(by, self._entry.folder)
        return unsaved_state(whose, self._backend, run, apply_status, folder, self._spec.config) or self._unseen(by)

    def _unseen(self, by: Holder) -> RunEnded:
        what = "a command" if by.is_by_hand else "an apply"
        return RunEnded(
            f"{by} began {what} whose end was never seen. Make sure that it has stopped, check the workspace, "
            f"then run `planwave release {shlex.quote(self._workspace.name)}`",
            outcome=Outcome.UNKNOWN,
        )

    async def _try(self) -> str | None:
        """What is in the way, if anything."""
        if holder := await self._change(self._lease.try_take):
            return f"{holder}, which is working on this workspace"
        if self._leases and (obstacle := await self._leases.try_acquire(self._workspace)):
            return obstacle
        for earlier in self._lease.unsettled:
            if earlier == self._lease.me:
                self._was_ours = earlier
            elif obstacle := await self._settle(earlier):
                return obstacle
            await self._change(partial(self._lease.settle, earlier))
        return None

    async def _settle(self, earlier: Holder) -> str | None:
        if earlier.is_by_hand:
            raise self._unseen(earlier)
        if earlier not in self._left_behind:
            self._left_behind[earlier] = await self._record.call(self._run_of, earlier)
        if (run := self._left_behind[earlier]) is None:
            return None
        waiting = self._spec.waiting_runs.get(self._workspace.name)
        if waiting and waiting.run_id == run.run_id:
            return None
        # Somebody was promised the chance to confirm such a run, or the service will.
        is_spoken_for = run.request.confirmer in (Confirmer.MANUAL, Confirmer.SERVICE)
        # Without the team's lease, a remote run is not ours to end, and a remote plan need not wait for it.
        is_not_ours = self._lease.only_looks and not self._entry.folder
        backend = self._backend
        apply_status = await backend.stop(run, StopLevel.LOOK if is_spoken_for or is_not_ours else StopLevel.DISCARD)
        if is_not_ours and apply_status is ApplyStatus.UNCONFIRMED:
            return None
        if apply_status.is_going:
            return f"the run that {earlier} left behind to end"
        await self._record.call(self._lease.note_end, earlier, _ENDS[apply_status])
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
            # A job that died before the team heard of it has started nothing.
            if journal.is_shared and not journal.exists:
                record = journal.read_record(earlier.workspace)
                if not (record and record.attempt and record.attempt.confirmed):
                    return None
            header = journal.header()
            entry = next((entry for entry in header.workspaces if entry.name == earlier.workspace), None)
            if entry is None:
                return None
            self._folders[earlier] = entry.folder
            return run_left_by(journal, header, entry)
        except RecordError as error:
            reason = f"what rollout {earlier.id} did here is not known. {error}"
            raise RunEnded(reason, outcome=Outcome.UNKNOWN) from None
