"""Whether an upstream's plan reaches a workspace that reads its outputs, by the upstream's row alone."""

from collections.abc import Set

from planwave.model.report import Row
from planwave.plan import Detail, OutputChange
from planwave.record.rollout_documents import RunRecord
from planwave.vocabulary import Operation, Outcome


def changed_outputs(row: Row) -> dict[str, OutputChange] | None:
    """A row says which outputs its plan changes, but not to what. None if it does not say even that."""
    if row.plan_detail not in (Detail.FULL, Detail.LOG):
        return None
    return {change.address.removeprefix("output."): OutputChange() for change in row.resources if change.is_output}


def may_have_changed(upstream: RunRecord, outputs: Set[str] | None, operation: Operation) -> bool:
    """`outputs` is None if the reader may read any."""
    if upstream.dropped and not upstream.row.attempts:
        return False
    row = upstream.row
    if row.outcome is Outcome.NO_CHANGES:
        # An earlier job may have applied the upstream, and stopped before its readers.
        return operation.applies
    if upstream.partly_applied or (changed := changed_outputs(row)) is None:
        return True
    return bool(changed if outputs is None else changed.keys() & outputs)
