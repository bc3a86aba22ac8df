"""One call of `promote`: it takes the steps that are due, each wave's at most once, and never waits."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from planwave.errors import BadInput
from planwave.model.report import Report, Status
from planwave.option_list import NOT_FOR_PROMOTE
from planwave.option_parsing import flag_for
from planwave.options import Options, Selection
from planwave.prepare import LoadedFleet, PreparedRollout, connect_to, select
from planwave.prepare.connect import Blocks
from planwave.prepare.option_conflicts import conflicts
from planwave.promotion.choosing import Choice, Due, next_due
from planwave.promotion.members import Wave
from planwave.promotion.reading import Look, Reader
from planwave.record.migration import reach_record
from planwave.record.rollouts import Journal, new_rollout_id
from planwave.rollout.hooks import Hooks
from planwave.rollout.order.check_command import missing_checks, unused_check
from planwave.rollout.order.soaks import carry_pass, note_look
from planwave.rollout.promotion_step import PromotionStep
from planwave.rollout.stopping.stop import unless_stopped
from planwave.vocabulary import Operation, Outcome
from planwave.wording.text import some

Prepare = Callable[[LoadedFleet], AbstractAsyncContextManager[PreparedRollout]]
Run = Callable[[PreparedRollout, Journal], Awaitable[Report]]


@dataclass
class Promotion:
    """Get one from `begin`."""

    loaded: LoadedFleet
    reader: Reader
    look: Look
    reports: list[Report] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # why a step could not start
    _taken: set[Due] = field(default_factory=set)

    @property
    def has_work(self) -> bool:
        return self._due is not None

    async def go(self, prepare: Prepare, run: Run, hooks: Hooks) -> None:
        """A wave that fails holds up no other, so a fix gets in and production gets what has passed."""
        while not (hooks.stop.cancelled or hooks.stop.is_only_paused) and (due := self._due):
            self._taken.add(due)
            place = [each.number for each in self.look.waves].index(due.wave)
            wave, choice = self.look.waves[place], self.look.choices[place]
            step = self._check_of(wave, choice) if due.is_check else self._apply_of(wave, choice)
            hooks.stop.reason = None  # the same signals must reach each rollout
            if step.to_check and not step.gate.check:
                now = datetime.now(UTC)
                running = step.to_check.values()
                await asyncio.to_thread(note_look, self.reader.record, running, step.gate, now, now, passed=True)
            else:
                try:
                    await self._take(choice, step, prepare, run, hooks)
                except BadInput as error:
                    self.problems += error.problems
                    hooks.say(f"Wave {wave.number} cannot go on: {error}", logging.WARNING)
            self.look = await self.reader.look()
        if self.problems and not self.reports:
            raise BadInput(*self.problems)
        if self.reports:
            await asyncio.to_thread(self._carry_passes)

    @property
    def report(self) -> Report:
        """Of all its rollouts together, under the last one's id."""
        rows = {row.name: row for each in self.reports for row in each.workspaces}
        rows |= {
            row.name: row for each in self.reports for row in each.workspaces if row.outcome is not Outcome.NO_CHANGES
        }
        statuses = {each.status for each in self.reports} | ({Status.FAILED} if self.problems else set())
        blank = Report(rollout_id="", operation=Operation.APPLY, status=Status.SUCCEEDED, workspaces=[])
        together = {
            "status": next((each for each in (Status.CANCELLED, Status.FAILED) if each in statuses), Status.SUCCEEDED),
            "reason": "; ".join([*(each.reason for each in self.reports if each.reason), *self.problems]) or None,
            "started_at": next((each.started_at for each in self.reports), None),
            "checks": [check for each in self.reports for check in each.checks],
            "warnings": tuple(dict.fromkeys(text for each in self.reports for text in each.warnings)),
            "rollback": next((each.rollback for each in self.reports if each.rollback), None),
            "workspaces": list(rows.values()),
        }
        return (self.reports or [blank])[-1].model_copy(update=together)

    @property
    def _due(self) -> Due | None:
        return next_due(self.look.waves, self.look.choices, self._taken)

    def _apply_of(self, wave: Wave, choice: Choice) -> PromotionStep:
        to_apply, frozen = frozenset(choice.to_apply), frozenset(choice.frozen)
        return PromotionStep(wave.number, wave.gate, self.reader.names, to_apply, frozen)

    def _check_of(self, wave: Wave, choice: Choice) -> PromotionStep:
        names = set(choice.to_check)
        running = {each.name: each.present for each in wave.members if each.name in names and each.present}
        changes = (
            period.first
            for period in sorted(running.values(), key=lambda each: each.since, reverse=True)
            if period.first.commit == choice.commit or (period.canary and not period.checked_at)
        )
        return PromotionStep(
            wave.number,
            wave.gate,
            self.reader.names,
            to_check={name: (self.reader.workspaces[name].key, period) for name, period in running.items()},
            to_undo=tuple({each.rollout_id: 0 for each in changes if each.may_have_changed and not each.rollback_of}),
        )

    async def _take(self, choice: Choice, step: PromotionStep, prepare: Prepare, run: Run, hooks: Hooks) -> None:
        config, commit = self.loaded.config, choice.commit if step.to_check else choice.next_commit
        self.reader.refuse_if_lacking(commit or "")
        dropped = Selection.model_fields.keys() - {"no_infer", "strict"}
        flags = {name: value for name, value in config.flags.given().items() if name not in dropped} | {"at": commit}
        if choice.is_by_size and config.options.waves and step.to_apply:
            flags["waves"] = (*choice.sizes, "100%")
        loaded = replace(self.loaded, config=replace(config, flags=Options.model_validate(flags), step=step))
        async with AsyncExitStack() as stack:
            prepared = await unless_stopped(hooks.stop, stack.enter_async_context(prepare(loaded)))
            if prepared.spec.entries or step.to_check:
                journal = Journal(config.home, await self._new_id())
                self.reports.append(await run(prepared, journal))

    async def _new_id(self) -> str:
        """Rollouts are ordered by their ids, which go by the second."""
        if self.reports and (began := self.reports[-1].started_at):
            await asyncio.sleep(1 - (datetime.now(UTC) - began).total_seconds())
        return new_rollout_id()

    def _carry_passes(self) -> None:
        record, workspaces = self.reader.record, self.reader.workspaces
        running = [
            (workspaces[each.name].key, each.present, wave.gate)
            for wave in self.look.waves
            for each in wave.counted
            if each.present
        ]
        record.each(lambda each: carry_pass(record, *each), running)


