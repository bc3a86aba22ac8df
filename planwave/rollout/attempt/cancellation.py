"""Ends the run of an attempt that failed, timed out or was stopped: discard it, interrupt it, or let it finish."""

import asyncio
import logging
import time
import traceback
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from planwave.checks.results import Finished
from planwave.errors import PlanwaveError, RunEnded, TransientError
from planwave.model.backend import ApplyStatus, Backend, Run, RunsInFolders, StopLevel
from planwave.options import Limits
from planwave.record.rollout_documents import Entry
from planwave.rollout.attempt.states import EndedRun
from planwave.rollout.recorder import WorkspaceRecorder
from planwave.rollout.run_handles import RecordedRun
from planwave.rollout.slots import Slots
from planwave.rollout.spec import RolloutConfig
from planwave.rollout.stopping.end_run import end_run
from planwave.rollout.stopping.stop import Stop
from planwave.rollout.stopping.watchdog import Interrupted, Watchdog
from planwave.vocabulary import Outcome, Phase

_PUSH_IT = "Push the errored state with the engine's `state push`, then run `planwave release` on the workspace"
_AT_REST = (Phase.QUEUED, Phase.AWAITING_APPROVAL)
_QUEUE_FIRST_SECONDS = 8.0  # seconds that waiting runs get to leave the queue before working ones free their places
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0


def result_of(error: Exception, recorder: WorkspaceRecorder) -> Finished:
    if isinstance(error, RunEnded):
        return Finished.of(error)
    if isinstance(error, PlanwaveError | OSError):
        return Finished(Outcome.FAILED, str(error), retryable=isinstance(error, TransientError))
    recorder.say("".join(traceback.format_exception(error)), logging.ERROR)
    return Finished(Outcome.FAILED, f"planwave hit an unexpected {type(error).__name__}: {error}")


def stop_level_of(error: Exception) -> StopLevel | None:
    """None unless we broke off the wait ourselves."""
    return error.stop_level if isinstance(error, Interrupted) else None


def unsaved_state(
    whose: str, backend: Backend, run: Run, apply_status: ApplyStatus, folder: Path | None, config: RolloutConfig
) -> RunEnded | None:
    """What to tell of an apply that has left a state for a person to push."""
    is_whole, advice = apply_status is ApplyStatus.STATE_UNSAVED, None
    if isinstance(backend, RunsInFolders) and (is_whole or apply_status is ApplyStatus.UNKNOWN):
        advice = backend.how_to_push(run, folder if is_whole else None, config.flags.fleet, config.overrides)
    if not (advice or is_whole):
        return None
    outcome = Outcome.FAILED if is_whole else Outcome.UNKNOWN
    return RunEnded(f"{whose} apply could not save its state. {advice or _PUSH_IT}", outcome=outcome)


@dataclass
class Cancellation:
    entry: Entry
    config: RolloutConfig
    limits: Limits
    backend: Backend
    recorders: Mapping[str, WorkspaceRecorder]
    active: Collection[str]  # the workspaces that have started and not finished
    slots: Slots
    stop: Stop

    async def end_or_follow(
        self, run: RecordedRun, cause: Finished, asked: StopLevel | None, *, is_attached: bool
    ) -> EndedRun:
        """Ends the run or, where it is applying and nobody asked to interrupt it, follows it to its end.

        `is_attached`: the backend's `create` has succeeded in this process, so its other steps can be used.
        """
        self._run = run
        self._recorder = recorder = self.recorders[self.entry.name]
        follow = self._await_apply if is_attached else self._poll_until_over
        self._status = ApplyStatus.APPLYING if run.attempt.confirmed else ApplyStatus.UNCONFIRMED
        was_interrupted = asked is not None
        await self._end(cause, asked)
        if self._status is ApplyStatus.APPLYING and asked in (None, StopLevel.DISCARD):
            run.say(f"The apply is under way, so planwave lets it finish ({cause.reason}).", logging.WARNING)
            recorder.set_confirmed()
            recorder.enter(Phase.APPLYING)
            self.slots.force_take(run.workspace.name)
            try:
                await Watchdog(recorder, self.limits, self.stop).watch(follow)
            except Exception as error:
                cause, was_interrupted = result_of(error, recorder), isinstance(error, Interrupted)
                await self._end(cause, stop_level_of(error))
        if was_interrupted and (unsaved := self._unsaved_state()):
            cause = Finished(unsaved.outcome, f"{cause.reason}; {unsaved.reason}")
        return EndedRun(cause, self._status, was_interrupted)

    def _unsaved_state(self) -> RunEnded | None:
        return unsaved_state("the", self.backend, self._run, self._status, self.entry.folder, self.config)

    async def _await_apply(self) -> None:
        while self._status is not ApplyStatus.APPLIED:
            try:
                await self.backend.await_apply(self._run)
                self._status = ApplyStatus.APPLIED
            except TransientError:
                await asyncio.sleep(_LONGEST_PAUSE)

    async def _poll_until_over(self) -> None:
        pause = _FIRST_PAUSE
        while self._status.is_going:
            await asyncio.sleep(pause := min(pause * 1.5, _LONGEST_PAUSE))
            with suppress(TransientError):
                self._status = await self.backend.stop(self._run, StopLevel.LOOK)
        if unsaved := self._unsaved_state():
            raise unsaved
        if self._status is not ApplyStatus.APPLIED:
            raise RunEnded("the apply did not succeed, and its log says why")

    async def _end(self, cause: Finished, asked: StopLevel | None) -> None:
        recorder = self._recorder
        if asked is not None:
            self._run.say(f"Stopping: {cause.reason}", logging.WARNING)
            if recorder.row.phase not in _AT_REST:
                recorder.enter(Phase.STOPPING)
                await self._let_waiting_runs_go_first()
        if asked is StopLevel.INTERRUPT and recorder.is_confirmed and self._run.workspace.folder:
            await asyncio.sleep(max(0.0, self.stop.interrupt_at - time.monotonic()))
        self._status = await end_run(
            self.backend,
            self._run,
            StopLevel.DISCARD if asked is None else asked,
            self.stop,
            grace=self.limits.stop_grace,
            force=self.config.options.force,
            assumed=self._status,
            on_told=lambda: recorder.enter(Phase.STOPPING),
        )

    async def _let_waiting_runs_go_first(self) -> None:
        """Or each place that we free in the service's queue would start one of them."""
        if self.stop.reason:
            rows = [self.recorders[name].row for name in self.active]
            waiting = [row for row in rows if row.backend == self._run.workspace.backend]
            with suppress(TimeoutError):
                async with asyncio.timeout(_QUEUE_FIRST_SECONDS):
                    while waiting := [
                        row for row in waiting if row.phase is Phase.QUEUED and not self._stays(row.name)
                    ]:
                        await asyncio.sleep(0.05)

    def _stays(self, name: str) -> bool:
        """A confirmed run keeps its place in the queue unless applies are being interrupted."""
        return self.recorders[name].is_confirmed and not self.stop.interrupts_applies
