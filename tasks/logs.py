"""Sends log lines to Prefect's logger in batches: a record costs the server the same whatever its length."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar

from prefect.context import FlowRunContext
from prefect.logging import get_run_logger
from pydantic_core import to_json

from planwave.model.backend import LogStream
from planwave.report.facts.advice import in_form_words
from planwave.vocabulary import LogLine
from tasks.budget import current_budget
from tasks.log_cap import LogCap

_BATCH_SECONDS, _LONGEST_BATCH_SECONDS = 0.25, 30.0
_SHARE_OF_RECORDS = 0.3  # for logs that are still being written; the rest is for task runs' events and last lines
_RECORD_BYTES = 20_000  # as JSON; Prefect Cloud allows 25,000, with the record's other fields

_caps: ContextVar[defaultdict[str, LogCap]] = ContextVar("caps")


def as_read_here(text: str) -> str:
    """Whoever has run a deployment has a form's fields, and no flags."""
    context = FlowRunContext.get()
    return in_form_words(text) if context and context.flow_run and context.flow_run.deployment_id else text


class _Batch:
    def __init__(self, workspace: str | None, cap: LogCap | None = None) -> None:
        self._logger = get_run_logger()
        self._budget = current_budget()
        self._label = f"{workspace}:" if workspace else ""
        self._cap = cap
        self._texts: list[str] = []
        self._size = 0
        self._level = logging.INFO
        self._timer: asyncio.TimerHandle | None = None

    def add(self, lines: Sequence[LogLine]) -> None:
        if self._cap:
            is_limited = self._budget.is_limited
            lines = [admitted for line in lines for admitted in self._cap.admit(line, is_limited=is_limited)]
        self._append(lines)
        if self._texts and self._timer is None:
            self._budget.waiting_batches += 1
            self._timer = asyncio.get_running_loop().call_later(self._seconds_to_gather(), self._flush)

    def close(self) -> None:
        self._flush()

    def _seconds_to_gather(self) -> float:
        """The more workspaces are talking, the longer each one's records."""
        fair = self._budget.waiting_batches / (_SHARE_OF_RECORDS * self._budget.per_second)
        return min(max(fair, _BATCH_SECONDS), _LONGEST_BATCH_SECONDS)

    def _append(self, lines: Sequence[LogLine]) -> None:
        for line in lines:
            # A workspace's other lines hold its diff, which must stay as it is.
            words = as_read_here(line.text) if line.level >= logging.WARNING or not self._label else line.text
            for text, size in _pieces(words.encode(errors="replace").decode()):
                if line.level != self._level or self._size + size > _RECORD_BYTES:
                    self._flush()
                self._texts.append(text)
                self._size += size
                self._level = line.level

    def _flush(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._budget.waiting_batches -= 1
        if self._texts:
            self._budget.spend(1)
            text = "\n".join(self._texts)
            # Several lines start below the name, so that a diff stays aligned.
            separator = "" if not self._label else "\n" if "\n" in text else " "
            self._logger.log(self._level, "%s", f"{self._label}{separator}{text}")
        self._texts, self._size, self._timer = [], 0, None


def _pieces(text: str) -> Iterator[tuple[str, int]]:
    """Each with its size as JSON, where the two quotes stand in for the escaped line break."""
    if (size := len(to_json(text))) <= _RECORD_BYTES:
        yield text, size
    else:
        yield from _pieces(text[: len(text) // 2])
        yield from _pieces(text[len(text) // 2 :])


@asynccontextmanager
async def prefect_log(workspace: str | None = None) -> AsyncIterator[LogStream]:
    """Lines land under the task run, or else the flow run, that opens this. Each record names the `workspace`."""
    caps = _caps.get(None)
    cap = caps[workspace] if workspace and caps is not None else None
    if cap:
        cap.begin_step()
    batch = _Batch(workspace, cap)
    try:
        yield batch.add
    finally:
        batch.close()


@contextmanager
def capped_logs() -> Iterator[None]:
    """Around a rollout: each workspace's logs share a cap. An end that no step has sent goes to the flow run."""
    token = _caps.set(defaultdict(LogCap))
    try:
        yield
    finally:
        for workspace in _caps.get():
            send_end_of_log(workspace)
        _caps.reset(token)


def send_end_of_log(workspace: str) -> None:
    """What the workspace's cap has kept back."""
    caps = _caps.get(None)
    if caps and (lines := caps[workspace].take_end()):
        batch = _Batch(workspace)
        batch.add(lines)
        batch.close()
