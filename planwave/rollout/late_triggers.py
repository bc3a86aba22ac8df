"""Looks up run triggers while the rollout runs. Until all are known, only workspaces that wait for nothing start."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from planwave.decisions.scheduler import Scheduler
from planwave.errors import BadInput, TransientError
from planwave.fleet.pending_triggers import PendingTriggers
from planwave.journal.records import Header
from planwave.rollout.context import RolloutContext
from planwave.rollout.spec import entry_of

_AT_ONCE = 8  # few, since the runs' own requests queue behind them
_HEAD_START = 0.5  # seconds for the first runs, which would else find the whole rate limit spent
_PAUSES_IN_AN_OUTAGE = (1, 2, 4, 8, 15, 30)

T = TypeVar("T")


async def look_up_triggers(
    pending: PendingTriggers, context: RolloutContext, header: Header, scheduler: Scheduler, wake: Callable[[], None]
) -> dict[str, set[str]]:
    """Returns whom each workspace waits for. Raises `BadInput` for a cycle, or if the server will not tell."""
    spec = context.spec
    context.hooks.say("Looking up run triggers. Until all are known, only workspaces without upstreams start.")
    candidates = [name for name in scheduler.unordered if not spec.workspaces[name].edges]
    for start in range(0, len(candidates), _AT_ONCE):
        scheduler.let_start(await _patiently(pending.untriggered, candidates[start : start + _AT_ONCE]))
        wake()
        if start == 0:
            await asyncio.sleep(_HEAD_START)
    after, unresolved = await _patiently(pending.complete, list(spec.after))
    if unresolved:
        context.hooks.say(f"{len(unresolved)} run trigger(s) come from outside the fleet; `planwave list` shows them.")
    for place, old in enumerate(header.workspaces):
        if old.name in after and (new := entry_of(spec.workspaces[old.name], old.wave, old.only_if_changed)) != old:
            header.workspaces[place] = new
            context.recorders[old.name].set_references(new.depends_on, new.unresolved)
    context.journal.write_header(header)
    return after


async def _patiently(look_up: Callable[[list[str]], Awaitable[T]], names: list[str]) -> T:
    for pause in _PAUSES_IN_AN_OUTAGE:
        try:
            return await look_up(names)
        except BadInput as error:
            if not isinstance(error.__context__, TransientError):
                raise
        await asyncio.sleep(pause)
    return await look_up(names)
