"""Waits until a workspace is ours alone, and until what the last rollout left in it is over."""

import asyncio
import time

from planwave.backend import Fate, Pressure, Run
from planwave.durations import format_duration
from planwave.errors import RecordError, RunEnded
from planwave.journal.claims import Claimant
from planwave.journal.rollouts import Journal
from planwave.model import Confirmer, Outcome, Phase
from planwave.rollout.context import Context
from planwave.rollout.runs import run_left_by
from planwave.workspace import Workspace

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0


def blocked(rollout_id: str, fate: Fate) -> RunEnded:
    advice = "Check the workspace, then run `planwave release` on it"
    if fate is Fate.STATE_UNSAVED:
        return RunEnded(f"rollout {rollout_id} left an errored state here that was never pushed. {advice}")
    return RunEnded(f"the end of rollout {rollout_id}'s apply was never seen. {advice}", outcome=Outcome.UNKNOWN)


class Turn:
    def __init__(self, context: Context, workspace: Workspace, limit: float) -> None:
        self.was_ours = False  # nobody has had the workspace, or released it, since this rollout last did
        self._context = context
        self._workspace = workspace
        self._limit = limit
        self._me = Claimant(rollout_id=context.journal.id, workspace=workspace.name)
        self._left_behind: Run | None = None
        self._taken = False

    async def take(self) -> None:
        name, slots = self._workspace.name, self._context.slots
        tracker = self._context.trackers[name]
        began, pause = time.monotonic(), _FIRST_PAUSE
        while not self._taken and (obstacle := await self._try()):
            if time.monotonic() - began > self._limit:
                raise RunEnded(f"queue timeout: still waiting for {obstacle} after {format_duration(self._limit)}")
            tracker.enter(Phase.WAITING, waiting_for=obstacle)
            slots.give_back(name)
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE)
        self._taken = True
        await slots.take(name)

    async def give_back(self, *, run_is_open: bool) -> None:
        try:
            self._context.claims.give_back(self._workspace.identity, self._me, run_is_open=run_is_open)
        finally:
            if turnstile := self._context.hooks.turnstile:
                await turnstile.leave(self._workspace)

    async def _try(self) -> str | None:
        """What is in the way, if anything."""
        context, identity = self._context, self._workspace.identity
        claim = context.claims.try_take(identity, self._me)
        if claim.holder and claim.holder != self._me:
            return f"rollout {claim.holder.rollout_id}, which is working on this workspace"
        if context.hooks.turnstile and (holder := await context.hooks.turnstile.try_enter(self._workspace)):
            return holder
        if claim.unsettled == self._me:
            self.was_ours = True
        elif claim.unsettled and (obstacle := await self._settle(claim.unsettled)):
            return obstacle
        if claim.unsettled:
            context.claims.settle(identity)
        return None

    async def _settle(self, earlier: Claimant) -> str | None:
        self._left_behind = run = self._left_behind or self._run_of(earlier)
        if run is None:
            return None
        # Somebody was promised the chance to confirm such a run, or the service will.
        is_spoken_for = run.request.confirmer in (Confirmer.MANUAL, Confirmer.SERVICE)
        backend = self._context.backends[self._workspace.backend]
        fate = await backend.stop(run, Pressure.LOOK if is_spoken_for else Pressure.DISCARD)
        if fate.is_going:
            return f"the run that rollout {earlier.rollout_id} left behind to end"
        if fate in (Fate.UNKNOWN, Fate.STATE_UNSAVED):
            raise blocked(earlier.rollout_id, fate)
        return None

    def _run_of(self, earlier: Claimant) -> Run | None:
        journal = Journal(self._context.journal.home, earlier.rollout_id)
        try:
            header = journal.header()
            entry = next(entry for entry in header.workspaces if entry.name == earlier.workspace)
            return run_left_by(journal, header, entry)
        except RecordError as error:
            reason = blocked(earlier.rollout_id, Fate.UNKNOWN).reason
            raise RunEnded(f"{reason}. {error}", outcome=Outcome.UNKNOWN) from None
