"""Starts each workspace when its turn comes, until all have an outcome."""

import asyncio
import logging
from bisect import bisect_left, insort
from collections.abc import Coroutine, Mapping, Set
from contextlib import suppress
from datetime import UTC, datetime
from graphlib import TopologicalSorter
from typing import Any

from planwave.checks.rules.review import unreviewed_among
from planwave.errors import RecordError
from planwave.model.backend import Backend
from planwave.model.report import ApprovalKind, Report, Status
from planwave.plan import Action
from planwave.record.owners import TIMES
from planwave.record.rollout_documents import Header
from planwave.record.rollouts import Journal, make_report
from planwave.rollout.attempt.readers import RunPlan
from planwave.rollout.hooks import Hooks
from planwave.rollout.order.cycles import MOST_TURNS
from planwave.rollout.order.scheduler import Scheduler, chain_lengths
from planwave.rollout.parts import Parts
from planwave.rollout.promotion_step import TooEarly
from planwave.rollout.recorder import WorkspaceRecorder
from planwave.rollout.resuming import take_up
from planwave.rollout.slots import Slots
from planwave.rollout.spec import RolloutSpec
from planwave.rollout.stopping.stop import Stopped, unless_stopped
from planwave.rollout.waves import Waves
from planwave.vocabulary import Outcome

_POLL_SECONDS, _PROGRESS_SECONDS = 0.25, 1.0


