"""What `promote` asks of one of its rollouts, which is otherwise an `apply --at`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from planwave.options import Gate
from planwave.record.periods import Period


@dataclass(frozen=True)
class PromotionStep:
    """It applies some workspaces or runs one wave's check, and never waits for a soak."""

    wave: int
    gate: Gate  # after that wave
    fleet: frozenset[str]  # today's workspaces; the commit's others have been removed since
    to_apply: frozenset[str] = frozenset()
    frozen: frozenset[str] = frozenset()  # what depends on these stays behind with them
    to_check: Mapping[str, tuple[str, Period]] = field(default_factory=dict)  # each with its key, and what it runs
    to_undo: tuple[str, ...] = ()  # the rollouts whose changes that check judges, newest first


class TooEarly(Exception):
    """A soak is not over."""
