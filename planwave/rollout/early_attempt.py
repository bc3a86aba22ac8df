"""An attempt that plans before the tasks for its first two steps exist."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from planwave.decisions.outcomes import AttemptResult
from planwave.model import LogLine, Phase
from planwave.rollout.attempt import Attempt


class _EarlyStep:
    def __init__(self, attempt: Attempt, work: Callable[[], Awaitable[None]], then: Callable[[], None]) -> None:
        self._attempt, self._work, self._then = attempt, work, then
        self._lines: list[LogLine] = []
        self._is_taken_over = False
        self._task: asyncio.Task[AttemptResult | None] | None = None

    def start(self) -> asyncio.Task[AttemptResult | None]:
        self._task = asyncio.create_task(self._run())
        return self._task

    async def take_over(self) -> AttemptResult | None:
        """A step that raised, and is tried again, runs now."""
        self._is_taken_over = True
        if self._lines:
            self._attempt.recorder.forward(self._lines)
            self._lines = []
        try:
            return await (self._task or self.start())
        except Exception:
            self._task = None
            raise

    async def cancel(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.gather(self._task, return_exceptions=True)

    async def _run(self) -> AttemptResult | None:
        with self._attempt.recorder.diverting_to(self._write):
            await self._work()
        self._then()
        return self._attempt.result

    def _write(self, lines: Sequence[LogLine]) -> None:
        if self._is_taken_over:
            self._attempt.recorder.forward(lines)
        else:
            self._lines += lines


class EarlyAttempt:
    """Stands in for the attempt in those tasks. Each takes over its step, with the log so far, and sees its result.

    It has no `confirm`, so nothing is applied outside a task.
    """

    def __init__(self, attempt: Attempt, on_success: Callable[[], None]) -> None:
        """`on_success` is called if the plan is all that the workspace needs."""
        self.label, self.recorder = attempt.label, attempt.recorder
        self.result: AttemptResult | None = None
        self._attempt, self._on_success = attempt, on_success
        self._create = _EarlyStep(attempt, attempt.create, self._follow_plan)
        self._await_plan = _EarlyStep(attempt, attempt.await_plan, self._after_plan)
        self.creating = self._create.start()

    @property
    def may_be_repeated(self) -> bool:
        return self._attempt.may_be_repeated

    @property
    def has_failed(self) -> bool:
        return self._attempt.result is not None and not self._attempt.result.outcome.is_success

    async def create(self) -> None:
        self.result = await self._create.take_over()

    async def await_plan(self) -> None:
        self.result = await self._await_plan.take_over()

    async def close(self) -> None:
        """Ends the steps that no task took over, so that the caller can end the run."""
        await self._create.cancel()
        await self._await_plan.cancel()

    def _follow_plan(self) -> None:
        if self._attempt.result is None:
            self._await_plan.start()

    def _after_plan(self) -> None:
        if self.has_failed:
            return
        self.recorder.enter(Phase.WAITING)  # the wait for Prefect is no part of the plan's time
        if self._attempt.result:
            self._on_success()
