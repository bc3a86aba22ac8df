"""What of a rollout leaves its machine. All else may quote a plan, an engine, a policy or a check."""

from typing import Any, TypeVar

from pydantic import BaseModel

from planwave.engine_output.withholding import without_keys
from planwave.model.report import CheckResult, Row, RunSummary
from planwave.model.setting_changes import SettingChange, SettingKind
from planwave.record.rollout_documents import Entry, Header, RunRecord
from planwave.vocabulary import Phase

ModelT = TypeVar("ModelT", bound=BaseModel)
SummaryT = TypeVar("SummaryT", bound=RunSummary)

_OF_A_ROW = {
    *("name", "backend", "state", "wave", "depends_on", "tags"),
    *("phase", "outcome", "is_finished", "needs_attention", "attempts", "changes", "timings", "timeline"),
    *("run_id", "url", "end_with", "waiting_run", "approval", "awaits_review", "commit", "dirty", "started_by"),
    "bypass",
}


def shared_run(run: RunRecord, host: str) -> RunRecord:
    fields = {name: getattr(run.row, name) for name in _OF_A_ROW}
    earlier = tuple(without_reason(each, host) for each in run.row.earlier)
    row = Row(**fields, reason=_pointer(run.row.reason, host), earlier=earlier)
    if run.attempt and run.attempt.confirmed and not row.is_finished:
        row.phase = Phase.APPLYING  # the last that is shared before its end
    row.settings = tuple(map(_without_values, run.row.settings))
    # Instance keys are a plan's values.
    moved = {without_keys(new): without_keys(old) for new, old in run.moved.items()}
    run = _but(run, moved=moved, forgotten=sorted(set(map(without_keys, run.forgotten))))
    return _but(run, row=row, is_from_elsewhere=True, tainted=[], attempt=run.attempt and _but(run.attempt, logged={}))


def shared_header(header: Header, host: str) -> Header:
    checks: list[CheckResult] = [_but(each, output=[], reason=_pointer(each.reason, host)) for each in header.checks]
    entries: list[Entry] = [_but(each, unresolved=()) for each in header.workspaces]
    return _but(header, reason=_pointer(header.reason, host), warnings=(), checks=checks, workspaces=entries)


def without_reason(summary: SummaryT, host: str) -> SummaryT:
    return _but(summary, reason=_pointer(summary.reason, host))


def _without_values(change: SettingChange) -> SettingChange:
    return _but(change, old=change.old and "(old)", new="(new)") if change.kind is SettingKind.VARIABLE else change


def _pointer(reason: str | None, host: str) -> str | None:
    return reason and f"see the log of the job that ran it, on {host}"


def _but(model: ModelT, **fields: Any) -> ModelT:
    return model.model_copy(update=fields)
