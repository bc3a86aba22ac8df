"""What the last drift run of each state found. One document, so that a run of any size costs one write."""

from collections.abc import Mapping
from datetime import datetime

from pydantic import Field

from planwave.record.documents import Stored
from planwave.record.record import Record
from planwave.vocabulary import Frozen

_PATH = "drift.json"


class Drift(Frozen):
    has_drifted: bool
    resources: int  # that have changed outside the configuration; none if only outputs have
    checked_at: datetime
    rollout_id: str


class DriftList(Stored):
    found: dict[str, Drift] = Field(default_factory=dict)  # by key


def read_drift(record: Record) -> dict[str, Drift]:
    return (record.read(_PATH, DriftList) or DriftList()).found


def note_drift(record: Record, found: Mapping[str, Drift]) -> None:
    def note(stored: DriftList) -> None:
        for key, drift in found.items():
            both = (drift, stored.found.get(record.with_host(key), drift))
            stored.found[record.with_host(key)] = max(both, key=lambda each: each.checked_at)

    record.set_aside_if_damaged(_PATH, DriftList)
    record.update(_PATH, DriftList(), note)
