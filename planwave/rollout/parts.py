"""Makes the parts that a rollout's workspaces share, and from those each workspace's runner and attempts."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from planwave.checks.facts import Facts
from planwave.checks.rules.commits import Commits
from planwave.checks.rules.pin import CodePin
from planwave.errors import RecordError
from planwave.model.backend import Backend
from planwave.record.last_states import LastStates
from planwave.record.rollout_documents import Entry, Header
from planwave.record.rollouts import Journal
from planwave.rollout.attempt.approvals import ApprovalQueue
from planwave.rollout.attempt.cancellation import Cancellation
from planwave.rollout.attempt.peers import Peers
from planwave.rollout.attempt.readers import Readers, RunPlan
from planwave.rollout.attempt.run import AttemptRun
from planwave.rollout.attempt.settings import AttemptSettings
from planwave.rollout.attempt.state_guard import StateGuard
from planwave.rollout.attempt.steps import Attempt
from planwave.rollout.attempt.workspace_lock import WorkspaceLock
from planwave.rollout.hooks import Hooks
from planwave.rollout.order.canaries import Canaries
from planwave.rollout.order.cycles import Cycles
from planwave.rollout.order.late_order import LateOrder
from planwave.rollout.order.wave_check import WaveCheck
from planwave.rollout.order.wave_gate import WaveGate
from planwave.rollout.outputs import UpstreamOutputs
from planwave.rollout.recorder import WorkspaceRecorder
from planwave.rollout.slots import Slots
from planwave.rollout.spec import RolloutSpec
from planwave.rollout.stopping.watchdog import Watchdog
from planwave.rollout.workspace_runner import WorkspaceRunner
from planwave.vocabulary import Confirmer


@dataclass(kw_only=True)
class Parts:
    spec: RolloutSpec
    backends: Mapping[str, Backend]
    journal: Journal
    header: Header
    hooks: Hooks
    recorders: Mapping[str, WorkspaceRecorder]
    active: Collection[str]  # the workspaces that have started and not finished
    slots: Slots
    more_plans_coming: Callable[[], bool]
    run_plan: RunPlan
    warn: Callable[[str], None]
    on_record_error: Callable[[RecordError], None]

    def __post_init__(self) -> None:
        spec, journal, recorders, say = self.spec, self.journal, self.recorders, self.hooks.say
        self.upstream_outputs = UpstreamOutputs(spec, self.backends, journal)
        for name, (plan, redactor) in spec.planned.items():
            self.upstream_outputs.add_planned(name, plan.outputs, redactor)
        self.cycles = Cycles(spec, recorders)
        self.late_order = LateOrder(spec, recorders, self.cycles, self.upstream_outputs)
        self.pin = CodePin(spec.workspaces, spec.entries, spec.options, spec.config.root, self.backends, journal)
        canaries = Canaries(spec, journal, recorders, self.pin, self.upstream_outputs, self.backends)
        check = WaveCheck(spec, journal, self.header, recorders, self.upstream_outputs, say)
        self.gate = WaveGate(spec, journal.id, recorders, canaries, check, say)
        self._records = {name: recorder.record for name, recorder in recorders.items()}
        self.peers = Peers(spec, journal, self._records, self.pin)
        self.approvals = None
        if spec.options.confirmer is Confirmer.PERSON and (approver := self.hooks.approver):
            readers = Readers(spec, recorders, self.header.started_at, self.run_plan, say)
            self.approvals = ApprovalQueue(approver, spec.options, journal, self.peers, readers, self.more_plans_coming)
        self._last_states = LastStates(journal.home, spec.config.flags.fleet)
        self._commits = Commits(journal.store, spec.config.fleet)

    def runner_for(self, entry: Entry) -> WorkspaceRunner:
        spec, name, workspace = self.spec, entry.name, self.spec.workspaces[entry.name]
        backend = self.backends[workspace.backend]
        lock = WorkspaceLock(
            workspace,
            entry,
            spec.config.limits(workspace).queue_timeout,
            spec=spec,
            backend=backend,
            recorder=self.recorders[name],
            slots=self.slots,
            leases=self.hooks.leases,
            journal=self.journal,
            on_error=self.on_record_error,
        )
        return WorkspaceRunner(
            entry=entry,
            new_attempt=lambda: self._new_attempt(entry, lock),
            rollout_id=self.journal.id,
            spec=spec,
            backend=backend,
            recorders=self.recorders,
            hooks=self.hooks,
            lock=lock,
            order=self.late_order,
            upstream_outputs=self.upstream_outputs,
            slots=self.slots,
            record=self.journal.store,
        )

    def _new_attempt(self, entry: Entry, lock: WorkspaceLock) -> Attempt:
        spec, config, recorders, slots, stop = self.spec, self.spec.config, self.recorders, self.slots, self.hooks.stop
        name, workspace, recorder = entry.name, spec.workspaces[entry.name], recorders[entry.name]
        backend, limits = self.backends[workspace.backend], config.limits(workspace)
        facts = Facts(
            workspace=workspace,
            options=spec.options,
            root=config.root,
            policies=config.policies,
            records=self._records,
            reviewed=spec.reviewed,
            waiting_run=spec.waiting_runs.get(name),
            sharing_code=spec.sharing_fetched_code.get(name, ()),
            backend=backend,
            pin=self.pin,
            freezes=config.freezes,
            commits=self._commits,
            ask_waves=lambda: self.gate.objection_to(name),
            say=recorder.say,
            keep_policy_results=recorder.set_policies,
        )
        return Attempt(
            facts,
            spec=spec,
            recorder=recorder,
            runs=AttemptRun(workspace, spec, self.journal, self.header, backend, recorders, slots, lock),
            state_guard=StateGuard(workspace, spec, backend, recorder, self._last_states),
            settings=AttemptSettings(backend, recorder, config.overrides, limits, stop, self.warn),
            watchdog=Watchdog(recorder, limits, stop),
            cancellation=Cancellation(entry, config, limits, backend, recorders, self.active, slots, stop),
            order=self.late_order,
            upstream_outputs=self.upstream_outputs,
            approvals=self.approvals,
            record=self.journal.store,
        )
