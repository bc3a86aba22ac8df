"""Previews the readers of the plans that a person is asked about, so that one answer can approve a whole chain."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

from planwave.checks.rules.output_changes import may_have_changed
from planwave.checks.rules.previews import differs_from_preview
from planwave.checks.rules.review import differs_from_review, offers_a_plan, offers_a_preview
from planwave.errors import PlanwaveError
from planwave.fleet_diff.changes import WorkspaceChanges
from planwave.model.report import Report, Row
from planwave.plan import Plan
from planwave.record.rollouts import Journal, new_rollout_id
from planwave.rollout.changed import sources_of
from planwave.rollout.recorder import WorkspaceRecorder
from planwave.rollout.spec import RolloutSpec
from planwave.rollout.stopping.stop import Stop
from planwave.rollout.waves import Waves
from planwave.vocabulary import Operation, Outcome
from planwave.wording.text import some

RunPlan = Callable[[RolloutSpec, Journal, Stop], Awaitable[Report]]

# A reader that fails, or that somebody else holds, is left out: the person is waiting.
_AS_A_PLAN = {
    "operation": Operation.PLAN,
    "retries": 0,
    "queue_timeout": 30.0,
    "max_failures": None,
    "waves": None,
    "changed": False,
}


class ReaderPreview(NamedTuple):
    row: Row
    changes: WorkspaceChanges
    diff: str


class Readers:
    def __init__(
        self,
        spec: RolloutSpec,
        recorders: Mapping[str, WorkspaceRecorder],
        started_at: datetime,
        run_plan: RunPlan,
        say: Callable[[str], None],
    ) -> None:
        self.approved: dict[str, Row] = {}  # the previews, by workspace
        self._spec = spec
        self._recorders = recorders
        self._started_at = started_at
        self._run_plan = run_plan
        self._say = say

    async def preview(self, waiting: Mapping[str, Plan]) -> dict[str, ReaderPreview]:
        """With a `plan` of their own, which leaves no record. One that cannot be previewed is asked about later."""
        if not (names := self._readers_of(waiting)):
            return {}
        self._say(f"Previewing what reads these plans: {some(names)}")
        # Dated before this rollout, so that `status` and `cancel` never take it for the latest.
        earlier = self._started_at - timedelta(minutes=1)
        journal, stop = Journal(self._spec.config.home, new_rollout_id(earlier)), Stop()
        planning = asyncio.ensure_future(self._run_plan(self._plan_of(names, waiting), journal, stop))
        try:
            rows = (await asyncio.shield(planning)).workspaces
            found = {
                row.name: ReaderPreview(row, changes, journal.diff_of(row.name))
                for row in rows
                if (offers_a_plan(row) or offers_a_preview(row)) and (changes := journal.changes_of(row.name))
            }
        except PlanwaveError as error:
            self._say(f"No previews: {error}")
            return {}
        finally:
            stop.cancel("nobody waits for the previews")
            await asyncio.gather(planning, return_exceptions=True)
            with suppress(PlanwaveError):
                journal.remove()
        for row in rows:
            if row.name not in found and row.reason:
                self._say(f"{row.name} is asked about later: {row.reason.splitlines()[0]}")
        return found

    def differences(self, row: Row, plan: Plan) -> list[str] | None:
        """From the preview that a person has approved; None if there is none."""
        if (seen := self.approved.get(row.name)) is None:
            return None
        if not seen.preview:
            return [] if differs_from_review(row, seen) is None else ["the plan differs from its preview"]
        for name in {each.rpartition(".")[0] for each in seen.awaits}:
            # A preview leaves room for any value, so it approves only one that an approved apply has made.
            if self._recorders[name].row.outcome is not Outcome.APPLIED and name not in self.approved:
                return [f"its preview counted on an apply of {name}"]
        reason = differs_from_preview(row, plan, seen)
        return list(plan.beyond_preview or [reason]) if reason else []

    def _readers_of(self, waiting: Mapping[str, Plan]) -> list[str]:
        """Those that wait for nothing else. A later wave is asked about once this one has proved itself."""
        spec, recorders = self._spec, self._recorders
        options = spec.options
        if (
            options.operation is not Operation.APPLY
            or options.refresh_only
            or options.rollback_of
            or options.adopt_waiting
        ):
            return []
        wave, found = max(recorders[name].row.wave for name in waiting), dict[str, None]()
        for name in spec.waves.order:
            row, workspace = recorders[name].row, spec.workspaces[name]
            if name in waiting or name in self.approved or row.outcome or row.wave > wave or not workspace.folder:
                continue
            unfinished = [
                up for up in spec.after[name] if not ((outcome := recorders[up].row.outcome) and outcome.is_success)
            ]
            reads_news = any(
                up in found or (up in waiting and may_have_changed(recorders[up].record, outputs, Operation.PLAN))
                for up, outputs in sources_of(workspace).items()
            )
            if reads_news and unfinished and all(up in waiting or up in found for up in unfinished):
                found[name] = None
        return list(found)

    def _plan_of(self, names: list[str], waiting: Mapping[str, Plan]) -> RolloutSpec:
        spec, chosen = self._spec, set(names)
        return replace(
            spec,
            config=replace(spec.config, flags=spec.config.flags.model_copy(update=_AS_A_PLAN)),
            options=spec.options.model_copy(update=_AS_A_PLAN),
            entries=[
                each.model_copy(update={"only_if_changed": False}) for each in spec.entries if each.name in chosen
            ],
            after={name: spec.after[name] & chosen for name in names},
            waves=Waves(tuple(names), (len(names),)),
            planned={name: (plan, self._recorders[name].redactor) for name, plan in waiting.items()},
        )
