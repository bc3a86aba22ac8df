"""Ends the run of an attempt that failed, timed out or was stopped: discard it, interrupt it, or let it finish."""

import asyncio
import logging
import time
import traceback
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from planwave.backend import ApplyStatus, StopLevel
from planwave.decisions.outcomes import AttemptResult, unsaved_state_advice
from planwave.errors import PlanwaveError, RunEnded, TransientError
from planwave.model import Outcome, Phase
from planwave.options import Limits
from planwave.rollout.context import RolloutContext
from planwave.rollout.end_run import end_run
from planwave.rollout.kept_state import kept_state_of
from planwave.rollout.recorder import WorkspaceRecorder
from planwave.rollout.run_handles import RecordedRun
from planwave.rollout.watchdog import Interrupted, Watchdog
from planwave.terragrunt.cache import engine_folder
from planwave.tofu.exec_command import exec_command

_AT_REST = (Phase.QUEUED, Phase.AWAITING_APPROVAL)
_QUEUE_FIRST_SECONDS = 8.0  # seconds that waiting runs get to leave the queue before working ones free their places
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0


def result_of(error: Exception, recorder: WorkspaceRecorder) -> AttemptResult:
    if isinstance(error, RunEnded):
        return AttemptResult.of(error)
    if isinstance(error, PlanwaveError | OSError):
        return AttemptResult(Outcome.FAILED, str(error), retryable=isinstance(error, TransientError))
    recorder.say("".join(traceback.format_exception(error)), logging.ERROR)
    return AttemptResult(Outcome.FAILED, f"planwave hit an unexpected {type(error).__name__}: {error}")


def stop_level_of(error: Exception) -> StopLevel | None:
    """None unless we broke off the wait ourselves."""
    return error.stop_level if isinstance(error, Interrupted) else None


class Cancellation:
    def __init__(self, context: RolloutContext, run: RecordedRun, limits: Limits, *, is_attached: bool) -> None:
        """`is_attached`: the backend's `create` has succeeded in this process, so its other steps can be used."""
        self.apply_status = ApplyStatus.APPLYING if run.attempt.confirmed else ApplyStatus.UNCONFIRMED
        self.was_interrupted = False
        self._context = context
        self._run = run
        self._limits = limits
        self._backend = context.backends[run.workspace.backend]
        self._recorder = context.recorders[run.workspace.name]
        self._follow: Callable[[], Coroutine[Any, Any, None]] = (
            self._await_apply if is_attached else self._poll_until_over
        )

    async def end_or_follow(self, cause: AttemptResult, asked: StopLevel | None) -> AttemptResult:
        """Ends the run or, where it is applying and nobody asked to interrupt it, follows it to its end."""
        run, recorder = self._run, self._recorder
        self.was_interrupted = asked is not None
        await self._end(cause, asked)
        if self.apply_status is ApplyStatus.APPLYING and asked in (None, StopLevel.DISCARD):
            run.say(f"The apply is under way, so planwave lets it finish ({cause.reason}).", logging.WARNING)
            recorder.set_confirmed()
            recorder.enter(Phase.APPLYING)
            self._context.slots.force_take(run.workspace.name)
            try:
                await Watchdog(recorder, self._limits, self._context.hooks.stop).watch(self._follow)
            except Exception as error:
                cause, self.was_interrupted = result_of(error, recorder), isinstance(error, Interrupted)
                await self._end(cause, stop_level_of(error))
        if self.was_interrupted and (unsaved := self._unsaved_state()):
            return AttemptResult(unsaved.outcome, f"{cause.reason}; {unsaved.reason}")
        return cause

    def _unsaved_state(self) -> RunEnded | None:
        spec, name = self._context.spec, self._run.workspace.name
        copy, what = kept_state_of(self._run), "the apply could not save its state."
        command = exec_command(name, spec.config.flags.fleet, spec.config.overrides, None)
        if self.apply_status is ApplyStatus.STATE_UNSAVED:
            folder = next(entry.folder for entry in spec.entries if entry.name == name)
            return RunEnded(f"{what} {unsaved_state_advice(folder and engine_folder(folder), copy, command)}")
        if self.apply_status is ApplyStatus.UNKNOWN and copy:
            return RunEnded(f"{what} {unsaved_state_advice(None, copy, command)}", outcome=Outcome.UNKNOWN)
        return None

    async def _await_apply(self) -> None:
        while self.apply_status is not ApplyStatus.APPLIED:
            try:
                await self._backend.await_apply(self._run)
                self.apply_status = ApplyStatus.APPLIED
            except TransientError:
                await asyncio.sleep(_LONGEST_PAUSE)

    async def _poll_until_over(self) -> None:
        pause = _FIRST_PAUSE
        while self.apply_status.is_going:
            await asyncio.sleep(pause := min(pause * 1.5, _LONGEST_PAUSE))
            with suppress(TransientError):
                self.apply_status = await self._backend.stop(self._run, StopLevel.LOOK)
        if unsaved := self._unsaved_state():
            raise unsaved
        if self.apply_status is not ApplyStatus.APPLIED:
            raise RunEnded("the apply did not succeed, and its log says why")

    async def _end(self, cause: AttemptResult, asked: StopLevel | None) -> None:
        recorder = self._recorder
        if asked is not None:
            self._run.say(f"Stopping: {cause.reason}", logging.WARNING)
            if recorder.row.phase not in _AT_REST:
                recorder.enter(Phase.STOPPING)
                await self._let_waiting_runs_go_first()
        if asked is StopLevel.INTERRUPT and recorder.is_confirmed and self._run.workspace.folder:
            await asyncio.sleep(max(0.0, self._context.hooks.stop.interrupt_at - time.monotonic()))
        self.apply_status = await end_run(
            self._backend,
            self._run,
            StopLevel.DISCARD if asked is None else asked,
            self._context.hooks.stop,
            grace=self._limits.stop_grace,
            force=self._context.spec.options.force,
            assumed=self.apply_status,
            on_told=lambda: recorder.enter(Phase.STOPPING),
        )

    async def _let_waiting_runs_go_first(self) -> None:
        """Or each place that we free in the service's queue would start one of them."""
        context = self._context
        if context.hooks.stop.reason:
            rows = [context.recorders[name].row for name in context.active]
            waiting = [row for row in rows if row.backend == self._run.workspace.backend]
            with suppress(TimeoutError):
                async with asyncio.timeout(_QUEUE_FIRST_SECONDS):
                    while waiting := [
                        row for row in waiting if row.phase is Phase.QUEUED and not self._stays(row.name)
                    ]:
                        await asyncio.sleep(0.05)

    def _stays(self, name: str) -> bool:
        """A confirmed run keeps its place in the queue unless applies are being interrupted."""
        return self._context.recorders[name].is_confirmed and not self._context.hooks.stop.interrupts_applies
