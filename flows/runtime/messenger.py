"""Gives a flow run's one message to the fleet's addresses, and to Prefect's automations as an event."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace

from flows.runtime.events import Events
from planwave.fleet_file.schema import Notification, Occasion
from planwave.model.report import Report
from planwave.notify.messages import Message, about_a_question, about_an_error, about_the_end
from planwave.notify.sending import PATIENCE, send
from planwave.rollout.started_by import job_url
from planwave.rollout.stopping.stop import Stop
from planwave.ui import Question

_HURRIED_PATIENCE = 5.0  # a cancelled job is killed soon, and its report is still to be written


class Messenger:
    def __init__(self, events: Events, stop: Stop, warn: Callable[[str], None]) -> None:
        self.addresses: Sequence[Notification] = ()
        self._events, self._stop, self._warn = events, stop, warn
        self._asking: asyncio.Task[None] | None = None

    def asked(self, question: Question) -> None:
        """A paused run would not end, and so not say that it waits, before somebody has answered it."""
        self._events.asked(question)
        if self._asking is None:
            message = about_a_question(self._events.report, [row.name for row in question.rows])
            self._asking = asyncio.create_task(self._send(message))

    async def finished(self, report: Report) -> None:
        message = about_the_end(report, job_url())
        if self._asking:
            await self._asking
            message = replace(message, occasions=message.occasions - {Occasion.AWAITS_REVIEW})
        await self._send(message)

    async def broke_off(self, title: str, cause: str, url: str | None) -> None:
        await self._send(about_an_error(title, cause, job_url() or url))

    async def _send(self, message: Message) -> None:
        if message.needs_attention:
            self._events.needs_attention(message)
        for trouble in await send(self.addresses, message, _HURRIED_PATIENCE if self._stop.cancelled else PATIENCE):
            self._warn(f"Warning: {trouble}")
