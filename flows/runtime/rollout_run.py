"""The stages of the rollout flow, and the services that run beside them."""

import logging
import math
import os
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.exceptions import Pause
from prefect.settings import get_current_settings
from prefect.utilities.urls import url_for

from flows.runtime.approval import UiApprover
from flows.runtime.context import CommandContext, current_command
from flows.runtime.deployment_checks import load_for
from flows.runtime.heartbeat import PAUSED, cancelled_in_prefect, heartbeat, name_after_rollout
from flows.runtime.introduction import introduce
from flows.runtime.prepare import LoadedFleet, PreparedRollout, prepare, refuse_conflicts
from flows.runtime.publisher import Publisher
from flows.runtime.run_journal import journal_of
from flows.runtime.run_log import entries_about, log_summary
from flows.server.cloud_limits import STARTER, stated_limits
from flows.server.internals import ignore_suspension
from planwave.errors import PlanwaveError
from planwave.exit_codes import EXIT_CANCELLED
from planwave.journal.rollouts import Journal
from planwave.option_parsing import settings_from
from planwave.options import Options
from planwave.report.model import Report, Status
from planwave.rollout.attempt import Attempt
from planwave.rollout.context import Hooks, Steps
from planwave.rollout.signals import stopping_on_signals
from planwave.rollout.spec import RolloutConfig
from planwave.rollout.start import roll_out
from planwave.rollout.stop import Stop, unless_stopped
from tasks.budget import current_budget
from tasks.logs import capped_logs, prefect_log
from tasks.steps import StepTask, create, run_task

_REPORTING_SECONDS = 4.0
_EVENTS_A_TASK = 3  # Pending, Running and its end


class RolloutFlowRun:
    def __init__(self) -> None:
        self.command: CommandContext[PreparedRollout, Report] = current_command()
        self._flow_run = current_flow_run()
        self._publisher = Publisher(self.command.observer, self.command.stop, self._flow_run)
        self._stack = AsyncExitStack()
        self._tasks_a_workspace = 4
        self._chosen_journal = self.command.journal
        self._hooks = Hooks(observer=self._publisher, approver=self.command.approver, stop=self.command.stop)
        self.command.flow_run_id = str(self._flow_run.id)

    @asynccontextmanager
    async def supervised(self) -> AsyncIterator[None]:
        """Logs, approval in the UI, signals, the heartbeat and artifacts. The other methods need them."""
        refusal = None
        _keep_to_limits()
        async with self._stack as stack:
            stack.push_async_callback(self._log_summary)
            stack.enter_context(capped_logs())
            hooks = replace(self._hooks, log=await stack.enter_async_context(prefect_log()))
            if self._flow_run.deployment_id:
                stack.callback(_exit_in_time, hooks.stop)
                approver = UiApprover(self._flow_run.id, hooks.say, self._publisher.events.asked)
                stack.push_async_callback(approver.close)
                hooks = replace(hooks, approver=approver)
            self._hooks = hooks
            warn = partial(hooks.say, level=logging.WARNING)
            stack.enter_context(stopping_on_signals(hooks.stop, warn, self._explain_sigterm))
            await stack.enter_async_context(heartbeat(self._flow_run.id, hooks.stop, warn))
            await stack.enter_async_context(self._publisher)
            try:
                yield
            except PlanwaveError as error:
                # Kept from the services, which then close in order and send what they hold.
                self.command.error = refusal = error
        if refusal:
            raise refusal

    async def load(self, parameters: Mapping[str, Any]) -> LoadedFleet:
        if self.command.loaded:
            return self.command.loaded
        loaded = await unless_stopped(self.command.stop, load_for(self._flow_run, settings_from(Options, parameters)))
        refuse_conflicts(loaded, can_ask=self._hooks.approver is not None)
        return loaded

    async def select(self, loaded: LoadedFleet) -> PreparedRollout:
        if self.command.prepared:
            return self.command.prepared
        preparing = prepare(loaded, self._journal(loaded.config))
        return await unless_stopped(self.command.stop, self._stack.enter_async_context(preparing))

    def as_step(self, task: StepTask) -> Callable[[Attempt], Awaitable[None]]:
        async def step(attempt: Attempt) -> None:
            if task is create:
                await current_budget().take(_EVENTS_A_TASK * self._tasks_a_workspace, self.command.stop)
            self.command.task_runs += 1
            try:
                with entries_about(attempt.recorder.row.name):
                    await run_task(task, attempt)
            except Pause:
                # After the UI's Pause, Prefect raises this around every task. Runs must still be seen to their end.
                self.command.stop.pause(PAUSED)
                if attempt.result is None:
                    await getattr(attempt, task.name)()

        return step

    async def fan_out(self, prepared: PreparedRollout, steps: Steps) -> Report:
        flow_run, journal = self._flow_run, self._journal(prepared.spec.config)
        self._tasks_a_workspace = 4 if prepared.spec.options.operation.applies else 2
        await name_after_rollout(flow_run, prepared.spec.options.operation, journal.id)
        url = url_for(flow_run) if self.command.has_ui else None
        self._publisher.overview.diffs_from = None if prepared.spec.options.no_diffs else journal
        introduce(prepared, journal, url, self._hooks)
        return await roll_out(
            prepared.spec,
            prepared.backends,
            journal,
            replace(self._hooks, steps=steps, leases=prepared.leases),
            flow_run_id=str(flow_run.id),
            flow_run_url=url,
            started_by=_started_through_deployment(flow_run),
            ran_before=flow_run.run_count > 1 or self.command.journal is not None,
        )

    def publish(self, report: Report) -> None:
        self.command.report, self.command.is_finished = report, True
        self._publisher.events.finished(report)
        if report.status is not Status.CANCELLED and not self._flow_run.parent_task_run_id:
            ignore_suspension()  # Nothing is left for Resume to do.

    def _explain_sigterm(self) -> str | None:
        return cancelled_in_prefect(self._flow_run.id) if self._flow_run.deployment_id else None

    async def _log_summary(self) -> None:
        if self.command.report:
            await log_summary(self._flow_run.id, self.command.report)

    def _journal(self, config: RolloutConfig) -> Journal:
        if self._chosen_journal is None:
            self._chosen_journal = journal_of(self._flow_run, config.home, config.flags.operation)
        return self._chosen_journal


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


def _started_through_deployment(flow_run: FlowRun) -> str | None:
    """The local user is then whoever runs `serve` or the worker. Only Prefect Cloud knows who pressed Run."""
    if not flow_run.deployment_id:
        return None
    if flow_run.auto_scheduled:
        return "a schedule"
    return (flow_run.created_by and flow_run.created_by.display_value) or "a deployment"


def _exit_in_time(stop: Stop) -> None:
    """A deployment's process is the flow's alone, and Prefect would keep it for a minute to call a dead server."""
    if stop.give_up_at < math.inf:
        left = max(stop.give_up_at - time.monotonic(), 0.0) + _REPORTING_SECONDS
        timer = threading.Timer(left, os._exit, [EXIT_CANCELLED])
        timer.daemon = True
        timer.start()
