"""Builders of sample reports."""

import random
from datetime import UTC, datetime, timedelta

from planwave.model.report import Dependency, Report, Row, Span, Status
from planwave.plan import Action, Change, Counts, Detail, Plan
from planwave.vocabulary import Operation, Outcome, Phase

START = datetime(2026, 1, 1, 10, tzinfo=UTC)
RETAG = Change(address="aws_iam_role.ci", action=Action.UPDATE, attributes=("tags",))
NEW_QUEUE = Change(address="aws_sqs_queue.jobs", action=Action.CREATE)
DROP_DATABASE = Change(address="aws_db_instance.main", action=Action.DELETE)


def at(seconds):
    return START + timedelta(seconds=seconds)


def make_row(name, outcome=None, *resources, after=(), detail=Detail.FULL, ran=None, **fields):
    """`ran` is the start and the end of its work, in seconds after START."""
    if resources:
        actions = [change.action for change in resources]
        counts = Counts(
            add=actions.count(Action.CREATE), change=actions.count(Action.UPDATE), destroy=actions.count(Action.DELETE)
        )
        shape = Plan(True, counts, detail, resources).shape
        fields = {"changes": counts, "shape": shape, "plan_detail": detail, "resources": resources} | fields
    if outcome:
        fields = {"phase": Phase.DONE, "is_finished": True} | fields
    if ran:
        fields = {"timeline": _timeline(*ran), "last_output_at": at(ran[1]), "attempts": 1} | fields
    depends_on = tuple(Dependency(name=upstream, origin="depends_on") for upstream in after)
    return Row(**{"name": name, "backend": "tofu", "outcome": outcome, "depends_on": depends_on} | fields)


def make_report(*rows, **fields):
    if any(row.outcome is None for row in rows):
        status = Status.RUNNING
    else:
        status = Status.SUCCEEDED if all(row.outcome.is_success for row in rows) else Status.FAILED
    defaults = {"rollout_id": "r-7f3a", "operation": Operation.APPLY, "status": status, "started_at": START}
    return Report(workspaces=list(rows), **defaults | fields)


def sample_report(size):
    """An apply in three layers. From 12 workspaces up it has failures, a skip, a hold and an odd shape."""
    chance = random.Random(size)
    clusters = [f"cluster-{region}" for region in ("eu", "us", "ap")[: 1 if size < 12 else 3]]
    rows, ends = [], {}

    def add(name, outcome, *resources, after=(), **fields):
        start = max((ends[upstream] for upstream in after), default=0) + len(rows) // 8 * 6
        spent = chance.uniform(15, 60)
        ends[name] = start + spent
        times = {change.address: spent * 0.4 for change in resources if outcome is Outcome.APPLIED}
        fields |= {"ran": (start, ends[name]), "log_bytes": chance.randrange(900, 90_000), "resource_times": times}
        rows.append(make_row(name, outcome, *resources, after=after, **fields))

    add("network", Outcome.APPLIED, RETAG)
    for cluster in clusters:
        add(cluster, Outcome.APPLIED, RETAG, after=["network"])
    for index in range(size - len(rows)):
        name, after = f"services/app-{index}", [clusters[index % len(clusters)]]
        match index % 100:
            case 1:
                add(name, Outcome.FAILED, RETAG, after=after, reason="Error: updating IAM role: AccessDenied")
            case 2:
                rows.append(make_row(name, Outcome.SKIPPED, after=[rows[-1].name], reason=f"{rows[-1].name} failed"))
            case 3:
                add(name, Outcome.HELD, DROP_DATABASE, after=after, reason="the plan deletes aws_db_instance.main")
            case 4:
                add(name, Outcome.APPLIED, RETAG, NEW_QUEUE, after=after)
            case 5:
                add(name, Outcome.NO_CHANGES, after=after)
            case _:
                add(name, Outcome.APPLIED, RETAG, after=after)
    return make_report(*rows, finished_at=at(max(ends.values())), fleet="infra")


def _timeline(start, end):
    marks = [at(start + (end - start) * share) for share in (0, 0.15, 0.45, 1)]
    phases = (Phase.PREPARING, Phase.PLANNING, Phase.APPLYING, Phase.DONE)
    return [Span(phase=p, start=s, end=e) for p, s, e in zip(phases, marks, [*marks[1:], None], strict=True)]