async def begin(loaded: LoadedFleet, blocks: Blocks | None = None, *, can_ask: bool = True) -> Promotion:
    """Refuses bad input, and chooses. Starts nothing."""
    config, options = loaded.config, loaded.config.options
    given = [name for name in NOT_FOR_PROMOTE if getattr(config.flags, name, None)]
    problems = [f"{flag_for(name)} has no meaning for `promote`. Leave it out." for name in given]
    if config.stages and config.flags.waves:
        problems.append("`promote` goes by the fleet file's waves, which are selections. Leave out --waves.")
    if problems := problems + conflicts(options, can_ask=can_ask) + unused_check(config.gate, options):
        raise BadInput(*problems)
    await asyncio.to_thread(reach_record, config.home, to_write=True)
    async with connect_to(loaded, blocks) as opened:
        today = await select(loaded, opened)
    reader, selected = Reader(today, today.spec.after, blocks), today.spec.after
    if remote := [name for name in selected if name not in reader.workspaces]:
        problems.append(
            f"{some(remote)}: the code is not in this repository, so no commit says what to promote. Leave such a "
            "workspace out with --exclude, or give it an `upload`."
        )
    if problems := problems + missing_checks(config):
        raise BadInput(*problems)
    look = await reader.look()
    for commit in filter(None, (choice.next_commit for choice in look.choices if choice.to_apply)):
        reader.refuse_if_lacking(commit)
    return Promotion(loaded, reader, look)
