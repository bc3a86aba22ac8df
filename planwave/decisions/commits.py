"""An HCP run that names no code gets the workspace's default, so two waves may run different commits."""

from collections.abc import Iterable

from planwave.report.model import Row


def untried_commit(planned: Row, sharing_its_code: Iterable[Row]) -> str | None:
    """Why the plan must wait: earlier waves have run its code, and none of them at this commit."""
    tried = {row.commit: row.name for row in sharing_its_code if row.commit and row.wave < planned.wave}
    if not (planned.commit and tried) or planned.commit in tried:
        return None
    commit, canary = next(iter(tried.items()))
    return (
        f"it would run commit {planned.commit[:12]}, and its canary {canary} ran {commit[:12]}. Bring both to one "
        "commit and start a new rollout, or pass --allow-code-change"
    )
