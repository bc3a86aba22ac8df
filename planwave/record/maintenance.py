"""What a person does to the journal: release a blocked workspace, prune old rollouts."""

import time
from contextlib import suppress
from pathlib import Path

from planwave.errors import BadInput, RecordError
from planwave.record.documents import DamagedRecord
from planwave.record.leases import Lease, lease_holders
from planwave.record.migration import COPY, open_record, reach_record
from planwave.record.owed_checks import OwedChecks
from planwave.record.owed_settings import forgive_settings
from planwave.record.rollout_documents import Applied, Entry
from planwave.record.rollouts import Journal, for_each, is_rollout_id, journals, own_journals, remove_folder
from planwave.record.shared.fleet_index import index_of
from planwave.wording.suggestions import did_you_mean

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
    """Forgets all that blocks the workspace in the record. Returns whether there was anything."""
    record = open_record(home, to_write=True)
    found = [record.set_aside_damaged(entry.name, entry.key)]
    lease = Lease(record, entry, "")
    found += [lease.release(), OwedChecks(record).forgive(lease.keys)]
    left = [journal for journal in journals(home) if not journal.is_alive]
    found += [journal.set_aside_if_damaged(entry.name) for journal in left]
    found += [forgive_settings(journal.files(entry.name).folder) for journal in left]
    return any(found)


def release_by_name(home: Path, name: str) -> bool:
    """For a workspace whose rollouts have been pruned, so that only checks can be owed."""
    return OwedChecks(open_record(home)).forgive_by_name(name)


def prune(home: Path, older_than: float) -> list[str]:
    """Removes old rollouts, but none that is alive or may have left a run or a setting. Returns their ids."""
    record = reach_record(home, to_write=open_record(home).is_shared)
    holders, damaged = lease_holders(record)
    if damaged:  # it may name any rollout
        raise damaged[0]
    index = index_of(record, None)
    ids = {*index, *(journal.id for journal in own_journals(home)), *(each.name for each in home.glob("rollouts/*/"))}

    def remove_if_old(journal: Journal) -> bool:
        if _age_of(journal) >= older_than:
            with suppress(BadInput), journal.owned():
                _note_what_it_applied(journal)
                journal.remove()
                if journal.id in index:
                    record.delete(index[journal.id])
                return True
        return False

    found = [Journal(home, each) for each in sorted(filter(is_rollout_id, ids - {holder.id for holder in holders}))]
    removed = [journal.id for journal, is_gone in zip(found, for_each(found, remove_if_old), strict=True) if is_gone]
    # What a killed process was reading outputs in: only its age says that nobody uses it. And the migration's copy.
    for folder in (*home.glob("scratch/*/"), *home.glob(f"{COPY}/")):
        if time.time() - folder.stat().st_mtime >= max(older_than, _LONGEST_READ):
            remove_folder(folder)
    return removed


def _note_what_it_applied(journal: Journal) -> None:
    with suppress(DamagedRecord):
        if journal.exists and (names := journal.names_applied()):
            applied = Applied(repository=journal.header().repository, workspaces=names)
            journal.store.write(f"applied/{journal.id}.json", applied)


def _age_of(journal: Journal) -> float:
    with suppress(DamagedRecord):
        if journal.exists:
            header = journal.header()
            return time.time() - (header.written_at or header.started_at).timestamp()
    if journal.folder.exists():
        return time.time() - journal.folder.stat().st_mtime
    age = journal.store.age_of(journal.header_path)
    return float("inf") if age is None else age
