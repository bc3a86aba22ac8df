"""Holds a plan that a person, at the prompt or in Prefect's UI, does not approve."""

from planwave.checks.facts import Facts
from planwave.checks.results import Hold


async def check(facts: Facts) -> Hold | None:
    return await facts.ask_person() if facts.ask_person else None
