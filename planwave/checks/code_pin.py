"""Holds a workspace whose code is no longer what the rollout began with."""

from planwave.checks.facts import Facts
from planwave.checks.results import Hold
from planwave.checks.rules.edits import reason_for_edits
from planwave.model.sources import Sources


async def before_plan(facts: Facts) -> Hold | None:
    return await _edited(facts, facts.sources)


async def after_plan(facts: Facts) -> Hold | None:
    """The engine read the files some time after we did."""
    return await _edited_or_moved(facts, facts.sources)


async def before_apply(facts: Facts) -> Hold | None:
    """A plan may have waited for hours, and its apply reads scripts and templates anew."""
    return await _edited_or_moved(facts, await facts.pin.read(facts.workspace.name))


async def _edited(facts: Facts, sources: Sources | None) -> Hold | None:
    if not facts.options.operation.applies or facts.options.allow_code_change:
        return None
    edits = await facts.pin.edits(facts.workspace.name, sources)
    return Hold(reason_for_edits(edits)) if edits else None


async def _edited_or_moved(facts: Facts, sources: Sources | None) -> Hold | None:
    if facts.is_confirmed or not facts.options.operation.applies:
        return None
    if hold := await _edited(facts, sources):
        return hold
    moved = facts.pin.fetched_otherwise(facts.workspace.name, sources)
    return Hold(moved) if moved and facts.has_changes and not facts.options.allow_code_change else None
