"""Notices when runs move, with as few requests as it can.

One sweep of the workspace list shows every run that is simply working. It is filtered by status and cut off after
a few pages, unless the rest of the list costs less than the runs still missing would. A run that it does not show
is read directly, ever more slowly while nothing changes. So is every run when there are few: a decision is never
taken from a sweep.
"""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from planwave.errors import TransientError
from planwave.hcp.api.client import PAGE_SIZE, Client
from planwave.hcp.api.jsonapi import JsonApiDocument
from planwave.hcp.api.snapshot import Snapshot
from planwave.hcp.api.status import WORKING
from planwave.hcp.api.transport import RequestRefused

_FEWEST_TO_SWEEP = 3
_FRUITLESS_SWEEPS = 5
_RUNS_WORTH_A_PAGE = 3
_REST_AFTER_FRUITLESS = 30.0
_SWEEP_QUERY = {"filter[current-run][status]": ",".join(sorted(WORKING)), "sort": "-current-run.created-at"}


def read_delay(idle_reads: int, idle_seconds: float, watched: int, rate: float) -> float:
    """Quick after a change. At its slowest, all that are watched use half of the request rate."""
    first = max(0.1, watched / rate / 4)
    slowest = max(3.0, 2 * watched / rate, min(idle_seconds / 20, 30.0))
    return min(first * 1.7 ** min(idle_reads, 20), slowest)


def sweep_delay(least_idle_seconds: float, watched: int, pages: int = 1) -> float:
    """Follows the run that changed last; the more pages, the longer."""
    shortest = max(0.2, min(watched / PAGE_SIZE, 1.5), watched / PAGE_SIZE / 4, (pages - 1) / 3)
    return max(shortest, min(least_idle_seconds / 4, 3.0))


class WatchedRun:
    def __init__(self, run_id: str, status: str, plan_only: bool) -> None:
        self.run_id = run_id
        self.status = status
        self.plan_only = plan_only
        self.changed_at = self.seen_at = time.monotonic()
        self.idle_reads = 0
        self.read_at = 0.0  # when a direct read is next due
        self.swept = True  # until a sweep misses it
        self.news: Snapshot | None = None
        self.wake = asyncio.Event()

    @property
    def idle_seconds(self) -> float:
        return time.monotonic() - self.changed_at

    @property
    def is_sweepable(self) -> bool:
        return self.status in WORKING and not self.plan_only

    def nudge(self) -> None:
        """Something, such as the end of its log, says that the run has moved."""
        self.swept, self.read_at, self.idle_reads = False, 0.0, 0
        self.wake.set()

    def saw(self, run: Snapshot) -> None:
        self.seen_at = time.monotonic()
        if run.status != self.status:
            self.status, self.changed_at, self.idle_reads, self.swept = run.status, self.seen_at, 0, True


class RunWatcher:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._watches: set[WatchedRun] = set()
        self._sweeper: asyncio.Task[None] | None = None
        self._resting_until = 0.0
        self._pages = 1  # of the last sweep

    def __len__(self) -> int:
        return len(self._watches)

    @contextmanager
    def watching(self, run: Snapshot) -> Iterator[WatchedRun]:
        watch = WatchedRun(run.id, run.status, run.plan_only)
        self._watches.add(watch)
        self._schedule_read(watch)
        try:
            yield watch
        finally:
            self._watches.discard(watch)

    async def next(self, watch: WatchedRun) -> Snapshot:
        """The run's next snapshot, changed or not."""
        while watch.news is None:
            self._start_sweeping()
            left_to_sweeps = self._sweeper is not None and watch.is_sweepable and watch.swept
            wait = None if left_to_sweeps else watch.read_at - time.monotonic()
            if wait is not None and wait <= 0:
                return await self._read(watch)
            watch.wake.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    await watch.wake.wait()
        news, watch.news = watch.news, None
        return news

    async def close(self) -> None:
        if self._sweeper:
            self._sweeper.cancel()
            await asyncio.wait([self._sweeper])

    async def _read(self, watch: WatchedRun) -> Snapshot:
        watch.idle_reads += 1
        try:
            run = await self._client.run(watch.run_id)
            watch.saw(run)
            watch.news = None
            return run
        finally:
            self._schedule_read(watch)

    def _schedule_read(self, watch: WatchedRun) -> None:
        rate = self._client.transport.requests.per_second
        watch.read_at = time.monotonic() + read_delay(watch.idle_reads, watch.idle_seconds, len(self._watches), rate)

    def _sweepable(self) -> list[WatchedRun]:
        watches = [watch for watch in self._watches if watch.is_sweepable]
        return watches if len(watches) >= _FEWEST_TO_SWEEP else []

    def _start_sweeping(self) -> None:
        if self._sweeper is None and time.monotonic() >= self._resting_until and self._sweepable():
            self._sweeper = asyncio.create_task(self._keep_sweeping())

    async def _keep_sweeping(self) -> None:
        fruitless = 0
        try:
            while fruitless < _FRUITLESS_SWEEPS:
                started = time.monotonic()
                while watches := self._sweepable():
                    delay = sweep_delay(min(watch.idle_seconds for watch in watches), len(watches), self._pages)
                    if time.monotonic() - started >= delay:
                        break
                    await asyncio.sleep(0.2)
                if not watches:
                    return
                fruitless = 0 if await self._sweep(watches) else fruitless + 1
            self._resting_until = time.monotonic() + _REST_AFTER_FRUITLESS
        except (RequestRefused, TransientError):
            self._resting_until = time.monotonic() + _REST_AFTER_FRUITLESS
        finally:
            self._sweeper = None
            for watch in self._watches:
                watch.wake.set()

    async def _sweep(self, watches: list[WatchedRun]) -> bool:
        """Whether it saved any requests."""
        started = time.monotonic()
        missing = {watch.run_id: watch for watch in watches}
        usual_pages = math.ceil(len(watches) / PAGE_SIZE) + 1
        self._pages = working = 0
        async for page in self._client.pages(
            self._client.workspaces_path,
            _SWEEP_QUERY,
            include="current_run",
            extras="current_run.plan,current_run.apply",
        ):
            for workspace in page.items:
                watch = missing.get(workspace.related_id("current-run") or "")
                run = Snapshot.current_of(workspace, page) if watch else None
                if not (watch and run):
                    continue
                del missing[run.id]
                working += run.status in WORKING
                if watch.seen_at > started:
                    continue
                if run.status in WORKING:
                    watch.saw(run)
                    watch.news, watch.swept, watch.read_at, watch.idle_reads = run, True, 0.0, 0
                    watch.wake.set()
                else:  # the server ignores the filter
                    watch.nudge()
            self._pages += 1
            if not missing or (self._pages >= usual_pages and not _is_worth_reading_on(page, len(missing))):
                break
        for watch in missing.values():
            watch.swept = False
            watch.wake.set()
        return working >= self._pages


def _is_worth_reading_on(page: JsonApiDocument, missing: int) -> bool:
    """The runs may be anywhere in the list, if the server ignores the order too or others have started many since."""
    return page.pages_left is not None and page.pages_left * _RUNS_WORTH_A_PAGE <= missing
