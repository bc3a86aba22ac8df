"""Holds a plan that `--auto-approve` or `--approve-from` does not cover: one that deletes, or was not reviewed."""

from collections.abc import Collection, Mapping

from planwave.checks.facts import Facts
from planwave.checks.results import Hold
from planwave.checks.rules.previews import differs_from_preview
from planwave.checks.rules.review import differs_from_review, offers_a_preview
from planwave.model.report import Row
from planwave.options import Options
from planwave.plan import Action
from planwave.vocabulary import Operation, Outcome
from planwave.wording.text import some


async def check(facts: Facts) -> Hold | None:
    if facts.ask_person:
        return None
    if facts.seen and offers_a_preview(facts.seen):
        reason = differs_from_preview(facts.row, facts.plan, facts.seen) or _unreviewed_inputs(facts)
    else:
        reason = objection(facts.row, facts.options, facts.reviewed, facts.record.tainted)
    return Hold(reason, awaits_review=facts.row.digest is not None) if reason else None


def _unreviewed_inputs(facts: Facts) -> str | None:
    """A preview leaves room for any value, so it approves only one that a reviewed apply has made."""
    if not facts.unreviewed_sources:
        return None
    if facts.options.auto_approve:
        return objection(facts.row, facts.options, None, facts.record.tainted)
    return (
        f"its preview counted on a reviewed apply of {some(facts.unreviewed_sources)}, and none is on record; review "
        "it now and pass this rollout's report to --approve-from"
    )


def objection(row: Row, options: Options, reviewed: Mapping[str, Row] | None, tainted: Collection[str]) -> str | None:
    if reviewed is not None:
        seen = reviewed.get(row.name)
        if seen is None:
            return "the reviewed report has no plan for this workspace"
        if seen.outcome is not Outcome.DEFERRED:
            return differs_from_review(row, seen)
        if not options.auto_approve:
            return (
                "its plan was deferred in the reviewed report; review it now and pass this rollout's report to "
                "--approve-from, or add --auto-approve for deferred rows"
            )
    if options.allow_deletes or options.operation is Operation.DESTROY:
        return None
    return _deletes(row, tainted) or _invokes(row)


def _deletes(row: Row, tainted: Collection[str]) -> str | None:
    counts = row.changes
    if counts.destroy is None or counts.add is None or counts.change is None:
        return "the plan's counts are not known, so it may delete; pass --allow-deletes, or approve it yourself"
    deletes = [change for change in row.resources if change.deletes]
    guarded = [c for c in deletes if not (c.action is Action.REPLACE and c.tainted and c.address in tainted)]
    if not guarded and counts.destroy <= len(deletes):
        return None
    what = some([f"{change.action} {change.address}" for change in guarded])
    return f"the plan would {what or f'destroy {counts.destroy}'}; pass --allow-deletes, or approve it yourself"


def _invokes(row: Row) -> str | None:
    """An action can do anything, and its plan does not say what."""
    actions = list(dict.fromkeys(change.address for change in row.resources if change.action is Action.INVOKE))
    if not actions:
        return None
    return f"the plan would invoke {some(actions)}; pass --allow-deletes, or approve it yourself"
