"""The lines that open a rollout's log: what it will do, with what, and the warnings."""

import logging

from flows.runtime.prepare import PreparedRollout
from planwave.journal.rollouts import Journal
from planwave.model import LogLine
from planwave.rollout.check_command import unused_check
from planwave.rollout.context import Hooks


def introduce(prepared: PreparedRollout, journal: Journal, url: str | None, hooks: Hooks) -> None:
    options, count = prepared.spec.options, len(prepared.spec.entries)
    verb = "Resuming" if journal.exists else "Starting"
    hooks.log([LogLine(f"{verb} rollout {journal.id}: {options.operation} {count} workspace{'s' * (count != 1)}")])
    for backend in prepared.backends.values():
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
