"""A saved plan keeps the upstream outputs that it was made with, whatever has become of them."""

from planwave.checks.facts import Facts
from planwave.checks.results import Finished, PlanAgain
from planwave.vocabulary import Outcome

OUTDATED_INPUTS = "an upstream's outputs have changed since its plan was started"


async def check(facts: Facts) -> PlanAgain | None:
    if facts.has_outdated_inputs:
        return PlanAgain(OUTDATED_INPUTS, otherwise=Finished(Outcome.HELD, OUTDATED_INPUTS))
    return None
