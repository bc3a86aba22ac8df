"""Keeps the artifact `planwave-overview` current. The more an update costs, the longer until the next."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from uuid import UUID

from prefect.logging import get_run_logger
from prefect.settings import get_current_settings

from flows.runtime.advice import advice_for_ui, with_form_words
from planwave.fleet_diff.review import NO_DIFF, FleetDiff
from planwave.model.report import Report, Row
from planwave.record.rollouts import Journal
from planwave.report.facts.advice import next_steps
from planwave.report.facts.summary import describe_states
from planwave.report.markdown import terminal_steps
from planwave.report.rollout_page import RolloutPage, Surroundings
from tasks.artifacts import OVERVIEW, UI_ROOT, RunArtifacts
from tasks.task_runs import TaskRunIndex

_SHORTEST_PAUSE_SECONDS = 10.0
_LINKING_SECONDS = 10.0
_BYTES_PER_SECOND = 10_000
_PAUSE_PER_WORK = 20  # times as long as the last update took
_MOST_PLANS_MERGED_LIVE = 1000  # a thread cannot be stopped, and the rollout's end must not wait for a long merge


class LiveOverview:
    def __init__(
        self, artifacts: RunArtifacts, flow_run_id: UUID, *, can_retry_in_ui: bool, has_ui: bool = True
    ) -> None:
        self.task_runs = TaskRunIndex()
        self.diffs_from: Journal | None = None  # None leaves values out
        self._artifacts = artifacts
        self._flow_run_id = flow_run_id
        self._can_retry_in_ui = can_retry_in_ui
        self._copies: dict[str, Row] = {}  # for the thread that renders, as the rollout goes on changing its rows
        self._shown: Report | None = None
        self._due = 0.0
        self._merged: tuple[object, FleetDiff] = (None, NO_DIFF)
        self._is_to_announce = has_ui

    def changed(self, row: Row) -> None:
        self._copies.pop(row.name, None)

    async def refresh(self, report: Report) -> None:
        """Does nothing unless an update is due and something has changed."""
        if (began := time.monotonic()) < self._due or (snapshot := self._snapshot(report)) == self._shown:
            return
        notice = f"As of {datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC; reload the page for more."
        if sum(bool(row.shape) for row in snapshot.workspaces) <= _MOST_PLANS_MERGED_LIVE:
            diff = await self.fleet_diff(snapshot)
        else:
            diff, notice = NO_DIFF, f"{notice} With so many plans, the diffs follow at the end."
        size = await self.publish(snapshot, diff, notice)
        self._shown = snapshot if size else None
        now = time.monotonic()
        self._due = now + max(_SHORTEST_PAUSE_SECONDS, size / _BYTES_PER_SECOND, _PAUSE_PER_WORK * min(now - began, 5))

    async def publish(self, report: Report, diff: FleetDiff, notice: str = "") -> int:
        """The page's length, or 0 if Prefect did not take it."""

        def render() -> tuple[str, str]:
            overview = RolloutPage(self.worded(report), replace(self.surroundings(report), notice=notice), diff)
            title, counts = overview.summary.title, describe_states(overview.summary.shown_counts)
            return f"**Read this first.**\n\n{title}\n\n{counts}", overview.page()

        description, page = await asyncio.to_thread(render)
        if not (artifact_id := await self._artifacts.put(OVERVIEW, description, page)):
            return 0
        if self._is_to_announce and (site := get_current_settings().ui_url):
            self._is_to_announce = False
            get_run_logger().info("Read this first: %s/artifacts/artifact/%s", site.rstrip("/"), artifact_id)
        return len(page)

    async def fleet_diff(self, report: Report) -> FleetDiff:
        """Merged again only if the plans have changed."""
        plans = [(row.name, row.digest, row.attempts) for row in report.workspaces if row.shape]
        if self.diffs_from and plans != self._merged[0]:
            self._merged = plans, await asyncio.to_thread(self.diffs_from.fleet_diff, report.workspaces)
        return self._merged[1]

    async def link_earlier_logs(self) -> None:
        with suppress(Exception):
            await asyncio.wait_for(self.task_runs.add_earlier(self._flow_run_id), _LINKING_SECONDS)

    def worded(self, report: Report) -> Report:
        return with_form_words(report) if self._can_retry_in_ui else report

    def surroundings(self, report: Report) -> Surroundings:
        task_runs = f"{UI_ROOT}/runs/flow-run/{self._flow_run_id}?tab=TaskRuns"
        return Surroundings(
            logs_of=self._logs_of,
            next_steps=advice_for_ui(report) if self._can_retry_in_ui else terminal_steps(next_steps(report)),
            where_the_rest_is=f"[The task runs]({task_runs}) have each workspace's log, by its name or state.",
        )

    def _logs_of(self, workspace: str) -> dict[str, str]:
        return {label: f"{UI_ROOT}/runs/task-run/{each}" for label, each in self.task_runs.of(workspace).items()}

    def _snapshot(self, report: Report) -> Report:
        for row in report.workspaces:
            if row.name not in self._copies:
                self._copies[row.name] = row.model_copy()
        rows = [self._copies[row.name] for row in report.workspaces]
        return report.model_copy(update={"workspaces": rows, "checks": [each.model_copy() for each in report.checks]})
