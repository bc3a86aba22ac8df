"""A flow run's log: it opens with what the rollout will do, each entry names its workspace, and the last sums up."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from uuid import UUID

from flows.runtime.heartbeat import show_drift_in_state
from flows.server.internals import filter_run_logs, is_final_state_message
from planwave.model.report import Report, Status
from planwave.prepare import PreparedRollout
from planwave.record.rollouts import Journal
from planwave.report.facts.ending import drifted_names
from planwave.report.facts.summary import shown_state, summarize
from planwave.rollout.hooks import Hooks
from planwave.rollout.order.check_command import unused_check
from planwave.vocabulary import LogLine
from planwave.wording.text import clip, count, one_line, some
from tasks.logs import prefect_log

_MOST_CAUSES, _MOST_NAMES, _REASON_CHARACTERS = 20, 5, 500

_workspace: ContextVar[str | None] = ContextVar("workspace", default=None)
_summarized: set[str] = set()  # flow runs, until Prefect has announced their end


@contextmanager
def entries_about(workspace: str) -> Iterator[None]:
    """Around a task: names the workspace in Prefect's own entries too, and drops the one that repeats the state."""
    filter_run_logs(_edit_flow_entry, _edit_task_entry)
    token = _workspace.set(workspace)
    try:
        yield
    finally:
        _workspace.reset(token)


def introduce(prepared: PreparedRollout, journal: Journal, url: str | None, hooks: Hooks) -> None:
    options, size = prepared.spec.options, len(prepared.spec.entries)
    verb = "Resuming" if journal.exists else "Starting"
    work = f"{options.operation} {size} workspace{'s' * (size != 1)}"
    if (step := prepared.spec.config.step) and step.to_check:
        work = f"check wave {step.wave}"
    hooks.log([LogLine(f"{verb} rollout {journal.id}: {work}")])
    for backend in prepared.backends.values() if size else ():
        hooks.say(backend.describe())
    if url:
        hooks.say(f"In Prefect: {url}")
    if options.no_wait:
        hooks.say("--no-wait follows no run, so --concurrency does not bound how many are queued.", logging.WARNING)
    if unresolved := len(prepared.unresolved):
        hooks.say(f"{unresolved} reference(s) or unreadable file(s) may hide a dependency; `planwave list` shows them.")
    unused = unused_check(prepared.spec.config.gate, options) if options.operation.applies else []
    for warning in (*prepared.spec.warnings, *prepared.warnings, *unused):
        hooks.say(f"Warning: {warning}", logging.WARNING)


async def log_summary(flow_run_id: UUID, report: Report) -> None:
    filter_run_logs(_edit_flow_entry, _edit_task_entry)
    level = {Status.SUCCEEDED: logging.INFO, Status.CANCELLED: logging.WARNING}.get(report.status, logging.ERROR)
    level = max(level, logging.WARNING) if drifted_names(report) else level
    async with prefect_log() as log:
        log([LogLine(text, level) for text in _summary_lines(report)])
    _summarized.add(str(flow_run_id))


def _summary_lines(report: Report) -> Iterator[str]:
    summary = summarize(report)
    yield summary.verdict
    yield from filter(None, (report.reason, summary.explanation, summary.headline))
    for cause in summary.causes[:_MOST_CAUSES]:
        reason = clip(one_line(cause.reason), _REASON_CHARACTERS)
        yield f"{shown_state(cause.rows[0], report.operation).capitalize()}: {some(cause.names, _MOST_NAMES)}: {reason}"
        if cause.skipped:
            yield f"  Skipped because of that: {some([row.name for row in cause.skipped], _MOST_NAMES)}"
    if (more := len(summary.causes) - _MOST_CAUSES) > 0:
        yield f"And {count(more, 'more cause')}: see the artifact planwave-overview."


def _edit_task_entry(record: logging.LogRecord) -> bool:
    if (workspace := _workspace.get()) is None:
        return True
    if is_final_state_message(record):
        return False
    if not (message := record.getMessage()).startswith(f"{workspace}:"):
        record.msg, record.args = f"{workspace}: {message}", ()
    return True


def _edit_flow_entry(record: logging.LogRecord) -> bool:
    if show_drift_in_state.__name__ in str(record.msg):
        return False  # Prefect announces each hook, and the summary is to stay last
    flow_run_id = getattr(record, "flow_run_id", "")
    if flow_run_id in _summarized and is_final_state_message(record):
        _summarized.discard(flow_run_id)
        return False
    return True
