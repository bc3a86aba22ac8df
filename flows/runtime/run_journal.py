"""Which rollout a flow run starts or continues."""

from datetime import UTC, datetime, timedelta

from prefect.client.schemas.objects import FlowRun

from planwave.model.report import Status
from planwave.record.rollouts import Journal, is_rollout_id, journals, new_rollout_id
from planwave.rollout.spec import RolloutConfig


def journal_of(flow_run: FlowRun, config: RolloutConfig) -> Journal:
    """A retry continues its rollout, unless that only looked and has ended: its result would pass for today's."""
    home = config.home
    # The flow run of a `resume` is younger than its rollout. Only the run's name then has the id.
    is_named = flow_run.run_count > 1 and not flow_run.deployment_id
    named = next(filter(is_rollout_id, flow_run.name.split()), None) if is_named else None

    def begun_at(moment: datetime) -> Journal:
        return Journal(home, new_rollout_id(moment.astimezone(UTC), named or flow_run.id.hex))

    started = flow_run.start_time or flow_run.expected_start_time
    assert started is not None
    # The id follows from the flow run alone, so a retry finds the same journal or, without one, the same markers.
    first = Journal(home, named) if named else begun_at(started)
    if config.flags.operation.applies or flow_run.run_count <= 1:
        return first
    names = (each.id for each in journals(home) if each.id.endswith(f"-{first.id.rpartition('-')[2]}"))
    last = Journal(home, max((name for name in names if is_rollout_id(name) and name >= first.id), default=first.id))
    if last.exists and last.header().status not in (Status.SUCCEEDED, Status.FAILED):
        return last
    moment = datetime.now(UTC)
    while begun_at(moment).id <= last.id:
        moment += timedelta(seconds=1)
    return begun_at(moment)
