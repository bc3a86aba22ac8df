"""What of a rollout leaves its machine. All else may quote a plan, an engine, a policy or a check."""

from functools import cache
from typing import Any, TypeVar

from pydantic import BaseModel

from planwave.engine_output.withholding import without_keys
from planwave.model.report import CheckResult, Row, RunSummary
from planwave.model.setting_changes import SettingChange, SettingKind
from planwave.record.documents import Apply
from planwave.record.rollout_documents import Entry, Header, OpenAttempt, RunRecord
from planwave.vocabulary import Phase

ModelT = TypeVar("ModelT", bound=BaseModel)

_OF_A_DOCUMENT = {"format", "revision", "handovers"}
_OF_A_TURN = {"at", "attempts", "outcome", "commit", "dirty", "approval", "bypass", "changes"}
# Any other field is left at its default, and a `reason` only says where to look.
ALLOWED: dict[type[BaseModel], set[str]] = {
    Header: {
        *_OF_A_DOCUMENT,
        *("id", "operation", "status", "started_at", "finished_at", "written_at", "started_by", "fleet", "repository"),
        *("flags", "has_private_flags", "flow_run_id", "flow_run_url", "runs_may_exist", "checks", "workspaces"),
        "rollback",
    },
    Entry: {
        *("name", "backend", "identity", "key", "folder_key", "state", "folder", "wave", "depends_on", "tags"),
        *("only_if_changed", "waiting_run", "commit", "checkout"),
    },
    CheckResult: {"wave", "workspaces", "started_at", "finished_at", "passed"},
    RunRecord: {
        *_OF_A_DOCUMENT,
        *("row", "attempt", "partly_applied", "dropped", "is_outdated", "canary_wave", "forgotten", "moved"),
        "partly_applied_in",
    },
    OpenAttempt: {
        *("number", "label", "lease_number", "confirmer", "deadline", "fingerprint", "code", "confirmed", "notes"),
        "read",
    },
    Row: {
        *_OF_A_TURN,
        *("name", "backend", "state", "wave", "depends_on", "tags", "phase", "is_finished", "needs_attention"),
        *("timings", "timeline", "run_id", "url", "end_with", "waiting_run", "awaits_review", "started_by"),
        *("earlier", "settings"),
    },
    RunSummary: _OF_A_TURN,
    Apply: {
        *_OF_A_TURN,
        *("workspace", "rollout_id", "turn", "operation", "started_by", "sources", "code", "is_partial"),
        *("may_have_changed", "rollback_of", "canary_wave", "checked_at", "check_failed_at", "checked_with"),
        *("is_changed_by_hand", "lease_number", "modules"),
    },
}


def shared(model: ModelT, host: str) -> ModelT:
    kind = type(model)
    fields = _defaults_of(kind) | {
        name: _part(getattr(model, name), host) for name in kind.model_fields.keys() & ALLOWED[kind]
    }
    if getattr(model, "reason", None):
        fields["reason"] = f"see the log of the job that ran it, on {host}"
    return model.model_copy(update=fields)


def shared_run(run: RunRecord, host: str) -> RunRecord:
    run = shared(run, host)
    run.is_from_elsewhere = True
    # Instance keys are a plan's values.
    run.moved = {without_keys(new): without_keys(old) for new, old in run.moved.items()}
    run.forgotten = sorted(set(map(without_keys, run.forgotten)))
    if run.attempt and run.attempt.confirmed and not run.row.is_finished:
        run.row.phase = Phase.APPLYING  # the last that is shared before its end
    return run


@cache
def _defaults_of(kind: type[BaseModel]) -> dict[str, Any]:
    kept = {name: field for name, field in kind.model_fields.items() if name not in ALLOWED[kind]}
    return {name: field.get_default(call_default_factory=True) for name, field in kept.items()}


def _part(value: Any, host: str) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_part(each, host) for each in value)
    if isinstance(value, SettingChange) and value.kind is SettingKind.VARIABLE:
        return value.model_copy(update={"old": value.old and "(old)", "new": "(new)"})
    return shared(value, host) if type(value) in ALLOWED else value
