"""One workspace's whole part in a rollout: as many attempts as it takes, then its outcome."""

import asyncio
import logging
import random
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from planwave.checks.results import Finished, PlanAgain, as_finished
from planwave.checks.rules.output_changes import may_have_changed
from planwave.errors import PlanwaveError, RecordError
from planwave.model.backend import ApplyStatus, Backend
from planwave.record.documents import Success
from planwave.record.record import Record
from planwave.record.rollout_documents import Entry
from planwave.rollout.attempt.steps import Attempt
from planwave.rollout.attempt.workspace_lock import WorkspaceLock
from planwave.rollout.changed import (
    conditions_of,
    hash_outputs,
    is_as_applied,
    seal_of,
    sources_of,
    stays_put,
    stored_form,
    with_keys,
)
from planwave.rollout.hooks import Hooks
from planwave.rollout.order.late_order import PROBED, LateOrder
from planwave.rollout.outputs import UpstreamOutputs
from planwave.rollout.recorder import WorkspaceRecorder
from planwave.rollout.slots import Slots
from planwave.rollout.spec import RolloutSpec
from planwave.rollout.stopping.watchdog import Interrupted, Watchdog, backoff
from planwave.vocabulary import Operation, Outcome, Phase
from planwave.wording.durations import format_duration

_MOST_LEFTOVERS = 5