class RolloutRunner:
    """The caller owns the journal. A first run, a resumed one and the cancelling of a dead one are the same path."""

    def __init__(
        self,
        spec: RolloutSpec,
        backends: Mapping[str, Backend],
        journal: Journal,
        header: Header,
        hooks: Hooks,
        run_plan: RunPlan,
    ) -> None:
        self._spec = spec
        self._journal = journal
        self._header = header
        self._hooks = hooks
        self._stop = hooks.stop
        self._wake = asyncio.Event()
        self._entries = {entry.name: entry for entry in spec.entries}
        self._active: dict[str, asyncio.Task[None]] = {}
        self._passing: asyncio.Task[None] | None = None
        self._record_error: RecordError | None = None
        self._recorders = {
            name: WorkspaceRecorder(journal, header, entry, hooks.observer, self._on_record_error)
            for name, entry in self._entries.items()
        }
        self._slots = Slots(spec.options.concurrency, self._wake.set)
        self._parts = parts = Parts(
            spec=spec,
            backends=backends,
            journal=journal,
            header=header,
            hooks=hooks,
            recorders=self._recorders,
            active=self._active,
            slots=self._slots,
            more_plans_coming=self._more_plans_coming,
            run_plan=run_plan,
            warn=self._warn,
            on_record_error=self._on_record_error,
        )
        self._cycles, self._late_order, self._gate = parts.cycles, parts.late_order, parts.gate
        self._following: set[str] = set()  # in flight with outdated code, and due to run again in their turn
        self._last_wave_failed = False  # its own check, which no later wave is there to be skipped for

    async def run(self) -> Report:
        finished, self._following = await take_up(self._parts)
        await self._make_scheduler(finished)
        await self._note_origins()
        self._report = make_report(self._header, [t.row for t in self._recorders.values() if not t.record.dropped])
        self._report.checks = self._header.checks
        self._row_order = {name: place for place, name in enumerate(self._recorders)}
        self._write_header(Status.RUNNING, self._stop.reason)
        if self._journal.is_shared:  # before any lease names this rollout
            await self._journal.store.flush()
        for recorder in self._recorders.values():
            recorder.save_progress()
        self._hooks.observer.started(self._report)
        async with asyncio.TaskGroup() as self._tasks:
            helpers = [self._spawn(self._save_progress()), self._spawn(self._poll_for_stop())]
            if self._parts.approvals:
                helpers.append(self._spawn(self._parts.approvals.serve()))
            with self._stop.waking(self._wake):
                await self._run_until_done()
                await self._pass_last_gate()
            if not (self._stop.cancelled or self._record_error):
                await self._parts.peers.judge()
            for helper in (*helpers, self._passing):
                if helper:
                    helper.cancel()
        report = self._finish()
        if self._journal.is_shared:
            try:
                await self._journal.store.flush()
            except RecordError as error:
                report.status = Status.FAILED if report.status is Status.SUCCEEDED else report.status
                report.reason = f"{error} The results are in {self._journal.home}; the next command there sends them."
        return report

    async def _note_origins(self) -> None:
        for name, recorder in self._recorders.items():
            if recorder.row.outcome is None and recorder.record.attempt is None:
                recorder.set_origin(*await self._parts.pin.commit_of(name), self._header.started_by)

    async def _make_scheduler(self, finished: Mapping[str, Outcome]) -> None:
        spec = self._spec
        order = spec.waves.order
        waves = await self._gate.arrange() if spec.options.operation.applies else Waves(order, (len(order),))
        unreviewed = unreviewed_among(order, spec.reviewed, spec.options)
        with_new_settings = {name for name in finished if self._recorders[name].row.keeps_a_new_setting}
        self._scheduler = self._late_order.scheduler = self._gate.scheduler = scheduler = Scheduler(
            waves,
            spec.after,
            budget=spec.budget,
            priority=self._priority(spec.after),
            succeeded=finished,
            unreviewed=unreviewed,
            with_new_settings=with_new_settings,
        )
        self._cycles.arrange(scheduler)
        if self._gate.is_due_at_once:
            scheduler.close_gate()

    def _priority(self, after: Mapping[str, Set[str]]) -> dict[str, float]:
        last = {name: self._journal.store.hints(entry.key).success for name, entry in self._entries.items()}
        seconds = {name: success.seconds for name, success in last.items() if success}
        return chain_lengths(list(TopologicalSorter(after).static_order()), after, seconds)

    async def _run_until_done(self) -> None:
        scheduler, slots, late_order = self._scheduler, self._slots, self._late_order
        to_probe = [name for name in late_order.choose_probes() if not self._recorders[name].record.attempt]
        for name, recorder in self._recorders.items():
            if recorder.record.attempt or recorder.record.is_stand_in:
                scheduler.begin(name)
                self._start(name)
        while True:
            self._wake.clear()
            self._abandon_if_stopped()
            while slots.has_free and to_probe and not self._stop.reason:
                scheduler.begin(name := to_probe.pop())
                self._start(name)
            if scheduler.parked and not (self._active or scheduler.has_ready or scheduler.at_gate):
                late_order.wake_parked()
            while slots.has_free and scheduler.has_ready and not late_order.probes:
                self._start(scheduler.take())
            if scheduler.at_gate and scheduler.has_unstarted and not (self._active or self._passing):
                self._passing = self._spawn(self._pass_gate())
            if not (self._active or scheduler.has_unstarted):
                return
            await self._wake.wait()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        return self._tasks.create_task(work)

    def _skip(self, reasons: Mapping[str, str]) -> None:
        for name, reason in reasons.items():
            self._never_start(name, Outcome.SKIPPED, reason)

    def _start(self, name: str) -> None:
        if self._spec.options.operation.applies:
            recorder = self._recorders[name]
            recorder.set_wave(self._scheduler.wave_of.get(name, recorder.row.wave))
            if not recorder.is_confirmed:
                recorder.set_bypass(self._spec.options.bypass)
                self._gate.note_start(name)
        self._cycles.note_start(name)
        self._slots.force_take(name)
        self._active[name] = self._spawn(self._run_workspace(name))

    async def _run_workspace(self, name: str) -> None:
        recorder = self._recorders[name]
        with recorder.forwarding_to(self._hooks.log_about(name)):
            outcome = await self._parts.runner_for(self._entries[name]).run()
        del self._active[name]
        self._gate.note_end(name)
        self._cycles.note_reads(self._late_order.newly_read(name))
        if outcome is None:
            self._late_order.put_back(name)
            self._slots.give_back(name)
            return
        if name in self._late_order.probes:
            self._late_order.probes.remove(name)
            if not (outcome.is_success or self._stop.reason):
                self._halt(f"{name} is {outcome}, and only its plan can tell which workspaces must outlast it")
        if recorder.record.dropped:
            self._drop_row(name)
        if self._stop.cancelled:
            self._abandon_if_stopped()
        behind = self._cycles.behind_after(name, outcome)
        # The last one first, so that each finds its followers unstarted and makes them wait.
        for reader in sorted(behind.keys() - self._following, key=self._row_order.__getitem__, reverse=True):
            self._plan_again(reader, behind[reader], name)
        if not self._scheduler.is_unstarted(name) and name not in self._scheduler.outcomes:
            self._skip(
                self._tell_scheduler(name, Outcome.APPLIED if recorder.row.outcome is Outcome.APPLIED else outcome)
            )
        if self._scheduler.over_budget and not self._stop.reason:
            self._halt(f"the failure budget of {self._spec.budget} is exceeded")
        self._slots.give_back(name)

    def _plan_again(self, name: str, source: str, ending: str) -> None:
        recorder = self._recorders[name]
        if recorder.record.dropped:
            insort(self._report.workspaces, recorder.row, key=lambda row: self._row_order[row.name])
        recorder.reopen_for_new_inputs()
        if self._cycles.is_out_of_turns(name):
            reason = f"it reads outputs of {source} that still change after {MOST_TURNS} plans; make them settle"
            self._never_start(name, Outcome.FAILED, reason)
            self._skip(self._scheduler.finish(name, Outcome.FAILED))
            return
        with recorder.forwarding_to(self._hooks.log_about(name)):
            recorder.say(f"To be planned again: it reads outputs of {source} that have changed since")
        recorder.save_progress()
        if name == ending:
            self._scheduler.put_back(name)
        else:
            self._scheduler.reopen(name, ending)

    def _drop_row(self, name: str) -> None:
        """Most of a large fleet may be dropped, so the row is not searched for one by one."""
        rows = self._report.workspaces
        index = bisect_left(rows, self._row_order[name], key=lambda row: self._row_order[row.name])
        if index < len(rows) and rows[index].name == name:
            del rows[index]

    def _tell_scheduler(self, name: str, outcome: Outcome) -> dict[str, str]:
        recorder = self._recorders[name]
        if name in self._following or recorder.row.outcome is None:
            self._following.discard(name)
            was_stopped = recorder.row.outcome and not outcome.is_success and self._stop.reason
            if recorder.record.attempt is None and not was_stopped:
                recorder.reopen()
                recorder.save_progress()
                return self._scheduler.start_again(name)
        if outcome is Outcome.HELD and recorder.is_frozen:
            self._scheduler.pass_over(name)
        is_refused = recorder.row.approval is ApprovalKind.DECLINED or name in self._gate.held
        return self._scheduler.finish(
            name,
            outcome,
            declined=outcome is Outcome.HELD and is_refused,
            keeps_place=outcome is Outcome.NO_CHANGES and recorder.row.keeps_a_new_setting,
            adds_outputs=any(each.is_output and each.action is Action.CREATE for each in recorder.row.resources),
        )

    def _abandon_if_stopped(self) -> None:
        if self._stop.reason:
            for name in self._scheduler.abandon():
                self._never_start(
                    name, Outcome.CANCELLED if self._stop.cancelled else Outcome.SKIPPED, self._stop.reason
                )

    def _never_start(self, name: str, outcome: Outcome, reason: str) -> None:
        self._recorders[name].finish(outcome, reason)
        self._recorders[name].save_progress()

    def _warn(self, warning: str) -> None:
        if warning not in self._header.warnings:
            self._report.warnings = self._header.warnings = (*self._header.warnings, warning)
            self._hooks.say(warning, logging.WARNING)

    def _halt(self, reason: str) -> None:
        self._hooks.say(f"Nothing more will start: {reason}", logging.WARNING)
        self._stop.halt(reason)

    async def _pass_gate(self) -> None:
        try:
            if objection := await self._gate.objection():
                self._halt(objection)
            else:
                self._parts.upstream_outputs.forget_readings()
                self._scheduler.pass_gate()
        except TooEarly as early:
            self._hooks.say(f"{early} The rest is for a later `promote`.")
            for name in self._scheduler.abandon():
                self._recorders[name].leave_out()
                self._drop_row(name)
        self._passing = None
        self._wake.set()

    async def _pass_last_gate(self) -> None:
        if self._stop.reason or not all(outcome.is_success for outcome in self._scheduler.outcomes.values()):
            return
        with suppress(Stopped):
            if objection := await unless_stopped(self._stop, self._gate.objection_at_the_end()):
                self._last_wave_failed = True
                self._stop.halt(objection)

    async def _save_progress(self) -> None:
        while True:
            await asyncio.sleep(_PROGRESS_SECONDS)
            for name in self._active:
                self._recorders[name].save_progress()

    async def _poll_for_stop(self) -> None:
        journal, heeded = self._journal, None
        while True:
            await asyncio.sleep(TIMES.poll if journal.is_shared else _POLL_SECONDS)
            if trouble := journal.ownership.trouble:
                self._on_record_error(trouble)
            with suppress(RecordError):
                if (request := await journal.store.call(journal.cancel_request)) and request != heeded:
                    heeded = request
                    self._hooks.say("Stopping, as `planwave cancel` asked.", logging.WARNING)
                    self._stop.cancel("cancelled with `planwave cancel`", drain=request.drain, force=request.force)

    def _on_record_error(self, error: RecordError) -> None:
        if self._record_error is None:
            self._record_error = error
            self._halt(str(error))

    def _more_plans_coming(self) -> bool:
        slots = self._slots
        is_planning = any(not self._recorders[name].is_confirmed for name in slots.holders)
        return is_planning or (slots.has_free and self._scheduler.has_ready)

    def _finish(self) -> Report:
        rows = self._report.workspaces
        all_well = all(row.outcome and row.outcome.is_success for row in rows)
        all_well &= self._record_error is None and not self._last_wave_failed
        is_cancelled, reason = self._stop.cancelled, self._stop.reason
        if self._stop.is_only_paused and not any(row.outcome is Outcome.CANCELLED for row in rows):
            is_cancelled, reason = False, None
        status = Status.CANCELLED if is_cancelled else Status.SUCCEEDED if all_well else Status.FAILED
        try:
            self._write_header(status, reason)
        except RecordError as error:
            self._report.status, self._report.reason = Status.FAILED if all_well else status, str(error)
        if self._report.status is Status.SUCCEEDED:
            self._journal.remove_private_flags()
        return self._report

    def _write_header(self, status: Status, reason: str | None) -> None:
        finished_at = None if status is Status.RUNNING else datetime.now(UTC)
        for document in (self._header, self._report):
            document.status, document.reason, document.finished_at = status, reason, finished_at
        self._journal.write_header(self._header)
