"""What a person does to the journal: release a blocked workspace, prune old rollouts."""

import shutil
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from difflib import get_close_matches
from pathlib import Path

from planwave.errors import BadInput, RecordError
from planwave.journal.claims import Claims
from planwave.journal.records import Entry
from planwave.journal.rollouts import Journal, journals


def find_workspace(among: list[Journal], name: str) -> tuple[Journal, Entry]:
    """In the first rollout that has it."""
    known: set[str] = set()
    for journal in among:
        with suppress(RecordError):
            entries = {entry.name: entry for entry in journal.header().workspaces}
            if entry := entries.get(name) or entries.get(name.removeprefix("./").rstrip("/")):
                return journal, entry
            known |= entries.keys()
    hint = "".join(f" Did you mean {nearest!r}?" for nearest in get_close_matches(name, known, n=1))
    where = f"Rollout {among[0].id} has no" if len(among) == 1 else "No recorded rollout has a"
    raise BadInput(f"{where} workspace named {name!r}.{hint or ' Run this from the fleet folder, or pass --fleet.'}")


def prune(home: Path, older_than: float) -> list[str]:
    """Removes old rollouts, but none that is alive or may have left a run behind. Returns their ids."""
    needed = {claimant.rollout_id for claimant in Claims(home).claimants()}
    cutoff, removed = datetime.now(UTC) - timedelta(seconds=older_than), []
    for journal in journals(home):
        last_written = datetime.fromtimestamp((journal.folder / "rollout.json").stat().st_mtime, UTC)
        if journal.id not in needed and last_written <= cutoff:
            with suppress(BadInput), journal.owned():
                shutil.rmtree(journal.folder)
                removed.append(journal.id)
    return removed
