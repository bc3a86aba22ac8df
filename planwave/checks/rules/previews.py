"""Whether a preview in the reviewed report approves the real plan."""

from collections.abc import Callable, Mapping, Sequence

from planwave.checks.rules.review import binding_differs
from planwave.model.binding import GENERATED_CODE, PORTABLE_DIGEST, REMOTE_OUTPUTS, VARIABLES
from planwave.model.report import ApprovalKind, Row, RunSummary
from planwave.plan import Plan
from planwave.record.rollout_documents import RunRecord
from planwave.vocabulary import Outcome

_MOST_NAMED = 5
_BOUND_OTHERWISE = (PORTABLE_DIGEST, VARIABLES, GENERATED_CODE, REMOTE_OUTPUTS)


def differs_from_preview(row: Row, plan: Plan | None, seen: Row) -> str | None:
    if plan is None or plan.beyond_preview is None:
        return "the plan's values could not be read, so it cannot be matched with the reviewed preview"
    found = plan.beyond_preview
    rest = [f"and {len(found) - _MOST_NAMED:,} more"] if len(found) > _MOST_NAMED else []
    beyond = "\n".join(["the plan goes beyond the reviewed preview; review it now:", *found[:_MOST_NAMED], *rest])
    if seen.binding is None:  # a preview without changes binds nothing
        return beyond
    return binding_differs(row, seen, beyond if found else None, ignored=_BOUND_OTHERWISE)


def unreviewed_sources(
    seen: Row,
    reviewed: Mapping[str, Row],
    records: Mapping[str, RunRecord],
    applies_of: Callable[[str], Sequence[RunSummary]],
) -> list[str]:
    """The upstreams whose pending outputs have not come from a reviewed apply. `records` are this rollout's."""
    reviewed_at = seen.timeline[0].start if seen.timeline else None
    found, names = [], _awaited_by(seen)
    for name in names:
        now, then = records[name].row if name in records else None, reviewed.get(name)
        since = [
            each for each in applies_of(name) if each.approval and each.at and reviewed_at and each.at > reviewed_at
        ]
        applies = [each for each in since if each.approval is not ApprovalKind.DECLINED]
        if last := now if now and now.outcome is Outcome.APPLIED else next(reversed(applies), None):
            found += [] if (last.outcome, last.approval) == (Outcome.APPLIED, ApprovalKind.REVIEW) else [name]
        elif now and now.outcome is Outcome.NO_CHANGES and then and then.outcome is Outcome.DEFERRED:
            names += [each for each in _awaited_by(then) if each not in names]  # its changes have vanished
        else:
            found.append(name)
    return found


def _awaited_by(row: Row) -> list[str]:
    return list(dict.fromkeys(each.rpartition(".")[0] for each in row.awaits))
