"""An older commit does not undo a newer one."""

import asyncio

from planwave.checks.facts import Facts
from planwave.checks.results import Hold
from planwave.record.periods import periods
from planwave.system import git
from planwave.system.checkout_paths import in_working_tree
from planwave.vocabulary import Operation

_ADVICE = "update the clone and apply again, or pass --bypass with a reason"


async def check(facts: Facts) -> Hold | None:
    options, workspace, commits = facts.options, facts.workspace, facts.commits
    commit, sources = facts.row.commit, facts.sources
    if options.operation is not Operation.APPLY or options.refresh_only or facts.is_confirmed:
        return None
    top = git.top_of(in_working_tree(workspace.code_folder)) if workspace.code_folder else None
    if not (top and commit and sources):
        return None
    await asyncio.to_thread(commits.note, top, commit)
    if options.bypass or options.rollback_of or not facts.has_changes:
        return None
    # Its lease is ours, so this includes whatever the job that we waited for has applied.
    history = periods(commits.record.hints(workspace.key).in_view)
    turns = history[-1].turns if history else ()
    for applied in turns:
        # A later commit that changed nothing, such as a revert, outdates only the commits that lead to it.
        is_older = commits.is_older if applied is turns[0] else commits.is_ancestor
        theirs = applied.commit
        if theirs is None or not await asyncio.to_thread(is_older, top, commit, theirs):
            continue
        code = applied.code if applied.operation is Operation.APPLY else None
        if not (code and (await asyncio.to_thread(facts.pin.code.compare, code, workspace, sources)).is_same):
            return Hold(
                f"commit {commit[:12]} would undo the newer commit {theirs[:12]}, which rollout "
                f"{applied.rollout_id} applied; {_ADVICE}"
            )
    if options.at or not (tip := await asyncio.to_thread(commits.newer_upstream, top, commit, sources)):
        return None
    behind = f"commit {commit[:12]} is behind the newer commit {tip[:12]} upstream"
    if not (commits.record.is_shared and turns and (runs := turns[0].commit)):
        return Hold(f"{behind}, which changes this workspace and may have been applied; {_ADVICE}")
    # A job with `--changed` finds nothing to do for a revert, and so leaves no turn in the record.
    if await asyncio.to_thread(commits.is_restored_by, top, runs, tip, sources):
        return Hold(f"{behind}, which takes its change back; {_ADVICE}")
    return None
