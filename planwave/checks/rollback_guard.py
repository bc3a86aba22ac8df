"""Old code knows nothing of later `removed` and `moved` blocks, so its plan may create or delete a living resource."""

import logging
from collections.abc import Iterator, Sequence

from planwave.checks.facts import Facts
from planwave.checks.results import Hold
from planwave.engine_output.withholding import without_keys
from planwave.plan import Action, Change
from planwave.specs.undoing import Undoing
from planwave.vocabulary import Outcome


async def check(facts: Facts) -> Hold | None:
    undoing, options = facts.workspace.undoing, facts.options
    if undoing is None or not (traps := list(traps_in(facts.row.resources, undoing))):
        return None
    if facts.ask_person:
        facts.say(f"Before you approve: {'; '.join(traps)}", logging.WARNING)
        return None
    was_reviewed = facts.seen is not None and facts.seen.outcome is not Outcome.DEFERRED
    if was_reviewed or (options.allow_deletes and not undoing.is_automatic):
        return None
    fix = f"Add that to a commit on top of {(undoing.commit or '')[:12]} and apply it"
    found = "\n".join(traps)
    reason = f"{found}\n{fix}; or run `planwave rollback --allow-deletes`, or approve it yourself"
    return Hold(reason, awaits_review=facts.row.digest is not None)


def traps_in(changes: Sequence[Change], undoing: Undoing) -> Iterator[str]:
    """Instance keys may be secret, so a team's record has the addresses without them."""
    created = {without_keys(change.address) for change in changes if change.action is Action.CREATE}
    for address in sorted(created & set(map(without_keys, undoing.forgotten))):
        yield f"the plan would create {address} again, which a `removed` block left alive; an `import` block adopts it"
    blocks = {}
    for change in changes:
        new = change.address if change.address in undoing.moved else without_keys(change.address)
        if change.action is Action.DELETE and (old := undoing.moved.get(new)) and without_keys(old) in created:
            blocks[new] = old
    for new, old in blocks.items():
        block = f"\nmoved {{\n  from = {new}\n  to = {old}\n}}" if new != old else " a `moved` block for each instance"
        yield f"the plan would delete {new} and create it anew, as it was moved; to keep it, write{block}"
