"""Gathers plans that need a person, and asks about them a batch at a time."""

import asyncio
import hashlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from planwave.checks.results import Hold
from planwave.checks.rules.review import offers_a_plan, offers_a_preview
from planwave.fleet_diff.standing import StandingApprovals
from planwave.model.report import ApprovalKind, Row
from planwave.options import Options
from planwave.record.rollouts import Journal
from planwave.rollout.attempt.peers import Peers
from planwave.rollout.attempt.settings import AttemptSettings
from planwave.rollout.run_handles import RecordedRun
from planwave.ui import Answer, Approver, Question
from planwave.vocabulary import Phase

_POLL = 0.1
_LINGER = 30.0  # how long after the last plan came in we still wait for slower ones


@dataclass(frozen=True)
class _WaitingPlan:
    row: Row
    refusal: asyncio.Future[Hold | None]
    expires: float


class ApprovalQueue:
    def __init__(
        self, approver: Approver, options: Options, journal: Journal, peers: Peers, more_coming: Callable[[], bool]
    ) -> None:
        self._peers = peers
        self._approver = approver
        self._options = options
        self._journal = journal
        self._more_coming = more_coming
        self._waiting: dict[str, _WaitingPlan] = {}
        self._standing = StandingApprovals(journal.changes_of)
        self._last_arrival = 0.0
        self._questions = 0

    def covers(self, row: Row) -> bool:
        return self._standing.covers(row)

    async def ask_about(self, row: Row, run: RecordedRun, settings: AttemptSettings, timeout: float) -> Hold | None:
        """Waits for the answer: None if the plan is approved."""
        if self.covers(row):
            run.say(f"Shape {row.shape}, with these values, was approved for the rest of the rollout.")
            return None
        await settings.withdraw(run)
        run.report(Phase.AWAITING_APPROVAL, waiting_for="approval")
        return await settings.while_a_person_decides(run, self._refusal(row, timeout))

    async def _refusal(self, row: Row, timeout: float) -> Hold | None:
        self._last_arrival = now = time.monotonic()
        plan = self._waiting[row.name] = _WaitingPlan(row, asyncio.get_running_loop().create_future(), now + timeout)
        try:
            return await plan.refusal
        finally:
            del self._waiting[row.name]

    async def serve(self) -> None:
        while True:
            await asyncio.sleep(_POLL)
            batch = [plan for plan in self._waiting.values() if not plan.refusal.done()]
            if batch and (not self._more_coming() or time.monotonic() - self._last_arrival > _LINGER):
                await self._ask(batch)

    async def _ask(self, batch: list[_WaitingPlan]) -> None:
        asking = asyncio.create_task(self._show_and_ask(self._question(batch)))
        try:
            while not asking.done():
                if all(plan.refusal.done() for plan in batch):
                    return
                await asyncio.wait([asking], timeout=_POLL)
        finally:
            if asking.cancel():
                await asyncio.gather(asking, return_exceptions=True)
        if error := asking.exception():
            self._distribute(batch, Answer(), Hold(f"nobody could be asked for approval: {error}"))
        else:
            self._distribute(batch, asking.result(), Hold("approval was refused", is_declined=True))

    async def _show_and_ask(self, question: Question) -> Answer:
        # A plan may expire, and its row change, while the question is open.
        rows = [row.model_copy() for row in question.rows]
        question = await asyncio.to_thread(self._with_values, question, await self._peers.judge())
        answer = await self._approver.ask(question)
        self._standing.add(answer.approved, answer.standing, rows, question.fleet_diff)
        return answer

    def _with_values(self, question: Question, everyone: Sequence[Row]) -> Question:
        rows, journal, standing = question.rows, self._journal, self._standing
        return replace(
            question,
            fleet_diff=journal.fleet_diff(everyone).about({row.name for row in rows}, journal.changes_of),
            refused=tuple(row.name for row in rows if standing.was_refused(row)),
            not_covered={row.name: found for row in rows if (found := standing.why_not(row))},
        )

    def _question(self, batch: list[_WaitingPlan]) -> Question:
        self._questions += 1
        rows = tuple(sorted((plan.row for plan in batch), key=lambda row: row.name))
        plans = repr([self._questions, *((row.name, row.attempts, row.run_id, row.digest) for row in rows)])
        timeout = max(plan.expires for plan in batch) - time.monotonic()
        key, options = hashlib.sha256(plans.encode()).hexdigest()[:16], self._options
        return Question(options.operation, rows, self._journal.diff_of, key, timeout, no_diffs=options.no_diffs)

    def _distribute(self, batch: list[_WaitingPlan], answer: Answer, refusal: Hold) -> None:
        for plan in batch:
            if not plan.refusal.done():
                plan.refusal.set_result(None if plan.row.name in answer.approved else refusal)
        for plan in self._waiting.values():
            if not plan.refusal.done() and self.covers(plan.row):
                plan.refusal.set_result(None)


def approval_due(row: Row, queue: ApprovalQueue | None, seen: Row | None) -> ApprovalKind:
    """Who will have approved the plan, unless it is refused. `seen` is its row in the reviewed report."""
    if queue:
        return ApprovalKind.SHAPE if queue.covers(row) else ApprovalKind.PERSON
    return ApprovalKind.REVIEW if seen and (offers_a_plan(seen) or offers_a_preview(seen)) else ApprovalKind.AUTO
