"""One attempt on one workspace: the four steps."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from planwave.checks.binding import bind
from planwave.checks.facts import Facts
from planwave.checks.fresh_inputs import OUTDATED_INPUTS
from planwave.checks.in_order import Moment, run_checks
from planwave.checks.results import Continue, Deferred, Ending, Finished, Hold, PlanAgain, StepResult, as_finished
from planwave.checks.rules.previews import unreviewed_sources
from planwave.errors import PlanwaveError, RunEnded, TransientError
from planwave.fleet_diff.patterns import labels_of
from planwave.model.backend import ApplyStatus, StopLevel, UploadsCode
from planwave.model.report import ApprovalKind
from planwave.model.sources import Sources
from planwave.modules.fetched import version_changes
from planwave.plan.values import as_drift
from planwave.record.documents import Apply, Hashes
from planwave.record.record import Record
from planwave.rollout.attempt.approvals import ApprovalQueue, approval_due
from planwave.rollout.attempt.cancellation import Cancellation, result_of, stop_level_of
from planwave.rollout.attempt.run import AttemptRun
from planwave.rollout.attempt.settings import AttemptSettings
from planwave.rollout.attempt.state_guard import StateGuard
from planwave.rollout.attempt.states import EndedRun, State, advance, is_leftover, result_after
from planwave.rollout.deferral import awaited_outputs
from planwave.rollout.order.late_order import LateOrder
from planwave.rollout.outputs import UpstreamOutputs
from planwave.rollout.previews import foresee, outputs_read_by
from planwave.rollout.recorder import WorkspaceRecorder
from planwave.rollout.run_handles import RecordedRun
from planwave.rollout.spec import RolloutSpec
from planwave.rollout.stopping.watchdog import Watchdog, backoff
from planwave.secrets.redaction import mark_secrets
from planwave.states.names import state_name
from planwave.vocabulary import Confirmer, LogLine, Operation, Outcome, Outputs
from planwave.wording.text import some

_OUTPUTS_TIMEOUT = 300.0


class Attempt:
    """Each step leaves `result` unset if the next one is due. It raises only `TransientError`, to be called again."""

    def __init__(
        self,
        facts: Facts,
        *,
        spec: RolloutSpec,
        recorder: WorkspaceRecorder,
        runs: AttemptRun,
        state_guard: StateGuard,
        settings: AttemptSettings,
        watchdog: Watchdog,
        cancellation: Cancellation,
        order: LateOrder,
        upstream_outputs: UpstreamOutputs,
        approvals: ApprovalQueue | None,
        record: Record,
    ) -> None:
        self.facts = facts
        self.recorder = recorder
        self.runs = runs
        self.state_guard = state_guard
        self.settings = settings
        self._spec = spec
        self._watchdog = watchdog
        self._cancellation = cancellation
        self._order = order
        self._upstream_outputs = upstream_outputs
        self._approvals = approvals
        self._record = record
        self._workspace = facts.workspace
        self._options = facts.options
        self._backend = facts.backend
        self._limits = spec.config.limits(facts.workspace)
        self._transient_errors = 0
        self.state = State.NEW
        self.cause: Ending | None = None  # why it was ended early
        self.result: Finished | PlanAgain | None = None
        self.apply_status = ApplyStatus.NOT_APPLIED
        self.read: dict[str, Hashes] | None = None  # plain hashes of the upstream outputs that it was planned with
        self.sources: Sources | None = None  # as they were before the plan
        self.outputs: Outputs | None = None
        self._awaited: list[str] = []  # the upstream outputs that it reads and that a plan changes
        recorder.restart_clocks()

    @property
    def label(self) -> str:
        return self._workspace.name + (f" (attempt {self.runs.number})" if self.runs.number > 1 else "")

    @property
    def may_be_repeated(self) -> bool:
        has_retries = self.runs.number <= self._limits.retries
        return has_retries and self.result is not None and as_finished(self.result).retryable

    async def create(self) -> None:
        await self._in_state(State.NEW, self._start_plan)
        # With no run, there is nothing to leave to the service.
        if self.state is State.PLANNING and self._options.no_wait and self.recorder.row.run_id:
            self._succeed(Outcome.STARTED)

    async def await_plan(self) -> None:
        await self._in_state(State.PLANNING, self._record_plan)
        await self._in_state(State.PLANNED, self._check_plan)
        if self.state is State.CHECKED and self.recorder.row.is_preview:
            self._succeed(Outcome.DEFERRED, Deferred.until(self.recorder.row.awaits).reason)
        elif self.state is State.CHECKED and not self.facts.has_changes:
            await self._read_outputs()
            self._succeed(Outcome.NO_CHANGES)
        elif self.state is State.CHECKED and not self._options.operation.applies:
            self._succeed(Outcome.PLANNED)

    async def confirm(self) -> None:
        await self._in_state(State.CHECKED, self._approve)
        await self._in_state(State.APPROVED, self._start_apply)

    async def await_apply(self) -> None:
        await self._in_state(State.APPLYING, self._follow_apply)
        if self.state is State.APPLIED:
            await self._read_outputs()
            self._succeed(Outcome.APPLIED)

    async def fail(self, error: Exception) -> None:
        if self.state is not State.ENDED:
            await self._end_early(result_of(error, self.recorder), stop_level_of(error))

    async def _start_plan(self) -> StepResult:
        workspace, recorder, runs = self._workspace, self.recorder, self.runs
        # The record may say "confirmed" of a run that never was, so a stop cannot wait for the watchdog.
        self._watchdog.raise_if_stopped()
        if not recorder.row.log_bytes:
            recorder.say(f"State: {state_name(workspace)}")
        if objection := await self._check(Moment.BEFORE_LOCK):
            return objection
        await runs.take_workspace()
        reader = replace(workspace, edges=(*workspace.edges, *self._order.newly_read(workspace.name).edges))
        self._awaited = awaited_outputs(reader, self._upstream_outputs.pending)
        if verdict := self._order.before_plan(workspace.name, is_reattached=runs.is_reattached):
            return verdict
        foreseen = await foresee(reader, self._spec, self._upstream_outputs, recorder.redactor)
        if isinstance(foreseen, Deferred):
            return foreseen
        foresight, stand_ins = foreseen or (None, None)
        recorder.set_awaits(foresight.awaits if foresight else ())
        inputs = await self._upstream_outputs.inputs_for(
            workspace, recorder.redactor, will_fetch=not runs.is_reattached, stand_ins=stand_ins
        )
        if isinstance(inputs, Finished):  # its state is empty, so it needs no plan
            state = await self.state_guard.without_plan()
            return await self._check(Moment.BEFORE_PLAN, run=None, state=state) or inputs
        if not isinstance(inputs, dict):
            return inputs
        if ending := await self._open_or_take_over():
            return ending
        run = self._run
        seen = self._approvals.readers.approved.get(workspace.name) if self._approvals else self.facts.seen
        asked = replace(run.request.plan, foresight=foresight, reviewed_preview=seen.preview if seen else None)
        run.request = replace(run.request, inputs=inputs, plan=asked)
        run.keep_secrets()
        state = await self.state_guard.before_plan(run) if runs.is_first_look else None
        if objection := await self._check(Moment.BEFORE_PLAN, state=state, settings=await self.settings.read(run)):
            return objection
        if workspace.folder is None:  # a service's run outlives us, and may be applied without us
            await runs.lock.make_sure()
        await self._backend.create(run)
        run.keep_secrets()
        await runs.look_if_unrecorded(run)
        has_read_afresh = not (runs.is_reattached or foresight)
        if has_read_afresh and await self._upstream_outputs.has_fetched_others(run, run.attempt.read):
            return PlanAgain(OUTDATED_INPUTS)
        return Continue()

    async def _open_or_take_over(self) -> Ending | None:
        name, recorder, runs, pin = self._workspace.name, self.recorder, self.runs, self.facts.pin
        self.read = self._upstream_outputs.hashes_as_read(self._workspace)
        self.sources = sources = await pin.read(name)
        fingerprint = sources.digest(self._workspace.code_folder) if sources else None
        if runs.run is None:
            code = await asyncio.to_thread(pin.code.code_of, self._workspace, sources) if sources else None
            if objection := await self._check(Moment.BEFORE_ATTEMPT, sources=sources):
                return objection
            may_differ = self._options.operation.applies and self._options.allow_code_change
            if edits := await pin.edits(name, sources) if may_differ else []:
                recorder.say(f"The code has changed since the rollout began: {some(edits, 5)}", logging.WARNING)
            if edits or (sources and recorder.row.attempts):  # an earlier attempt may have been another clone's
                recorder.set_origin(*await pin.commit_of(name, afresh=bool(edits)), recorder.row.started_by)
            read = self._upstream_outputs.digest_of_read(self._workspace)
            runs.open(fingerprint, code, read, is_outdated=bool(edits))
        elif runs.is_reattached:
            return await runs.take_over(runs.run, fingerprint, self._upstream_outputs.digest_of_read(self._workspace))
        return None

    async def _record_plan(self) -> StepResult:
        run, workspace, recorder = self._run, self._workspace, self.recorder
        try:
            plan = await self._backend.await_plan(run)
        except RunEnded as error:
            if instead := await self._order.after_failure(workspace.name, error):
                return instead
            raise
        known_secrets = len(run.redactor)
        if instead := await self._order.after_plan(workspace.name, plan):
            return instead
        if len(run.redactor) > known_secrets and plan.has_changes:  # of a state that only the plan has led to
            run.keep_secrets()
            plan = await self._backend.await_plan(run)
        self.facts = replace(self.facts, plan=plan)
        if plan.confirmed_elsewhere:
            recorder.set_confirmed()
        if objection := await self._check(Moment.BEFORE_RECORDING, state=await self.state_guard.after_plan(run, plan)):
            return objection
        self.facts = replace(self.facts, sources=await self.facts.pin.read(workspace.name))
        binding = await bind(plan, self.facts)
        recorder.set_plan(plan, labels_of(workspace), self._spec.words)
        recorder.set_binding(binding)
        recorder.set_fetched(self.facts.sources.fetched if self.facts.sources else {})
        if self.facts.sources and (last := self._record.hints(workspace.key).success):
            recorder.set_version_changes(version_changes(last.fetched or {}, self.facts.sources.fetched))
        is_drift = self._options.operation is Operation.DRIFT
        run.open_log("diff")([LogLine(as_drift(line) if is_drift else line) for line in plan.diff])
        return Continue()

    async def _check_plan(self) -> StepResult:
        run, options = self._run, self._options
        objection = await self._check(Moment.AFTER_PLAN)
        if self.recorder.row.policies:  # the plan's JSON may have shown more secrets
            run.keep_secrets()
        if objection:
            return objection
        if options.operation.applies and not self.facts.has_changes:
            # No confirmation follows, so the workspace takes its new settings and its uploaded code now.
            if run.request.changes_settings:
                await self.settings.place(run)
            if options.operation is Operation.APPLY and not options.target and isinstance(self._backend, UploadsCode):
                await self._backend.keep_unchanged_code(run)
        return Continue()

    async def _approve(self) -> StepResult:
        recorder, queue, timeout = self.recorder, self._approvals, self._limits.approval_timeout
        if recorder.is_confirmed or self._options.confirmer is Confirmer.MANUAL:
            return Continue()
        plan = self.facts.plan
        assert plan is not None, "`await_plan` comes first"
        kind = approval_due(recorder.row, queue, self.facts.seen)
        ask_person = partial(queue.ask_about, recorder.row, plan, self._run, self.settings, timeout) if queue else None
        sources = self._unreviewed_sources()
        if objection := await self._check(Moment.APPROVAL, ask_person=ask_person, unreviewed_sources=sources):
            return objection
        recorder.set_approval(ApprovalKind.SERVICE if recorder.is_confirmed else kind)
        return Continue()

    def _unreviewed_sources(self) -> list[str]:
        def applies_of(name: str) -> list[Apply]:
            upstream = self._spec.workspaces.get(name)
            return self._record.hints(upstream.key).applies if upstream else []

        if not ((seen := self.facts.seen) and seen.preview and self.facts.reviewed):
            return []
        return unreviewed_sources(seen, self.facts.reviewed, self.facts.records, applies_of)

    async def _start_apply(self) -> StepResult:
        run, recorder, plan = self._run, self.recorder, self.facts.plan
        is_manual = self._options.confirmer is Confirmer.MANUAL
        if not is_manual:
            read = run.attempt.read if await self.runs.take_slot() and not recorder.is_confirmed else None
            is_outdated = await self._upstream_outputs.have_changed(self._workspace, read, run.redactor)
            if objection := await self._check(Moment.BEFORE_APPLY, has_outdated_inputs=is_outdated):
                return objection
            await self.settings.place(run)
        await self.runs.lock.refuse_if_in_doubt()
        if is_manual or (plan and plan.confirmed_elsewhere and recorder.row.approval is None):
            recorder.set_approval(ApprovalKind.SERVICE)
        self._record.set(self._workspace.key, success=None)
        run.keep_secrets()
        if not is_manual:
            # Nothing may come between this look and the confirmation.
            self._watchdog.raise_if_due()
            recorder.set_confirmed()
        recorder.save()
        self.state_guard.note_apply_begins()
        await self.runs.lock.make_sure()
        await self._backend.confirm(run)
        run.request = replace(run.request, is_confirmed=True)
        if is_manual:
            recorder.set_confirmed()
            await self.settings.place(run)
        return Continue()

    async def _follow_apply(self) -> StepResult:
        await self._backend.await_apply(self._run)
        self.apply_status = ApplyStatus.APPLIED
        return Continue()

    async def _read_outputs(self) -> None:
        """Never changes the outcome: a workspace that needs these outputs and finds none reads them itself."""
        if self._options.operation is Operation.DESTROY:
            return
        run = self._run
        try:
            async with asyncio.timeout(_OUTPUTS_TIMEOUT):
                reveal = self._upstream_outputs.is_read(self._workspace.name)
                outputs = await self._watchdog.watch(lambda: self._backend.outputs(run, reveal=reveal))
        except (PlanwaveError, OSError) as error:
            run.say(f"Could not read the outputs: {str(error) or 'timed out'}", logging.WARNING)
            return
        self.outputs = mark_secrets(outputs, run.redactor)
        self._upstream_outputs.publish(self._workspace.name, self.outputs)
        self.recorder.set_outputs(self.outputs)

    @property
    def _run(self) -> RecordedRun:
        assert self.runs.run is not None, "`create` comes first"
        return self.runs.run

    async def _check(self, moment: Moment, **found: Any) -> Ending | None:
        objection = await run_checks(moment, replace(self.facts, **{"run": self.runs.run, **found}))
        if self.facts.plan:
            self.recorder.set_awaits_review(isinstance(objection, Hold) and objection.awaits_review)
        self.recorder.is_frozen = isinstance(objection, Hold) and objection.is_frozen
        if isinstance(objection, Hold) and objection.is_declined:
            self.recorder.set_approval(ApprovalKind.DECLINED)
        return objection

    async def _in_state(self, state: State, work: Callable[[], Awaitable[StepResult]]) -> None:
        """A step that is called again goes on from the state that it had reached."""

        async def after_backoff() -> StepResult:
            # Here and not in Prefect's retry delay, which neither a stop nor a timeout could cut short.
            if self._transient_errors:
                await asyncio.sleep(backoff(self._transient_errors, self._limits, random.Random()))
            return await work()

        if self.state is not state:
            return
        try:
            result = await self._watchdog.watch(after_backoff)
            following = advance(state, result)
        except TransientError:
            self._transient_errors += 1
            raise
        except Exception as error:
            await self.fail(error)
            return
        self._transient_errors = 0
        if isinstance(result, Continue):
            self.state = following
        else:
            await self._end_early(result)

    def _succeed(self, outcome: Outcome, reason: str = "") -> None:
        self.result = Finished(outcome, reason)
        self.state = advance(self.state, self.result)

    async def _end_early(self, cause: Ending, stop_level: StopLevel | None = None) -> None:
        """Leave no run behind, and say what the attempt came to."""
        self.cause, plan = cause, self.facts.plan
        ended = EndedRun(as_finished(cause), was_interrupted=stop_level is not None)
        if run := self.runs.run:
            if plan and ended.cause.outcome is Outcome.HELD and not ended.was_interrupted:
                await self.settings.withdraw(run)  # or the next run in the queue would start with them
            is_attached = self.state is not State.NEW
            ended = await self._cancellation.end_or_follow(run, ended.cause, stop_level, is_attached=is_attached)
        is_old = is_leftover(
            self.state, cause, self.runs.found, confirmed_elsewhere=bool(plan and plan.confirmed_elsewhere)
        )
        self.result = result_after(cause, ended, is_leftover=is_old, partly_applied=self.recorder.record.partly_applied)
        self.state, self.apply_status = advance(self.state, cause), ended.apply_status
        if self.apply_status is ApplyStatus.PARTLY_APPLIED:
            self.recorder.note_partly_applied()
        self._note_deferral(cause)

    def _note_deferral(self, cause: Ending) -> None:
        """A plan that looks ahead may fail for no other reason than that, so it never fails the rollout."""
        if not isinstance(result := self.result, Finished):
            return
        is_final = not (self.facts.plan or self.may_be_repeated or self.apply_status.leaves_run_open)
        if self._awaited and result.outcome is Outcome.FAILED and is_final:
            cause = Deferred.until(self._awaited, result.reason)
            self.result = result = as_finished(cause)
        if result.outcome is Outcome.DEFERRED:
            awaited = cause.awaited if isinstance(cause, Deferred) else ()
            self.recorder.set_awaits(awaited or self._awaited or outputs_read_by(self._workspace))
