"""Lets a command's first local plans run while Prefect loads and its server boots. The flow then takes over."""

import asyncio
import os
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import cast

from flows.runtime.introduction import introduce
from flows.runtime.prepare import PreparedRollout
from planwave.journal.rollouts import Journal, new_rollout_id
from planwave.model import LogLine
from planwave.report.model import Report, Row
from planwave.rollout.attempt import Attempt
from planwave.rollout.context import Hooks, Steps
from planwave.rollout.early_attempt import EarlyAttempt
from planwave.rollout.start import roll_out
from planwave.rollout.stop import Stop
from planwave.ui import Approver, Observer

_LONGEST_LEAD_SECONDS = 1.5
_SECONDS_BETWEEN_STARTS = 0.3  # about the CPU time of a small plan
_is_in_flow: ContextVar[bool] = ContextVar("is_in_flow", default=False)


@dataclass(frozen=True)
class _Flow:
    hooks: Hooks
    context: Context  # where Prefect keeps the current flow run


class RemarksOnly(Observer):
    """The terminal, for a flow whose head start goes on telling it about the workspaces."""

    def __init__(self, terminal: Observer) -> None:
        self._terminal = terminal

    def said(self, line: LogLine) -> None:
        self._terminal.said(line)


def can_start_early(prepared: PreparedRollout) -> bool:
    """Only plans on this machine, as other people see a remote run."""
    spec = prepared.spec
    return prepared.leases is None and any(spec.workspaces[entry.name].folder for entry in spec.entries)


class HeadStart(Observer):
    """Runs a new rollout. Every step still gets its task, and until the flow has joined, none goes beyond a plan."""

    def __init__(self, prepared: PreparedRollout, terminal: Observer, approver: Approver | None, stop: Stop) -> None:
        self.journal = Journal(prepared.spec.config.home, new_rollout_id(datetime.now(UTC), secrets.token_hex(3)))
        self._spec, self._terminal, self._stop = prepared.spec, terminal, stop
        self._flow: _Flow | None = None
        self._joined = asyncio.Event()
        self._owed: list[Callable[[Hooks], None]] = []
        self._early: list[EarlyAttempt] = []
        self._has_begun = asyncio.Event()
        self._planned: set[Attempt] = set()
        self._starting = asyncio.Lock()
        self._spare_cores = max((os.cpu_count() or 1) - 1, 1)
        self._flow_run: asyncio.Future[tuple[str, str | None]] = asyncio.Future()
        steps = Steps(self._create, self._await_plan, partial(self._run, "confirm"), partial(self._run, "await_apply"))
        hooks = Hooks(steps, self._log, self, approver, stop=stop)
        introduce(prepared, self.journal, None, hooks)
        flow_run = asyncio.shield(self._flow_run)  # a rollout that ends first stops waiting for it
        self._rollout = asyncio.create_task(
            roll_out(prepared.spec, prepared.backends, self.journal, hooks, later_flow_run=flow_run)
        )
        self._rollout.add_done_callback(lambda _: self._has_begun.set())

    async def let_plans_start(self) -> None:
        """Importing Prefect slows every other thread, so the engines go first."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_LEAD_SECONDS):
                await self._has_begun.wait()
                for early in list(self._early):
                    await asyncio.wait([early.creating])

    async def join(self, flow_run_id: str, url: str | None, hooks: Hooks) -> Report:
        """Called in the flow, whose hooks then hear all that has happened so far."""
        context = copy_context()
        context.run(_is_in_flow.set, True)
        self._flow_run.set_result((flow_run_id, url))
        if url:
            line = LogLine(f"In Prefect: {url}")
            self._log([line])
            self.said(line)
        for call in self._owed:
            call(hooks)
        self._settle(_Flow(hooks, context))
        return await self._rollout

    async def cancel_unless_joined(self) -> Report | None:
        if self._joined.is_set():
            return None
        self._stop.cancel("cancelled, as Prefect did not start")
        self._settle(_Flow(Hooks(), copy_context()))
        return await self._rollout

    def started(self, report: Report) -> None:
        self._terminal.started(report)

        def start(hooks: Hooks) -> None:
            report.flow_run_url = self._flow_run.result()[1] if self._flow_run.done() else None
            hooks.observer.started(report)

        self._tell_flow(start)

    def changed(self, row: Row) -> None:
        self._terminal.changed(row)
        self._tell_flow(lambda hooks: hooks.observer.changed(row))

    def logged(self, row: Row, lines: Sequence[LogLine]) -> None:
        self._terminal.logged(row, lines)

    def said(self, line: LogLine) -> None:
        self._terminal.said(line)

    def _log(self, lines: Sequence[LogLine]) -> None:
        self._tell_flow(lambda hooks: hooks.log(lines))

    def _tell_flow(self, call: Callable[[Hooks], None]) -> None:
        if self._flow is None:
            self._owed.append(call)
        elif _is_in_flow.get():
            call(self._flow.hooks)
        else:
            self._flow.context.copy().run(call, self._flow.hooks)

    def _settle(self, flow: _Flow) -> None:
        self._flow, self._owed, self._early = flow, [], []
        self._joined.set()

    async def _create(self, attempt: Attempt) -> None:
        self._has_begun.set()
        if not (self._spec.workspaces[attempt.recorder.row.name].folder and await self._may_start_early()):
            await self._run("create", attempt)
            return
        self._early.append(early := EarlyAttempt(attempt, partial(self._let_another_plan, attempt)))
        try:
            await self._run("create", cast(Attempt, early))
            if early.result is None:
                self._planned.add(attempt)
                await self._run("await_plan", cast(Attempt, early))
        finally:
            await early.close()

    async def _may_start_early(self) -> bool:
        """Engines that all started at once would starve the import of Prefect, which every apply waits for."""
        if self._flow is None:
            async with self._starting:
                if self._early and len(self._early) % self._spare_cores == 0:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._joined.wait(), _SECONDS_BETWEEN_STARTS)
        return self._flow is None

    def _let_another_plan(self, attempt: Attempt) -> None:
        """Only its tasks are left. Not after a failure, which the rollout has yet to count against its budget."""
        if self._flow is None and not any(early.has_failed for early in self._early):
            attempt.give_back_slot()

    async def _await_plan(self, attempt: Attempt) -> None:
        if attempt in self._planned:
            self._planned.remove(attempt)
        else:
            await self._run("await_plan", attempt)

    async def _run(self, step: str, attempt: Attempt) -> None:
        await self._joined.wait()
        assert self._flow is not None
        await asyncio.create_task(getattr(self._flow.hooks.steps, step)(attempt), context=self._flow.context.copy())
