"""Nothing new is applied to a workspace that is frozen. The record is asked afresh at each moment."""

import logging

from planwave.checks.facts import Facts
from planwave.checks.results import Hold
from planwave.errors import RecordError
from planwave.vocabulary import Confirmer


async def before_attempt(facts: Facts) -> Hold | None:
    """A run that planwave does not confirm can be held only by not creating it."""
    return await check(facts) if facts.options.confirmer in (Confirmer.SERVICE, Confirmer.MANUAL) else None


async def after_plan(facts: Facts) -> Hold | None:
    """Before anybody is asked to approve it."""
    return await check(facts) if facts.has_changes or facts.changes_settings else None


async def check(facts: Facts) -> Hold | None:
    if not facts.options.operation.applies or facts.options.rollback_of or facts.is_confirmed:
        return None
    try:
        frozen = await facts.freezes.record.call(facts.freezes.of, [facts.workspace])
    except RecordError as error:
        return None if facts.options.bypass else Hold(f"cannot tell whether it is frozen: {error}")
    if not frozen:
        return None
    notices = "; ".join(map(str, frozen[facts.workspace.name]))
    if facts.options.bypass:
        facts.say(f"--bypass passes the freeze: it is {notices}", logging.WARNING)
        return None
    return Hold(f"it is {notices}\nResume after `planwave unfreeze`, or pass --bypass REASON", is_frozen=True)
