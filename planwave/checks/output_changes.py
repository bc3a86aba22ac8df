"""For `--since`, which has no records: whether an upstream's plan reaches a workspace that reads its outputs."""

from collections.abc import Set

from planwave.journal.records import Record
from planwave.model import Operation, Outcome
from planwave.plan import Detail


def may_have_changed(upstream: Record, outputs: Set[str] | None, operation: Operation) -> bool:
    """`outputs` is None if the reader may read any."""
    if upstream.dropped and not upstream.row.attempts:
        return False
    row = upstream.row
    if row.outcome is Outcome.NO_CHANGES:
        # An earlier job may have applied the upstream, and stopped before its readers.
        return operation.applies
    if upstream.partly_applied or row.plan_detail not in (Detail.FULL, Detail.LOG):
        return True
    changed = {change.address.removeprefix("output.") for change in row.resources if change.is_output}
    return bool(changed if outputs is None else changed & outputs)
