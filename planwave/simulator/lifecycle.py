"""A run's life, from its turn in the workspace to its final status, as one generator that the world resumes."""

from planwave.simulator import diffs
from planwave.simulator.script import StageName
from planwave.simulator.state import PlanOrApply, SimulatedRun, Steps
from planwave.simulator.world import FinalStatusReached, World

_POLICY_STATUS = {"pass": "passed", "advisory": "passed", "soft": "soft_failed", "hard": "hard_failed"}


def _lacks_working_directory(run: SimulatedRun) -> bool:
    folder = run.workspace.working_directory.strip("/")
    if not folder or run.configuration.archive is None:
        return False
    return not any(name == folder or name.startswith(f"{folder}/") for name in run.configuration.files)


def life_of(world: World, run: SimulatedRun) -> Steps:
    return _Lifecycle(world, run).steps()


class _Lifecycle:
    def __init__(self, world: World, run: SimulatedRun) -> None:
        self.world = world
        self.run = run
        self.script = run.script
        self.settings = world.settings

    def steps(self) -> Steps:
        """Ends by raising `FinalStatusReached`."""
        yield from self._enter("pending")
        yield from self._pass_on()
        if self.script.fetch:
            yield from self._pass_through("fetching", "fetching_completed")
        yield from self._pass_through_stage("pre_plan")
        yield from self._plan()
        yield from self._checks()
        yield from self._confirmation()
        if self.script.jump_to_applied:
            self._start(self.run.apply, 0)
            self._finish_apply()
            raise FinalStatusReached("applied")
        yield from self._pass_through("confirmed")
        yield from self._pass_through_stage("pre_apply")
        yield from self._apply()
        yield from self._pass_through_stage("post_apply")
        raise FinalStatusReached("applied")

    def _enter(self, status: str) -> Steps:
        self.world.show(self.run, status)
        if status in self.run.workspace.holds:
            self.run.held = True
            yield None

    def _pass_on(self) -> Steps:
        yield self.settings.step_seconds

    def _pass_through(self, *statuses: str) -> Steps:
        for status in statuses:
            yield from self._enter(status)
            yield from self._pass_on()

    def _await_override(self, status: str) -> Steps:
        self.world.show(self.run, status)
        self.world.rest(self.run, "override")
        yield None

    def _await_slot(self, phase: PlanOrApply, queuing: str, queued: str) -> Steps:
        yield from self._pass_through(queuing)
        phase.status = "queued"
        yield from self._pass_through(queued)
        self.world.request_slot(self.run)
        yield None

    def _start(self, phase: PlanOrApply, seconds: float) -> None:
        phase.status, phase.started, phase.seconds = "running", self.world.now, seconds
        if phase.kind == "plan":
            self.run.workspace.plans += 1
        else:
            self.run.workspace.applies += 1

    def _work(self, phase: PlanOrApply, status: str) -> Steps:
        yield from self._enter(status)
        yield phase.seconds
        if self.script.hang == phase.kind:
            yield None

    def _finish(self, phase: PlanOrApply, failed: bool) -> None:
        phase.status, phase.ended = "errored" if failed else "finished", self.world.now
        self.world.release_slot(self.run)
        if failed:
            raise FinalStatusReached("errored")

    def _plan(self) -> Steps:
        run, seconds = self.run, self.script.plan_seconds
        yield from self._await_slot(run.plan, "queuing", "plan_queued")
        self._start(run.plan, self.settings.plan_seconds if seconds is None else seconds)
        run.terraform_version = run.terraform_version or run.workspace.terraform_version
        run.diff = diff = diffs.plan(run)
        if self.settings.has_changes_covers == "resources_and_outputs":
            diff.has_changes = any(diff.counts[:3]) or diff.outputs_before != diff.outputs_after
        fails = run.workspace.plans <= self.script.fail_plans or _lacks_working_directory(run)
        yield from self._work(run.plan, "planning")
        self._finish(run.plan, fails)

    def _apply(self) -> Steps:
        run, seconds = self.run, self.script.apply_seconds
        yield from self._await_slot(run.apply, "queuing_apply", "apply_queued")
        self._start(run.apply, self.settings.apply_seconds if seconds is None else seconds)
        yield from self._work(run.apply, "applying")
        self._finish_apply()

    def _finish_apply(self) -> None:
        run = self.run
        self._finish(run.apply, self.script.errored_state or run.workspace.applies <= self.script.fail_applies)
        diffs.apply(run, self.world.now)

    def _checks(self) -> Steps:
        """Leaves the run in the status of its last check, where it may rest."""
        yield from self._enter("planned")
        if "post_plan" in self.run.stages:
            yield from self._pass_on()
            yield from self._task_stage("post_plan")
        if self.script.cost:
            yield from self._pass_on()
            yield from self._cost_estimate(self.script.cost)
        if self.script.policy and self.run.diff.has_changes:
            yield from self._pass_on()
            yield from self._policy_check(_POLICY_STATUS[self.script.policy])
        if self.script.unknown_status:
            resting_status = self.run.status
            yield from self._pass_on()
            yield from self._enter(self.script.unknown_status)
            if self.script.unknown_is == "stuck":
                yield None
            if self.script.unknown_is == "passing":
                yield from self._pass_on()
                yield from self._enter(resting_status)

    def _pass_through_stage(self, name: StageName) -> Steps:
        if name in self.run.stages:
            yield from self._task_stage(name)
            yield from self._pass_on()

    def _task_stage(self, name: StageName) -> Steps:
        stage = self.run.stages[name]
        stage.status = "running"
        yield from self._pass_through(f"{name}_running")
        # After the apply, tasks can only advise.
        verdicts = () if name == "post_apply" else (stage.task, stage.opa)
        if "hard" in verdicts:
            stage.status = "failed"
            raise FinalStatusReached("errored")
        if "soft" in verdicts:
            stage.status = "awaiting_override"
            yield from self._await_override(f"{name}_awaiting_decision")
        stage.status = "passed"
        yield from self._enter(f"{name}_completed")

    def _cost_estimate(self, outcome: str) -> Steps:
        self.run.cost_status = "queued"
        yield from self._pass_through("cost_estimating")
        self.run.cost_status = "skipped_due_to_targeting" if self.run.attributes.get("target-addrs") else outcome
        yield from self._enter("cost_estimated")

    def _policy_check(self, outcome: str) -> Steps:
        self.run.policy_status = "queued"
        yield from self._pass_through("policy_checking")
        self.run.policy_status = outcome
        if outcome == "hard_failed":
            raise FinalStatusReached("errored")
        if outcome == "soft_failed":
            if self.run.plan_only:
                raise FinalStatusReached("policy_soft_failed")
            yield from self._await_override("policy_override")
        yield from self._enter("policy_checked")

    def _confirmation(self) -> Steps:
        run = self.run
        empty_apply = not run.diff.has_changes and run.attributes.get("allow-empty-apply")
        if run.plan_only or not (run.diff.has_changes or empty_apply):
            yield from self._pass_on()
            raise FinalStatusReached("planned_and_finished")
        if empty_apply or (run.auto_apply and run.workspace.allows(run.creator, "write")):
            run.about_to_auto_apply = True
            yield from self._pass_on()
            run.about_to_auto_apply = False
        else:
            run.was_confirmable = True
            self.world.rest(run, "confirmation")
            yield None
