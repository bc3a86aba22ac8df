"""Keeps a rollout to one version of the code: notes each workspace's sources, and finds later edits."""

import asyncio
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import cache
from pathlib import Path, PurePath

from planwave import git
from planwave.backend import Backend
from planwave.decisions.edits import FileChange, differing, is_edit, is_kept_in_a_plan
from planwave.journal.pins import read_pin, write_pin
from planwave.journal.rollouts import Journal
from planwave.report.model import CheckResult, Row
from planwave.rollout.spec import RolloutSpec
from planwave.sources import Sources

_CLOCK_SLACK = 1.0  # between a file system's clock and ours


class CodePin:
    def __init__(
        self,
        spec: RolloutSpec,
        backends: Mapping[str, Backend],
        journal: Journal,
        rows: Mapping[str, Row],
        checks: list[CheckResult],
    ) -> None:
        """`rows` and `checks` are live, and say when the rollout may have written a file."""
        self.sources: dict[str, Sources] = {}  # of the workspaces that have any
        self.was_pinned_before = False
        self._spec = spec
        self._backends = backends
        self._journal = journal
        self._rows = rows
        self._checks = checks
        self._commits: dict[str, str] = {}
        self._trees: dict[Path, tuple[float, git.WorkingTree | None, frozenset[str] | None]] = {}
        self._asking_git = asyncio.Lock()
        self._real_path = cache(os.path.realpath)

    async def take(self) -> dict[str, list[str]]:
        """Takes the code as it is now. Returns, by workspace, the edits since an earlier process pinned it."""
        earlier, self._commits = read_pin(self._journal)
        self.was_pinned_before = bool(earlier)
        for name in self._rows:
            if (sources := await self.read(name)) is not None:
                self.sources[name] = sources
        edits = {}
        for name, sources in self.sources.items():
            if name in earlier and (found := await self._edits(name, earlier[name], sources)):
                edits[name] = found
        tops = {self._top_of(name) for name in self.sources}
        trees = {top: (await self._tree(top, 0.0))[0] for top in tops if top}
        self._commits = {str(top): tree.commit for top, tree in trees.items() if tree}
        self._trees = {top: (self._trees[top][0], tree, frozenset()) for top, tree in trees.items()}
        return edits

    def save(self) -> None:
        if self.sources:
            write_pin(self._journal, self.sources, self._commits)

    def code_of(self, name: str) -> set[str]:
        """The files that it reads, with links followed, since that is one way for folders to share code."""
        return {str(self._real_path(path)) for path in self.sources[name].read} if name in self.sources else set()

    async def read(self, name: str) -> Sources | None:
        workspace = self._spec.workspaces[name]
        return await self._backends[workspace.backend].sources(workspace)

    async def edits(self, name: str, now: Sources | None, *, after_planning: bool = False) -> list[str]:
        """What somebody has changed in the workspace's sources, named for a person."""
        if now is None or name not in self.sources:
            return []
        return await self._edits(name, self.sources[name], now, after_planning=after_planning)

    async def commit_of(self, name: str, *, afresh: bool = False) -> tuple[str | None, bool | None]:
        """The commit, and whether the tree differs from it. Untracked files count only if the workspace reads them."""
        top = self._top_of(name) if name in self.sources else None
        if top is None or (tree := (await self._tree(top, time.time() if afresh else 0.0))[0]) is None:
            return None, None
        return tree.commit, tree.is_modified or not tree.untracked.isdisjoint(self.sources[name].read)

    async def _edits(self, name: str, pinned: Sources, now: Sources, *, after_planning: bool = False) -> list[str]:
        found = []
        for path in differing(pinned.files, now.files):
            if after_planning and is_kept_in_a_plan(path):
                continue
            if is_edit(await self._examine(name, path, pinned, now)):
                found.append(os.path.relpath(path, os.path.realpath(self._spec.config.root)))
        return found + [f"its {setting}" for setting in differing(pinned.settings, now.settings)]

    async def _examine(self, name: str, path: str, pinned: Sources, now: Sources) -> FileChange:
        moment = _changed_at(Path(path))
        running = [each for each, row in self._rows.items() if _was_running(row, moment)]
        theirs = [self.sources[each] for each in running if each in self.sources]
        patterns = {pattern for sources in theirs for pattern in sources.writes}
        is_checking = any(_is_within(moment, check.started_at, check.finished_at) for check in self._checks)
        change = FileChange(
            path,
            is_new=path not in pinned.files,
            is_gone=path not in now.files,
            is_read=path in now.read or path in pinned.read,
            during_a_run=bool(running) or is_checking,
            is_announced=any(map(PurePath(path).match, patterns)),
            is_their_input=name not in running and all(path in sources.read for sources in theirs),
        )
        if (top := git.top_of(Path(path).parent)) is None:
            return change
        tree, checked_out = await self._tree(top, moment + _CLOCK_SLACK)
        if tree is None:
            return change
        is_tracked = path in tree.tracked
        return replace(
            change,
            by_git=is_tracked if checked_out is None else path in checked_out,
            is_tracked=is_tracked,
            is_ignored=not is_tracked and path not in tree.untracked,
        )

    async def _tree(self, top: Path, not_before: float) -> tuple[git.WorkingTree | None, frozenset[str] | None]:
        """Also the files that differ from the pinned commit's; None if git can no longer tell."""
        async with self._asking_git:
            if top not in self._trees or self._trees[top][0] < not_before:
                asked_at, tree = time.time(), await asyncio.to_thread(git.working_tree, top)
                moved: frozenset[str] | None = frozenset()
                if tree and (pinned := self._commits.get(str(top))):
                    moved = await asyncio.to_thread(git.files_between, top, pinned, tree.commit)
                self._trees[top] = asked_at, tree, moved
            return self._trees[top][1:]

    def _top_of(self, name: str) -> Path | None:
        folder = self._spec.workspaces[name].code_folder
        return git.top_of(folder) if folder else None


def _changed_at(path: Path) -> float:
    """For a file that is gone, its folder tells."""
    for each in (path, *path.parents):
        with suppress(OSError):
            return each.stat().st_ctime
    return 0.0


def _was_running(row: Row, moment: float) -> bool:
    return any(_is_within(moment, span.start, span.end) for span in row.timeline)


def _is_within(moment: float, start: datetime, end: datetime | None) -> bool:
    return start.timestamp() - _CLOCK_SLACK <= moment <= (end.timestamp() if end else time.time()) + _CLOCK_SLACK
