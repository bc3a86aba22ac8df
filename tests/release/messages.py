"""What a release sent or stored that is read later: events by automations, markers and flags by a newer planwave."""

from datetime import UTC, datetime
from unittest import mock

from planwave.model.report import Report, Row
from tests.release import internals

_ROLLOUT = "20260101-100001-abcdef"
_NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)

# Every flag that 49d5d71 records, in the form that it writes, and none at its default.
EVERY_FLAG = {
    "operation": "apply",
    "fleet": "/srv/fleet/planwave.yaml",
    "organization": "acme",
    "retries": 5,
    "backoff_min": 2.0,
    "backoff_max": 3.0,
    "queue_timeout": 4.0,
    "plan_timeout": 5.0,
    "apply_timeout": 6.0,
    "approval_timeout": 7.0,
    "stall_after": 8.0,
    "stop_grace": 9.0,
    "concurrency": 3,
    "waves": [1, "25%", {"select": ["app-*"], "exclude": ["app-us"], "tags": ["prod"]}],
    "max_failures": "10%",
    "work_pool": "workers",
    "select": ["app-*"],
    "exclude": ["app-us"],
    "tag": ["prod"],
    "project": "shop",
    "workspaces_from": "names.txt",
    "all": True,
    "with_upstream": True,
    "with_downstream": True,
    "changed": True,
    "no_infer": True,
    "target": ["terraform_data.main"],
    "replace": ["terraform_data.other"],
    "message": "Rotate the keys",
}


def events():
    rows = [
        Row(name="app", backend="tofu", outcome="failed"),
        Row(name="dns", backend="tofu", outcome="planned"),
        Row(name="queue", backend="hcp", needs_attention=True),
    ]
    report = Report(rollout_id=_ROLLOUT, operation="drift", status="failed", workspaces=rows)
    with mock.patch(internals.EMIT_EVENT) as emit:
        observer = internals.Events()
        observer.started(report)
        for row in rows:
            observer.changed(row)
        observer.asked(internals.Question(report.operation, tuple(rows), str, "key", 60))
        observer.finished(report)
    for (name, resource), keywords in emit.call_args_list:
        yield name, True
        yield from ((f"{name} resource {label}", value) for label, value in resource.items())
        yield from ((f"{name} payload {key}", True) for key in keywords["payload"])


def hcp_marker():
    for confirmer in internals.Confirmer:
        request = internals.Request(_ROLLOUT, 2, internals.Operation.APPLY, confirmer, _NOON, message="Rotate the keys")
        message = internals.message_for(request)
        yield f"message for {confirmer}", message
        marker = internals.read_marker(message)
        yield f"read from {message}", [marker.rollout_id, marker.attempt, marker.confirmer, marker.deadline]


def header_flags():
    yield from ((f"may hold {name}", True) for name in internals.recordable_flags())
    header = internals.Header(
        id=_ROLLOUT, operation="apply", started_at=_NOON, fleet=EVERY_FLAG["fleet"], flags=EVERY_FLAG, workspaces=[]
    )
    flags = internals.flags_read_from(header).model_dump(exclude_unset=True)  # a wave may gain optional keys
    yield from ((f"reads {name}", flags[name]) for name in EVERY_FLAG)
