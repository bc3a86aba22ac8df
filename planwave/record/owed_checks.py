"""The checks that rollouts still owe. They outlive the rollout's own records, so that `prune` forgives none."""

from collections.abc import Collection, Iterable, Set
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from pydantic import Field, JsonValue

from planwave.errors import RecordError
from planwave.model.sources import hash_of
from planwave.record.documents import Stored
from planwave.record.owners import is_alive
from planwave.record.record import Record
from planwave.vocabulary import Operation

_SCOPE = "scope.json"


class ChangeScope(Stored):
    keys: list[str]  # of all that the rollout selected


class Canary(Stored):
    """Written before the apply of a workspace that a gate follows."""

    rollout_id: str
    operation: Operation
    name: str
    key: str
    wave: int
    files: list[str] | None = Field(default_factory=list)  # see `file_key`; None if it may read any
    outputs: dict[str, JsonValue] | None = None  # those that are not sensitive
    began_at: datetime
    ended_at: datetime | None = None
    passed: bool = False


@dataclass(frozen=True)
class UncheckedChange:
    rollout_id: str
    scope: frozenset[str]
    canaries: list[Canary]  # with those of its earlier waves, which have passed

    def files_among(self, files: Set[str]) -> Set[str]:
        """Those that its canaries may read."""
        return {file for each in self.canaries for file in (files if each.files is None else each.files)} & files


def file_key(name_in_clone: str) -> str:
    return hash_of(name_in_clone)[:16]


class OwedChecks:
    def __init__(self, record: Record) -> None:
        self._record = record

    def unchecked(self, operation: Operation) -> list[UncheckedChange]:
        """Oldest first. Raises `RecordError` for a damaged record, which may be of a failed check."""
        changes = []
        for rollout_id in self._rollouts():
            canaries = [each for each in self._canaries_of(rollout_id) if each.operation is operation]
            if not all(canary.passed for canary in canaries):
                scope = self._record.read(f"checks/{rollout_id}/{_SCOPE}", ChangeScope)
                changes.append(UncheckedChange(rollout_id, frozenset(scope.keys if scope else ()), canaries))
        return changes

    def is_owed_by_another(self, rollout_id: str, keys: Collection[str], operation: Operation) -> bool:
        paths = (self.path_of(other, key) for other in self._rollouts() if other != rollout_id for key in keys)
        found = (self._record.read(path, Canary) for path in paths)
        return any(canary and canary.operation is operation and not canary.passed for canary in found)

    def write_scope(self, rollout_id: str, keys: Iterable[str]) -> None:
        self._record.write(f"checks/{rollout_id}/{_SCOPE}", ChangeScope(keys=list(keys)))

    def put(self, canary: Canary) -> None:
        self._record.write(self.path_of(canary.rollout_id, canary.key), canary)

    def mark_passed(self, canary: Canary) -> None:
        """Unless it has been applied again since it was read."""

        def mark(stored: Canary) -> None:
            stored.passed |= stored == canary

        gone = canary.model_copy(update={"passed": True})
        self._record.update(self.path_of(canary.rollout_id, canary.key), gone, mark)

    def remove(self, rollout_id: str, key: str) -> None:
        self._record.delete(self.path_of(rollout_id, key))

    def forgive(self, keys: Collection[str]) -> bool:
        """Also those that are damaged. Returns whether there were any."""
        paths = {self.path_of(rollout_id, key) for rollout_id in self._rollouts() for key in keys}
        found = paths.intersection(self._record.paths("checks/"))
        for path in found:
            self._record.delete(path)
        return bool(found)

    def forgive_by_name(self, name: str) -> bool:
        canaries = (canary for rollout_id in self._rollouts() for canary in self._canaries_of(rollout_id))
        return self.forgive({canary.key for canary in canaries if canary.name == name})

    def tidy_up(self, own_id: str) -> None:
        """Removes the records of rollouts that owe nothing and will add nothing."""
        for rollout_id in self._rollouts():
            with suppress(RecordError):
                is_over = rollout_id == own_id or not is_alive(self._record, rollout_id)
                if is_over and all(canary.passed for canary in self._canaries_of(rollout_id)):
                    for path in self._record.paths(f"checks/{rollout_id}/"):
                        self._record.delete(path)

    def path_of(self, rollout_id: str, key: str) -> str:
        return self._record.path_of(f"checks/{rollout_id}", key)

    def _rollouts(self) -> list[str]:
        return sorted({path.split("/")[1] for path in self._record.paths("checks/")})

    def _canaries_of(self, rollout_id: str) -> list[Canary]:
        paths = (path for path in self._record.paths(f"checks/{rollout_id}/") if not path.endswith(f"/{_SCOPE}"))
        return [canary for path in paths if (canary := self._record.read(path, Canary))]
