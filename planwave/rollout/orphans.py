"""Looks for an engine that has outlived its rollout."""

import asyncio
from contextlib import suppress
from pathlib import Path

from planwave.backend import ApplyStatus, StopLevel
from planwave.errors import RecordError
from planwave.journal.claims import Claims
from planwave.journal.records import Entry
from planwave.journal.rollouts import Journal
from planwave.local.backend import LocalBackend
from planwave.rollout.run_handles import run_left_by


def still_applying(home: Path, entry: Entry) -> str | None:
    """The id of a rollout whose local apply of that workspace is running now."""
    claims = Claims(home).read_all()[0] if entry.folder else []
    for rollout_id in {who.rollout_id for claim in claims for who in claim.claimants if who.workspace == entry.name}:
        journal = Journal(home, rollout_id)
        with suppress(RecordError):
            run = run_left_by(journal, journal.header(), entry)
            if run and asyncio.run(LocalBackend(home).stop(run, StopLevel.LOOK)) is ApplyStatus.APPLYING:
                return rollout_id
    return None
