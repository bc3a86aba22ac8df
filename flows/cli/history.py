"""`history`: what was applied to one workspace."""

from datetime import UTC
from pathlib import Path

from flows.cli.output import print_json
from planwave.fleet_file.home import home_of
from planwave.record.history import HistoryEntry, history_of
from planwave.report.console import STYLES, make_console
from planwave.report.facts.summary import brief_counts, in_words, shown_outcome
from planwave.report.terminal import Line, print_lines, print_table

_HEADERS = ("WHEN (UTC)", "ROLLOUT", "OPERATION", "COMMIT", "STARTED BY", "APPROVAL", "OUTCOME", "CHANGES")


def show_history(workspace: str, fleet: Path, *, as_json: bool) -> None:
    name, entries = history_of(home_of(fleet), workspace)
    if as_json:
        print_json({"format": 1, "workspace": name, "history": [entry.model_dump(mode="json") for entry in entries]})
    elif entries:
        print_table(_HEADERS, [_line(entry) for entry in entries], make_console())
        bypasses = dict.fromkeys(f"{each.rollout_id} used --bypass: {each.bypass}" for each in entries if each.bypass)
        print_lines([[text] for text in bypasses], make_console())
    else:
        print_lines([[f"No recorded rollout has applied or destroyed {name}."]], make_console())


def _line(entry: HistoryEntry) -> Line:
    return [
        f"{entry.at.astimezone(UTC):%Y-%m-%d %H:%M:%S}" if entry.at else "",
        entry.rollout_id,
        "rollback" if entry.rollback_of else entry.operation,
        (entry.commit or "")[:12] + (" (dirty)" if entry.dirty else ""),
        entry.started_by or "",
        entry.approval or "",
        (in_words(shown_outcome(entry.outcome or "unfinished", entry.operation)), STYLES.get(entry.outcome or "", "")),
        brief_counts(entry.changes),
    ]
