"""What a person does to the journal: release a blocked workspace, prune old rollouts."""

import glob
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import compress
from pathlib import Path

from planwave.errors import BadInput, RecordError
from planwave.fleet_file.home import Home
from planwave.record.documents import DamagedRecord
from planwave.record.leases import Lease, lease_holders, rollouts_holding
from planwave.record.migration import COPY, open_record, reach_record
from planwave.record.owed_settings import forgive_settings
from planwave.record.rollout_documents import Applied, Entry
from planwave.record.rollouts import Journal, each_journal, is_rollout_id, journals, own_journals, remove_folder
from planwave.record.shared.fleet_index import index_of
from planwave.system.files import file_name_for
from planwave.system.locks import is_held
from planwave.wording.suggestions import did_you_mean

_LATEST = 50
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


def entry_to_release(home: Home, name: str) -> Entry:
    """As the fleet's latest rollouts have it, or else an older one that its leases or its last applies name."""
    record = reach_record(home)
    latest = journals(home)[:_LATEST]
    try:
        return find_workspace(latest, name)[1]
    except BadInput:
        name = name.removeprefix("./").rstrip("/")
        keys = record.named(name).folders
        ids = {holder.id for key in keys for holder in rollouts_holding(record, key)}
        ids |= {apply.rollout_id for key in keys for apply in record.hints(key).applies[-1:]}
        older = [journal for each in sorted(ids, reverse=True) if _is_of_this_fleet(journal := Journal(home, each))]
        return find_workspace([*older, *latest], name)[1]


def _is_of_this_fleet(journal: Journal) -> bool:
    """Other fleets that share the record may have a workspace of the same name."""
    if not (journal.is_shared and (home := journal.home).fleet):
        return True
    with suppress(RecordError):  # it has been pruned
        clone, header = journal.clone, journal.header()
        return clone.may_be(header.repository) and clone.folder_of(header.fleet) == clone.folder_of(home.fleet)
    return False


def own_folders(home: Home, name: str) -> list[Path]:
    """The workspace's in each rollout that has run here."""
    return sorted(home.folder.glob(f"rollouts/*/workspaces/{glob.escape(file_name_for(name))}"), reverse=True)


def release(home: Home, entry: Entry, say: Callable[[str], None] = lambda text: None) -> bool:
    """Forgets all that blocks the workspace in the record. Returns whether there was anything."""
    record = open_record(home, to_write=True)
    found = [record.set_aside_damaged(entry.name, entry.key)]
    lease = Lease(record, entry)
    holders = {holder.id for holder in lease.rollouts()}
    found += [lease.release(say)]
    ids = holders | {journal.id for journal in journals(home)[:_LATEST]}
    left = (Journal(home, each) for each in ids)
    found += record.each(lambda each: not each.is_alive and each.set_aside_if_damaged(entry.name), left)
    folders = own_folders(home, entry.name)
    found += [forgive_settings(each) for each in folders if not is_held(record.lock_of(each.parents[1].name))]
    return any(found)


def prune(home: Home, older_than: float) -> list[str]:
    """Removes old rollouts, but none that is alive or may have left a run or a setting. Returns their ids."""
    record = reach_record(home, to_write=open_record(home).is_shared)
    holders, damaged = lease_holders(record)
    if damaged:  # it may name any rollout
        raise damaged[0]
    index = index_of(record, None)
    ids = {
        *index,
        *(journal.id for journal in own_journals(home)),
        *(each.name for each in home.folder.glob("rollouts/*/")),
    }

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
    removed = [journal.id for journal in compress(found, each_journal(found, remove_if_old))]
    # What a killed process was reading outputs in: only its age says that nobody uses it. And the migration's copy.
    for folder in (*home.folder.glob("scratch/*/"), *home.folder.glob(f"{COPY}/")):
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
