"""How a rollout tells people what happens, and asks them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from planwave.fleet_diff.review import NO_DIFF, FleetDiff
from planwave.model.report import Report, Row
from planwave.vocabulary import LogLine, Operation


class Observer:
    """Hears everything and, unless a subclass says otherwise, does nothing. Methods must be quick."""

    def started(self, report: Report) -> None:
        """The report and its rows are live: the rollout goes on changing them."""

    def changed(self, row: Row) -> None:
        """A workspace's phase, outcome, `waiting_for` or `needs_attention` changed."""

    def logged(self, row: Row, lines: Sequence[LogLine]) -> None: ...

    def said(self, line: LogLine) -> None:
        """A remark about the rollout as a whole."""


@dataclass(frozen=True)
class Question:
    operation: Operation
    rows: tuple[Row, ...]  # plans that wait, and then any previews, with their shapes
    diff: Callable[[str], str]  # a workspace's name to the readable diff of its plan
    key: str  # differs whenever the plans do, so that an old answer cannot be taken for a new one
    timeout: float  # seconds until the last of these plans expires; `ask` is cancelled by then
    fleet_diff: FleetDiff = NO_DIFF  # of these plans, with outliers judged against the whole fleet
    no_diffs: bool = False  # values must not be published
    refused: tuple[str, ...] = ()  # the workspaces that a person has left out earlier in this rollout
    not_covered: Mapping[str, Sequence[str]] = field(default_factory=dict)  # how each differs from what was approved
    previews: tuple[str, ...] = ()  # readers of the plans; an approved one is applied unasked if its plan lies within


@dataclass(frozen=True)
class Answer:
    """Plans that are not approved are held."""

    approved: frozenset[str] = frozenset()  # names of workspaces
    standing: frozenset[str] = frozenset()  # shapes whose approved values hold for the rest of the rollout


class Approver(Protocol):
    async def ask(self, question: Question) -> Answer:
        """One question at a time. Cancelled when the rollout stops or the plans expire."""
