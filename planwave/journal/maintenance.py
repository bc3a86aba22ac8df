"""What a person does to the journal: release a blocked workspace, prune old rollouts."""

import shutil
import time
from contextlib import suppress
from pathlib import Path

from planwave.errors import BadInput, RecordError
from planwave.journal.claims import Claims
from planwave.journal.owed_checks import OwedChecks
from planwave.journal.owed_settings import forgive_settings
from planwave.journal.records import Entry
from planwave.journal.rollouts import Journal, is_rollout_id, journals
from planwave.suggestions import did_you_mean

_LONGEST_READ = 24 * 3600.0


def find_workspace(among: list[Journal], name: str) -> tuple[Journal, Entry]:
    """In the first rollout that has it."""
    known: set[str] = set()
    for journal in among:
        with suppress(RecordError):
            entries = {entry.name: entry for entry in journal.header().workspaces}
            if entry := entries.get(name) or entries.get(name.removeprefix("./").rstrip("/")):
                return journal, entry
            known |= entries.keys()
    hint = did_you_mean(name, known, " Did you mean {!r}?")
    where = f"Rollout {among[0].id} has no" if len(among) == 1 else "No recorded rollout has a"
    raise BadInput(f"{where} workspace named {name!r}.{hint or ' Run this from the fleet folder, or pass --fleet.'}")


def release(home: Path, entry: Entry) -> bool:
    """Forgets all that blocks the workspace in the journal. Returns whether there was anything."""
    claims = Claims(home)
    identities = {entry.identity, *claims.identities_of(entry.name, entry.folder)}
    found = [claims.release(identity) for identity in identities]
    found += [OwedChecks(home).release(identity) for identity in identities]
    left = [journal.files(entry.name) for journal in journals(home) if not journal.is_alive]
    found += [files.set_aside_if_damaged() for files in left]
    found += [forgive_settings(files.folder) for files in left]
    return any(found)


def prune(home: Path, older_than: float) -> list[str]:
    """Removes old rollouts, but none that is alive or may have left a run or a setting. Returns their ids."""
    claims, damaged = Claims(home).read_all()
    if damaged:  # it may name any rollout
        raise damaged[0]
    needed = {claimant.rollout_id for claim in claims for claimant in claim.claimants}
    removed = []
    for folder in sorted(home.glob("rollouts/*/")):
        if is_rollout_id(folder.name) and folder.name not in needed and _age(folder) >= older_than:
            with suppress(BadInput), Journal(home, folder.name).owned():
                _remove(folder)
                removed.append(folder.name)
    # What a killed process was reading outputs in. No lock says who still uses one, so only its age can.
    for folder in home.glob("scratch/*/"):
        if _age(folder) >= max(older_than, _LONGEST_READ):
            _remove(folder)
    return removed


def _age(folder: Path) -> float:
    header = folder / "rollout.json"
    return time.time() - (header if header.exists() else folder).stat().st_mtime


def _remove(folder: Path) -> None:
    try:
        # The header first: half a rollout could be resumed, and would run again what it has forgotten.
        (folder / "rollout.json").unlink(missing_ok=True)
        shutil.rmtree(folder)
    except OSError as error:
        raise RecordError(f"Cannot remove {folder}: {error.strerror}.") from None
