"""Shows a rollout in Prefect, beside the terminal: progress, an overview, events, and artifacts at its end."""

import asyncio
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Self

from prefect.client.schemas.objects import FlowRun

from flows.runtime.events import Events
from flows.runtime.fleet_overview import FleetOverview
from flows.runtime.heartbeat import name_after_rollout
from flows.runtime.live_overview import LiveOverview
from planwave.fleet_diff.review import NO_DIFF
from planwave.model.report import Report, Row
from planwave.prepare import PreparedRollout
from planwave.report.facts.ending import drifted_names
from planwave.rollout.stopping.stop import Stop
from planwave.ui import Observer
from planwave.vocabulary import LogLine, Operation
from tasks.artifacts import Progress, RunArtifacts, publish_report

_PROGRESS_SECONDS = 2.0
_MERGING_SECONDS = 1.0
_FINAL_PUBLISH_SECONDS, _HURRIED_PUBLISH_SECONDS = 15.0, 3.0


class Publisher(Observer):
    """Passes everything on to `also`. Nothing that the rollout calls waits for Prefect."""

    def __init__(self, also: Observer, stop: Stop, flow_run: FlowRun, *, has_ui: bool = True) -> None:
        self.events = Events()
        self._flow_run = flow_run
        self._artifacts = RunArtifacts(flow_run.id)
        self.overview = LiveOverview(
            self._artifacts, flow_run.id, can_retry_in_ui=flow_run.deployment_id is not None, has_ui=has_ui
        )
        self._has_ui = has_ui
        self._fleet: FleetOverview | None = None
        self._also = also
        self._stop = stop
        self._progress = Progress(self._artifacts)
        self._recording = ExitStack()
        self._report: Report | None = None
        self._is_over = asyncio.Event()

    async def __aenter__(self) -> Self:
        self._recording.enter_context(self.overview.task_runs.recording())
        self._publishing = asyncio.create_task(self._publish())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._recording.close()
        self._is_over.set()
        await asyncio.wait([self._publishing], timeout=_HURRIED_PUBLISH_SECONDS)
        patience = asyncio.get_running_loop().time() + _FINAL_PUBLISH_SECONDS - _HURRIED_PUBLISH_SECONDS
        while not (self._publishing.done() or self._stop.cancelled) and asyncio.get_running_loop().time() < patience:
            await asyncio.wait([self._publishing], timeout=0.25)
        self._publishing.cancel()
        await asyncio.gather(self._publishing, return_exceptions=True)
        if self._fleet:
            await self._fleet.close()

    def show_fleet(self, prepared: PreparedRollout) -> None:
        """A plan changes nothing in it, and a command's private server has nobody to show it to."""
        if self._has_ui and self._fleet is None and prepared.spec.options.operation is not Operation.PLAN:
            self._fleet = FleetOverview(prepared)

    def started(self, report: Report) -> None:
        self._also.started(report)
        self.report_on(report)

    def report_on(self, report: Report) -> None:
        self._report = report
        self.events.started(report)

    def changed(self, row: Row) -> None:
        self._also.changed(row)
        self.events.changed(row)
        self.overview.changed(row)

    def logged(self, row: Row, lines: Sequence[LogLine]) -> None:
        self._also.logged(row, lines)

    def said(self, line: LogLine) -> None:
        self._also.said(line)

    async def _publish(self) -> None:
        while not await self._is_over_within(_PROGRESS_SECONDS):
            if self._report:
                await self._take_over()
                await self._progress.show(self._report)
                await self.overview.refresh(self._report)
        if self._report:
            await self._take_over()
            await self._publish_end(self._report)

    async def _take_over(self) -> None:
        if await self._artifacts.take_over():
            await self.overview.link_earlier_logs()

    async def _publish_end(self, report: Report) -> None:
        """What would otherwise go on saying "running" comes first, in case time runs out."""
        merging = asyncio.create_task(self.overview.fleet_diff(report))
        try:
            if drifted := len(drifted_names(report)):
                await name_after_rollout(self._flow_run, report.operation, report.rollout_id, drifted)
            await self._progress.show(report)
            await asyncio.wait([merging], timeout=_MERGING_SECONDS)
            if not merging.done():
                await self.overview.publish(report, NO_DIFF, "The diffs were still being merged.")
            diff = await merging
        finally:
            merging.cancel()
        await self.overview.publish(report, diff)
        await self._artifacts.remove_stale()
        await publish_report(self._artifacts, self.overview.worded(report), diff, self.overview.surroundings(report))
        if self._flow_run.deployment_id:
            await self._artifacts.close_questions()
        if self._fleet:
            await self._fleet.publish(self._artifacts)

    async def _is_over_within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._is_over.wait(), seconds)
        return self._is_over.is_set()
