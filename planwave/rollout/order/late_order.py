"""Order that only a plan can show: a workspace that has read the state of one still to come is planned again."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace

from planwave.checks.results import Deferred, Ending, Finished, PlanAgain
from planwave.checks.rules.output_changes import changed_outputs
from planwave.engine_output.withholding import without_keys
from planwave.errors import RunEnded
from planwave.model.report import Dependency, Row, UnresolvedReference
from planwave.plan import OutputChange, Plan
from planwave.plan.states import PlanFailed, StateReads
from planwave.record.migration import open_record
from planwave.rollout.deferral import Pending, awaited_outputs
from planwave.rollout.order.cycles import Cycles
from planwave.rollout.order.scheduler import Scheduler
from planwave.rollout.outputs import UpstreamOutputs
from planwave.rollout.recorder import WorkspaceRecorder
from planwave.rollout.spec import RolloutSpec
from planwave.states.address import StateAddress
from planwave.states.inference import Owners, edge_to
from planwave.vocabulary import Operation, Outcome, UnresolvedKind
from planwave.wording.text import some
from planwave.workspace import Edge, Workspace, distinct_edges

PROBED = PlanAgain("this plan was made only to learn which states it reads", after_others=True)


@dataclass
class _Reader:
    """What this process has learned of one workspace."""

    finished_before_plan: int = 0  # how many workspaces had
    is_reattached: bool = False  # an earlier process began its plan, and we do not know when
    edges: tuple[Edge, ...] = ()  # those of its last plan that the code alone did not show
    waits_for: set[str] = field(default_factory=set)  # for the scheduler, once the attempt is closed
    failure: Finished | None = None  # of a plan that lacked a state, until that state may have appeared
    went_last: bool = False  # as even its plan does not tell which state it reads
    verdict: Ending | None = None  # ends its next attempt before it plans


class LateOrder:
    def __init__(
        self,
        spec: RolloutSpec,
        recorders: Mapping[str, WorkspaceRecorder],
        cycles: Cycles,
        upstream_outputs: UpstreamOutputs,
    ) -> None:
        self.scheduler: Scheduler  # set by the runner
        self.probes: set[str] = set()  # in a destroy, those that must be planned before anything is destroyed
        self._spec = spec
        self._operation = spec.options.operation
        self._recorders = recorders
        self._cycles = cycles
        self._upstream_outputs = upstream_outputs
        self._owners = Owners(spec.workspaces)
        self._record = open_record(spec.config.home)
        self._readers = {name: _Reader() for name in recorders}
        self._created: set[str] = set()  # in a fleet plan, those whose apply may create their state

    def choose_probes(self) -> list[str]:
        """A reader is destroyed before what it reads, which its own plan would show too late."""
        if self._operation is Operation.DESTROY and not self._spec.options.no_infer and len(self._recorders) > 1:
            self.probes = {
                name
                for name, recorder in self._recorders.items()
                if self._spec.workspaces[name].may_read_unknown_states
                and self._spec.workspaces[name].folder  # a remote plan does not tell what it has read
                and self.scheduler.is_unstarted(name)
                and not (recorder.is_confirmed or recorder.record.is_stand_in)
            }
        return sorted(self.probes)

    def before_plan(self, name: str, *, is_reattached: bool) -> Ending | None:
        reader = self._readers[name]
        reader.finished_before_plan, reader.is_reattached = len(self.scheduler.finished), is_reattached
        return reader.verdict or (None if self._can_foresee(name) else self._deferral(name))

    async def after_plan(self, name: str, plan: Plan) -> Ending | None:
        """A result if the plan read a state too early, so that it must not stand."""
        if plan.reads is None or not self._learns_from(name):
            return None
        if self._operation is Operation.PLAN and plan.state.lineage is None:
            self._created.add(name)
        return await self._settle(name, plan.reads, None)

    async def after_failure(self, name: str, error: RunEnded) -> Ending | None:
        """A result if the plan may have failed only for that reason."""
        reads = error.reads if isinstance(error, PlanFailed) and self._learns_from(name) else None
        if reads and (instead := await self._settle(name, reads, Finished.of(error))):
            return instead
        if error.outcome is Outcome.FAILED and self._cycles.gives_way(name):
            return PlanAgain("its plan failed, and it reads a workspace that has not had its turn", after_others=True)
        return None

    def _learns_from(self, name: str) -> bool:
        return not (self._spec.options.no_infer or self._recorders[name].is_confirmed)

    async def _settle(self, name: str, found: StateReads, failure: Finished | None) -> Ending | None:
        reader, workspace = self._readers[name], self._spec.workspaces[name]
        reader.edges, reader.failure = self._edges_in(name, found), None
        self._update_row(name, found)
        shows_all = found.is_complete and self._operation is not Operation.DESTROY and not self._spec.options.target
        kept = () if shows_all else self._record.hints(workspace.key).edges
        if self._operation is Operation.DESTROY:
            result = self._order_destroy(name, failure)
        elif self._operation is Operation.DRIFT:
            result = None
        else:
            result = self._order_after_upstreams(name, found, failure)
        self._record.set_hints(workspace.key, edges=distinct_edges((*kept, *reader.edges)))
        newly_read = self.newly_read(name)
        if result is None and all(map(self._upstream_outputs.can_read, newly_read.upstreams)):
            await self._upstream_outputs.learn_secrets(newly_read, self._recorders[name].redactor)
        return result

    def newly_read(self, name: str) -> Workspace:
        """The workspace with only the edges that its plan has added."""
        return replace(self._spec.workspaces[name], inputs={}, edges=self._readers[name].edges)

    def put_back(self, name: str) -> None:
        reader = self._readers[name]
        self.probes.discard(name)
        self.scheduler.put_back(name, parked=reader.failure is not None)
        for upstream in reader.waits_for:
            # Either may have changed while the attempt was being closed.
            if objection := self._objection(name, upstream):
                reader.verdict = objection
            elif not self.scheduler.between(name, upstream):
                self.scheduler.add_edge(name, upstream)
        reader.waits_for = set()
        self._cycles.put_back(name)

    def wake_parked(self) -> None:
        """When nothing else can run: plan again where a state may have appeared since, or else give up on all."""
        outcomes, parked = [outcome for _, outcome in self.scheduler.finished], list(self.scheduler.parked)
        hopeful = [name for name in parked if Outcome.APPLIED in outcomes[self._readers[name].finished_before_plan :]]
        for name in () if hopeful else parked:
            self._readers[name].verdict = self._without_its_state(name)
        self.scheduler.unpark(hopeful or parked)

    def _edges_in(self, name: str, found: StateReads) -> tuple[Edge, ...]:
        workspace, edges = self._spec.workspaces[name], []
        in_code = {edge.upstream for edge in workspace.edges if edge.reads_state and not edge.is_learned}
        unresolved = {without_keys(item.what) for item in workspace.unresolved}
        for read in found.reads:
            owners = self._owners.of(StateAddress(read.place, read.server), workspace) if read.place else []
            for owner in owners:
                if owner != name and (owner not in in_code or read.data_source in unresolved):
                    edges.append(edge_to(owner, read.data_source, read.outputs))
        return distinct_edges(edges)

    def _order_after_upstreams(self, name: str, found: StateReads, failure: Finished | None) -> Ending | None:
        reader, outcomes = self._readers[name], self.scheduler.outcomes
        upstreams = sorted({edge.upstream for edge in reader.edges if edge.upstream in self._recorders})
        if self._operation is Operation.APPLY and not reader.went_last and any(not r.place for r in found.reads):
            reader.went_last = True
            others = [each for each in self._recorders if each != name and self._may_follow(name, each)]
            upstreams = sorted({*upstreams, *others})
        for upstream in list(upstreams):
            if cycle := self.scheduler.between(name, upstream):  # it is planned again if that one changes
                upstreams.remove(upstream)
                if failure:
                    self._forget(cycle)
            elif objection := self._objection(name, upstream):
                return objection
        finished_since = self.scheduler.finished[0 if reader.is_reattached else reader.finished_before_plan :]
        # Only an apply changes a state, so a fleet plan that has read a finished upstream is as good as a new one.
        too_late = dict(finished_since) if self._operation.applies else {}
        early = [each for each in upstreams if each not in outcomes or each in too_late]
        if early:
            reader.waits_for = set(early)
            return PlanAgain(
                f"its plan may read the state of {some(early)}, which must finish first", after_others=True
            )
        if self._can_foresee(name):
            return PlanAgain("it has read outputs that another plan changes")
        if deferral := self._deferral(name):
            return deferral
        if failure and found.lacks_a_state and len(self._recorders) > 1:
            reader.failure = failure
            return PlanAgain("it reads a state that does not exist yet, so the others go first", after_others=True)
        return None

    def _may_follow(self, name: str, other: str) -> bool:
        return not (self.scheduler.between(name, other) or self._objection(name, other))

    def _order_destroy(self, name: str, failure: Finished | None) -> Ending | None:
        for upstream in {edge.upstream for edge in self._readers[name].edges}:
            if upstream in self.probes or self.scheduler.is_unstarted(upstream):
                if objection := self._objection(upstream, name):
                    self._readers[upstream].verdict = objection
                elif not self.scheduler.between(upstream, name):
                    self.scheduler.add_edge(upstream, name)
        if name in self.probes and failure is None:
            return PROBED
        return None

    def _objection(self, name: str, other: str) -> Ending | None:
        """Why `name` cannot go on after `other`."""
        if outcome := self.scheduler.outcomes.get(other):
            return None if outcome.is_success else Finished(Outcome.SKIPPED, f"waits for {other}, which is {outcome}")
        if self.scheduler.is_in_a_later_fixed_wave(other, name):
            reason = (
                f"The waves contradict the graph: a plan shows that {name} must wait for {other}, which is in a later "
                "wave. Move one of them"
            )
            return Finished(Outcome.FAILED, reason)
        return None

    def _forget(self, names: Set[str]) -> None:
        """A remembered edge may be out of date, and the next rollout learns those again that still hold."""
        for name in names:
            self._record.set_hints(self._spec.workspaces[name].key, edges=())

    def _can_foresee(self, name: str) -> bool:
        workspace = self.newly_read(name)
        return bool(workspace.folder and awaited_outputs(workspace, self._upstream_outputs.pending))

    def _deferral(self, name: str) -> Ending | None:
        if self._operation is not Operation.PLAN:
            return None
        workspace = self.newly_read(name)
        rows = [self._recorders[each].row for each in workspace.upstreams if each in self._recorders]
        pending: Pending = {row.name: _pending_outputs(row) for row in rows}
        awaited = awaited_outputs(workspace, pending)
        return Deferred.until(awaited) if awaited else None

    def _without_its_state(self, name: str) -> Ending:
        failure = self._readers[name].failure
        assert failure is not None
        outcomes = self.scheduler.outcomes
        # One that was deferred has no plan to say whether it has a state.
        new = [
            other
            for other, outcome in outcomes.items()
            if outcome is Outcome.DEFERRED or (outcome is Outcome.PLANNED and other in self._created)
        ]
        if not new:
            return replace(failure, retryable=False)
        perhaps = ", ".join(sorted(new)[:5])
        return Deferred(f"waits on a state that does not exist yet, perhaps that of {perhaps}")

    def _update_row(self, name: str, found: StateReads) -> None:
        recorder = self._recorders[name]
        left = [self._settled(item, found) for item in recorder.row.unresolved]
        recorder.set_references(
            [Dependency(name=edge.upstream, origin=edge.origin) for edge in self._readers[name].edges],
            [item for item in left if item],
        )

    def _settled(self, item: UnresolvedReference, found: StateReads) -> UnresolvedReference | None:
        """None once the plan has shown whose state it is, or that the data source has no instance."""
        if item.kind is not UnresolvedKind.UNKNOWN or ".data." not in f".{item.what}" or not found.is_complete:
            return item
        reads = [read for read in found.reads if read.data_source == without_keys(item.what)]
        owners = [self._owners.of(StateAddress(read.place, read.server)) for read in reads if read.place]
        if len(owners) < len(reads):
            why = "even its plan does not name one state, so an apply of it follows all others that it can"
            return item.model_copy(update={"why": why})
        if shared := next((each for each in owners if len(each) > 1), None):
            why = f"it could be the state of {' or '.join(shared[:5])}, so it follows them all"
            return item.model_copy(update={"why": why, "kind": UnresolvedKind.AMBIGUOUS})
        if not all(owners):
            # Not the address: the plan may have made it from a sensitive value.
            why = "outside the fleet: its plan read a state that no workspace is known to keep"
            return item.model_copy(update={"why": why, "kind": UnresolvedKind.OUTSIDE})
        return None


def _pending_outputs(row: Row) -> Mapping[str, OutputChange] | None:
    """None if any may change."""
    if row.outcome is Outcome.NO_CHANGES:
        return {}
    return changed_outputs(row) if row.outcome is Outcome.PLANNED or row.is_preview else None
