"""Waits until a workspace is ours alone, and until what the last rollout left in it is over."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path

from planwave.backend import ApplyStatus, Run, StopLevel
from planwave.decisions.outcomes import unsaved_state_advice
from planwave.durations import format_duration
from planwave.errors import PlanwaveError, RecordError, RunEnded
from planwave.journal.claims import Claimant
from planwave.journal.rollouts import Journal
from planwave.locks import is_held
from planwave.model import Confirmer, Outcome, Phase
from planwave.rollout.attempt_settings import settle_left_behind
from planwave.rollout.context import RolloutContext
from planwave.rollout.kept_state import kept_state_of
from planwave.rollout.run_handles import run_left_by
from planwave.terragrunt.cache import engine_folder
from planwave.tofu.exec_command import exec_command
from planwave.workspace import Workspace

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0


def blocked(context: RolloutContext, by: Claimant, apply_status: ApplyStatus, copy: Path | None) -> RunEnded:
    rollout_id, folder, config = by.rollout_id, by.folder, context.spec.config
    unsaved = f"rollout {rollout_id}'s apply could not save its state."
    command = exec_command(by.workspace, config.flags.fleet, config.overrides, None)
    if apply_status is ApplyStatus.STATE_UNSAVED:
        return RunEnded(f"{unsaved} {unsaved_state_advice(folder and engine_folder(folder), copy, command)}")
    if copy:
        return RunEnded(f"{unsaved} {unsaved_state_advice(None, copy, command)}", outcome=Outcome.UNKNOWN)
    return RunEnded(
        f"the end of rollout {rollout_id}'s apply was never seen. Check the workspace, then run `planwave release`",
        outcome=Outcome.UNKNOWN,
    )


class WorkspaceLock:
    def __init__(self, context: RolloutContext, workspace: Workspace, me: Claimant, limit: float) -> None:
        self.was_ours = False  # nobody has had the workspace, or released it, since this rollout last did
        self._context = context
        self._workspace = workspace
        self._limit = limit
        self._me = me
        self._identities = [workspace.identity]
        self._left_behind: dict[Claimant, Run | None] = {}
        self._taken = False

    async def take(self) -> None:
        name, slots = self._workspace.name, self._context.slots
        recorder = self._context.recorders[name]
        # In one order for everybody, so that no two rollouts wait for each other.
        self._identities = sorted({*self._identities, *self._context.claims.identities_of(name, self._me.folder)})
        began, pause = time.monotonic(), _FIRST_PAUSE
        while not self._taken and (obstacle := await self._try()):
            if time.monotonic() - began > self._limit:
                raise RunEnded(f"queue timeout: still waiting for {obstacle} after {format_duration(self._limit)}")
            recorder.enter(Phase.WAITING, waiting_for=obstacle)
            slots.give_back(name)
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE)
        self._taken = True
        await slots.take(name)

    async def give_back(self, *, run_is_open: bool) -> None:
        try:
            for identity in self._identities:
                is_open_here = run_is_open and identity == self._workspace.identity
                self._context.claims.give_back(identity, self._me, run_is_open=is_open_here)
        finally:
            if leases := self._context.hooks.leases:
                await leases.release(self._workspace)

    async def _try(self) -> str | None:
        """What is in the way, if anything."""
        context, unsettled = self._context, {}
        for identity in self._identities:
            claim = context.claims.try_take(identity, self._me)
            if claim.holder and claim.holder != self._me:
                return f"rollout {claim.holder.rollout_id}, which is working on this workspace"
            if is_held(context.claims.exec_lock(identity)):
                return "`planwave exec`, which is working on this workspace"
            if claim.unsettled:
                unsettled[identity] = claim.unsettled
        if context.hooks.leases and (holder := await context.hooks.leases.try_acquire(self._workspace)):
            return holder
        for identity, earlier in unsettled.items():
            if earlier == self._me:
                self.was_ours = True
            elif obstacle := await self._settle(earlier):
                return obstacle
            context.claims.settle(identity)
        return None

    async def _settle(self, earlier: Claimant) -> str | None:
        if earlier not in self._left_behind:
            self._left_behind[earlier] = self._run_of(earlier)
        if (run := self._left_behind[earlier]) is None:
            return None
        waiting = self._context.spec.waiting_runs.get(self._workspace.name)
        if waiting and waiting.run_id == run.run_id:
            return None
        # Somebody was promised the chance to confirm such a run, or the service will.
        is_spoken_for = run.request.confirmer in (Confirmer.MANUAL, Confirmer.SERVICE)
        backend = self._context.backends[self._workspace.backend]
        apply_status = await backend.stop(run, StopLevel.LOOK if is_spoken_for else StopLevel.DISCARD)
        if apply_status.is_going:
            return f"the run that rollout {earlier.rollout_id} left behind to end"
        for remark in await settle_left_behind(backend, run, apply_status):
            self._context.recorders[self._workspace.name].say(remark)
        if apply_status in (ApplyStatus.UNKNOWN, ApplyStatus.STATE_UNSAVED):
            raise blocked(self._context, earlier, apply_status, kept_state_of(run))
        if apply_status is ApplyStatus.NOT_APPLIED:  # an apply's output stays, as its own rollout has yet to log it
            with suppress(PlanwaveError):
                await backend.close(run)
        return None

    def _run_of(self, earlier: Claimant) -> Run | None:
        journal = Journal(self._context.journal.home, earlier.rollout_id)
        try:
            header = journal.header()
            entry = next(entry for entry in header.workspaces if entry.name == earlier.workspace)
            return run_left_by(journal, header, entry)
        except RecordError as error:
            reason = f"what rollout {earlier.rollout_id} did here is not known. {error}"
            raise RunEnded(reason, outcome=Outcome.UNKNOWN) from None
