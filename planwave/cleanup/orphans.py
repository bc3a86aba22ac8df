"""Looks for an engine that has outlived its rollout."""

import asyncio
from contextlib import suppress

from planwave.errors import BadInput, RecordError
from planwave.fleet_file.home import Home
from planwave.local.backend import LocalBackend
from planwave.model.backend import ApplyStatus, StopLevel
from planwave.record.leases import Lease
from planwave.record.migration import open_record
from planwave.record.rollout_documents import Entry
from planwave.record.rollouts import Journal
from planwave.rollout.run_handles import run_left_by


def refuse_while_applying(home: Home, entry: Entry) -> None:
    holders = Lease(open_record(home), entry).rollouts() if entry.folder else ()
    for rollout_id in {holder.id for holder in holders if holder.workspace == entry.name}:
        journal = Journal(home, rollout_id)
        with suppress(RecordError):
            run = run_left_by(journal, journal.header(), entry)
            if run and asyncio.run(LocalBackend(home.folder).stop(run, StopLevel.LOOK)) is ApplyStatus.APPLYING:
                raise BadInput(
                    f"The apply that rollout {rollout_id} started in {entry.name} is still running. Follow it with "
                    f"`planwave resume {rollout_id}`, or stop it with `planwave cancel {rollout_id}`."
                )
