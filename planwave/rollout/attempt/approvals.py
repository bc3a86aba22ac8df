"""Gathers plans that need a person, and asks about them a batch at a time."""

import asyncio
import hashlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from planwave.checks.results import Hold
from planwave.checks.rules.review import offers_a_plan, offers_a_preview
from planwave.fleet_diff.changes import WorkspaceChanges
from planwave.fleet_diff.known import read_outliers
from planwave.fleet_diff.review import fleet_diff
from planwave.fleet_diff.standing import StandingApprovals
from planwave.model.report import ApprovalKind, Row
from planwave.options import Options
from planwave.plan import Plan
from planwave.record.rollouts import Journal
from planwave.rollout.attempt.peers import Peers
from planwave.rollout.attempt.readers import ReaderPreview, Readers
from planwave.rollout.attempt.settings import AttemptSettings
from planwave.rollout.run_handles import RecordedRun
from planwave.ui import Answer, Approver, Question
from planwave.vocabulary import Phase

_POLL = 0.1
_LINGER = 30.0  # how long after the last plan came in we still wait for slower ones


@dataclass(frozen=True)
class _WaitingPlan:
    row: Row
    plan: Plan
    refusal: asyncio.Future[Hold | None]
    expires: float


class ApprovalQueue:
    def __init__(
        self,
        approver: Approver,
        options: Options,
        journal: Journal,
        peers: Peers,
        readers: Readers,
        more_coming: Callable[[], bool],
    ) -> None:
        self.readers = readers
        self._peers = peers
        self._previews: dict[str, ReaderPreview] = {}  # of the open question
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

    async def ask_about(
        self, row: Row, plan: Plan, run: RecordedRun, settings: AttemptSettings, timeout: float
    ) -> Hold | None:
        """Waits for the answer: None if the plan is approved."""
        if self.covers(row):
            run.say(f"Shape {row.shape}, with these values, was approved for the rest of the rollout.")
            return None
        if self.readers.differences(row, plan) == [] and not self._standing.was_refused(row):
            run.say("The plan lies within its approved preview.")
            return None
        await settings.withdraw(run)
        run.report(Phase.AWAITING_APPROVAL, waiting_for="approval")
        return await settings.while_a_person_decides(run, self._refusal(row, plan, timeout))

    async def _refusal(self, row: Row, plan: Plan, timeout: float) -> Hold | None:
        self._last_arrival = now = time.monotonic()
        refusal: asyncio.Future[Hold | None] = asyncio.get_running_loop().create_future()
        self._waiting[row.name] = _WaitingPlan(row, plan, refusal, now + timeout)
        try:
            return await refusal
        finally:
            del self._waiting[row.name]

    async def serve(self) -> None:
        while True:
            await asyncio.sleep(_POLL)
            batch = [plan for plan in self._waiting.values() if not plan.refusal.done()]
            if batch and (not self._more_coming() or time.monotonic() - self._last_arrival > _LINGER):
                await self._ask(batch)

    async def _ask(self, batch: list[_WaitingPlan]) -> None:
        asking = asyncio.create_task(self._show_and_ask(batch))
        try:
            while not asking.done():
                if all(plan.refusal.done() for plan in batch):
                    return
                await asyncio.wait([asking], timeout=_POLL)
        finally:
            if asking.cancel():
                await asyncio.gather(asking, return_exceptions=True)
            self._previews = {}
        if error := asking.exception():
            self._distribute(batch, Answer(), Hold(f"nobody could be asked for approval: {error}"))
        else:
            self._distribute(batch, asking.result(), Hold("approval was refused", is_declined=True))

    async def _show_and_ask(self, batch: list[_WaitingPlan]) -> Answer:
        # A plan may expire, and its row change, while the question is open.
        rows = sorted((each.row.model_copy() for each in batch), key=lambda row: row.name)
        self._previews = await self.readers.preview({each.row.name: each.plan for each in batch})
        rows += [each.row for each in self._previews.values()]
        question = await asyncio.to_thread(self._question, batch, rows, await self._peers.judge())
        answer = await self._approver.ask(question)
        self._standing.add(answer.approved, answer.standing, rows, question.fleet_diff, self._changes_of)
        self.readers.approved |= {name: each.row for name, each in self._previews.items() if name in answer.approved}
        return answer

    def _question(self, batch: list[_WaitingPlan], rows: Sequence[Row], everyone: Sequence[Row]) -> Question:
        self._questions += 1
        plans = repr([self._questions, *((row.name, row.attempts, row.run_id, row.digest) for row in rows)])
        known = list({row.name: row for row in (*everyone, *rows)}.values())
        diff = fleet_diff(known, self._changes_of, self._diff_of, read_outliers(self._journal.known_outliers, known))
        return Question(
            self._options.operation,
            tuple(rows),
            self._diff_of,
            key=hashlib.sha256(plans.encode()).hexdigest()[:16],
            timeout=max(each.expires for each in batch) - time.monotonic(),
            fleet_diff=diff.about({row.name for row in rows}, self._changes_of),
            no_diffs=self._options.no_diffs,
            refused=tuple(row.name for row in rows if self._standing.was_refused(row)),
            not_covered={
                each.row.name: found
                for each in batch
                if (found := self.readers.differences(each.row, each.plan) or self._standing.why_not(each.row))
            },
            previews=tuple(self._previews),
        )

    def _changes_of(self, name: str) -> WorkspaceChanges | None:
        return preview.changes if (preview := self._previews.get(name)) else self._journal.changes_of(name)

    def _diff_of(self, name: str) -> str:
        return preview.diff if (preview := self._previews.get(name)) else self._journal.diff_of(name)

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