@dataclass(kw_only=True)
class WorkspaceRunner:
    entry: Entry
    new_attempt: Callable[[], Attempt]
    rollout_id: str
    spec: RolloutSpec
    backend: Backend
    recorders: Mapping[str, WorkspaceRecorder]
    hooks: Hooks
    lock: WorkspaceLock
    order: LateOrder
    upstream_outputs: UpstreamOutputs
    slots: Slots
    record: Record

    def __post_init__(self) -> None:
        self._options = self.spec.options
        self._workspace = self.spec.workspaces[self.entry.name]
        self._recorder = self.recorders[self.entry.name]
        self._limits = self.spec.config.limits(self._workspace)
        self._watchdog = Watchdog(self._recorder, self._limits, self.hooks.stop)

    async def run(self) -> Outcome | None:
        """None if it must wait for another workspace after all, and then start again."""
        recorder = self._recorder
        if recorder.record.is_stand_in:
            recorder.finish(Outcome.UNKNOWN, recorder.row.reason, needs_attention=True)
            return Outcome.UNKNOWN
        if self.entry.only_if_changed and not recorder.row.attempts and await self._is_unchanged():
            recorder.drop()
            return Outcome.NO_CHANGES
        outcome = await self._try_until_done()
        if recorder.row.outcome is Outcome.NO_CHANGES and self.entry.only_if_changed and not self._options.changed:
            recorder.drop()
        with suppress(RecordError):
            await self.lock.give_back(run_is_open=recorder.record.attempt is not None)
        return outcome

    async def _is_unchanged(self) -> bool:
        workspace = self._workspace
        if not self._options.changed:
            return not any(
                may_have_changed(self.recorders[name].record, outputs, self._options.operation)
                for name, outputs in sources_of(workspace).items()
                if name in self.recorders
            )
        try:
            read = await self._watchdog.watch(lambda: self.upstream_outputs.hashes_read(workspace))
            last = self.record.hints(workspace.key).success
            return await self._watchdog.watch(
                lambda: is_as_applied(workspace, self.backend, self.spec.config, last, read)
            )
        except (PlanwaveError, OSError):
            return False

    async def _try_until_done(self) -> Outcome | None:
        retries = leftovers = 0
        failure: Finished | None = None
        while True:
            attempt = self.new_attempt()
            ending = await self._take_steps(attempt)
            result = await attempt.settings.settle(attempt.runs.run, as_finished(ending), attempt.apply_status)
            if attempt.settings.forbids_another_attempt:
                break
            if result.outcome is Outcome.NO_CHANGES and self.entry.name in self.order.probes:
                ending = PROBED
            if isinstance(ending, PlanAgain) and ending.after_others:
                self._recorder.say(f"To be planned again: {ending.reason}")
                self._recorder.enter(Phase.WAITING)
                await self._close(attempt)
                return None
            # With `--adopt-waiting`, another attempt would take a new run.
            if self.hooks.stop.reason or self._options.adopt_waiting or attempt.apply_status.leaves_run_open:
                break
            has_new_code = attempt.runs.is_reattached and self._recorder.record.is_outdated
            if has_new_code and attempt.apply_status is ApplyStatus.PARTLY_APPLIED:
                break
            if isinstance(ending, PlanAgain) and leftovers < _MOST_LEFTOVERS:
                leftovers += 1
                self._recorder.say(f"Planning afresh: {result.reason}")
                await self._close(attempt)
            elif result.retryable and retries < self._limits.retries and not has_new_code:
                retries, failure = retries + 1, result
                await self._close(attempt)
                if not await self._back_off(retries, result):
                    break
            else:
                break
            # An earlier process's run is followed out of turn, but a new one waits for its upstreams and its wave.
            if has_new_code or (attempt.runs.is_reattached and not self.order.scheduler.is_its_turn(self.entry.name)):
                return Outcome.SKIPPED
        was_held = attempt.cause is not None and as_finished(attempt.cause).outcome is Outcome.HELD
        if failure and was_held and not result.outcome.is_success:
            result = replace(result, reason=f"{failure.reason}\n{result.reason}")
        await self._conclude(attempt, result)
        return result.outcome

    async def _take_steps(self, attempt: Attempt) -> Finished | PlanAgain:
        for step in self.hooks.steps:
            try:
                await step(attempt)
            except Exception as error:
                await attempt.fail(error)
            if attempt.result:
                return attempt.result
        raise AssertionError("the last step always has a result")

    async def _back_off(self, retry: int, failure: Finished) -> bool:
        """Returns whether the rollout still wants another attempt."""
        name, slots = self.entry.name, self.slots
        seconds = backoff(retry, self._limits, random.Random())
        self._recorder.enter(Phase.RETRYING)
        with self._recorder.forwarding_to(self.hooks.log_about(name)):
            notice = f"Retry {retry} of {self._limits.retries} in {format_duration(seconds)}: {failure.reason}"
            self._recorder.say(notice, logging.WARNING)
        slots.give_back(name)
        try:
            await self._watchdog.watch(lambda: asyncio.sleep(seconds))
            await self._watchdog.watch(lambda: slots.take(name))
        except Interrupted:
            return False
        return True

    async def _conclude(self, attempt: Attempt, result: Finished) -> None:
        recorder, outcome, plan = self._recorder, result.outcome, attempt.facts.plan
        if outcome is Outcome.DEFERRED or (outcome is Outcome.PLANNED and plan):
            self.upstream_outputs.add_planned(self.entry.name, plan.outputs if plan else None, recorder.redactor)
        if outcome in (Outcome.APPLIED, Outcome.NO_CHANGES):
            await attempt.state_guard.note_success(plan)
            await self._note_success(attempt)
        elif attempt.apply_status is ApplyStatus.PARTLY_APPLIED:
            await attempt.state_guard.note_partly_applied()
        is_open = attempt.apply_status.leaves_run_open or attempt.settings.is_owed
        cancel = ["planwave", "cancel", self.rollout_id, "--force", "--fleet", str(self.spec.config.flags.fleet)]
        recorder.finish(
            outcome,
            result.reason,
            needs_attention=is_open or outcome is Outcome.UNKNOWN,
            end_with=shlex.join(cancel) if attempt.apply_status.is_going or attempt.settings.is_owed else None,
        )
        if is_open:
            with suppress(RecordError):
                recorder.save()
        else:
            await self._close(attempt)

    async def _close(self, attempt: Attempt) -> None:
        if not self._recorder.close_attempt():
            return
        if attempt.runs.run:
            with suppress(PlanwaveError, OSError):
                await self.backend.close(attempt.runs.run)
        self._recorder.files.remove_run_folders()

    async def _note_success(self, attempt: Attempt) -> None:
        applies_all_code = not (self._options.target or self._options.refresh_only)
        if self._options.operation is not Operation.APPLY or not applies_all_code or attempt.runs.run is None:
            return
        if self.hooks.stop.reason and attempt.outputs is None:
            return  # perhaps `cancel`, which does not know what the workspace reads
        with suppress(PlanwaveError, OSError):
            # Not from the row's timings, which lack the phase that the workspace is still in.
            seconds = sum(map(self._recorder.seconds_in, (Phase.PLANNING, Phase.APPLYING)))
            # An earlier process's run may have been planned with other inputs than those that we would read now.
            read = None if attempt.runs.is_reattached else attempt.read
            run, conditions = attempt.runs.run, None
            with suppress(PlanwaveError):
                conditions = await self._watchdog.watch(lambda: conditions_of(run, self.backend))
            if attempt.runs.is_reattached:  # it may have planned with other credentials too
                conditions = None
            is_sealed = attempt.facts.sources and stays_put(attempt.facts.sources)
            seal = await seal_of(self._workspace, attempt.sources, conditions, read) if is_sealed else None
            success = Success(
                fingerprint=attempt.runs.run.attempt.fingerprint,
                read=with_keys(read) or {},
                outputs=None if attempt.outputs is None else hash_outputs(attempt.outputs),
                seconds=round(seconds, 3),
                fetched=dict(attempt.facts.sources.fetched) if attempt.facts.sources else None,
                conditions=stored_form(conditions),
                seal=seal,
            )
            self.record.set_hints(self._workspace.key, success=success)
