"""What runs beside a rollout in its flow run: logs, approval in the UI, signals, the heartbeat and artifacts."""

import logging
import math
import os
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial

from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.exceptions import Pause
from prefect.settings import get_current_settings
from prefect.utilities.urls import url_for

from flows.runtime.approval import UiApprover
from flows.runtime.deployment_checks import StillRunning, is_scheduled, notifications_for
from flows.runtime.heartbeat import cancelled_in_prefect, heartbeat, name_after_rollout
from flows.runtime.messenger import Messenger
from flows.runtime.publisher import Publisher
from flows.runtime.run_log import entries_about, introduce, log_summary
from flows.server.cloud_limits import STARTER, stated_limits
from flows.server.internals import ignore_suspension
from planwave.errors import PlanwaveError
from planwave.exit_codes import EXIT_CANCELLED
from planwave.model.report import Report, Status
from planwave.prepare import PreparedRollout
from planwave.record.rollouts import Journal
from planwave.report.facts.ending import PAUSED_IN_PREFECT
from planwave.rollout.attempt.steps import Attempt
from planwave.rollout.hooks import Hooks
from planwave.rollout.stopping.signals import stopping_on_signals
from planwave.rollout.stopping.stop import Stop
from tasks.budget import current_budget
from tasks.logs import capped_logs, prefect_log
from tasks.steps import StepTask, create, run_task

_REPORTING_SECONDS = 4.0
_EVENTS_A_TASK = 3  # Pending, Running and its end


@dataclass
class Supervisor:
    flow_run: FlowRun
    hooks: Hooks
    url: str | None  # of the flow run, if the server has a UI
    _publisher: Publisher
    messenger: Messenger
    report: Report | None = None
    task_runs: int = 0
    _events_an_attempt: int = 0
    _has_begun: bool = False

    @property
    def started_by(self) -> str | None:
        return starter_of(self.flow_run)

    async def announce(self, prepared: PreparedRollout, journal: Journal) -> None:
        await self._show(prepared, journal)
        self.messenger.addresses, self._has_begun = prepared.fleet.notify, True
        introduce(prepared, journal, self.url, self.hooks)

    async def return_to(self, prepared: PreparedRollout, journal: Journal, report: Report) -> None:
        """After a rollback in the same flow run, whose name and artifacts are to be the first rollout's."""
        await self._show(prepared, journal)
        self._publisher.report_on(report)

    async def _show(self, prepared: PreparedRollout, journal: Journal) -> None:
        options = prepared.spec.options
        await name_after_rollout(self.flow_run, options.operation, journal.id)
        self._publisher.overview.diffs_from = None if options.no_diffs else journal
        self._publisher.show_fleet(prepared)
        self._events_an_attempt = _EVENTS_A_TASK * (4 if options.operation.applies else 2)

    def as_step(self, task: StepTask) -> Callable[[Attempt], Awaitable[None]]:
        async def step(attempt: Attempt) -> None:
            if task is create:
                await current_budget().take(self._events_an_attempt, self.hooks.stop)
            self.task_runs += 1
            try:
                with entries_about(attempt.recorder.row.name):
                    await run_task(task, attempt)
            except Pause:
                # After the UI's Pause, Prefect raises this around every task. Runs must still be seen to their end.
                self.hooks.stop.pause(PAUSED_IN_PREFECT)
                if attempt.result is None:
                    await getattr(attempt, task.name)()

        return step

    async def publish(self, report: Report) -> None:
        self.report = report
        self._publisher.events.finished(report)
        if report.status is not Status.CANCELLED and not self.flow_run.parent_task_run_id:
            ignore_suspension()  # Nothing is left for Resume to do.
        await self.messenger.finished(report)

    async def tell_of(self, error: Exception) -> None:
        """Whoever starts a rollout sees it refused. Nobody watches a schedule."""
        cause = (
            str(error) if isinstance(error, PlanwaveError) else f"planwave met an unexpected {type(error).__name__}."
        )
        if self._has_begun:
            await self.messenger.broke_off("A rollout broke off", cause, self.url)
        elif is_scheduled(self.flow_run) and not isinstance(error, StillRunning):
            self.messenger.addresses = notifications_for(self.flow_run)
            await self.messenger.broke_off("A scheduled rollout did not start", cause, self.url)


@asynccontextmanager
async def supervised(hooks: Hooks, *, has_ui: bool = True) -> AsyncIterator[Supervisor]:
    """The supervisor's hooks are the caller's, with Prefect's added."""
    flow_run, stop = current_flow_run(), hooks.stop
    publisher = Publisher(hooks.observer, stop, flow_run, has_ui=has_ui)
    messenger = Messenger(publisher.events, stop, lambda text: supervisor.hooks.say(text, logging.WARNING))
    supervisor: Supervisor = Supervisor(flow_run, hooks, url_for(flow_run) if has_ui else None, publisher, messenger)
    refusal = None
    _keep_to_limits()
    async with AsyncExitStack() as stack:
        stack.enter_context(capped_logs())
        hooks = replace(hooks, observer=publisher, log=await stack.enter_async_context(prefect_log()))
        if flow_run.deployment_id:
            stack.callback(_exit_in_time, stop)
            approver = UiApprover(flow_run.id, hooks.say, messenger.asked)
            stack.push_async_callback(approver.close)
            hooks = replace(hooks, approver=approver)
        supervisor.hooks, warn = hooks, partial(hooks.say, level=logging.WARNING)
        stack.enter_context(stopping_on_signals(stop, warn, partial(_explain_sigterm, flow_run)))
        await stack.enter_async_context(heartbeat(flow_run.id, stop, warn))
        await stack.enter_async_context(publisher)
        try:
            yield supervisor
        except Exception as error:
            await supervisor.tell_of(error)
            if not isinstance(error, PlanwaveError):
                raise
            refusal = error  # kept from the services, which then close in order and send what they hold
    if supervisor.report:
        await log_summary(flow_run.id, supervisor.report)
    if refusal:
        raise refusal


def starter_of(flow_run: FlowRun) -> str | None:
    """A deployment's local user is whoever runs `serve` or the worker. Only Prefect Cloud knows who pressed Run."""
    if not flow_run.deployment_id:
        return None
    if flow_run.auto_scheduled:
        return "a schedule"
    return (flow_run.created_by and flow_run.created_by.display_value) or "a deployment"


def current_flow_run() -> FlowRun:
    context = FlowRunContext.get()
    if context is None or context.flow_run is None:
        raise RuntimeError("this must be called inside a Prefect flow")
    return context.flow_run


def _keep_to_limits() -> None:
    settings = get_current_settings()
    is_cloud = (settings.api.url or "").startswith(settings.cloud.api_url)
    if limits := stated_limits() or (STARTER if is_cloud else None):
        current_budget().limit_to(limits.records)


def _explain_sigterm(flow_run: FlowRun) -> str | None:
    return cancelled_in_prefect(flow_run.id) if flow_run.deployment_id else None


def _exit_in_time(stop: Stop) -> None:
    """A deployment's process is the flow's alone, and Prefect would keep it for a minute to call a dead server."""
    if stop.give_up_at < math.inf:
        left = max(stop.give_up_at - time.monotonic(), 0.0) + _REPORTING_SECONDS
        timer = threading.Timer(left, os._exit, [EXIT_CANCELLED])
        timer.daemon = True
        timer.start()
