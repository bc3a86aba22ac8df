"""Requests that must not be dropped halfway when their step is cancelled."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from planwave.errors import TransientError
from planwave.model.backend import Run

Result = TypeVar("Result")


class InFlightRequests:
    """A request that has gone out runs to its end, and records its result. One that has not is never sent."""

    def __init__(self) -> None:
        self._tasks: dict[tuple[str, str, int], asyncio.Task[Any]] = {}

    async def send(
        self,
        run: Run,
        note_intent: Callable[[], None],
        request: Callable[[Callable[[], None]], Coroutine[Any, Any, Result]],
    ) -> Result:
        """`request` is handed a function that it must call just before each try goes out."""
        sent = abandoned = False

        def before_send() -> None:
            nonlocal sent
            if abandoned:
                raise TransientError("the step was cancelled before its request could be sent again")
            note_intent()
            sent = True

        def forget(task: asyncio.Task[Result]) -> None:
            if self._tasks.get(key) is task:
                del self._tasks[key]
            if not task.cancelled():
                task.exception()  # nobody may be waiting any more; the notes say what became of the request

        key = _key(run)
        task = asyncio.create_task(request(before_send))
        self._tasks[key] = task
        task.add_done_callback(forget)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            abandoned = True
            if not sent:
                task.cancel()
            raise

    async def landed(self, run: Run, timeout: float | None = None) -> bool:
        task = self._tasks.get(_key(run))
        return task is None or bool((await asyncio.wait([task], timeout=timeout))[0])

    async def close(self) -> None:
        if tasks := list(self._tasks.values()):
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


def _key(run: Run) -> tuple[str, str, int]:
    return run.workspace.identity, run.request.rollout_id, run.request.attempt
