"""What a workspace has run, since when, and what the check after its wave said of that."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from planwave.model.sources import hash_of
from planwave.options import Gate
from planwave.record.documents import Apply, turn_of
from planwave.vocabulary import Operation, Outcome


@dataclass(frozen=True)
class Period:
    """A change of a workspace, or the first sight of its code, and the later turns that found nothing to change."""

    turns: tuple[Apply, ...]
    canary: Apply | None = None  # the change that it still runs, if a later wave was to follow that

    @property
    def first(self) -> Apply:
        return self.turns[0]

    @property
    def last(self) -> Apply:
        return self.turns[-1]

    @property
    def id(self) -> tuple[str, str, int]:
        return turn_of(self.first)

    @property
    def since(self) -> datetime:
        """A soak counts from here."""
        return self.first.at or datetime.now(UTC)

    @property
    def has_succeeded(self) -> bool:
        return self.last.has_succeeded

    @property
    def runs_its_code(self) -> bool:
        is_whole = not all(turn.is_partial for turn in self.turns)
        return self.has_succeeded and is_whole and self.first.operation is Operation.APPLY

    @property
    def checked_at(self) -> datetime | None:
        """When its soak and check had passed, unless the check has failed since."""
        return self._judged.checked_at

    @property
    def check_failed_at(self) -> datetime | None:
        """Unless it has passed since."""
        return self._judged.check_failed_at

    def has_passed(self, gate: Gate, *, on_one_machine: bool = False) -> bool:
        """What passed another check, or a shorter soak, has yet to pass these.

        One machine's record misses what others have applied, so there a pass holds only for the same variables.
        """
        judged = self._judged
        is_same = not on_one_machine or judged.sources == self.last.sources
        return judged.checked_at is not None and judged.checked_with == digest_of(gate) and is_same

    @property
    def outline(self) -> list[Apply]:
        """The turns that tell its start, its verdict and its end."""
        return [turn for turn in self.turns if any(turn is each for each in (self.first, self._judged, self.last))]

    @property
    def _judged(self) -> Apply:
        return next((turn for turn in reversed(self.turns) if turn.checked_at or turn.check_failed_at), self.last)


def periods(applies: Iterable[Apply]) -> list[Period]:
    """Oldest first."""
    found: list[Period] = []
    for turn in applies:
        before = found[-1] if found and found[-1].last.operation is turn.operation else None
        if turn.may_have_changed or turn.canary_wave:
            found.append(Period((turn,), turn if turn.canary_wave else None))
        elif turn.outcome is not Outcome.NO_CHANGES:
            continue
        elif before and before.has_succeeded and _have_one_code(before.last, turn):
            found[-1] = Period((*before.turns, turn), before.canary)
        else:
            found.append(Period((turn,), before.canary if before and not before.checked_at else None))
    return found


def _have_one_code(one: Apply, other: Apply) -> bool:
    return one.code == other.code and (one.code is not None or one.commit == other.commit)


def digest_of(gate: Gate) -> str:
    return hash_of([gate.check, gate.soak])[:6]
