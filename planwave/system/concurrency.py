"""Work that runs side by side, and never outlives its caller."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


async def all_of(work: Iterable[Coroutine[Any, Any, Result]]) -> list[Result]:
    """If one fails, the others are stopped first, so that none leaves a process."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each) for each in work]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]


async def for_each(items: Iterable[Item], action: Callable[[Item], Awaitable[Result]], at_once: int) -> list[Result]:
    slots = asyncio.Semaphore(at_once)

    async def in_turn(item: Item) -> Result:
        async with slots:
            return await action(item)

    return await all_of(map(in_turn, items))


@asynccontextmanager
async def meanwhile(work: Coroutine[Any, Any, Result]) -> AsyncIterator[asyncio.Task[Result]]:
    """Leaving cancels the work and waits for its end. Its failure reaches only those who ask the task."""
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        # No wait for one that is done: a cancellation at that point would lose its result.
        if task.cancel():
            await asyncio.gather(task, return_exceptions=True)
        elif not task.cancelled():
            task.exception()
