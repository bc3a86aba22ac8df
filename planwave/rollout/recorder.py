"""The only writer of a workspace's row, record, open attempt and log. Everything else just reads them."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from pydantic import JsonValue

from planwave.errors import RecordError
from planwave.fleet_diff.changes import WorkspaceChanges, masked
from planwave.fleet_diff.patterns import FleetWords, Label
from planwave.model.backend import LogStream
from planwave.model.report import ApprovalKind, Dependency, PolicyResult, Row, Span, UnresolvedReference
from planwave.model.setting_changes import SettingChange
from planwave.model.sources import digest_of_modules
from planwave.plan import Action, Change, Counts, Plan
from planwave.plan.values import ResourceDiff
from planwave.record.documents import DamagedRecord
from planwave.record.rollout_documents import Entry, Header, OpenAttempt, applies_of
from planwave.record.rollouts import Journal
from planwave.secrets.redaction import Redactor
from planwave.system.files import write_private
from planwave.ui import Observer
from planwave.vocabulary import SENSITIVE, LogLine, Outcome, Outputs, Phase

_TIMED = {Phase.QUEUED: "queue", Phase.PLANNING: "plan", Phase.APPLYING: "apply", Phase.AWAITING_APPROVAL: "approval"}
_OF_A_PLAN = (
    *("changes", "resources", "drift", "shape", "digest", "plan_detail", "binding", "policies"),
    *("approval", "run_id", "url", "earlier"),
)


class WorkspaceRecorder:
    def __init__(
        self,
        journal: Journal,
        header: Header,
        entry: Entry,
        observer: Observer,
        on_error: Callable[[RecordError], None],
    ) -> None:
        self.record = record = journal.record_or_stand_in(entry)
        # An earlier owner that was only asleep may yet write a run that it had not begun.
        record.handovers = max(record.handovers, header.handovers)
        self.row = record.row
        self.files = journal.files(entry.name)
        self.redactor = Redactor()
        self.changed = asyncio.Event()
        self.is_frozen = False  # by its latest check
        self.quiet_since = self._phase_since = time.monotonic()
        self._journal, self._header, self._entry = journal, header, entry
        self._ran = _what_ran(record.attempt)
        self._in_history = self._news  # what the workspace's history was last told
        self._observer = observer
        self._moves: dict[str, str] = {}  # of the last plan
        self._on_error = on_error
        self._spent: defaultdict[Phase, float] = defaultdict(float)
        self._forward: LogStream | None = None
        self._flagged = self._stalled = self._unsaved = False
        self._applied: tuple[Row, dict[Path, bytes]] | None = None  # what `reopen_for_new_inputs` has set aside

    @property
    def is_confirmed(self) -> bool:
        return self.record.attempt is not None and self.record.attempt.confirmed

    def enter(self, phase: Phase, *, waiting_for: str | None = None, needs_attention: bool = False) -> None:
        row = self.row
        waiting_for = waiting_for and self.redactor(waiting_for)
        if (phase, waiting_for, needs_attention) == (row.phase, row.waiting_for, self._flagged):
            return
        if phase is not row.phase:
            self._switch_phase(phase)
        if waiting_for and waiting_for != row.waiting_for:
            self.say(f"Waiting for {waiting_for}", logging.WARNING if needs_attention else logging.INFO)
        row.waiting_for, self._flagged = waiting_for, needs_attention
        self._announce()

    def finish(
        self, outcome: Outcome, reason: str | None = None, *, needs_attention: bool = False, end_with: str | None = None
    ) -> None:
        row = self.row
        if self._applied and outcome is Outcome.NO_CHANGES:
            outcome = Outcome.APPLIED
            self._show_again(*self._applied)
        self._applied = None
        self._switch_phase(Phase.DONE)
        row.outcome, row.reason = outcome, self.redactor(reason) if reason else None
        row.is_finished, row.waiting_for, row.end_with = True, None, end_with or row.end_with
        self._flagged = needs_attention
        self._announce()

    def drop(self) -> None:
        """`--changed` found it unchanged after all."""
        self.record.dropped, self.record.is_outdated = True, False
        self.finish(Outcome.NO_CHANGES)
        self.save_progress()

    def leave_out(self) -> None:
        """Its turn has not come, and `promote` does not wait. No plan of it may pass for an empty one."""
        self.record.dropped = True
        self.finish(Outcome.SKIPPED, "an earlier wave is soaking")
        self.save_progress()

    def reopen(self) -> None:
        """For `resume`: how it ended moves to `earlier`."""
        row = self.row
        if row.outcome and (summary := row.summary()):
            row.earlier = (*row.earlier, summary)
        self.record.dropped = False
        # A run in flight keeps its phase, which says whom to stop first.
        if self.record.attempt is None or row.phase not in _TIMED:
            row.phase = Phase.WAITING
        row.is_finished = row.needs_attention = False
        row.outcome = row.reason = row.waiting_for = row.end_with = None
        self._unsaved = True

    def reopen_for_new_inputs(self) -> None:
        """If the next plan has no changes, the row goes back to showing what was applied."""
        row, earlier = self.row, self.row.earlier
        if row.outcome is Outcome.APPLIED:
            files = {path: path.read_bytes() for path in (self.files.changes, self.files.diff) if path.exists()}
            self._applied = row.model_copy(), files
        self.reopen()
        if not self._applied:
            row.earlier = earlier

    def _show_again(self, applied: Row, files: dict[Path, bytes]) -> None:
        for name in _OF_A_PLAN:
            setattr(self.row, name, getattr(applied, name))
        with suppress(OSError):
            for path, content in files.items():
                write_private(path, content)

    def set_wave(self, wave: int) -> None:
        self.row.wave = wave

    def set_canary_wave(self, wave: int | None) -> None:
        self.record.canary_wave = wave

    def set_state(self, state: str) -> None:
        self.row.state = state

    def set_references(self, learned: Iterable[Dependency], unresolved: Iterable[UnresolvedReference]) -> None:
        self.row.depends_on = tuple(dict.fromkeys((*self.row.depends_on, *learned)))
        self.row.unresolved = tuple(unresolved)

    def set_origin(self, commit: str | None, dirty: bool | None, started_by: str | None) -> None:
        self.row.commit, self.row.dirty, self.row.started_by = commit, dirty, started_by

    def set_bypass(self, reason: str | None) -> None:
        self.row.bypass = reason and self.redactor(reason)

    def set_approval(self, approval: ApprovalKind) -> None:
        self.row.approval = approval

    def mark_outdated(self) -> None:
        """On disk when this returns."""
        self.record.is_outdated = True
        self.save()

    def open_attempt(self, attempt: OpenAttempt, *, is_outdated: bool = False) -> None:
        """Forgets the last attempt's plan. On disk when this returns."""
        row = self.row
        row.attempts, row.changes, row.resources, row.drift = attempt.number, Counts(), (), ()
        row.run_id = row.url = row.shape = row.digest = row.plan_detail = row.approval = None
        self.record.is_outdated, self.record.is_from_elsewhere = is_outdated, False
        row.timings = dict.fromkeys(("parse", "init", "queue", "plan", "apply"), 0.0) | row.timings
        row.binding, row.policies, row.awaits_review = None, (), False
        row.is_preview, row.preview = False, None
        self.record.attempt, self._ran = attempt, _what_ran(attempt)
        self.save()

    def close_attempt(self) -> bool:
        """One write records the outcome and closes the attempt, so that a crash cannot part the two."""
        was_open, self.record.attempt = self.record.attempt, None
        try:
            self.save()
        except RecordError:
            self.record.attempt = was_open
            return False
        return True

    def set_confirmed(self, confirmed: bool = True) -> None:
        """Whether the open attempt's apply may have been started. Call `save` before you start it."""
        self._attempt.confirmed = confirmed
        if confirmed:
            forgets = (change.address for change in self.row.resources if change.action is Action.FORGET)
            self.record.forgotten = list(dict.fromkeys((*self.record.forgotten, *forgets)))
            self.record.moved |= self._moves

    def note_partly_applied(self) -> None:
        self.record.partly_applied, self.record.partly_applied_in = True, len(self.row.earlier)

    def identify_run(self, run_id: str, url: str | None) -> None:
        if (self.row.run_id, self.row.url) != (run_id, url):
            self.row.run_id, self.row.url, self._unsaved = run_id, url, True
            if self._entry.folder is None:  # a local run is found again by its folder
                self.save()

    def add_notes(self, attempt: OpenAttempt, notes: dict[str, JsonValue]) -> None:
        attempt.notes.update(notes)
        self.save()

    def set_plan(self, plan: Plan, labels: tuple[Label, ...], words: FleetWords) -> None:
        row = self.row
        row.changes, row.resources, row.drift = plan.counts, self._masked(plan.changes), self._masked(plan.drift)
        self._moves = {self._masked_address(new): self._masked_address(old) for new, old in plan.moves.items()}
        outline = replace(plan, changes=_keys_blanked(row.resources, words), drift=_keys_blanked(row.drift, words))
        row.shape, row.digest, row.plan_detail = outline.shape, plan.digest, plan.detail
        row.is_preview, row.preview = plan.preview is not None, plan.preview
        # If a write fails, the last attempt's values must not pass for this one's.
        self.files.changes.unlink(missing_ok=True)
        self.files.diff.unlink(missing_ok=True)
        if plan.has_changes:
            diffs = [masked(diff, self.redactor) for diff in plan.resource_diffs]
            diffs = diffs or [ResourceDiff(change.address, change.action) for change in row.resources or row.drift]
            with suppress(OSError):
                write_private(self.files.changes, WorkspaceChanges(labels, tuple(diffs)).encode())
        if plan.diff:
            # The log has it too, and a full disk is noticed there.
            with suppress(OSError):
                write_private(self.files.diff, self.redactor("\n".join(plan.diff)).encode(errors="replace"))

    def set_binding(self, binding: dict[str, str] | None) -> None:
        self.row.binding = binding

    def set_awaits(self, outputs: Iterable[str]) -> None:
        self.row.awaits = tuple(outputs)

    def set_fetched(self, fetched: Mapping[str, str]) -> None:
        self._ran |= {"modules": digest_of_modules(fetched)}

    def set_version_changes(self, changes: tuple[str, ...]) -> None:
        self.row.version_changes = changes

    def set_policies(self, results: tuple[PolicyResult, ...]) -> None:
        self.row.policies = results

    def set_settings(self, settings: tuple[SettingChange, ...]) -> None:
        self.row.settings = settings

    def set_warning(self, text: str | None) -> None:
        text = text and self.redactor(text)
        if text and text != self.row.warning:
            self.say(text, logging.WARNING)
        self.row.warning = text

    def set_awaits_review(self, awaits_review: bool) -> None:
        self.row.awaits_review = awaits_review

    def set_outputs(self, outputs: Outputs) -> None:
        self.row.outputs = {name: SENSITIVE if output.sensitive else output.value for name, output in outputs.items()}

    def set_resource_time(self, address: str, seconds: float) -> None:
        self.row.resource_times[self.redactor(address)] = seconds

    def mark_tainted(self, address: str) -> None:
        if (address := self.redactor(address)) not in self.record.tainted:
            self.record.tainted.append(address)

    def seconds_in(self, phase: Phase) -> float:
        return self._spent[phase] + (time.monotonic() - self._phase_since if phase is self.row.phase else 0.0)

    def restart_clocks(self) -> None:
        self._spent.clear()

    def add_timing(self, name: str, seconds: float) -> None:
        timings = self.row.timings
        timings[name] = round(timings.get(name, 0.0) + seconds, 3)

    def flag_stall(self, warning: str) -> None:
        if not self._stalled:
            self._stalled = True
            self.say(warning, logging.WARNING)
            self._announce()

    def output(self, attempt: OpenAttempt, source: str, total: int, lines: Sequence[LogLine]) -> None:
        """From the engine, and so a sign of life. `total` lines of that source have now been logged."""
        attempt.logged[source] = total
        self.quiet_since, self.row.last_output_at = time.monotonic(), datetime.now(UTC)
        self._log(lines)
        if self._stalled:
            self._stalled = False
            self._announce()

    def say(self, text: str, level: int = logging.INFO) -> None:
        self._log([LogLine(text, level)])

    @contextmanager
    def forwarding_to(self, stream: LogStream) -> Iterator[None]:
        previous, self._forward = self._forward, stream
        try:
            yield
        finally:
            self._forward = previous

    def save(self) -> None:
        """Raises `RecordError`, so that the side effect which it announces does not happen."""
        try:
            self._write(durable=True)
        except RecordError as error:
            self._on_error(error)
            raise
        self._unsaved = False

    async def flush(self) -> None:
        """What `save` has written is in the team's record too, or the side effect does not happen."""
        try:
            if self._journal.is_shared:
                await self._journal.store.flush()
        except RecordError as error:
            self._on_error(error)
            raise

    def save_progress(self) -> None:
        if self._unsaved:
            self._unsaved = False
            with self._reporting_errors():
                self._write(durable=False)

    def _write(self, *, durable: bool) -> None:
        """The history first: a crash in between leaves the attempt open, and whoever ends it writes that again."""
        if self.record.is_stand_in:
            return
        is_due = self._header.operation.applies and (self.row.is_finished or self.is_confirmed)
        if is_due and self._news != self._in_history:
            with suppress(DamagedRecord):  # which has stopped this workspace, and need not stop the others
                self._add_to_history()
            self._in_history = self._news
        self._journal.write_record(self.record, durable=durable)

    @property
    def _news(self) -> tuple[object, ...]:
        return len(self.row.earlier), self.row.attempts, self.row.outcome, self.record.may_have_changed_in_this_turn

    def _add_to_history(self) -> None:
        if self.row.summary():
            apply = applies_of(self._header, self.record, self._journal.clone)[-1]
            if apply.may_have_changed or self.row.keeps_a_new_setting:
                apply = apply.model_copy(update={"canary_wave": self.record.canary_wave})
            self._journal.lease(self._entry).note_name(self._journal.clone)
            self._journal.store.note_apply(self._entry.key, apply.model_copy(update=self._ran))

    @property
    def _attempt(self) -> OpenAttempt:
        assert self.record.attempt is not None, "no attempt is open"
        return self.record.attempt

    def _masked(self, changes: Iterable[Change]) -> tuple[Change, ...]:
        return tuple(change.model_copy(update={"address": self._masked_address(change.address)}) for change in changes)

    def _masked_address(self, address: str) -> str:
        """A secret can be a `for_each` key."""
        name, bracket, keys = address.partition("[")
        return name + bracket + self.redactor(keys)

    def _log(self, lines: Sequence[LogLine]) -> None:
        if self.redactor:
            lines = [LogLine(self.redactor(line.text), line.level) for line in lines]
        content = "".join(f"{line.text}\n" for line in lines).encode(errors="replace")
        with self._reporting_errors():
            self.files.append_log(content)
            self.row.log_bytes += len(content)
        self._unsaved = True
        if self._forward:
            self._forward(lines)
        self._observer.logged(self.row, lines)

    def _switch_phase(self, phase: Phase) -> None:
        row, now, moment = self.row, time.monotonic(), datetime.now(UTC)
        self._spent[row.phase] += now - self._phase_since
        if row.phase in _TIMED:
            self.add_timing(_TIMED[row.phase], now - self._phase_since)
        if row.timeline and row.timeline[-1].end is None:
            row.timeline[-1] = row.timeline[-1].model_copy(update={"end": moment})
        if phase not in (Phase.DONE, Phase.WAITING):
            row.timeline.append(Span(phase=phase, start=moment))
        row.phase, self._stalled = phase, False
        self.quiet_since = self._phase_since = now

    def _announce(self) -> None:
        self.row.needs_attention = self._flagged or self._stalled
        self._unsaved = True
        self.changed.set()
        self._observer.changed(self.row)

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        """A full disk stops the rollout, but must not break off the watch on a running apply."""
        try:
            yield
        except RecordError as error:
            self._on_error(error)


def _what_ran(attempt: OpenAttempt | None) -> dict[str, object]:
    return (
        {"sources": attempt.fingerprint, "code": attempt.code, "lease_number": attempt.lease_number} if attempt else {}
    )


def _keys_blanked(changes: Iterable[Change], words: FleetWords) -> tuple[Change, ...]:
    return tuple(change.model_copy(update={"address": words.blank_keys(change.address)}) for change in changes)
