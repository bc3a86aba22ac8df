"""Reads what the choice goes by: today's waves, the record and git."""

import asyncio
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path

from planwave.checks.rules.commits import Commits
from planwave.errors import BadInput, RecordError
from planwave.modules.code import ENTRY
from planwave.options import Gate, Selection, share_of
from planwave.prepare import PreparedRollout
from planwave.prepare.checkout_folders import remove_unused_checkouts
from planwave.prepare.connect import Blocks, connect
from planwave.prepare.old_code import old_code, repository_of
from planwave.prepare.spec import entry_of
from planwave.promotion.choosing import Choice, Chooser
from planwave.promotion.members import History, Member, Unasked, Wave
from planwave.promotion.rolled_back import Lines, changed_lines, rollback_in, undone_among
from planwave.record.documents import Apply, WorkspaceRecord
from planwave.record.leases import LeaseState, lease_states
from planwave.record.migration import open_record
from planwave.rollout.order.soaks import applies_back_to
from planwave.rollout.waves import Waves, divide
from planwave.system.ancestry import is_shallow
from planwave.system.checkout import ask_git, find_commit, how_to_get_a_commit
from planwave.system.files import real_path
from planwave.vocabulary import Operation
from planwave.workspace import Workspace


@dataclass(frozen=True)
class Look:
    waves: list[Wave]
    choices: list[Choice]


class Reader:
    """Keeps to the commit that was current at first, and reads the record at each call."""

    def __init__(self, today: PreparedRollout, selected: Collection[str], blocks: Blocks | None = None) -> None:
        self._fleet, self._config, self._blocks = today.fleet, today.spec.config, blocks
        self.top, self.record = repository_of(today.fleet), open_record(self._config.home)
        if find_commit(self.top, "HEAD") is None:
            raise BadInput(f"`promote` ships commits, and {self.top} has none. Commit the fleet.")
        self._ages = {commit: age for age, commit in enumerate(_ancestry(self.top))}
        self._is_shallow, self._selected = is_shallow(self.top), set(selected)
        self._commits = Commits(self.record, self._config.fleet)
        self._names: dict[str, frozenset[str]] = {}
        self._today = today.spec.workspaces
        self.names = frozenset(self._today)
        self.workspaces = {
            name: each
            for name, each in self._today.items()
            if each.code_folder and not (each.unit and Operation.APPLY in each.unit.excluded_from)
        }

    async def look(self) -> Look:
        members = await asyncio.to_thread(self._members)
        undone = [] if self._config.flags.bypass else undone_among(members.values(), self._path_of)
        history = History(
            self._ages,
            self._names,
            cache(partial(rollback_in, undone, self._ages, self._lines)),
            partial(self._commits.is_older, self.top),
            self._is_shallow,
        )
        waves = self._waves(members)
        chooser = Chooser(waves, history, datetime.now(UTC), on_one_machine=not self.record.is_shared)
        while True:
            try:
                return Look(waves, await asyncio.to_thread(chooser.choices))
            except Unasked as unasked:
                self._names[unasked.commit] = await self._workspaces_at(unasked.commit)

    def refuse_if_lacking(self, commit: str) -> None:
        if commit not in self._ages and find_commit(self.top, commit) is None:
            fix = how_to_get_a_commit(self.top, f"Run `git fetch origin {commit}`.")
            raise BadInput(f"This clone lacks commit {commit[:12]}, which `promote` needs. {fix}")

    def _waves(self, members: Mapping[str, Member]) -> list[Wave]:
        config, options = self._config, self._config.options

        def wave(number: int, names: list[str], gate: Gate) -> Wave:
            may_fail = share_of(options.max_failures or 0, len(names))
            return Wave(number, [members[name] for name in names], gate, may_fail)

        def divided(workspaces: list[Workspace]) -> Waves:
            return divide(workspaces, {each.name: set() for each in workspaces}, config.stages or options.waves)

        if not config.stages:
            quotas = divided([each for name, each in self.workspaces.items() if name in self._selected]).quotas
            return [replace(wave(1, list(members), config.gate), quotas=quotas)] * bool(members)
        numbers = divided(list(self._today.values())).whole_fleet
        last = max(numbers.values(), default=0)
        return [
            wave(
                number,
                [name for name in members if numbers[name] == number],
                config.gate_after(number) if number < last or config.has_own_gate(number) else Gate(),
            )
            for number in sorted({numbers[name] for name in members})
        ]

    def _members(self) -> dict[str, Member]:
        record, workspaces = self.record, list(self.workspaces.values())
        documents = dict[str, WorkspaceRecord]()
        found = record.workspaces([each.key for each in workspaces])
        for each in workspaces:
            if isinstance(document := found[each.key], RecordError):
                raise document
            documents[each.name] = document
        leases = lease_states(record, [entry_of(each, 1, False) for each in workspaces])
        freezes = {} if self._config.flags.bypass else self._config.freezes.of(workspaces)
        running = (each.last_run.commit for each in documents.values() if each.last_run)
        oldest = max((self._ages.get(commit or "", 0) for commit in running), default=0)

        def is_old_enough(turn: Apply) -> bool:
            return self._ages.get(turn.commit or "", oldest) >= oldest

        histories = record.each(lambda each: applies_back_to(record, each, is_old_enough), documents.values())
        return {
            name: Member(
                name,
                applies,
                is_selected=name in self._selected,
                freeze=str(freezes[name][0]) if name in freezes else None,
                holder=str(lease.holder) if isinstance(lease := leases[name], LeaseState) and lease.holder else None,
            )
            for name, applies in zip(documents, histories, strict=True)
        }

    def _path_of(self, workspace: str, name: str) -> str:
        folder = real_path(self.workspaces[workspace].code_folder or "/")
        return os.path.relpath(real_path(self._fleet.location) if name == ENTRY else folder / name, self.top)

    def _lines(self, older: str, newer: str, paths: Collection[str]) -> Lines:
        """A commit that a whole clone lacks was on a branch that is gone, so nothing can be compared with it."""
        for commit in (older, newer):
            if self._is_shallow:
                self.refuse_if_lacking(commit)
            elif commit not in self._ages and find_commit(self.top, commit) is None:
                return Lines()
        return changed_lines(self.top, older, newer, paths)

    async def _workspaces_at(self, commit: str) -> frozenset[str]:
        """If they cannot be listed, it has them all, and the rollout of that commit will say what is wrong."""
        fleet, config = self._fleet, self._config
        config = replace(config, flags=config.flags.model_copy(update={"at": commit}))
        hcp = fleet.hcp if fleet.uses_hcp else None
        try:
            with suppress(BadInput), old_code(fleet, config, {}, None) as code:
                async with connect(config.home.folder, fleet.tofu, hcp, config.overrides, self._blocks) as opened:
                    return frozenset((await code.resolve(Selection(no_infer=True), opened)).workspaces)
        finally:
            remove_unused_checkouts(config.home)
        return frozenset(self.workspaces)


def _ancestry(top: Path) -> list[str]:
    """Newest first."""
    return ask_git(top, "rev-list", "--topo-order", "HEAD", "--").split()
