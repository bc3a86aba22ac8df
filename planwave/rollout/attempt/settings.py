"""When an attempt changes its workspace's settings, and what its result is if they cannot be settled."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from planwave.checks.results import Finished, Hold
from planwave.environment.variables import credentials_in
from planwave.errors import PlanwaveError, RunEnded, TransientError
from planwave.model.backend import ApplyStatus, Backend, ChangesSettings, Run, Settlement
from planwave.model.setting_changes import SettingChange, SettingResult
from planwave.options import Limits, Overrides
from planwave.record.owed_settings import read_owed_settings
from planwave.rollout.recorder import WorkspaceRecorder
from planwave.rollout.run_handles import RecordedRun
from planwave.rollout.stopping.stop import Stop
from planwave.system.concurrency import meanwhile
from planwave.vocabulary import SENSITIVE, Outcome

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0


@dataclass
class AttemptSettings:
    """Does nothing, and sends nothing, for an attempt that changes no setting."""

    backend: Backend
    recorder: WorkspaceRecorder
    overrides: Overrides
    limits: Limits
    stop: Stop
    warn: Callable[[str], None]
    is_owed: bool = False  # they could not be settled, so the attempt must stay open
    forbids_another_attempt: bool = False

    async def read(self, run: RecordedRun) -> list[SettingChange]:
        """Before the run is created. Returns the changes, masked, and makes none yet."""
        overrides, redactor = self.overrides, run.redactor
        puts_back = run.workspace.undoing and run.workspace.undoing.settings
        if isinstance(self.backend, ChangesSettings) and (
            overrides.set_var or overrides.set_terraform_version or puts_back
        ):
            if secrets := [name for name, text in overrides.set_var.items() if redactor.finds(text)]:
                raise RunEnded(f"the value for {secrets[0]} holds a secret, which --set-var would store in clear")
            run.request = replace(run.request, settings=await self.backend.settings.read(run, overrides))
            self._record(run.request.settings)
            run.remember(changes_settings=run.request.changes_settings)
        return [self._masked(each) for each in run.request.settings]

    async def place(self, run: RecordedRun) -> None:
        if run.request.settings and isinstance(self.backend, ChangesSettings):
            await self.backend.settings.place(run)

    async def withdraw(self, run: RecordedRun) -> None:
        """While the plan waits for a person, or is about to be discarded. If it fails, `settle` makes up for it."""
        if run.request.settings and isinstance(self.backend, ChangesSettings) and not self.recorder.is_confirmed:
            with suppress(PlanwaveError):
                await self.backend.settings.withdraw(run)

    async def while_a_person_decides(self, run: RecordedRun, asking: Coroutine[Any, Any, Hold | None]) -> Hold | None:
        """The answer to `asking`, unless the run is confirmed on the service first.

        It then applies with settings that the workspace lacks, and they cannot wait for a prompt that may stay open.
        """
        if not (run.request.changes_settings and isinstance(self.backend, ChangesSettings)):
            return await asking
        async with meanwhile(asking) as answer, meanwhile(self.backend.await_decision_elsewhere(run)) as confirmed:
            await asyncio.wait([answer, confirmed], return_when=asyncio.FIRST_COMPLETED)
            if answer.done() or confirmed.exception() or not confirmed.result():
                return await answer
        self.recorder.set_confirmed()
        await self.place(run)
        return None

    async def settle(self, run: RecordedRun | None, result: Finished, status: ApplyStatus) -> Finished:
        """After the attempt, whatever became of it, and also after a stop."""
        if run is None:
            return result
        if status.is_going:
            if any(each.result is SettingResult.PENDING and each.differs for each in self.recorder.row.settings):
                return _with_remarks(result, ["its new settings may stay in place until the run has ended"])
            return result
        succeeded = result.outcome in (Outcome.APPLIED, Outcome.NO_CHANGES)
        if (settlement := await self._settle_patiently(run, status, succeeded=succeeded)) is None:
            return result
        self.is_owed = settlement.error is not None
        self._record([_at_the_end(each) for each in settlement.changes or self.recorder.row.settings])
        remarks = list(settlement.remarks)
        if theirs := [each.label for each in settlement.changes if each.result is SettingResult.CHANGED_ELSEWHERE]:
            remarks.append(f"somebody else changed its {' and '.join(theirs)} meanwhile, and their value stays")
        if settlement.error:
            remarks.append(_unsettled(settlement, self.recorder.row.settings))
        for remark in remarks:
            run.say(f"Settings: {remark}.", logging.ERROR if self.is_owed else logging.WARNING)
        for remark in settlement.remarks if succeeded else ():
            self.warn(f"{run.workspace.name}: {remark}")
        self.forbids_another_attempt = self.is_owed or bool(theirs)
        if (self.is_owed and not result.outcome.is_failure) or (theirs and succeeded):
            result = Finished(Outcome.FAILED, result.reason or f"the run ended as {result.outcome}")
        return _with_remarks(result, remarks)

    async def _settle_patiently(self, run: Run, status: ApplyStatus, *, succeeded: bool) -> Settlement | None:
        deadline, pause = time.monotonic() + self.limits.stop_grace, _FIRST_PAUSE
        remarks: dict[str, None] = {}
        while settlement := await _settle_once(self.backend, run, status, succeeded=succeeded):
            remarks |= dict.fromkeys(settlement.remarks)
            is_late = time.monotonic() >= min(deadline, self.stop.give_up_at)
            if is_late or not isinstance(settlement.error, TransientError):
                return replace(settlement, remarks=tuple(remarks))
            await asyncio.sleep(pause := min(pause * 1.5, _LONGEST_PAUSE))
        return None

    def _record(self, changes: Sequence[SettingChange]) -> None:
        masked = [self._masked(each) for each in changes]
        self.recorder.set_settings(_since_first_attempt(self.recorder.row.settings, masked))

    def _masked(self, change: SettingChange) -> SettingChange:
        """The old value may be a secret that nobody marked."""
        old = change.old
        is_secret = old is not None and (credentials_in({change.name: old}) or self.recorder.redactor.finds(old))
        return change.model_copy(update={"old": SENSITIVE}) if is_secret else change


def has_settling_begun(run: Run) -> bool:
    """Perhaps by a later rollout. The attempt's plan must then not be taken up again."""
    owed = read_owed_settings(run.directory)
    return owed is not None and (owed.is_settled or any(c.result is not SettingResult.PENDING for c in owed.changes))


