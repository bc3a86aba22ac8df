"""Holds a rollout to the rule for waves: finds each workspace's earlier waves, and lets their soak and check pass."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from planwave.checks.results import Hold, PlanAgain
from planwave.errors import RecordError
from planwave.model.report import ApprovalKind
from planwave.options import Gate, share_of
from planwave.rollout.order.canaries import Canaries, Standing
from planwave.rollout.order.scheduler import Scheduler
from planwave.rollout.order.soaks import note_look
from planwave.rollout.order.wave_check import WaveCheck
from planwave.rollout.order.wave_rule import Due, EarlierWave, Member, Verdict, judge
from planwave.rollout.promotion_step import PromotionStep, TooEarly
from planwave.rollout.recorder import WorkspaceRecorder
from planwave.rollout.spec import RolloutSpec
from planwave.rollout.waves import Waves, led_by
from planwave.vocabulary import Confirmer, Operation, Outcome
from planwave.wording.durations import format_duration
from planwave.wording.text import some

# With waves by size any workspace may have been the canary. The search plans so many at a time, until one is found.
_ASKED_AT_ONCE = 8


class WaveGate:
    def __init__(
        self,
        spec: RolloutSpec,
        rollout_id: str,
        recorders: Mapping[str, WorkspaceRecorder],
        canaries: Canaries,
        check: WaveCheck,
        say: Callable[..., None],
    ) -> None:
        self.scheduler: Scheduler  # set by the runner
        self.held: set[str] = set()  # by the rule, which is no failure of theirs
        self._spec, self._id, self._recorders = spec, rollout_id, recorders
        self._canaries, self._check, self._say = canaries, check, say
        options = spec.options
        is_bypassed = options.bypass and not spec.config.step  # `promote` exists to keep the rule
        self._is_on = options.operation.applies and not (is_bypassed or options.rollback_of)
        self._brings_code = options.operation is Operation.APPLY and not options.refresh_only
        self._gate = spec.config.gate
        self._waves = spec.waves
        self._nominal: Mapping[str, int] = {}
        self._unchecked: dict[str, int] = {}  # the canaries of earlier rollouts, each with the wave that it had
        self._waiting: set[str] = set()  # their plans have shown that a soak or a check is due
        self._built: dict[tuple[object, ...], tuple[list[Standing], EarlierWave]] = {}
        self._judging = asyncio.Lock()

    async def arrange(self) -> Waves:
        """The waves to run. By size, earlier canaries keep their place until their check has passed."""
        spec, canaries = self._spec, self._canaries
        if self._is_on and self._gate.is_set and spec.waves.order:
            names = list(spec.workspaces if spec.waves.by_size or not self._brings_code else ())
            await canaries.read_records(names)
            found = {name: canary for name in names if (canary := canaries.canary(name))}
            waves = {name: canary.canary_wave or 1 for name, canary in found.items()}
            self._unchecked = {name: waves[name] for name in found if canaries.unchecked_canary(name)}
            unfinished = {found[name].rollout_id for name in self._unchecked}
            leading = {name: waves[name] for name in found if found[name].rollout_id in unfinished}
            self._waves = led_by(spec.waves, spec.after, leading)
            canaries.forget()
        self._nominal = self._waves.numbers()
        return self._waves

    @property
    def is_due_at_once(self) -> bool:
        stages = self._waves.whole_fleet
        return self._is_on and any(stages.get(name, 1) > 1 for name in self.scheduler.upcoming)

    @property
    def _fewest_waves(self) -> int:
        """A selection may fit in the first wave by size, though the fleet that is to follow it does not."""
        first, total = next(iter(self._spec.options.waves), "100%"), len(self._spec.workspaces)
        return 2 if isinstance(first, int | str) and share_of(first, total) < total else 1

    def note_start(self, name: str) -> None:
        recorder, waves = self._recorders[name], self._waves
        is_followed = recorder.row.wave < max(waves.last, self._fewest_waves) or name in waves.leading
        recorder.set_canary_wave(recorder.row.wave if is_followed and not self._spec.options.rollback_of else None)
        self.held.discard(name)
        self._waiting.discard(name)

    def note_end(self, name: str) -> None:
        self._canaries.forget([name])
        if name in self._waiting:
            self.scheduler.close_gate()

    async def objection_to(self, name: str) -> Hold | PlanAgain | None:
        """For a workspace whose plan has changes."""
        if not self._is_on:
            return None
        verdict = await self._verdict(name, has_changes=True)
        if verdict.hold:
            self.held.add(name)
            return Hold(f"{verdict.hold}; apply that wave, or pass --bypass with a reason")
        if verdict.due:
            self._waiting.add(name)
            names = sorted(verdict.due[0].names)
            return PlanAgain(f"{some(names)} may run its change already, unchecked", after_others=True)
        return None

    async def objection(self) -> str | None:
        """Why the scheduler's wave must not go on; None once it may. Nothing runs meanwhile."""
        if not self._is_on:
            self._say(f"Starting wave {self.scheduler.wave}, with no soak or check.")
            return None
        if objection := self._without_a_canary():
            return objection
        self._canaries.forget()
        try:
            while True:
                names = [*self._waiting, *self.scheduler.upcoming]
                verdicts = [await self._verdict(name, has_changes=name in self._waiting) for name in names]
                if not (due := await self._worth_waiting_for(dict(zip(names, verdicts, strict=True)))):
                    break
                if objection := await self._pass_first(due):
                    return objection
        except RecordError as error:
            return str(error)
        ended = self.scheduler.ended
        if ended and ended[-1][0] < self.scheduler.wave and not self._waiting:
            self._say(f"Wave {ended[-1][0]} is done; starting wave {self.scheduler.wave}.")
        return None

    async def _worth_waiting_for(self, verdicts: Mapping[str, Verdict]) -> list[Due]:
        """Not a soak that a freeze outlasts. Should the freeze be lifted, the workspace's plan brings it back here."""
        options, freezes, now = self._spec.options, self._spec.config.freezes, datetime.now(UTC)
        due = [(name, each) for name, verdict in verdicts.items() for each in verdict.due]
        soaks = {name: each.soak_ends for name, each in due if each.soak_ends and each.soak_ends > now}
        if soaks and not options.bypass and options.confirmer in (Confirmer.PLANWAVE, Confirmer.PERSON):
            unplanned = [self._spec.workspaces[name] for name in soaks if name not in self._waiting]
            frozen = await freezes.record.call(freezes.of, unplanned)
            held = {name for name in frozen if any(not it.until or it.until > soaks[name] for it in frozen[name])}
            due = [(name, each) for name, each in due if name not in held]
        return [each for _, each in due]

    async def objection_at_the_end(self) -> str | None:
        """No wave follows the last, so only a soak or a check that is written for it is due."""
        if step := self._spec.config.step:
            return await self._look_at(step) if step.to_check else None
        last, stages = self._waves.last, self._waves.whole_fleet
        names = [name for name in self._waves.order if stages.get(name) == last and self._canaries.has_run_here(name)]
        if not (self._is_on and self._brings_code and names and self._spec.config.has_own_gate(last)):
            return None
        try:
            while due := judge(set(), [await self._wave(last, names, self._gate_after(last), None)]).due:
                if objection := await self._pass_first(due):
                    return objection
        except RecordError as error:
            return str(error)
        return None

    async def _look_at(self, step: PromotionStep) -> str | None:
        record, began_at = self._check.journal.store, datetime.now(UTC)
        try:
            failure = await self._check.run(step.gate, step.wave, list(step.to_check))
            note_look(record, step.to_check.values(), step.gate, began_at, datetime.now(UTC), passed=failure is None)
        except RecordError as error:
            return str(error)
        return failure and f"{failure} after wave {step.wave}"

    def _without_a_canary(self) -> str | None:
        """A budget forgives some failures, but a change that has worked nowhere has had no canary."""
        outcomes = self.scheduler.outcomes
        for wave, names in self.scheduler.ended:
            is_refused = any(self._recorders[name].row.approval is ApprovalKind.DECLINED for name in names)
            if is_refused and all(outcomes.get(name) is not Outcome.APPLIED for name in names):
                return f"nothing in wave {wave} was approved"
            is_untried = not (self.scheduler.failed | self.scheduler.frozen).isdisjoint(names)
            if is_untried and not any(each.is_success for each in outcomes.values()):
                return f"nothing in wave {wave} succeeded"
        return None

    async def _verdict(self, name: str, *, has_changes: bool) -> Verdict:
        async with self._judging:
            while True:
                earlier = [*await self._stages_before(name), *await self._waves_by_size_before(name)]
                if has_changes and self._gate.is_set:
                    earlier[:0] = await self._forerunners_of(name)
                if not earlier:
                    return Verdict()
                await self._canaries.read_code([name])
                verdict = judge(self._canaries.code[name].files, earlier)
                if not verdict.to_ask:
                    return verdict
                await self._ask(sorted(verdict.to_ask))

    async def _ask(self, names: Sequence[str]) -> None:
        self._say(f"The record does not show that this code runs on {some(names)}, so a plan must tell.")
        await self._canaries.ask(names)

    async def _stages_before(self, name: str) -> list[EarlierWave]:
        """Waves by selection have their members whatever is selected, unless no code is rolled out."""
        stages = {
            each: stage
            for each, stage in self._waves.whole_fleet.items()
            if stage < self._waves.whole_fleet[name] and (self._brings_code or self._canaries.has_run_here(each))
        }
        return [
            await self._wave(
                number, [each for each in stages if stages[each] == number], self._gate_after(number), self._spec.budget
            )
            for number in sorted(set(stages.values()))
        ]

    async def _waves_by_size_before(self, name: str) -> list[EarlierWave]:
        found = []
        for number, names in self.scheduler.ended if self._waves.by_size else ():
            if name in names:
                break
            members = [each for each in names if self._canaries.has_run_here(each) and self.scheduler.took_part(each)]
            found.append(await self._wave(number, members, self._gate, None))
        return found

    async def _forerunners_of(self, name: str) -> list[EarlierWave]:
        """Those that may have got its change from an earlier job, and that no wave of this rollout covers."""
        canaries, scheduler, waves = self._canaries, self.scheduler, self._waves
        own_wave = self._unchecked.get(name, 0 if name in waves.leading else None)
        left_out = [
            each
            for each, wave in self._unchecked.items()
            if not canaries.has_run_here(each) and (own_wave is None or wave < own_wave)
        ]
        await canaries.read_code([name])
        standings = dict(zip(left_out, await canaries.standings(left_out), strict=True))
        names = [each for each in left_out if self._share_code(name, each) or standings[each].is_carried_on]
        number = min((self._unchecked[each] for each in names), default=1)
        unfinished = {each for each in names if (period := standings[each].period) and period.last.outcome is None}
        if waves.by_size and own_wave is None:
            # Each has given its place to the next, though its empty plan may only mean that it was the canary.
            names += [
                each
                for each in scheduler.members
                if scheduler.outcomes.get(each) is Outcome.NO_CHANGES
                and self._nominal[each] < self._nominal[name]
                and canaries.has_run_here(each)
            ]
            names += await self._unselected_that_run(name) if self._brings_code else []
        if not names:
            return []
        wave = await self._wave(number, dict.fromkeys(names), self._gate, 0)
        # They need not run its code, as this workspace is to be a canary itself.
        members = [
            replace(each, code=frozenset(), lacks=frozenset(), is_awaited=each.name in unfinished, is_in_change=True)
            for each in wave.members
        ]
        return [replace(wave, members=members)]

    async def _unselected_that_run(self, name: str) -> list[str]:
        """Those that run code of its own which has passed the check nowhere."""
        canaries, stages, untried = self._canaries, self._waves.whole_fleet, self._canaries.code[name].files
        others = [each for each in self._spec.workspaces if not canaries.has_run_here(each)]
        if not (others := [each for each in others if stages.get(each) == stages.get(name)]):
            return []

        async def sharing(names: Sequence[str]) -> list[str]:
            await canaries.read_code(names)
            return [each for each in names if not untried.isdisjoint(canaries.code[each].read)]

        async def running(names: Sequence[str]) -> dict[str, Standing]:
            found = zip(names, await canaries.standings(names), strict=True)
            return {each: it for each, it in found if it.has_succeeded and untried.isdisjoint(it.lacks)}

        ended = [each for _, names in self.scheduler.ended for each in names]
        tried = await running(await sharing([*ended, *others]))
        untried = untried.difference(
            *(canaries.code[each].read for each, it in tried.items() if canaries.has_passed(each, it, self._gate))
        )
        others = await sharing(others)
        # The first are the usual canaries, of a machine whose record we may not have.
        rest = zip(others[_ASKED_AT_ONCE:], await canaries.standings(others[_ASKED_AT_ONCE:]), strict=True)
        in_doubt = [*others[:_ASKED_AT_ONCE], *(each for each, it in rest if it.period is None)]
        while not (found := await running(others)) and (unasked := [n for n in in_doubt if not canaries.was_asked(n)]):
            await self._ask(unasked[:_ASKED_AT_ONCE])
        return list(found)

    def _share_code(self, name: str, other: str) -> bool:
        return not self._canaries.code[name].files.isdisjoint(self._canaries.code[other].read)

    async def _wave(self, number: int, names: Iterable[str], gate: Gate, may_fail: int | None) -> EarlierWave:
        """Kept while nothing new is known of its members, as each later workspace is judged by it."""
        names = tuple(names)
        standings, key = await self._canaries.standings(names), (number, gate, may_fail, names[:1])
        if key not in self._built or self._built[key][0] != standings:
            members = [self._member(name, it, gate, may_fail) for name, it in zip(names, standings, strict=True)]
            self._built[key] = standings, EarlierWave(number, members, gate, may_fail)
        return self._built[key][1]

    def _member(self, name: str, standing: Standing, gate: Gate, may_fail: int | None) -> Member:
        canaries = self._canaries
        has_passed = canaries.has_passed(name, standing, gate)
        is_too_late = standing.has_moved_on and gate.is_set and not has_passed
        return Member(
            name,
            code=canaries.code[name].read,
            feeds=canaries.fed_by(name) if self._brings_code else frozenset(),
            has_succeeded=standing.has_succeeded and not is_too_late,
            lacks=standing.lacks,
            why_not="has moved on before that code passed its check" if is_too_late else standing.why_not,
            is_awaited=may_fail is not None and self.scheduler.is_awaited(name),
            is_in_change=canaries.has_run_here(name) or standing.is_carried_on,
            since=standing.since,
            has_passed=has_passed,
        )

    def _gate_after(self, stage: int) -> Gate:
        return self._spec.config.gate_after(self._waves.as_written(stage))

    async def _pass_first(self, due: Sequence[Due]) -> str | None:
        """Waits out the soak or, if that is over, runs the check."""
        wave = min((each.wave for each in due), key=lambda wave: wave.number)
        due = [each for each in due if (each.wave.number, each.wave.gate) == (wave.number, wave.gate)]
        gate, now, canaries = wave.gate, datetime.now(UTC), self._canaries
        if gate.soak and (left := max((each.soak_ends or now) - now for each in due).total_seconds()) > 0:
            if self._spec.config.step:
                raise TooEarly(f"Wave {wave.number} has {format_duration(left)} left to soak.")
            self._say(f"Letting wave {wave.number} soak for {format_duration(left)}.")
            await asyncio.sleep(left)
            canaries.forget()
            return None
        names = sorted(set[str]().union(*(each.names for each in due)))
        before = dict(zip(names, await canaries.standings(names), strict=True))
        members = {member.name: member for each in due for member in each.wave.members}
        in_change = {name for name, member in members.items() if member.is_in_change}
        told = [name for name in members if not in_change or name in in_change or name in before]
        rollouts = set(filter(None, map(canaries.changed_by, names))) - {self._id}
        failure = await self._check.run(gate, wave.number, told) if gate.check else None
        canaries.note_check(before, gate, now, passed=failure is None)
        return failure and f"{failure} after wave {wave.number}" + (f" of rollout {max(rollouts)}" if rollouts else "")
