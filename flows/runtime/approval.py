"""Asks for approval in Prefect's UI, by pausing the flow run. Its tasks go on meanwhile.

`apause_flow_run` is not used, because one failed poll ends it, and a question may stand for a day.
"""

import asyncio
import json
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from uuid import UUID

import httpx
from prefect.client.orchestration import PrefectClient, get_client
from prefect.client.schemas.objects import State
from prefect.input import keyset_from_paused_state
from prefect.settings import get_current_settings
from prefect.states import Paused, Running

from flows.runtime.approval_form import ContradictoryReply, DialogReply, answer_from, schema_for
from flows.runtime.approval_text import describe, render_diffs
from planwave.ui import Answer, Approver, Question
from planwave.wording.text import count, some
from tasks.artifacts import publish_markdown

_POLL_SECONDS = 1.0
_WITHDRAWING_SECONDS = 3.0
# The server fails a run whose pause expires. planwave's own clock must run out first, as applies may be under way.
_MARGIN_SECONDS = 600


class UiApprover(Approver):
    def __init__(self, flow_run_id: UUID, say: Callable[[str], None], on_asked: Callable[[Question], None]) -> None:
        self._id = flow_run_id
        self._say = say
        self._on_asked = on_asked
        self._keys: set[str] = set()
        self._withdrawal: asyncio.Task[None] | None = None
        self._withdrawal_due = 0.0

    async def close(self) -> None:
        """The flow's final state ends a pause too. The short wait keeps a request from landing after that."""
        if self._withdrawal:
            with suppress(Exception):
                async with asyncio.timeout_at(self._withdrawal_due):
                    await self._withdrawal

    async def ask(self, question: Question) -> Answer:
        diffs_url, notice = await _publish_diffs(question), None
        plans = count(len(question.rows), "plan")
        review = f" Review: {diffs_url}" if diffs_url else ""
        self._say(f"Waiting for approval of {plans}. Choose Resume in this run's menu.{review}")
        self._on_asked(question)
        while True:
            # Prefect answers a key that it has seen with the earlier reply, and a retry could repeat `question.key`.
            key = f"{question.key[:8]}-{secrets.token_hex(4)}"
            reply = await self._pause(question, key, describe(question, diffs_url, notice))
            try:
                answer = answer_from(reply, question, key)
            except ContradictoryReply as unclear:
                notice = str(unclear)
                self._say(f"Asking again: {notice}")
            else:
                self._say(
                    f"Approved {len(answer.approved):,} of {plans}: {some(sorted(answer.approved), 20) or 'none'}"
                )
                return answer

    async def _pause(self, question: Question, key: str, description: str) -> DialogReply:
        self._keys.add(key)
        paused: State[None] = Paused(
            timeout_seconds=int(question.timeout) + _MARGIN_SECONDS,
            pause_key=key,
            message=f"Waiting for approval of {count(len(question.rows), 'plan')}",
        )
        keyset = keyset_from_paused_state(paused)
        paused.state_details.run_input_keyset = dict(keyset.items())
        # The dialog shows once it has a schema, so that goes last.
        dialog = {keyset["description"]: description, keyset["schema"]: schema_for(question, key)}
        try:
            if self._withdrawal:
                await self._withdrawal
            async with get_client() as client:
                while True:
                    with suppress(httpx.HTTPError):
                        if reply := await self._advance(client, paused, dialog):
                            return reply
                    await asyncio.sleep(_POLL_SECONDS)
        except BaseException:
            # In the background, so that a busy server holds up neither a stop nor the rest of the rollout.
            self._withdrawal = asyncio.create_task(self._keep_withdrawing())
            self._withdrawal_due = asyncio.get_running_loop().time() + _WITHDRAWING_SECONDS
            raise

    async def _advance(self, client: PrefectClient, paused: State[None], dialog: dict[str, Any]) -> DialogReply | None:
        """Goes by what the server has, so that any request may be lost and any call repeated."""
        key, keyset = paused.state_details.pause_key, keyset_from_paused_state(paused)
        run = await client.read_flow_run(self._id)
        state = run.state
        if state and state.is_running():
            if key in (run.empirical_policy.pause_keys or ()):
                found = await client.filter_flow_run_input(self._id, keyset["response"], limit=1, exclude_keys=set())
                return DialogReply.model_validate_json(found[0].value) if found else DialogReply(question=str(key))
            state = (await client.set_flow_run_state(self._id, paused)).state
        if not (state and state.is_paused()):
            return None
        if state.state_details.pause_key != key:
            await self._withdraw(client)
            return None
        for name in list(dialog):
            if not await client.filter_flow_run_input(self._id, name, limit=1, exclude_keys=set()):
                await client.create_flow_run_input(self._id, name, json.dumps(dialog[name]))
            del dialog[name]
        return None

    async def _keep_withdrawing(self) -> None:
        async with get_client() as client:
            while True:
                with suppress(httpx.HTTPError):
                    return await self._withdraw(client)
                await asyncio.sleep(_POLL_SECONDS)

    async def _withdraw(self, client: PrefectClient) -> None:
        """A question that nobody waits for any more must not leave the run Paused."""
        state = (await client.read_flow_run(self._id)).state
        if state and state.is_paused() and state.state_details.pause_key in self._keys:
            await client.set_flow_run_state(self._id, Running())


async def _publish_diffs(question: Question) -> str | None:
    artifact_id = await publish_markdown("diffs", "The plans that wait for approval", render_diffs(question))
    site = get_current_settings().ui_url
    return f"{site.rstrip('/')}/artifacts/artifact/{artifact_id}" if artifact_id and site else None
