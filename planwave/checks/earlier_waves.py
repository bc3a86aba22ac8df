"""Holds a change that an earlier wave has not run, or has it wait for that wave's soak and check."""

from dataclasses import replace

from planwave.checks.facts import Facts
from planwave.checks.results import Hold, PlanAgain


async def check(facts: Facts) -> Hold | PlanAgain | None:
    if facts.is_confirmed or not (facts.has_changes or facts.changes_settings):
        return None
    objection = await facts.ask_waves()
    if isinstance(objection, Hold) and facts.reviewed is not None:
        # The review that lets the earlier wave finish can then approve this plan too.
        return replace(objection, awaits_review=facts.row.digest is not None)
    return objection
