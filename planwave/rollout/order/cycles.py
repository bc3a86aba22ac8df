"""Workspaces that read each other's state: they take turns, and a reader that has fallen behind is planned again."""

from collections import Counter
from collections.abc import Mapping, Set
from datetime import datetime
from itertools import pairwise

from planwave.checks.rules.output_changes import may_have_changed
from planwave.model.graph import reachable, reverse_edges
from planwave.model.report import Row
from planwave.rollout.changed import sources_of
from planwave.rollout.order.scheduler import Scheduler
from planwave.rollout.recorder import WorkspaceRecorder
from planwave.rollout.spec import RolloutSpec
from planwave.vocabulary import Operation, Outcome, Phase
from planwave.workspace import Workspace

MOST_TURNS = 5


class Cycles:
    def __init__(self, spec: RolloutSpec, recorders: Mapping[str, WorkspaceRecorder]) -> None:
        self.scheduler: Scheduler  # from `arrange`
        self._spec = spec
        self._operation = spec.options.operation
        self._recorders = recorders
        # By workspace, its readers, each with the outputs that it reads; None if it may read any.
        self._readers: dict[str, dict[str, Set[str] | None]] = {name: {} for name in recorders}
        self._behind: dict[str, str] = {}  # each with the workspace that has changed since its plan began
        self._extra_turns = Counter[str]()
        self._members: dict[str, list[str]] = {}  # for each workspace of a cycle, all of them in their order
        self._gave_way: dict[str, list[str]] = {}  # each with those that it has yet to be put behind
        for name in recorders:
            self.note_reads(spec.workspaces[name])

    def note_reads(self, reader: Workspace) -> None:
        """Also for the states that only its plan has shown."""
        if self._operation in (Operation.PLAN, Operation.APPLY):
            for source, outputs in sources_of(reader).items():
                if source in self._readers:
                    known = self._readers[source].get(reader.name, frozenset())
                    self._readers[source][reader.name] = None if known is None or outputs is None else known | outputs

    def left_behind(self) -> set[str]:
        """The readers that an earlier process did not get to plan again."""
        return {
            reader
            for source, readers in self._readers.items()
            if (applied := _last_in(Phase.APPLYING, self._recorders[source].row))
            for reader in readers
            if source not in self._spec.after[reader]
            and (planned := _last_in(Phase.PREPARING, self._recorders[reader].row))
            and planned[0] < applied[1]
        }

    def arrange(self, scheduler: Scheduler) -> None:
        """A cycle's workspaces go one after the other, and what waits for one of them waits for all."""
        self.scheduler = scheduler
        followers = reverse_edges(self._spec.after)
        place = {name: number for number, name in enumerate(self._spec.waves.order)}
        both_ways = {name: followers[name] | readers.keys() for name, readers in self._readers.items()}
        upstreams = reverse_edges(both_ways)
        for source, readers in self._readers.items():
            if source not in self._members and any(place[reader] < place[source] for reader in readers):
                members = sorted(reachable(both_ways, [source]) & reachable(upstreams, [source]), key=place.__getitem__)
                self._members |= dict.fromkeys(members, members)
                outside = {name for member in members for name in followers[member]}.difference(members)
                for earlier, later in (*pairwise(members), *((members[-1], name) for name in sorted(outside))):
                    if scheduler.may_wait_for(later, earlier):
                        scheduler.add_edge(later, earlier)

    def gives_way(self, name: str) -> bool:
        """After its plan has failed, perhaps for want of an output that the rest of its cycle is about to make."""
        rest = [member for member in self._members.get(name, ()) if self.scheduler.is_unstarted(member)]
        must_follow = any(
            edge.upstream == name and not edge.is_only_a_read
            for member in rest
            for edge in self._spec.workspaces[member].edges
        )
        if not rest or must_follow or name in self._gave_way or self.scheduler.is_in_a_later_fixed_wave(rest[-1], name):
            return False
        self._gave_way[name] = rest
        return True

    def put_back(self, name: str) -> None:
        if rest := self._gave_way.get(name):
            self._gave_way[name] = []
            self.scheduler.go_after(name, rest)

    def note_start(self, name: str) -> None:
        self._behind.pop(name, None)

    def behind_after(self, name: str, outcome: Outcome) -> dict[str, str]:
        """The workspaces to plan again now that this one is ending, itself perhaps, each with what it read."""
        record, outcomes = self._recorders[name].record, self.scheduler.outcomes
        if outcome in (Outcome.APPLIED, Outcome.PLANNED, Outcome.DEFERRED):
            for reader, outputs in self._readers[name].items():
                if not self.scheduler.is_unstarted(reader) and may_have_changed(record, outputs, self._operation):
                    self._behind[reader] = name
        # In a fleet plan, a plan with changes stands, since an apply would begin with it.
        due = [
            reader
            for reader in self._behind
            if (outcome if reader == name else outcomes.get(reader)) in (Outcome.NO_CHANGES, Outcome.APPLIED)
        ]
        self._extra_turns.update(due)
        return {reader: self._behind.pop(reader) for reader in due}

    def is_out_of_turns(self, name: str) -> bool:
        return self._extra_turns[name] >= MOST_TURNS


def _last_in(phase: Phase, row: Row) -> tuple[datetime, datetime] | None:
    """When the workspace last entered that phase, and when it left it."""
    return next(((span.start, span.end or span.start) for span in reversed(row.timeline) if span.phase is phase), None)
