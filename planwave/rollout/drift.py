"""Tells the record what a drift run has found, for `overview`."""

from planwave.errors import RecordError
from planwave.model.report import Report
from planwave.record.fleetwide.drift import Drift, note_drift
from planwave.record.migration import open_record
from planwave.rollout.spec import RolloutSpec
from planwave.vocabulary import Outcome


async def record_drift(report: Report, spec: RolloutSpec) -> str | None:
    """A warning if it could not, as a drift job need not have the right to write."""
    # A run with --target that finds nothing says nothing of the other resources.
    telling = (Outcome.PLANNED,) if spec.options.target else (Outcome.PLANNED, Outcome.NO_CHANGES)
    found = {
        spec.workspaces[row.name].key: Drift(
            has_drifted=row.outcome is Outcome.PLANNED,
            resources=sum(not change.is_output for change in row.drift),
            checked_at=row.timeline[-1].start,
            rollout_id=report.rollout_id,
        )
        for row in report.workspaces
        if row.outcome in telling and row.timeline and row.name in spec.workspaces
    }
    try:
        record = open_record(spec.config.home)
        await record.call(note_drift, record, found)
    except RecordError as error:
        return f"`planwave overview` will not show what this run found: {error}"
    return None
