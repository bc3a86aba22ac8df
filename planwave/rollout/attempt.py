"""One attempt on one workspace: the four steps."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from planwave.backend import ApplyStatus, PlanRequest, Request, StopLevel, UploadsCode
from planwave.decisions.adoption import verdict_before_adopting
from planwave.decisions.edits import listed, reason_for_edits
from planwave.decisions.outcomes import AttemptResult, backoff, final_result, leaves_run_open
from planwave.decisions.review import unreviewed_upload
from planwave.errors import PlanwaveError, RunEnded, TransientError
from planwave.fleet.state_names import state_name
from planwave.fleet_diff.patterns import labels_of
from planwave.journal.claims import Claimant
from planwave.journal.records import OpenAttempt
from planwave.journal.successes import Hashes
from planwave.model import Confirmer, LogLine, Operation, Outcome, Outputs, Phase
from planwave.options import Limits
from planwave.plan import Plan
from planwave.plan.states import PlanFailed, StateReads
from planwave.report.model import ApprovalKind
from planwave.rollout.approvals import DECLINED
from planwave.rollout.attempt_settings import AttemptSettings, has_settling_begun
from planwave.rollout.binding import bind
from planwave.rollout.cancellation import Cancellation, result_of, stop_level_of
from planwave.rollout.context import RolloutContext
from planwave.rollout.kept_state import kept_state_of
from planwave.rollout.late_order import Postponed
from planwave.rollout.outputs import mark_secrets
from planwave.rollout.plan_checks import commit_without_canary, denial_of_plan, refusal_of_plan
from planwave.rollout.run_handles import RecordedRun
from planwave.rollout.state_guard import StateGuard
from planwave.rollout.watchdog import Watchdog
from planwave.rollout.workspace_lock import WorkspaceLock, blocked
from planwave.sources import Sources
from planwave.workspace import Workspace

_OUTPUTS_TIMEOUT = 300.0


class Attempt:
    """Each step leaves `result` unset if the next one is due. It raises only `TransientError`, to be called again."""

    def __init__(self, context: RolloutContext, workspace: Workspace, limits: Limits, lock: WorkspaceLock) -> None:
        self.recorder = recorder = context.recorders[workspace.name]
        self.plan: Plan | None = None
        self.outputs: Outputs | None = None
        self.read: dict[str, Hashes] | None = None  # the upstream outputs that it was planned with
        self.sources: Sources | None = None  # as they were right after the plan
        self.apply_status = ApplyStatus.NOT_APPLIED
        self.result: AttemptResult | None = None
        self.is_leftover = False  # an earlier process's run, of no more use: the next attempt is no retry
        self.was_held = False
        self._context = context
        self._options = context.spec.options
        self._workspace = workspace
        self._limits = limits
        self._lock = lock
        self._backend = context.backends[workspace.backend]
        self._watchdog = Watchdog(recorder, limits, context.hooks.stop)
        self.state_guard = StateGuard(context, workspace)
        self.settings = AttemptSettings(context, workspace, limits)
        self._approved = self._attached = False
        self._transient_errors = 0
        self.is_reattached = recorder.record.attempt is not None
        self._number = recorder.row.attempts + (not self.is_reattached)
        self.run = self._run_for(recorder.record.attempt) if recorder.record.attempt else None
        recorder.restart_clocks()

    @property
    def label(self) -> str:
        return self._workspace.name + (f" (attempt {self._number})" if self._number > 1 else "")

    @property
    def may_be_repeated(self) -> bool:
        return self.result is not None and self.result.retryable and self._number <= self._limits.retries

    async def create(self) -> None:
        await self._step(self._create)
        # With no run, there is nothing to leave to the service.
        if self.result is None and self._options.no_wait and self.recorder.row.run_id:
            self.result = AttemptResult(Outcome.STARTED)

    async def await_plan(self) -> None:
        await self._step(self._await_plan)
        if self.result is None and not (self.plan and self.plan.has_changes):
            await self._read_outputs()
            self.result = AttemptResult(Outcome.NO_CHANGES)
        elif self.result is None and not self._options.operation.applies:
            self.result = AttemptResult(Outcome.PLANNED)

    async def confirm(self) -> None:
        await self._step(self._confirm)

    async def await_apply(self) -> None:
        await self._step(self._await_apply)
        if self.result is None:
            await self._read_outputs()
            self.result = AttemptResult(Outcome.APPLIED)

    def give_back_slot(self) -> None:
        self._context.slots.give_back(self._workspace.name)

    async def fail(self, error: Exception) -> None:
        if self.result is None:
            await self._end_early(result_of(error, self.recorder), stop_level_of(error))

    async def _step(self, work: Callable[[], Awaitable[AttemptResult | None]]) -> None:
        async def after_backoff() -> AttemptResult | None:
            # Here and not in Prefect's retry delay, which neither a stop nor a timeout could cut short.
            if self._transient_errors:
                await asyncio.sleep(backoff(self._transient_errors, self._limits, random.Random()))
            return await work()

        try:
            early = await self._watchdog.watch(after_backoff)
        except TransientError:
            self._transient_errors += 1
            raise
        except Exception as error:
            await self.fail(error)
        else:
            self._transient_errors = 0
            if early:
                await self._end_early(early)

    async def _end_early(self, cause: AttemptResult, stop_level: StopLevel | None = None) -> None:
        """Leave no run behind, and say what the attempt came to."""
        was_interrupted, self.was_held = stop_level is not None, cause.outcome is Outcome.HELD
        if self.run:
            if self.was_held and self.plan and not was_interrupted:
                await self.settings.withdraw(self.run)  # or the next run in the queue would start with them
            cancellation = Cancellation(self._context, self.run, self._limits, is_attached=self._attached)
            cause = await cancellation.end_or_follow(cause, stop_level)
            self.apply_status, was_interrupted = cancellation.apply_status, cancellation.was_interrupted
        self.is_leftover &= not (leaves_run_open(self.apply_status) or was_interrupted)
        self.result = final_result(cause, self.apply_status, partly_applied_before=self.recorder.record.partly_applied)
        if self.apply_status is ApplyStatus.PARTLY_APPLIED:
            self.recorder.note_partly_applied()

    @property
    def _open_run(self) -> RecordedRun:
        assert self.run is not None, "`create` comes first"
        return self.run

    async def _create(self) -> AttemptResult | None:
        context, recorder = self._context, self.recorder
        # The record may say "confirmed" of a run that never was, so a stop cannot wait for the watchdog.
        self._watchdog.raise_if_stopped()
        if not recorder.row.log_bytes:
            recorder.say(f"State: {state_name(self._workspace)}")
        if verdict := self._verdict_on_waiting_run():
            return verdict
        await self._lock.take()
        if not self.is_reattached:
            if self._number > 1 and context.journal.flags_are_lost:
                raise RunEnded("the rollout's flags were lost with its records, so start a new one for this workspace")
            recorder.enter(Phase.PREPARING)
        if verdict := context.late_order.before_plan(self._workspace.name):
            return verdict
        inputs = await context.upstream_outputs.inputs_for(self._workspace, recorder.redactor)
        if isinstance(inputs, AttemptResult):
            is_empty = inputs.outcome is Outcome.NO_CHANGES
            return (await self.state_guard.without_plan() if is_empty else None) or inputs
        self.read = context.upstream_outputs.hashes_as_read(self._workspace)
        sources = await context.pin.read(self._workspace.name)
        current = sources.digest(self._workspace.code_folder) if sources else None
        if self.run is None:
            edits = await self._edits(sources)
            if held := self._held_for(edits):
                return held
            if edits:
                recorder.say(f"The code has changed since the rollout began: {listed(edits)}", logging.WARNING)
                commit, dirty = await context.pin.commit_of(self._workspace.name, afresh=True)
                recorder.set_origin(commit, dirty, recorder.row.started_by)
            self.run = self._open(current, is_outdated=bool(edits))
        elif self.is_reattached:
            await self._take_over(self.run, current)
        self.run.request = replace(self.run.request, inputs=inputs)
        self.run.keep_secrets()
        is_first_look = not (self.is_reattached or context.runs_may_exist or recorder.row.run_id)
        if is_first_look and (held := await self.state_guard.before_plan(self.run)):
            return held
        if held := await self.settings.begin(self.run):
            return held
        await self._backend.create(self.run)
        self._attached = True
        self.run.keep_secrets()
        if context.runs_may_exist:
            self.is_leftover = not (await self._backend.stop(self.run, StopLevel.LOOK)).is_going
        return None

    def _verdict_on_waiting_run(self) -> AttemptResult | None:
        context, workspace = self._context, self._workspace
        if not self._options.adopt_waiting or self.recorder.is_confirmed:
            return None
        records = {name: context.recorders[name].record for name in workspace.upstreams if name in context.recorders}
        waiting = context.spec.waiting_runs.get(workspace.name)
        return verdict_before_adopting(workspace, waiting, records, self._options.operation)

    async def _edits(self, sources: Sources | None) -> list[str]:
        return await self._context.pin.edits(self._workspace.name, sources) if self._options.operation.applies else []

    def _held_for(self, edits: list[str]) -> AttemptResult | None:
        if not edits or self._options.allow_code_change:
            return None
        return AttemptResult(Outcome.HELD, reason_for_edits(edits))

    async def _check_pin_again(self, sources: Sources | None) -> AttemptResult | None:
        if self.recorder.is_confirmed or not self._options.operation.applies:
            return None
        if held := self._held_for(await self._edits(sources)):
            return held
        moved = self._context.pin.fetched_otherwise(self._workspace.name, sources)
        if moved and self.plan and self.plan.has_changes and not self._options.allow_code_change:
            return AttemptResult(Outcome.HELD, moved)
        return None

    def _open(self, current: str | None, *, is_outdated: bool) -> RecordedRun:
        deadline = datetime.now(UTC) + timedelta(seconds=self._limits.approval_timeout)
        attempt = OpenAttempt(
            number=self._number,
            confirmer=self._options.confirmer,
            deadline=deadline,
            fingerprint=current,
            read=self._context.upstream_outputs.digest_of_read(self._workspace),
        )
        self.recorder.open_attempt(attempt, is_outdated=is_outdated)
        return self._run_for(attempt)

    async def _take_over(self, run: RecordedRun, current: str | None) -> None:
        """What an earlier process left is believed only after a look."""
        apply_status = await self._backend.stop(run, StopLevel.LOOK)
        run.say(f"Reattached to attempt {self._number}.")
        self.recorder.set_confirmed(apply_status not in (ApplyStatus.UNCONFIRMED, ApplyStatus.NOT_APPLIED))
        self.is_leftover = not apply_status.is_going
        if apply_status in (ApplyStatus.UNKNOWN, ApplyStatus.STATE_UNSAVED):
            if self._lock.was_ours:
                name, folder = self._workspace.name, self._workspace.folder
                me = Claimant(rollout_id=self._context.journal.id, workspace=name, folder=folder)
                raise blocked(self._context, me, apply_status, kept_state_of(run))
            self.run = None
            raise RunEnded("a person has released it")
        confirmers = {run.attempt.confirmer, self._options.confirmer}
        is_outdated = run.attempt.fingerprint != current or (len(confirmers) > 1 and Confirmer.SERVICE in confirmers)
        is_outdated |= has_settling_begun(run)
        if (is_outdated or self.recorder.record.is_outdated) and not run.attempt.confirmed:
            self.is_leftover = True
            raise RunEnded("the workspace or the flags have changed since its plan was started")
        read = self._context.upstream_outputs.digest_of_read(self._workspace)
        if run.attempt.read not in (None, read) and not run.attempt.confirmed:
            self.is_leftover = True
            raise RunEnded("an upstream's outputs have changed since its plan was started")

    def _run_for(self, attempt: OpenAttempt) -> RecordedRun:
        context, options = self._context, self._options
        upstreams = [context.recorders[name].row for name in self._workspace.upstreams if name in context.recorders]
        waiting = context.spec.waiting_runs.get(self._workspace.name)
        request = Request(
            rollout_id=context.journal.id,
            attempt=attempt.number,
            plan=PlanRequest.of(options),
            confirmer=options.confirmer,
            deadline=attempt.deadline,
            text_vars=context.spec.config.overrides.var,
            message=options.message,
            upstream_runs=frozenset(row.run_id for row in upstreams if row.run_id and row.outcome is Outcome.APPLIED),
            may_exist=context.runs_may_exist,
            fleet=context.spec.config.flags.fleet,
            waiting_run=waiting.run_id if waiting else None,
            is_confirmed=attempt.confirmed,
            is_reattached=self.is_reattached,
        )
        return RecordedRun(self._workspace, request, attempt, self.recorder, self._update_slot)

    def _update_slot(self, phase: Phase) -> None:
        if phase is Phase.AWAITING_APPROVAL:
            self.give_back_slot()
        else:
            self._context.slots.force_take(self._workspace.name)

    async def _await_plan(self) -> AttemptResult | None:
        run = self._open_run
        try:
            plan = await self._backend.await_plan(run)
        except RunEnded as error:
            if isinstance(error, PlanFailed) and (
                instead := await self._settle_reads(error.reads, AttemptResult.of(error))
            ):
                return instead
            if error.outcome is Outcome.FAILED and self._context.cycles.gives_way(self._workspace.name):
                return Postponed(Outcome.HELD, "its plan failed, and it reads a workspace that has not had its turn")
            raise
        known_secrets = len(run.redactor)
        if plan.reads and (instead := await self._settle_reads(plan.reads, None, is_new=plan.state.lineage is None)):
            return instead
        if len(run.redactor) > known_secrets and plan.has_changes:  # of a state that only the plan has led to
            run.keep_secrets()
            plan = await self._backend.await_plan(run)
        self.plan = plan
        if self.plan.confirmed_elsewhere:
            self.recorder.set_confirmed()
        # Before the plan is recorded, or a review could approve it.
        if held := await self.state_guard.after_plan(run, self.plan):
            return held
        root, pin = self._context.spec.config.root, self._context.pin
        self.sources = sources = await pin.read(self._workspace.name)
        binding = await bind(plan, self._workspace, self.recorder.row.state, root, sources, pin)
        self.recorder.set_plan(self.plan, labels_of(self._workspace), self._context.spec.words)
        self.recorder.set_binding(binding)
        run.open_log("diff")([LogLine(line) for line in self.plan.diff])
        if denial := await denial_of_plan(self._context, run, self.plan):
            self.is_leftover = False
            return AttemptResult(Outcome.HELD, denial)
        if (
            plan.has_changes
            and not self.recorder.is_confirmed
            and (why := commit_without_canary(self._context, self.recorder.row))
        ):
            self.is_leftover = False
            return AttemptResult(Outcome.HELD, why)
        # The engine read the files some time after we did.
        if held := await self._check_pin_again(sources):
            return held
        if self._options.operation is Operation.APPLY and not (plan.has_changes or self._options.target):
            return await self._keep_without_changes(run, plan)
        return await self.settings.after_plan(run, plan)

    async def _keep_without_changes(self, run: RecordedRun, plan: Plan) -> AttemptResult | None:
        """No confirmation follows, so the workspace takes its new settings and its uploaded code now."""
        row, reviewed = self.recorder.row, self._context.spec.reviewed
        if reviewed is not None and (objection := unreviewed_upload(row, reviewed.get(row.name), self._options)):
            self.is_leftover = False
            return AttemptResult(Outcome.HELD, objection)
        if held := await self.settings.after_plan(run, plan):
            return held
        if isinstance(self._backend, UploadsCode):
            await self._backend.keep_unchanged_code(run)
        return None

    async def _settle_reads(
        self, found: StateReads, failure: AttemptResult | None, *, is_new: bool = False
    ) -> AttemptResult | None:
        """A result if the plan read a state too early, so that neither it nor its failure may stand."""
        context, name = self._context, self._workspace.name
        if self._options.no_infer or self.recorder.is_confirmed:
            return None
        late_order = context.late_order
        if instead := late_order.after_plan(name, found, failure, is_reattached=self.is_reattached):
            return instead
        if self._options.operation is Operation.PLAN and is_new:
            late_order.note_new_state(name)
        reader = late_order.newly_read(name)
        if all(context.spec.workspaces[upstream].backend in context.backends for upstream in reader.upstreams):
            await context.upstream_outputs.learn_secrets(reader, self.recorder.redactor)
        return None

    async def _confirm(self) -> AttemptResult | None:
        run, recorder = self._open_run, self.recorder
        is_manual = self._options.confirmer is Confirmer.MANUAL
        # From here on a refusal or a failure is this process's own, and no reason to plan afresh.
        self.is_leftover &= recorder.is_confirmed
        if not (recorder.is_confirmed or self._approved or is_manual):
            approval = self._approval_due()
            if approval is ApprovalKind.PERSON:
                await self.settings.withdraw(run)
                refusal = await self.settings.while_a_person_decides(
                    run, refusal_of_plan(self._context, run, self._limits)
                )
            else:
                refusal = await refusal_of_plan(self._context, run, self._limits)
            if refusal:
                if refusal == DECLINED:
                    recorder.set_approval(ApprovalKind.DECLINED)
                return AttemptResult(Outcome.HELD, refusal)
            self._approved = True
            recorder.set_approval(ApprovalKind.SERVICE if recorder.is_confirmed else approval)
        if not is_manual:
            if await self._take_slot() and (outdated := await self._outdated_inputs()):
                return outdated
            # A plan may have waited for hours, and its apply reads scripts and templates anew.
            if held := await self._check_pin_again(await self._context.pin.read(self._workspace.name)):
                return held
            await self.settings.place(run)
        if is_manual or (self.plan and self.plan.confirmed_elsewhere and recorder.row.approval is None):
            recorder.set_approval(ApprovalKind.SERVICE)
        self._context.gate.note_apply_begins(recorder.row)
        self._context.successes.forget(self._workspace.identity)
        run.keep_secrets()
        if not is_manual:
            # Nothing may come between this look and the confirmation.
            self._watchdog.raise_if_due()
            recorder.set_confirmed()
        recorder.save()
        self.state_guard.note_apply_begins()
        await self._backend.confirm(run)
        run.request = replace(run.request, is_confirmed=True)
        if is_manual:
            recorder.set_confirmed()
            await self.settings.place(run)
        return None

    def _approval_due(self) -> ApprovalKind:
        """Who will have approved the plan, unless it is refused."""
        context, row = self._context, self.recorder.row
        if context.approvals:
            return ApprovalKind.SHAPE if context.approvals.covers(row) else ApprovalKind.PERSON
        seen = context.spec.reviewed.get(row.name) if context.spec.reviewed else None
        return ApprovalKind.REVIEW if seen and seen.outcome is Outcome.PLANNED else ApprovalKind.AUTO

    async def _take_slot(self) -> bool:
        """Whether the plan has had to wait, for that or for a person."""
        if self._workspace.name in self._context.slots.holders:
            return False
        self.recorder.enter(Phase.WAITING, waiting_for=None if self._context.slots.has_free else "a free slot")
        await self._context.slots.take(self._workspace.name)
        return True

    async def _outdated_inputs(self) -> AttemptResult | None:
        """A saved plan keeps the values that it was made with, whatever has become of them."""
        attempt, upstream_outputs = self._open_run.attempt, self._context.upstream_outputs
        if attempt.confirmed or attempt.read is None:
            return None
        await upstream_outputs.read_again(self._workspace, self.recorder.redactor)
        if attempt.read == upstream_outputs.digest_of_read(self._workspace):
            return None
        self.is_leftover = True
        return AttemptResult(Outcome.HELD, "an upstream's outputs have changed since its plan was started")

    async def _await_apply(self) -> None:
        await self._backend.await_apply(self._open_run)
        self.apply_status = ApplyStatus.APPLIED

    async def _read_outputs(self) -> None:
        """Never changes the outcome: a workspace that needs these outputs and finds none reads them itself."""
        if self._options.operation is Operation.DESTROY:
            return
        upstream_outputs, run = self._context.upstream_outputs, self._open_run
        try:
            async with asyncio.timeout(_OUTPUTS_TIMEOUT):
                reveal = upstream_outputs.is_read(self._workspace.name)
                outputs = await self._watchdog.watch(lambda: self._backend.outputs(run, reveal=reveal))
        except (PlanwaveError, OSError) as error:
            run.say(f"Could not read the outputs: {str(error) or 'timed out'}", logging.WARNING)
            return
        self.outputs = mark_secrets(outputs, run.redactor)
        upstream_outputs.publish(self._workspace.name, self.outputs)
        self.recorder.set_outputs(self.outputs)
