"""Streams the log of a remote plan or apply."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from planwave.engine_output.engine_log import LineSplitter
from planwave.errors import TransientError
from planwave.hcp.api.client import Client
from planwave.hcp.api.snapshot import Snapshot
from planwave.hcp.api.status import BEFORE_PLAN, FINAL, apply_began
from planwave.hcp.api.transport import RequestRefused
from planwave.hcp.runs.plain_log import RemoteEngineLog
from planwave.model.backend import Run

_CHUNK_BYTES = 2**19
_START, _END = b"\x02", b"\x03"


def log_delay(age: float, silent_reads: int, watched: int, rate: float) -> float:
    """A second while lines come, less at first and up to four in silence; all logs together keep under the rate."""
    usual = min(0.2 + age / 4, 1.0) * min(1.2 ** min(silent_reads, 10), 4.0)
    return max(usual, watched / rate)


class RemoteLog:
    def __init__(self, client: Client, run: Run, kind: Literal["plan", "apply"]) -> None:
        self.facts = RemoteEngineLog()
        self.is_complete = False
        self._client = client
        self._run = run
        self._kind = kind
        self._write = run.open_log(f"{kind}-{run.run_id}")
        self._splitter = LineSplitter()
        self._job_id: str | None = None
        self._url = ""
        self._offset = 0
        self._begun = asyncio.Event()
        self._one_read_at_a_time = asyncio.Lock()
        self._warned = False

    def see(self, snapshot: Snapshot) -> None:
        if self._kind == "apply":
            job, self._job_id, begun = snapshot.apply, snapshot.apply_id, apply_began(snapshot)
        else:
            job, self._job_id, begun = snapshot.plan, snapshot.plan_id, snapshot.status not in BEFORE_PLAN
            if job and snapshot.status in FINAL:
                begun = job.started or job.status in ("running", "finished", "errored", "canceled")
        if begun and self._job_id:
            self._url = job.log_url if job and job.log_url else self._url
            self._begun.set()

    async def stream(self, watched: Callable[[], int], on_end: Callable[[], None]) -> None:
        """Until the log's end mark, which may never come."""
        await self._begun.wait()
        started, silent_reads = time.monotonic(), 0
        transport = self._client.transport
        # A log has little to show at first, and among many it waits its turn.
        await asyncio.sleep((watched() - 1) / transport.log_reads_per_second * random.random())
        while not self.is_complete:
            before = self._offset
            await self.catch_up()
            if self.is_complete:
                on_end()
                return
            silent_reads = 0 if self._offset > before else silent_reads + 1
            rate = transport.log_reads_per_second
            await asyncio.sleep(log_delay(time.monotonic() - started, silent_reads, watched(), rate))

    async def catch_up(self) -> None:
        """A log that cannot be read is no reason to give up on a run."""
        with suppress(RequestRefused, TransientError):
            while await self._read() == _CHUNK_BYTES:
                pass

    async def finish(self) -> None:
        """The plan or apply is over, so an empty read is the end too."""
        try:
            while await self._read():
                pass
        except (RequestRefused, TransientError) as error:
            if not self._warned:
                self._warned = True
                self._run.say(f"Could not read all of the {self._kind} log: {error}", logging.WARNING)
        else:
            if self._begun.is_set():
                self._complete()

    async def _read(self) -> int:
        async with self._one_read_at_a_time:
            if self.is_complete or not self._begun.is_set():
                return 0
            chunk = await self._download()
            text = chunk if self._offset else chunk.removeprefix(_START)
            self._offset += len(chunk)
            if lines := self._splitter.feed(text.removesuffix(_END)):
                self._write(self.facts.read(lines))
            if chunk.endswith(_END):
                self._complete()
            return len(chunk)

    async def _download(self) -> bytes:
        window = {"limit": _CHUNK_BYTES, "offset": self._offset}
        if self._url:
            with suppress(RequestRefused):  # the address has expired
                return await self._client.transport.download(self._url, window)
        self._url = (await self._client.job(self._kind, self._job_id or "")).log_url
        return await self._client.transport.download(self._url, window) if self._url else b""

    def _complete(self) -> None:
        self.is_complete = True
        if lines := self._splitter.flush():
            self._write(self.facts.read(lines))
