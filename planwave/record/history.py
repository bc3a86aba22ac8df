"""Questions that span rollouts: which one a command means, and what was applied where."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from planwave.errors import BadInput, RecordError
from planwave.fleet_file.home import Home
from planwave.model.report import Report, RunSummary, Status
from planwave.record.clones import Clone
from planwave.record.documents import Apply
from planwave.record.maintenance import find_workspace
from planwave.record.migration import reach_record
from planwave.record.record import Record
from planwave.record.rollout_documents import Applied
from planwave.record.rollout_files import RolloutFiles
from planwave.record.rollouts import Journal, each_journal, find_journal, is_meant, is_rollout_id, journals
from planwave.record.store import Forbidden, Unavailable
from planwave.vocabulary import Operation


class HistoryEntry(RunSummary):
    rollout_id: str
    operation: Operation
    started_by: str | None
    rollback_of: str | None = None


def find_meant(
    home: Home, rollout_id: str | None, command: str, candidates: Callable[[Sequence[Report]], list[Report]]
) -> Journal:
    """Without an id, the one candidate, or the latest rollout if there is none."""
    named = find_journal(home, rollout_id)
    if rollout_id is not None:
        if command == "resume":
            named.refuse_if_foreign()
        return named
    try:
        named.header()
    except RecordError:
        return named  # it may be the one that is meant, and the command will say what is wrong with it
    found = candidates([report for report in each_journal(journals(home), _outline) if report])
    if len(found) > 1:
        lines = [
            f"  planwave {command} {each.rollout_id}  # {each.operation} of {len(each.workspaces)}, {each.status}"
            for each in found
        ]
        raise BadInput("\n".join([f"{len(found)} rollouts could be meant. Name one:", *lines]))
    return Journal(home, found[0].rollout_id) if found else named


def _outline(journal: Journal) -> Report | None:
    """Spares reading the records of a rollout that succeeded, and counts the workspaces that `--changed` left out."""
    try:
        header = journal.header()
        if header.status is not Status.SUCCEEDED:
            return journal.report()
    except (Unavailable, Forbidden):
        raise
    except RecordError:
        return None
    rows = [entry.blank_row() for entry in header.workspaces]
    return Report(
        rollout_id=header.id, operation=header.operation, status=header.status, fleet=str(header.fleet), workspaces=rows
    )


def history_of(home: Home, workspace: str) -> tuple[str, list[HistoryEntry]]:
    """The workspace's name, and its applies and destroys, newest first. Those that were skipped are left out."""
    record = reach_record(home)
    known = (name for name in (workspace, workspace.removeprefix("./").rstrip("/")) if record.named(name).folders)
    if (name := next(known, None)) is None:
        find_journal(home, None)
        name = find_workspace(journals(home), workspace)[1].name
    clone = Clone.around(home)
    entries = [
        HistoryEntry.model_validate(dict(apply) | {"reason": apply.reason and clone.show(_reason_of(record, apply))})
        for apply in reversed(record.applies(name, clone if record.is_shared else None))
    ]
    return name, sorted(entries, key=lambda entry: entry.at or datetime.min, reverse=True)


def _reason_of(record: Record, apply: Apply) -> str:
    """A shared record only says where to look, which may be here."""
    if record.is_shared:
        with suppress(RecordError):
            if run := RolloutFiles(record, apply.rollout_id).own_record(apply.workspace):
                turns = [*(each.reason for each in run.row.earlier), run.row.reason]
                return next(filter(None, turns[apply.turn : apply.turn + 1]), apply.reason or "")
    return apply.reason or ""


def applied_in(home: Home, rollout_id: str) -> list[str]:
    """The workspaces that the rollout changed, wholly or in part, or may have."""
    record = reach_record(home)
    if is_rollout_id(rollout_id):
        pruned = list(filter(record.exists, [f"applied/{rollout_id}.json"]))
    else:
        pruned = [path for path in record.paths("applied/") if is_meant(Path(path).stem, rollout_id)]
        kept = {journal.id for journal in journals(home, every=True) if is_meant(journal.id, rollout_id)}
        if pruned and len(kept | {Path(path).stem for path in pruned}) > 1:
            raise BadInput(f"More than one rollout in {record.place} matches {rollout_id!r}. Give the whole id.")
    if pruned and (left := record.read(pruned[0], Applied)):
        if not Clone.around(home).may_be(left.repository):
            raise BadInput(f"--applied-in: rollout {rollout_id} is of the repository {left.repository}.")
        return left.workspaces
    journal = find_journal(home, rollout_id)
    journal.refuse_if_foreign()
    if not (names := journal.names_applied()):
        raise BadInput(f"--applied-in: rollout {journal.id} applied nothing. `planwave status --all` lists the others.")
    return names
