"""A backend that follows a script, so that scheduling can be tested without any process."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field

from planwave.errors import RunEnded
from planwave.model.backend import ApplyStatus, StopLevel
from planwave.model.sources import Sources
from planwave.plan import NO_CHANGES, Action, Change, Counts, Plan
from planwave.vocabulary import LogLine, Operation, Phase


def plan_of(*changes, outputs=None, digest="digest"):
    """Each change is (action, address, *attributes)."""
    found = tuple(Change(action=action, address=address, attributes=rest) for action, address, *rest in changes)

    def count(*actions):
        return sum(change.action in actions for change in found)

    counts = Counts(
        add=count(Action.CREATE, Action.REPLACE),
        change=count(Action.UPDATE),
        destroy=count(Action.DELETE, Action.REPLACE),
    )
    return Plan(True, counts, changes=found, outputs=outputs or {}, digest=digest)


CREATES = plan_of(("create", "thing.main"))


@dataclass
class Script:
    """One attempt. A step waits for its event in `holds`, or takes `turns` turns of the loop, then may raise."""

    plan: Plan = CREATES
    plan_error: Exception | None = None
    apply_error: Exception | None = None
    holds: dict = field(default_factory=dict)  # "plan" or "apply": asyncio.Event
    turns: int = 1
    ignores_interrupt: bool = False
    outputs: dict = field(default_factory=dict)
    taints: tuple = ()


UNCHANGED = Script(plan=NO_CHANGES)


class ScriptedBackend:
    """Outlives a rollout, as the real world does. A list of scripts serves one run each, and the last repeats."""

    def __init__(self, **scripts):
        self.scripts = {name: script if isinstance(script, list) else [script] for name, script in scripts.items()}
        self.events = []  # (workspace, "create" | "confirm" | "applied" | "discard" | "interrupt" | "kill")
        self.requests = defaultdict(list)
        self.fates = {}
        self.fingerprints = defaultdict(str)
        self.working = set()
        self.most_working = 0
        self._scripts_by_run = {}

    def names(self, event):
        return [name for name, happened in self.events if happened == event]

    def describe(self):
        return "Scripted"

    async def preflight(self, workspaces, options):
        return []

    async def create(self, run):
        name = run.workspace.name
        if run.directory not in self.fates:
            self._scripts_by_run[run.directory] = self._script(name, len(self.requests[name]))
            self.requests[name].append(run.request)
            self._become(run, ApplyStatus.UNCONFIRMED, "create", working=True)
            run.identify(f"run-{len(self.events)}")

    async def await_plan(self, run):
        script = self._scripts_by_run[run.directory]
        if self.fates[run.directory] is ApplyStatus.NOT_APPLIED and script.plan.has_changes and not script.plan_error:
            raise RunEnded("the run was discarded")
        if self.fates[run.directory] is ApplyStatus.UNCONFIRMED:
            await self._work(run, Phase.PLANNING, "plan")
            self.working.discard(run.workspace.name)
        if script.plan_error or not (script.plan.has_changes and run.request.operation.applies):
            self.fates[run.directory] = ApplyStatus.NOT_APPLIED
        if script.plan_error:
            raise script.plan_error
        return script.plan

    async def confirm(self, run):
        if self.fates[run.directory] is ApplyStatus.UNCONFIRMED:
            self._become(run, ApplyStatus.APPLYING, "confirm", working=True)

    async def await_apply(self, run):
        script = self._scripts_by_run[run.directory]
        if self.fates[run.directory] is ApplyStatus.APPLYING:
            await self._work(run, Phase.APPLYING, "apply")
            self._finish_apply(run)
        if self.fates[run.directory] is not ApplyStatus.APPLIED:
            for address in script.taints:
                run.mark_tainted(address)
            raise script.apply_error or RunEnded("the apply was interrupted")

    async def stop(self, run, stop_level):
        apply_status = self.fates.get(run.directory, ApplyStatus.NOT_APPLIED)
        if apply_status is ApplyStatus.UNCONFIRMED and stop_level >= StopLevel.DISCARD:
            self._become(run, ApplyStatus.NOT_APPLIED, "discard")
        elif apply_status is ApplyStatus.APPLYING:
            script = self._scripts_by_run[run.directory]
            if "apply" in script.holds and script.holds["apply"].is_set():
                self._finish_apply(run)
            elif stop_level is StopLevel.KILL:
                self._become(run, ApplyStatus.UNKNOWN, "kill")
            elif stop_level is StopLevel.INTERRUPT and not script.ignores_interrupt:
                self._become(run, ApplyStatus.PARTLY_APPLIED, "interrupt")
        return self.fates.get(run.directory, ApplyStatus.NOT_APPLIED)

    async def close(self, run):
        pass

    async def outputs(self, run, *, reveal):
        return self._script(run.workspace.name, -1).outputs

    async def is_empty(self, run):
        requests = self.requests[run.workspace.name]
        return not requests or requests[-1].operation is Operation.DESTROY

    async def sources(self, workspace):
        return Sources(settings={"script": self.fingerprints[workspace.name]})

    async def unfinished_runs(self):
        return []

    def _script(self, name, index):
        scripts = self.scripts.get(name, [Script()])
        return scripts[min(index, len(scripts) - 1)]

    async def _work(self, run, phase, step):
        script = self._scripts_by_run[run.directory]
        run.report(phase)
        run.open_log(step)([LogLine(f"{step} of {run.workspace.name} with {run.request.inputs and self._inputs(run)}")])
        if step in script.holds:
            await script.holds[step].wait()
        for _ in range(script.turns):
            await asyncio.sleep(0)

    def _inputs(self, run):
        return {name: output.value for name, output in run.request.inputs.items()}

    def _finish_apply(self, run):
        failed = self._scripts_by_run[run.directory].apply_error
        self._become(
            run, ApplyStatus.PARTLY_APPLIED if failed else ApplyStatus.APPLIED, "failed" if failed else "applied"
        )

    def _become(self, run, apply_status, event, *, working=False):
        self.fates[run.directory] = apply_status
        self.events.append((run.workspace.name, event))
        (self.working.add if working else self.working.discard)(run.workspace.name)
        self.most_working = max(self.most_working, len(self.working))
