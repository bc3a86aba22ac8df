"""The code behind a plan without changes becomes the workspace's default, so a review must cover it too."""

from planwave.checks.facts import Facts
from planwave.checks.results import Hold
from planwave.checks.rules.review import has_reviewed
from planwave.model.binding import UPLOADED_CODE
from planwave.vocabulary import Operation, Outcome


async def check(facts: Facts) -> Hold | None:
    options, seen = facts.options, facts.seen
    if facts.reviewed is None or facts.has_changes or options.operation is not Operation.APPLY or options.target:
        return None
    if (code := (facts.row.binding or {}).get(UPLOADED_CODE)) is None:
        return None
    if seen and seen.outcome is Outcome.DEFERRED and options.auto_approve:
        return None
    if not (seen and has_reviewed(seen)):
        return Hold(
            "it has no changes, but the reviewed report does not cover its uploaded code; plan and review again"
        )
    if (seen.binding or {}).get(UPLOADED_CODE) != code:
        return Hold("it has no changes, but its uploaded code changed after the review; plan and review again")
    return None
