"""The Prefect events of a rollout, for automations. Prefect sends them from a thread of its own."""

from contextlib import suppress
from typing import Any

from prefect.events import emit_event
from prefect.runtime import flow_run

from planwave.model.report import Report, Row
from planwave.notify.messages import Message
from planwave.report.facts.ending import drifted_names, failed_checks
from planwave.report.facts.summary import (
    count_shown_states,
    count_states,
    describe_states,
    describe_status,
)
from planwave.ui import Observer, Question
from planwave.wording.text import clip, count, some

_MOST_NAMES, _MOST_CHARACTERS = 100, 2000


class Events(Observer):
    report: Report

    def __init__(self) -> None:
        self._flagged: set[str] = set()
        self._failed: set[str] = set()

    def started(self, report: Report) -> None:
        self.report = report

    def changed(self, row: Row) -> None:
        if row.outcome and row.outcome.is_failure and row.name not in self._failed:
            self._failed.add(row.name)
            self._about_workspace("failed", row, f"{row.name} is {row.outcome}: {row.reason}")
        if not row.needs_attention:
            self._flagged.discard(row.name)
        elif row.name not in self._flagged:
            self._flagged.add(row.name)
            why = f"it waits for {row.waiting_for}" if row.waiting_for else row.reason or "it has gone silent"
            self._about_workspace("needs-attention", row, f"{row.name} needs attention: {why}")

    def asked(self, question: Question) -> None:
        names = [row.name for row in question.rows]
        summary = f"Waiting for approval of {count(len(names), 'plan')}: {some(names)}"
        self._about_rollout("approval-requested", summary, workspaces=names[:_MOST_NAMES], count=len(names))

    def needs_attention(self, message: Message) -> None:
        summary, details = f"{message.title}\n{message.body}", {"occasions": sorted(message.occasions)}
        if hasattr(self, "report"):
            self._about_rollout("needs-attention", summary, **details)
        else:  # it was refused, so there is only its flow run to name
            resource = {"prefect.resource.id": f"planwave.rollout.{flow_run.id}"}
            _emit("planwave.rollout.needs-attention", resource, summary, details)

    def finished(self, report: Report) -> None:
        for check in failed_checks(report):
            names = check.workspaces
            summary = f"The check after wave {check.wave} failed: {check.reason}"
            self._about_rollout(
                "check-failed", summary, wave=check.wave, workspaces=names[:_MOST_NAMES], count=len(names)
            )
        if names := drifted_names(report):
            summary = f"Drift in {count(len(names), 'workspace')}: {some(names)}"
            self._about_rollout("drift-found", summary, workspaces=names[:_MOST_NAMES], count=len(names))
        summary = f"{describe_status(report)}: {describe_states(count_shown_states(report)) or 'nothing to do'}"
        self._about_rollout("finished", summary, status=report.status, counts=count_states(report))

    def _about_workspace(self, what: str, row: Row, summary: str) -> None:
        details = {"workspace": row.name, "outcome": row.outcome, "phase": row.phase, "url": row.url}
        self._emit("workspace", row.name, what, summary, details)

    def _about_rollout(self, what: str, summary: str, **details: Any) -> None:
        self._emit("rollout", self.report.rollout_id, what, summary, details)

    def _emit(self, kind: str, name: str, what: str, summary: str, details: dict[str, Any]) -> None:
        report = self.report
        resource = {
            "prefect.resource.id": f"planwave.{kind}.{name}",
            "prefect.resource.name": name,
            "planwave.operation": report.operation.value,
            "planwave.status": report.status.value,
        }
        common = {"rollout_id": report.rollout_id, "operation": report.operation, "flow_run_url": report.flow_run_url}
        _emit(f"planwave.{kind}.{what}", resource, summary, common | details)


def _emit(event: str, resource: dict[str, str], summary: str, details: dict[str, Any]) -> None:
    with suppress(Exception):
        emit_event(event, resource, payload={"summary": clip(summary, _MOST_CHARACTERS), **details})
