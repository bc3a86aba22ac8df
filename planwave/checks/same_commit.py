"""An HCP run that names no code gets the workspace's default, so two waves may run different commits."""

from planwave.checks.facts import Facts
from planwave.checks.results import Hold


async def check(facts: Facts) -> Hold | None:
    """Holds a plan if earlier waves have run its code, and none of them at this commit."""
    options, planned = facts.options, facts.row
    if not (options.waves and options.operation.applies and facts.has_changes):
        return None
    if facts.is_confirmed or options.allow_code_change:
        return None
    rows = (facts.records[name].row for name in facts.sharing_code)
    tried = {row.commit: row.name for row in rows if row.commit and row.wave < planned.wave}
    if not (planned.commit and tried) or planned.commit in tried:
        return None
    commit, canary = next(iter(tried.items()))
    return Hold(
        f"it would run commit {planned.commit[:12]}, and its canary {canary} ran {commit[:12]}. Bring both to one "
        "commit and start a new rollout, or pass --allow-code-change"
    )
