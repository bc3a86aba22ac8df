"""What the workspaces of earlier waves run: by this rollout, by the record or, where neither tells, by their plans."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cache

from planwave.checks.rules.pin import CodePin
from planwave.errors import PlanwaveError, RecordError
from planwave.model.backend import Backend
from planwave.model.graph import reachable, reverse_edges, upstream_map
from planwave.model.report import ApprovalKind
from planwave.model.sources import Sources
from planwave.modules.code import ENTRY
from planwave.options import Gate
from planwave.record.documents import Apply
from planwave.record.periods import Period, periods
from planwave.record.rollbacks import rolled_back
from planwave.record.rollouts import Journal
from planwave.rollout.changed import compare_with_last_applies, sources_of
from planwave.rollout.order.soaks import applies_back_to, note_check
from planwave.rollout.outputs import UpstreamOutputs
from planwave.rollout.recorder import WorkspaceRecorder
from planwave.rollout.spec import RolloutSpec
from planwave.system.concurrency import for_each
from planwave.vocabulary import Operation, Outcome
from planwave.workspace import HcpSpec


@dataclass(frozen=True)
class Code:
    """Paths are real, since a link is one way for folders to share code."""

    sources: Sources | None = None
    read: frozenset[str] = frozenset()  # with the names of the code that it fetches
    files: frozenset[str] = frozenset()  # those, and all that it only may read


@dataclass(frozen=True, eq=False)
class Standing:
    """See `Member`."""

    has_succeeded: bool = False
    lacks: Set[str] = frozenset()
    why_not: str | None = None
    since: datetime | None = None
    period: Period | None = None  # in which it ran this code, if the record has one
    has_moved_on: bool = False  # so that no check can judge that period any more
    is_carried_on: bool = False  # it is the unchecked canary of a rollout that had selected some of our workspaces


class Canaries:
    def __init__(
        self,
        spec: RolloutSpec,
        journal: Journal,
        recorders: Mapping[str, WorkspaceRecorder],
        pin: CodePin,
        upstream_outputs: UpstreamOutputs,
        backends: Mapping[str, Backend],
    ) -> None:
        self.code: dict[str, Code] = {}  # of those that have been loaded
        self._spec, self._journal, self._recorders = spec, journal, recorders
        self._pin, self._upstream_outputs, self._record = pin, upstream_outputs, journal.store
        self._backends = backends
        self._periods: dict[str, list[Period]] = {}
        self._standings: dict[str, Standing] = {}
        self._answers: dict[str, datetime | str] = {}  # when its plan was empty, or why that does not show it
        self._asked_after: dict[str, object] = {}  # the last change that the record knew of before that plan
        self._modules: dict[str, str | None] = {}  # what that plan fetched; see `digest_of_modules`
        self._passed: dict[tuple[str, Gate], object] = {}  # in this process, each with the id of its period
        self._overlaps: dict[str, bool] = {}  # by rollout, whether it had selected some of our workspaces
        followers = reverse_edges(upstream_map(spec.workspaces))
        self.fed_by = cache(lambda name: reachable(followers, followers[name]))
        self._real_path = cache(os.path.realpath)

    async def read_records(self, names: Iterable[str]) -> None:
        """A damaged document counts as none, which leaves the answer to the engine."""
        if keys := {name: self._spec.workspaces[name].key for name in names if name not in self._periods}:
            await self._record.flush()
            found = await self._record.call(self._record.workspaces, list(keys.values()))
            for name, key in keys.items():
                applies = [] if isinstance(document := found[key], RecordError) else document.in_view
                if self._spec.options.at and name not in self._recorders and not isinstance(document, RecordError):
                    applies = await self._record.call(
                        applies_back_to, self._record, document, lambda turn: turn.commit == self._spec.options.at
                    )
                self._periods[name] = periods(applies)

    async def read_code(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.code:
                self.code[name] = await self._code_of(name)

    async def standings(self, names: Collection[str]) -> list[Standing]:
        while unknown := [name for name in names if name not in self._standings]:
            upstreams = {source for name in unknown for source in sources_of(self._spec.workspaces[name])}
            await self.read_code(unknown)
            await self.read_records({*unknown, *upstreams & self._spec.names})
            unchecked = {name: each.rollout_id for name in unknown if (each := self.unchecked_canary(name))}
            for rollout_id in set(unchecked.values()) - self._overlaps.keys():
                self._overlaps[rollout_id] = await self._record.call(self._had_selected_ours, rollout_id)
            for name in self._periods.keys() & unknown:
                is_carried_on = name in unchecked and self._overlaps[unchecked[name]]
                self._standings[name] = replace(self._standing_of(name), is_carried_on=is_carried_on)
        return [self._standings[name] for name in names]

    def forget(self, names: Iterable[str] | None = None) -> None:
        """These have had a turn; or time has passed, and another job may have applied any."""
        for name in list(self._periods) if names is None else names:
            self._periods.pop(name, None)
            self._standings.pop(name, None)

    def has_passed(self, name: str, standing: Standing, gate: Gate) -> bool:
        """Without its code, the record cannot tell that a workspace still runs what was checked."""
        period = standing.period
        if self._passed.get((name, gate), False) == (period and period.id):
            return True
        if period is None or period.last.code is None:
            return False
        return period.has_passed(gate, on_one_machine=not self._record.is_shared)

    def has_run_here(self, name: str) -> bool:
        """Or will. Not one that `--changed` or `--since` has left out after all."""
        recorder = self._recorders.get(name)
        return recorder is not None and not (recorder.record.dropped and not recorder.row.attempts)

    def canary(self, name: str) -> Apply | None:
        """Its last change, if a rollout of our kind made that with a wave still to follow."""
        canary = period.canary if (period := self._present(name)) else None
        return canary if canary and canary.operation is self._spec.options.operation else None

    def unchecked_canary(self, name: str) -> Apply | None:
        return None if (period := self._present(name)) and period.checked_at else self.canary(name)

    def changed_by(self, name: str) -> str | None:
        """The id of the rollout that last changed it."""
        return change[0] if (change := self._last_change(name)) else None

    async def ask(self, names: Sequence[str]) -> None:
        """A workspace whose plan is empty runs this code. So does one that was applied from all the same sources."""
        spec = self._spec
        resumed = [name for name in names if self._ran_elsewhere(name)]
        *_, same = await compare_with_last_applies(spec.workspaces, resumed, self._backends, spec.config)

        async def plan(name: str) -> None:
            await self.read_records([name])
            self._asked_after[name] = self._last_change(name)
            try:
                is_empty = name in same or await self._upstream_outputs.has_empty_plan(spec.workspaces[name])
                self._answers[name] = datetime.now(UTC) if is_empty else "has changes that are not applied"
                if spec.options.at:
                    self._modules[name] = await self._pin.pin_modules_of(name)
            except (PlanwaveError, OSError) as error:
                self._answers[name] = f"cannot be planned to see what it runs ({error})"
            self._standings.pop(name, None)

        await for_each(names, plan, spec.options.concurrency)

    def was_asked(self, name: str) -> bool:
        return name in self._answers

    def note_check(self, before: Mapping[str, Standing], gate: Gate, began_at: datetime, *, passed: bool) -> None:
        """`before` is from when the check began, so it vouches for nothing that was applied while it ran."""
        for name, standing in before.items():
            period = standing.period
            if passed:
                self._passed[name, gate] = period and period.id
            if period and period.last.outcome and not standing.has_moved_on:
                has_soaked = not gate.soak or period.since + timedelta(seconds=gate.soak) <= began_at
                if has_soaked or not passed:
                    note_check(self._record, self._spec.workspaces[name].key, period, gate, passed=passed)
        self.forget(before)

    def _last_change(self, name: str) -> tuple[str, str, int] | None:
        return next((each.id for each in reversed(self._periods.get(name, [])) if each.first.may_have_changed), None)

    def _present(self, name: str) -> Period | None:
        return next(reversed(self._periods.get(name, [])), None)

    def _standing_of(self, name: str) -> Standing:
        period = self._present(name)
        if not self.has_run_here(name):
            return self._by_record_or_plan(name)
        row = self._recorders[name].row
        if row.outcome not in (Outcome.APPLIED, Outcome.NO_CHANGES):
            why = "was declined" if row.approval is ApprovalKind.DECLINED else f"is {row.outcome or 'not applied yet'}"
            return Standing(why_not=why)
        if period is None:
            return Standing(True, since=row.timeline[-1].end if row.timeline else None)
        is_ours = any(turn.rollout_id == self._journal.id for turn in period.turns)
        if is_ours and not self._is_in_doubt(name, period):
            return Standing(True, since=period.since, period=period)
        return self._by_record_or_plan(name)

    def _is_in_doubt(self, name: str, period: Period) -> bool:
        return self._ran_elsewhere(name) or (period.last.is_changed_by_hand and not period.checked_at)

    def _ran_elsewhere(self, name: str) -> bool:
        """Before this `resume`, and so perhaps with files or variables that only that machine had."""
        has_sources = name in self._pin.sources and self._spec.options.operation is Operation.APPLY
        return has_sources and self.has_run_here(name) and self._recorders[name].record.is_from_elsewhere

    def _by_record_or_plan(self, name: str) -> Standing:
        present, answer = self._present(name), self._answers.get(name)
        lacks = self._lacked_in(name, present)
        if self._spec.config.step and self._spec.config.stages:
            # It may have come back to code that has passed before, and `promote` does not wait for a second soak.
            past = next((each for each in self._with_this_code(name) if each.checked_at or each.check_failed_at), None)
            if past and past is not present and past.checked_at:
                return Standing(True, since=past.since, period=past, has_moved_on=True)
        if self._spec.options.at and lacks != set() and (past := next(self._with_this_code(name), None)):
            return Standing(True, since=past.since, period=past, has_moved_on=True)
        if isinstance(answer, datetime):
            if self._last_change(name) != self._asked_after[name] and lacks != set():
                return Standing(why_not="has been changed by another job")
            # The record's time holds unless that is of other code.
            if present and present.has_succeeded and (lacks == set() or self.code[name].sources is None):
                return Standing(True, since=present.since, period=present)
            return Standing(True, since=answer)
        if present is None or lacks is None or self._is_in_doubt(name, present) or self._may_be_outdated(name, present):
            return Standing(why_not=answer, since=present.since if present else None, period=present)
        return Standing(True, lacks, answer, present.since, present)

    def _with_this_code(self, name: str) -> Iterator[Period]:
        """Newest first. What was rolled back vouches for nothing, whatever its check had said."""
        undone = rolled_back(turn for period in self._periods[name] for turn in period.turns)
        has_fixed_code, modules = not self._has_moving_module(name), self._modules.get(name)
        for period in reversed(self._periods[name]):
            has_these_modules = has_fixed_code or (modules and any(turn.modules == modules for turn in period.turns))
            is_undone = period.first in undone and not period.first.rollback_of
            if has_these_modules and not is_undone and self._lacked_in(name, period) == set():
                yield period

    def _lacked_in(self, name: str, period: Period | None) -> set[str] | None:
        """The files that differ from what it ran then; None if that may be any."""
        code, workspace = self.code[name], self._spec.workspaces[name]
        if not (period and period.runs_its_code and period.last.code is not None and code.sources):
            return None
        found = self._pin.code.compare(period.last.code, workspace, code.sources)
        folder = self._real_path(workspace.code_folder or "/")
        names = {*found.differing, *found.unknown}
        paths = {self._real_path(os.path.normpath(f"{folder}/{each}")) for each in names}
        if ENTRY in names or not paths <= code.files:
            return None
        # Any of its configuration may name another version of a remote module.
        is_configuration = any(path.endswith((".tf", ".tofu", ".hcl", ".tf.json", ".tofu.json")) for path in paths)
        return paths.union(code.sources.remote if is_configuration else ())

    def _has_moving_module(self, name: str) -> bool:
        sources = self.code[name].sources
        return sources is not None and any(each.startswith("the module ") for each in sources.moving)

    def _may_be_outdated(self, name: str, period: Period) -> bool:
        """By what its files do not show: a module that has moved, or a change in a workspace that it reads."""
        if self._has_moving_module(name):
            return True
        if name in self._recorders and self._spec.options.changed:
            return False
        upstreams = map(self._present, sources_of(self._spec.workspaces[name]))
        last_seen = period.last.at or period.since
        return any(each and each.first.may_have_changed and each.since > last_seen for each in upstreams)

    async def _code_of(self, name: str) -> Code:
        sources, spec = self._pin.sources.get(name), self._spec.workspaces[name].spec
        if name not in self._recorders:
            with suppress(PlanwaveError, OSError):
                sources = await self._pin.read(name)
        if sources is None:
            places = [spec] if isinstance(spec, HcpSpec) and spec.repository else []
            read = frozenset(f"{each.repository} {each.branch} {each.working_directory}" for each in places)
            return Code(None, read, read)
        read = sources.remote.union(map(self._real_path, sources.read))
        return Code(sources, read, read.union(map(self._real_path, sources.files)))

    def _had_selected_ours(self, rollout_id: str) -> bool:
        """One that has been pruned may have."""
        with suppress(PlanwaveError):
            selected = {entry.key for entry in Journal(self._journal.home, rollout_id).header().workspaces}
            return any(entry.key in selected for entry in self._spec.entries)
        return True
