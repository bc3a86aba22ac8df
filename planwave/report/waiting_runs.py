"""Where adopted runs came from, for summaries and prompts."""

from collections.abc import Iterable

from planwave.report.model import Row

ADOPTED_RUNS = "Adopted runs (one that is not approved is left waiting)"


def run_origins(rows: Iterable[Row]) -> dict[str, list[str]]:
    """Each author, commit and message, with the workspaces whose runs have them, the rarest first."""
    names: dict[str, list[str]] = {}
    for row in rows:
        if run := row.waiting_run:
            commit = f" at commit {run.commit[:12]}" if run.commit else ""
            names.setdefault(f"by {run.author}{commit}: {run.message or '(no message)'}", []).append(row.name)
    return dict(sorted(names.items(), key=lambda item: len(item[1])))
