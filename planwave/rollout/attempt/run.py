"""An attempt's run: opened on the record, or taken over from an earlier process."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from planwave.checks.fresh_inputs import OUTDATED_INPUTS
from planwave.checks.results import PlanAgain
from planwave.errors import RunEnded
from planwave.model.backend import ApplyStatus, Backend, PlanRequest, Request, StopLevel
from planwave.modules.code import Code
from planwave.record.rollout_documents import Header, OpenAttempt
from planwave.record.rollouts import Journal
from planwave.rollout.attempt.settings import has_settling_begun
from planwave.rollout.attempt.workspace_lock import WorkspaceLock
from planwave.rollout.recorder import WorkspaceRecorder
from planwave.rollout.run_handles import RecordedRun
from planwave.rollout.slots import Slots
from planwave.rollout.spec import RolloutSpec
from planwave.vocabulary import Confirmer, Outcome, Phase
from planwave.workspace import Workspace


@dataclass
class AttemptRun:
    workspace: Workspace
    spec: RolloutSpec
    journal: Journal
    header: Header
    backend: Backend
    recorders: Mapping[str, WorkspaceRecorder]
    slots: Slots
    lock: WorkspaceLock

    def __post_init__(self) -> None:
        self._recorder = recorder = self.recorders[self.workspace.name]
        self.is_reattached = recorder.record.attempt is not None
        self.number = recorder.row.attempts + (not self.is_reattached)
        self.run = self._run_for(recorder.record.attempt) if recorder.record.attempt else None
        self.found: ApplyStatus | None = None  # how we found a run that an earlier process may have started

    @property
    def is_first_look(self) -> bool:
        """No process has started this run yet."""
        return not (self.is_reattached or self.header.runs_may_exist or self._recorder.row.run_id)

    async def take_workspace(self) -> None:
        await self.lock.take()
        if not self.is_reattached:
            if self.number > 1 and self.journal.flags_are_lost:
                raise RunEnded("the rollout's flags were lost with its records, so start a new one for this workspace")
            self._recorder.enter(Phase.PREPARING)

    def open(self, fingerprint: str | None, code: Code | None, read: str, *, is_outdated: bool) -> None:
        timeout = self.spec.config.limits(self.workspace).approval_timeout
        attempt = OpenAttempt(
            number=self.number,
            label=f"{self.number}-{self.journal.ownership.token}" if self.journal.is_shared else None,
            lease_number=self.lock.number,
            confirmer=self.spec.options.confirmer,
            deadline=datetime.now(UTC) + timedelta(seconds=timeout),
            fingerprint=fingerprint,
            code=code,
            read=read,
        )
        self._recorder.open_attempt(attempt, is_outdated=is_outdated)
        self.run = self._run_for(attempt)

    async def take_over(self, run: RecordedRun, fingerprint: str | None, read: str) -> PlanAgain | None:
        """What an earlier process left is believed only after a look."""
        is_elsewhere = run.attempt.label and self.workspace.folder and not run.directory.exists()
        self.found = found = await self.backend.stop(run, StopLevel.LOOK)
        run.say(f"Reattached to attempt {self.number}.")
        self._recorder.set_confirmed(found not in (ApplyStatus.UNCONFIRMED, ApplyStatus.NOT_APPLIED))
        if found in (ApplyStatus.UNKNOWN, ApplyStatus.STATE_UNSAVED):
            self.lock.raise_unless_released(run, found)
            self.run = None
            return PlanAgain("a person has released it")
        confirmers = {run.attempt.confirmer, self.spec.options.confirmer}
        is_outdated = run.attempt.fingerprint != fingerprint or (
            len(confirmers) > 1 and Confirmer.SERVICE in confirmers
        )
        is_outdated |= has_settling_begun(run) or self._recorder.record.is_outdated
        if run.attempt.confirmed:
            return None
        if is_elsewhere:
            return PlanAgain("its plan is on another machine")
        if self.lock.has_had_a_later_holder(run.attempt.lease_number):
            return PlanAgain("another job has worked on it since its plan was started")
        if is_outdated:
            return PlanAgain("the workspace or the flags have changed since its plan was started")
        return None if run.attempt.read in (None, read) else PlanAgain(OUTDATED_INPUTS)

    async def look_if_unrecorded(self, run: RecordedRun) -> None:
        """After `create`, which may have found the run of a process whose journal is lost."""
        if self.header.runs_may_exist:
            self.found = await self.backend.stop(run, StopLevel.LOOK)

    async def take_slot(self) -> bool:
        """Whether the plan has had to wait, for that or for a person."""
        if self.workspace.name in self.slots.holders:
            return False
        self._recorder.enter(Phase.WAITING, waiting_for=None if self.slots.has_free else "a free slot")
        await self.slots.take(self.workspace.name)
        return True

    def _run_for(self, attempt: OpenAttempt) -> RecordedRun:
        spec, recorders = self.spec, self.recorders
        upstreams = [recorders[name].row for name in self.workspace.upstreams if name in recorders]
        waiting = spec.waiting_runs.get(self.workspace.name)
        request = Request(
            rollout_id=self.header.id,
            attempt=attempt.number,
            plan=PlanRequest.of(spec.options),
            confirmer=spec.options.confirmer,
            deadline=attempt.deadline,
            text_vars=spec.config.overrides.var,
            message=spec.options.message,
            upstream_runs=frozenset(row.run_id for row in upstreams if row.run_id and row.outcome is Outcome.APPLIED),
            # A shared record learns of a remote run only after its creation.
            may_exist=self.header.runs_may_exist or (self.is_reattached and attempt.label is not None),
            fleet=spec.config.flags.fleet,
            waiting_run=waiting.run_id if waiting else None,
            is_confirmed=attempt.confirmed,
            is_reattached=self.is_reattached,
        )
        return RecordedRun(self.workspace, request, attempt, self._recorder, self._update_slot)

    def _update_slot(self, phase: Phase) -> None:
        if phase is Phase.AWAITING_APPROVAL:
            self.slots.give_back(self.workspace.name)
        else:
            self.slots.force_take(self.workspace.name)
