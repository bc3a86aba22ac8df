"""Questions that span rollouts: which one a command means, and what was applied where."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from planwave.errors import BadInput, RecordError
from planwave.model.report import Report, RunSummary, Status
from planwave.record.clones import Clone
from planwave.record.maintenance import find_workspace
from planwave.record.migration import open_record
from planwave.record.rollout_documents import MAY_HAVE_CHANGED
from planwave.record.rollouts import Journal, find_journal, journals
from planwave.vocabulary import Operation


class HistoryEntry(RunSummary):
    rollout_id: str
    operation: Operation
    started_by: str | None


def find_meant(
    home: Path, rollout_id: str | None, command: str, candidates: Callable[[Sequence[Report]], list[Report]]
) -> Journal:
    """Without an id, the one candidate, or the latest rollout if there is none."""
    named = find_journal(home, rollout_id)
    if rollout_id is not None:
        return named
    try:
        named.header()
    except RecordError:
        return named  # it may be the one that is meant, and the command will say what is wrong with it
    reports = []
    for journal in journals(home):
        with suppress(RecordError):
            reports.append(_outline(journal))
    found = candidates(reports)
    if len(found) > 1:
        lines = [
            f"  planwave {command} {each.rollout_id}  # {each.operation} of {len(each.workspaces)}, {each.status}"
            for each in found
        ]
        raise BadInput("\n".join([f"{len(found)} rollouts could be meant. Name one:", *lines]))
    return Journal(home, found[0].rollout_id) if found else named


def _outline(journal: Journal) -> Report:
    """Spares reading the records of a rollout that succeeded, and counts the workspaces that `--changed` left out."""
    header = journal.header()
    if header.status is not Status.SUCCEEDED:
        return journal.report()
    rows = [entry.blank_row() for entry in header.workspaces]
    return Report(
        rollout_id=header.id, operation=header.operation, status=header.status, fleet=str(header.fleet), workspaces=rows
    )


def history_of(home: Path, workspace: str) -> tuple[str, list[HistoryEntry]]:
    """The workspace's name, and its applies and destroys, newest first. Those that were skipped are left out."""
    record = open_record(home)
    known = (name for name in (workspace, workspace.removeprefix("./").rstrip("/")) if record.named(name).folders)
    if (name := next(known, None)) is None:
        find_journal(home, None)
        name = find_workspace(journals(home), workspace)[1].name
    show = Clone.around(home).show
    entries = [
        HistoryEntry.model_validate(dict(apply) | {"reason": apply.reason and show(apply.reason)})
        for apply in reversed(record.applies(name))
    ]
    return name, sorted(entries, key=lambda entry: entry.at or datetime.min, reverse=True)


def applied_in(home: Path, rollout_id: str) -> list[str]:
    """The workspaces that the rollout changed, wholly or in part, or may have."""
    journal = find_journal(home, rollout_id)
    header = journal.header()
    records = (journal.record(entry) for entry in header.workspaces)
    names = [
        each.row.name
        for each in records
        if each.may_have_changed or any(run.outcome in MAY_HAVE_CHANGED for run in each.row.earlier)
    ]
    if not (names and header.operation.applies):
        raise BadInput(f"--applied-in: rollout {journal.id} applied nothing. `planwave status --all` lists the others.")
    return names
