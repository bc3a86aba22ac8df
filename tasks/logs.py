"""Sends log lines to Prefect's logger in batches: a record costs the server the same whatever its length."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from prefect.logging import get_run_logger

from planwave.backend import LogStream
from planwave.model import LogLine

_BATCH_SECONDS = 0.25
_BATCH_CHARACTERS = 20_000  # Prefect Cloud cuts a record at 25,000


class _Batch:
    def __init__(self) -> None:
        self._logger = get_run_logger()
        self._texts: list[str] = []
        self._size = 0
        self._level = logging.INFO
        self._timer: asyncio.TimerHandle | None = None

    def add(self, lines: Sequence[LogLine]) -> None:
        for line in lines:
            for start in range(0, len(line.text) or 1, _BATCH_CHARACTERS):
                self._append(line.text[start : start + _BATCH_CHARACTERS], line.level)
        if self._texts and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_BATCH_SECONDS, self.flush)

    def _append(self, text: str, level: int) -> None:
        if level != self._level or self._size + len(text) > _BATCH_CHARACTERS:
            self.flush()
        self._texts.append(text)
        self._size += len(text) + 1
        self._level = level

    def flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._texts:
            self._logger.log(self._level, "%s", "\n".join(self._texts))
        self._texts, self._size, self._timer = [], 0, None


@asynccontextmanager
async def prefect_log() -> AsyncIterator[LogStream]:
    """Lines land under the task run, or else the flow run, that opens this."""
    batch = _Batch()
    try:
        yield batch.add
    finally:
        batch.flush()