async def settle_left_behind(backend: Backend, run: Run, status: ApplyStatus) -> list[str]:
    """For the run of a rollout that has died. Returns what to tell, and raises if something stays owed."""
    if error := _owed_elsewhere(run, status):
        raise error
    if (owed := read_owed_settings(run.directory)) is None or owed.is_settled:
        return []
    settlement = await _settle_once(backend, run, status, succeeded=status is ApplyStatus.APPLIED)
    if settlement is None:
        return []
    rollout_id = run.request.rollout_id
    if settlement.error:
        kind = TransientError if isinstance(settlement.error, TransientError) else RunEnded
        raise kind(
            f"rollout {rollout_id} left settings here that cannot be settled: {settlement.error}. "
            f"Run `planwave cancel {rollout_id}` with a token that may change them"
        )
    results = [f"the {each.label} is {each.result.replace('_', ' ')}" for each in settlement.changes]
    return [f"Of rollout {rollout_id}, {each}." for each in (*results, *settlement.remarks)]


def _owed_elsewhere(run: Run, status: ApplyStatus) -> RunEnded | None:
    """The old values may be secret, so they stay in the work folder. A successful apply keeps the new ones."""
    if run.notes.get("changes_settings") and status is not ApplyStatus.APPLIED and not run.directory.exists():
        return RunEnded(
            f"rollout {run.request.rollout_id} may have left new settings here, and only its own machine knows the old "
            "ones. Cancel it there; or check them by hand, then run `planwave release`"
        )
    return None


async def _settle_once(backend: Backend, run: Run, status: ApplyStatus, *, succeeded: bool) -> Settlement | None:
    if error := _owed_elsewhere(run, status):
        return Settlement((), error=error)
    try:
        if read_owed_settings(run.directory) is None or not isinstance(backend, ChangesSettings):
            return None
        return await backend.settings.settle(run, status, succeeded=succeeded)
    except (PlanwaveError, OSError) as error:
        return Settlement((), error=error)


def _since_first_attempt(earlier: Sequence[SettingChange], now: Sequence[SettingChange]) -> tuple[SettingChange, ...]:
    """An attempt that finds what an earlier one has kept must not hide the value that the rollout found."""
    kept: Mapping[object, SettingChange] = {
        (each.kind, each.name): each for each in earlier if each.result is SettingResult.KEPT
    }
    return tuple(each if each.differs else kept.get((each.kind, each.name), each) for each in now)


def _at_the_end(change: SettingChange) -> SettingChange:
    return change.ended_as(SettingResult.UNSETTLED) if change.result is SettingResult.PENDING else change


def _unsettled(settlement: Settlement, changes: Sequence[SettingChange]) -> str:
    labels = " and ".join(each.label for each in changes if each.result is SettingResult.UNSETTLED)
    return f"its {labels or 'settings'} may be left with the wrong value ({settlement.error}); `cancel` tries again"


def _with_remarks(result: Finished, remarks: Sequence[str]) -> Finished:
    return replace(result, reason="\n".join(filter(None, (result.reason, *remarks)))) if remarks else result
