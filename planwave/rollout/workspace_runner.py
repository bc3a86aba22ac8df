"""One workspace's whole part in a rollout: as many attempts as it takes, then its outcome."""

import asyncio
import logging
import random
import shlex
from contextlib import suppress
from dataclasses import replace

from planwave.backend import ApplyStatus
from planwave.decisions.outcomes import AttemptResult, backoff, leaves_run_open
from planwave.decisions.output_changes import may_have_changed
from planwave.durations import format_duration
from planwave.errors import PlanwaveError, RecordError
from planwave.journal.claims import Claimant
from planwave.journal.records import Entry
from planwave.journal.successes import Success
from planwave.model import Operation, Outcome, Phase
from planwave.rollout.attempt import Attempt
from planwave.rollout.changed import conditions_of, fingerprint, hash_outputs, is_unchanged, sources_of
from planwave.rollout.context import RolloutContext
from planwave.rollout.late_order import PROBED, Postponed
from planwave.rollout.watchdog import Interrupted, Watchdog
from planwave.rollout.workspace_lock import WorkspaceLock

_MOST_LEFTOVERS = 5


class WorkspaceRunner:
    def __init__(self, context: RolloutContext, entry: Entry) -> None:
        self._context = context
        self._entry = entry
        self._options = context.spec.options
        self._workspace = workspace = context.spec.workspaces[entry.name]
        self._backend = context.backends[workspace.backend]
        self._recorder = context.recorders[entry.name]
        self._limits = context.spec.config.limits(workspace)
        self._watchdog = Watchdog(self._recorder, self._limits, context.hooks.stop)
        self._lock = WorkspaceLock(
            context, workspace, Claimant.of(context.journal.id, entry), self._limits.queue_timeout
        )

    async def run(self) -> Outcome | None:
        """None if it must wait for another workspace after all, and then start again."""
        recorder = self._recorder
        if recorder.record.is_stand_in:
            recorder.finish(Outcome.UNKNOWN, recorder.row.reason, needs_attention=True)
            return Outcome.UNKNOWN
        if self._entry.only_if_changed and not recorder.row.attempts and await self._is_unchanged():
            recorder.drop()
            return Outcome.NO_CHANGES
        outcome = await self._try_until_done()
        if (
            recorder.row.outcome is Outcome.NO_CHANGES
            and self._entry.only_if_changed
            and self._options.since is not None
        ):
            recorder.drop()
        with suppress(RecordError):
            await self._lock.give_back(run_is_open=recorder.record.attempt is not None)
        return outcome

    async def _is_unchanged(self) -> bool:
        context, workspace = self._context, self._workspace
        if self._options.since is not None:
            return not any(
                may_have_changed(context.recorders[name].record, outputs, self._options.operation)
                for name, outputs in sources_of(workspace).items()
                if name in context.recorders
            )
        try:
            read = await self._watchdog.watch(lambda: context.upstream_outputs.hashes_read(workspace))
            last = context.successes.get(workspace.identity)
            current = await fingerprint(workspace, self._backend, last)
        except (PlanwaveError, OSError):
            return False
        return is_unchanged(last, current, read)

    async def _try_until_done(self) -> Outcome | None:
        retries = leftovers = 0
        failure: AttemptResult | None = None
        while True:
            attempt = Attempt(self._context, self._workspace, self._limits, self._lock)
            result = await self._take_steps(attempt)
            result = await attempt.settings.settle(attempt.run, result, attempt.apply_status)
            if attempt.settings.forbids_another_attempt:
                break
            if result.outcome is Outcome.NO_CHANGES and self._entry.name in self._context.late_order.probes:
                result = PROBED
            if isinstance(result, Postponed):
                self._recorder.say(f"To be planned again: {result.reason}")
                self._recorder.enter(Phase.WAITING)
                await self._close(attempt)
                return None
            if self._context.hooks.stop.reason or result.outcome.is_success or leaves_run_open(attempt.apply_status):
                break
            if self._options.adopt_waiting:  # another attempt would take a new run
                break
            if attempt.is_reattached and self._recorder.record.is_outdated:
                # The new code must wait for its wave, so the caller starts it again.
                if not attempt.is_leftover or attempt.apply_status is ApplyStatus.PARTLY_APPLIED:
                    break
                self._recorder.say(f"Planning afresh: {result.reason}")
                await self._close(attempt)
                return Outcome.SKIPPED
            if attempt.is_leftover and leftovers < _MOST_LEFTOVERS:
                leftovers += 1
                self._recorder.say(f"Planning afresh: {result.reason}")
                await self._close(attempt)
            elif result.retryable and retries < self._limits.retries:
                retries, failure = retries + 1, result
                await self._close(attempt)
                if not await self._back_off(retries, result):
                    break
            else:
                break
        if failure and attempt.was_held and not result.outcome.is_success:
            result = replace(result, reason=f"{failure.reason}\n{result.reason}")
        await self._conclude(attempt, result)
        self._context.gate.note_ended(self._recorder.row)
        return result.outcome

    async def _take_steps(self, attempt: Attempt) -> AttemptResult:
        for step in self._context.hooks.steps:
            try:
                await step(attempt)
            except Exception as error:
                await attempt.fail(error)
            if attempt.result:
                return attempt.result
        raise AssertionError("the last step always has a result")

    async def _back_off(self, retry: int, failure: AttemptResult) -> bool:
        """Returns whether the rollout still wants another attempt."""
        name, slots = self._workspace.name, self._context.slots
        seconds = backoff(retry, self._limits, random.Random())
        self._recorder.enter(Phase.RETRYING)
        with self._recorder.forwarding_to(self._context.hooks.log_about(name)):
            notice = f"Retry {retry} of {self._limits.retries} in {format_duration(seconds)}: {failure.reason}"
            self._recorder.say(notice, logging.WARNING)
        slots.give_back(name)
        try:
            await self._watchdog.watch(lambda: asyncio.sleep(seconds))
            await self._watchdog.watch(lambda: slots.take(name))
        except Interrupted:
            return False
        return True

    async def _conclude(self, attempt: Attempt, result: AttemptResult) -> None:
        context, recorder, outcome = self._context, self._recorder, result.outcome
        if outcome is Outcome.DEFERRED or (outcome is Outcome.PLANNED and attempt.plan):
            context.upstream_outputs.add_planned(
                self._entry.name, attempt.plan.outputs if attempt.plan else None, recorder.redactor
            )
        if outcome in (Outcome.APPLIED, Outcome.NO_CHANGES):
            await attempt.state_guard.note_success(attempt.plan)
            await self._note_success(attempt)
        elif attempt.apply_status is ApplyStatus.PARTLY_APPLIED:
            await attempt.state_guard.note_partly_applied()
        is_open = leaves_run_open(attempt.apply_status) or attempt.settings.is_owed
        cancel = ["planwave", "cancel", context.journal.id, "--force", "--fleet", str(context.spec.config.flags.fleet)]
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
        if attempt.run:
            with suppress(PlanwaveError, OSError):
                await self._backend.close(attempt.run)
        self._recorder.files.remove_run_folders()

    async def _note_success(self, attempt: Attempt) -> None:
        applies_all_code = not (self._options.target or self._options.refresh_only)
        if self._options.operation is not Operation.APPLY or not applies_all_code or attempt.run is None:
            return
        if self._context.hooks.stop.reason and attempt.outputs is None:
            return  # perhaps `cancel`, which does not know what the workspace reads
        with suppress(PlanwaveError, OSError):
            # Not from the row's timings, which lack the phase that the workspace is still in.
            seconds = sum(map(self._recorder.seconds_in, (Phase.PLANNING, Phase.APPLYING)))
            # An earlier process's run may have been planned with other inputs than those that we would read now.
            read = None if attempt.is_reattached else attempt.read
            run, conditions = attempt.run, None
            with suppress(PlanwaveError):
                conditions = await self._watchdog.watch(lambda: conditions_of(run, self._backend))
            success = Success(
                fingerprint=attempt.run.attempt.fingerprint,
                read=read or {},
                outputs=None if attempt.outputs is None else hash_outputs(attempt.outputs),
                seconds=round(seconds, 3),
                fetched=dict(attempt.sources.fetched) if attempt.sources else None,
                # An earlier process may have planned with other credentials.
                conditions=None if attempt.is_reattached else conditions,
            )
            self._context.successes.put(self._workspace.identity, success)
