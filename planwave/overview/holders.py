"""Who holds each workspace now."""

from collections.abc import Sequence
from dataclasses import dataclass

from planwave.errors import RecordError
from planwave.record.leases import Holder, LeaseRecord
from planwave.record.record import Record
from planwave.record.rollout_documents import Entry


@dataclass(frozen=True)
class LeaseState:
    holder: Holder | None = None  # alive
    unsettled: Holder | None = None  # may have left a run behind


def lease_states(record: Record, entries: Sequence[Entry]) -> dict[str, LeaseState | RecordError]:
    def state_of(lease: LeaseRecord | RecordError | None) -> LeaseState | RecordError:
        if not isinstance(lease, LeaseRecord):
            return lease or LeaseState()
        holder = lease.holder if lease.holder and record.is_alive(lease.holder.id) else None
        return LeaseState(holder, next(iter(lease.rollouts - {holder}), None))

    paths = {entry.name: record.path_of("leases", entry.key) for entry in entries}
    leases = record.read_many(paths.values(), LeaseRecord)
    return {name: state_of(leases[path]) for name, path in paths.items()}
