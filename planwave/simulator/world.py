"""The organization as a state machine: queues, locks and capacity, moved by a heap of timed events. No I/O."""

import heapq
import itertools
from collections import deque
from collections.abc import Callable
from typing import Any, Literal

from planwave.simulator.clock import Clock
from planwave.simulator.script import StageName
from planwave.simulator.settings import Settings
from planwave.simulator.state import (
    Actor,
    Configuration,
    Project,
    Refused,
    RefusedConfirm,
    SimulatedRun,
    SimulatedWorkspace,
    Steps,
    TaskStage,
)
from planwave.simulator.variables import SimulatedVariableSet, effective_variables

API_SOURCE = "tfe-api"
_STAGES: tuple[StageName, ...] = ("pre_plan", "post_plan", "pre_apply", "post_apply")
_TRIGGER = Actor("run-trigger")


class FinalStatusReached(Exception):
    def __init__(self, status: str) -> None:
        self.status = status


class World:
    def __init__(self, settings: Settings, clock: Clock, life_of: Callable[["World", SimulatedRun], Steps]) -> None:
        self.settings = settings
        self.clock = clock
        self._life_of = life_of
        self.now = clock()
        self.actors = {settings.token: Actor("operator")}
        self.projects: dict[str, Project] = {}
        self.workspaces: dict[str, SimulatedWorkspace] = {}
        self.workspaces_by_name: dict[str, SimulatedWorkspace] = {}
        self.configurations: dict[str, Configuration] = {}
        self.runs: dict[str, SimulatedRun] = {}
        self.variable_sets: dict[str, SimulatedVariableSet] = {}
        self.refused_confirms: list[RefusedConfirm] = []
        self.busy_slots = 0
        # Runs created through the API that are queued or working: not final, and not resting for a decision.
        self.active: set[SimulatedRun] = set()
        self.peak_active = 0
        self._queued_applies: deque[SimulatedRun] = deque()
        self._queued_plans: deque[SimulatedRun] = deque()
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._ids = itertools.count(1)

    def advance(self) -> None:
        """Catch up with the clock. Each event happens at its own instant, however late this is called."""
        until = self.clock()
        self._fill_slots()
        while self._events and self._events[0][0] <= until:
            self.now, _, event = heapq.heappop(self._events)
            event()
        self.now = until

    def after(self, seconds: float, event: Callable[[], None]) -> None:
        heapq.heappush(self._events, (self.now + seconds, next(self._order), event))

    def new_id(self, prefix: str) -> str:
        # An odd multiplier makes ids unique and repeatable, but in no useful order.
        return f"{prefix}-{next(self._ids) * 0x9E3779B97F4A7C15 % 2**64:016x}"

    def project(self, name: str) -> Project:
        if name not in self.projects:
            self.projects[name] = Project(self.new_id("prj"), name)
        return self.projects[name]

    def variable_sets_of(self, workspace: SimulatedWorkspace) -> list[SimulatedVariableSet]:
        return [each for each in self.variable_sets.values() if each.reaches(workspace.id, workspace.project.id)]

    def check_version(self, version: object) -> None:
        offered = self.settings.terraform_versions
        if not (version and isinstance(version, str)) or (offered and version not in offered):
            raise Refused(422, f"Terraform version {version} is not available")

    def add_configuration(
        self, workspace: SimulatedWorkspace, status: str, speculative: bool = False, provisional: bool = False
    ) -> Configuration:
        provisional &= self.settings.has_provisional_configurations
        configuration = Configuration(self.new_id("cv"), workspace, status, speculative, provisional=provisional)
        configuration.created = self.now
        self.configurations[configuration.id] = configuration
        if not (self.settings.has_current_configuration and (speculative or provisional)):
            workspace.configuration = configuration
        return configuration

    def finish_upload(self, configuration: Configuration) -> None:
        if self.settings.upload_processing_fails:
            configuration.status = "errored"
            return
        configuration.status = "uploaded"
        workspace, uploader = configuration.workspace, configuration.uploader
        if configuration.auto_queue_runs and uploader and workspace.execution_mode != "local":
            self.create_run(workspace, uploader, {}, configuration, source="tfe-configuration-version")

    def create_run(
        self,
        workspace: SimulatedWorkspace,
        creator: Actor,
        attributes: dict[str, Any],
        configuration: Configuration | None = None,
        source: str = API_SOURCE,
    ) -> SimulatedRun:
        configuration = configuration or workspace.configuration
        if configuration is None:
            raise Refused(422, "Configuration version is missing")
        if configuration.status != "uploaded":
            raise Refused(422, "Configuration version is still being processed")
        self._check_request(workspace, attributes)
        script = workspace.scripts[min(len(workspace.runs), len(workspace.scripts) - 1)]
        attributes = {
            key: value for key, value in attributes.items() if key not in self.settings.ignored_run_attributes
        }
        auto_apply = attributes.get("auto-apply")
        is_overridden = attributes.get("plan-only") is False and not self.settings.has_current_configuration
        if self.settings.use_makes_configuration_current:
            workspace.configuration = configuration
        run = SimulatedRun(
            id=self.new_id("run"),
            workspace=workspace,
            configuration=configuration,
            script=script,
            creator=creator,
            created=self.now,
            attributes=attributes,
            message=(attributes.get("message") or "Triggered via API")[: self.settings.message_limit],
            variables={variable["key"]: variable["value"] for variable in attributes.get("variables") or ()},
            auto_apply=workspace.auto_apply if auto_apply is None else auto_apply,
            plan_only=bool(attributes.get("plan-only") or (configuration.speculative and not is_overridden)),
            source=source,
            history=[("pending", self.now)],
        )
        sets = self.variable_sets_of(workspace)
        run.effective_variables = effective_variables(workspace.variables.values(), sets, run.variables)
        run.terraform_version = attributes.get("terraform-version")
        if self.settings.version_is_taken_at == "creation":
            run.terraform_version = run.terraform_version or workspace.terraform_version
        for name in _STAGES[:2] if run.plan_only else _STAGES:
            task, opa = script.tasks.get(name), script.opa if name == "post_plan" else None
            if task or opa:
                run.stages[name] = TaskStage(name, task, opa)
        self.runs[run.id] = run
        workspace.runs.append(run)
        self._count_active(run)
        if run.plan_only:
            self._begin(run)
        else:
            workspace.waiting.append(run)
            self._next_turn(workspace)
        return run

    def _check_request(self, workspace: SimulatedWorkspace, attributes: dict[str, Any]) -> None:
        if workspace.execution_mode == "local":
            raise Refused(self.settings.local_mode_refusal, "Remote runs are not allowed in local execution mode")
        if attributes.get("is-destroy") and not workspace.allow_destroy_plan:
            raise Refused(self.settings.destroy_refusal, "Destroy plans are not allowed in this workspace")
        if attributes.get("is-destroy") and attributes.get("refresh-only"):
            raise Refused(422, "A run cannot be both a destroy and refresh-only")
        if (version := attributes.get("terraform-version")) is not None:
            self.check_version(version)
            if not attributes.get("plan-only"):
                raise Refused(422, "Only a plan-only run can have a Terraform version of its own")
        if attributes.get("save-plan"):
            raise Refused(422, "The simulator has no saved plans")

    def show(self, run: SimulatedRun, status: str) -> None:
        if run.status != status:
            run.status = status
            run.history.append((status, self.now))

    def rest(self, run: SimulatedRun, waits_for: Literal["confirmation", "override"]) -> None:
        run.waits_for = waits_for
        self.active.discard(run)

    def wake(self, run: SimulatedRun) -> None:
        if run.steps is None:
            return
        if run.waits_for:
            run.waits_for = None
            self._count_active(run)
        run.held = False
        try:
            seconds = next(run.steps)
        except FinalStatusReached as ended:
            self.end(run, ended.status)
        else:
            if seconds is not None:
                self.after(seconds, lambda: self.wake(run))

    def end(self, run: SimulatedRun, status: str) -> None:
        if run.is_final:
            return
        self.show(run, status)
        run.steps, run.waits_for, run.held, run.about_to_auto_apply = None, None, False, False
        self.active.discard(run)
        self._close_parts(run)
        self.release_slot(run)
        if run.workspace.locked_by is run:
            self.unlock(run.workspace)
        if status == "applied":
            current, used = run.workspace.configuration, run.configuration
            if used.provisional and (current is None or current.created <= used.created):
                run.workspace.configuration = used
            self._fire_triggers(run)

    def unlock(self, workspace: SimulatedWorkspace) -> None:
        workspace.locked_by = workspace.lock_reason = None
        self._next_turn(workspace)

    def request_slot(self, run: SimulatedRun) -> None:
        (self._queued_applies if run.apply.status == "queued" else self._queued_plans).append(run)
        self._fill_slots()

    def release_slot(self, run: SimulatedRun) -> None:
        if run.has_slot:
            run.has_slot = False
            self.busy_slots -= 1
            self._fill_slots()

    def queued(self) -> list[SimulatedRun]:
        """The runs that wait for capacity, next first."""
        return [run for run in (*self._queued_applies, *self._queued_plans) if not run.is_final]

    def _fill_slots(self) -> None:
        while self.busy_slots < self.settings.slots and (queue := self._queued_applies or self._queued_plans):
            run = queue.popleft()
            if not run.is_final:
                run.has_slot = True
                self.busy_slots += 1
                self._wake_next(run)

    def _wake_next(self, run: SimulatedRun) -> None:
        # Through the heap, because the caller may be this very run's generator.
        self.after(0, lambda: self.wake(run))

    def _begin(self, run: SimulatedRun) -> None:
        run.steps = self._life_of(self, run)
        self._wake_next(run)

    def _next_turn(self, workspace: SimulatedWorkspace) -> None:
        while workspace.locked_by is None and workspace.waiting:
            run = workspace.waiting.popleft()
            if not run.is_final:
                workspace.locked_by = workspace.current_run = run
                self._begin(run)

    def _count_active(self, run: SimulatedRun) -> None:
        if run.source == API_SOURCE:
            self.active.add(run)
            self.peak_active = max(self.peak_active, len(self.active))

    def _close_parts(self, run: SimulatedRun) -> None:
        closed = {"pending": "unreachable", "queued": "canceled", "running": "canceled", "awaiting_override": "failed"}
        for phase in (run.plan, run.apply):
            if phase.status in closed:
                phase.status, phase.ended = closed[phase.status], self.now
        for stage in run.stages.values():
            stage.status = closed.get(stage.status, stage.status)
        run.cost_status = closed.get(run.cost_status, run.cost_status)
        run.policy_status = closed.get(run.policy_status, run.policy_status)

    def _fire_triggers(self, run: SimulatedRun) -> None:
        for workspace in run.workspace.downstream:
            attributes = {
                "message": f"Triggered by {run.workspace.name}",
                "auto-apply": workspace.auto_apply_run_trigger,
            }
            try:
                self.create_run(workspace, _TRIGGER, attributes, source="tfe-run-trigger").triggered_by = run
            except Refused:
                continue  # A workspace that cannot run ignores its triggers.
