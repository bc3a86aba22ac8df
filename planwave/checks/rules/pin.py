"""Keeps a rollout to one version of the code: notes each workspace's sources, and finds later edits."""

import asyncio
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from planwave.checks.rules.edits import FileChange, differing, is_configuration, is_declared, is_edit, is_left_over
from planwave.model.backend import Backend
from planwave.model.sources import Sources, digest_of_modules
from planwave.modules.code import CodeReader
from planwave.modules.fingerprint import hash_file, is_written_by_a_run
from planwave.options import Options
from planwave.record.pins import Fetched, read_fetched, read_pin, write_fetched, write_pin
from planwave.record.rollout_documents import Entry
from planwave.record.rollouts import Journal
from planwave.specs.module import LOCK_FILE
from planwave.system import git
from planwave.system.checkout_paths import commit_of, in_working_tree
from planwave.workspace import TofuSpec, Workspace


class CodePin:
    def __init__(
        self,
        workspaces: Mapping[str, Workspace],
        entries: Sequence[Entry],
        options: Options,
        root: Path,
        backends: Mapping[str, Backend],
        journal: Journal,
    ) -> None:
        self.sources: dict[str, Sources] = {}  # of the workspaces that have any
        self.was_pinned_before = False
        self.code = CodeReader(options.fleet)
        self._workspaces = workspaces
        self._entries = entries
        self._options = options
        self._root = root
        self._backends = backends
        self._journal = journal
        self._fetched = Fetched()
        self._repositories: dict[str, Sources] = {}  # by top folder, for the workspaces that may read any file
        self._writes: set[str] = set()  # of all workspaces, since one may write into another's folder
        self._trees: dict[Path, git.WorkingTree | None] = {}
        self._asking_git = asyncio.Lock()
        self._real_path = cache(os.path.realpath)

    async def take(self) -> dict[str, list[str]]:
        """Takes the code as it is now. Returns, by workspace, the edits since an earlier process pinned it."""
        for entry in self._entries:
            if (sources := await self.read(entry.name)) is not None:
                self.sources[entry.name] = sources
        self._writes = {pattern for sources in self.sources.values() for pattern in sources.writes}
        tops = set(map(self._repository_in_doubt, self.sources))
        self._repositories = {top: await self._read_repository(top) for top in tops if top}
        earlier = read_pin(self._journal, self.sources | self._repositories)
        self._fetched = read_fetched(self._journal)
        is_from_elsewhere, earlier = earlier is None, earlier or {}
        self.was_pinned_before = is_from_elsewhere or bool(earlier)
        edits = {}
        for name, sources in self.sources.items():
            found = await self._edits(earlier[name], sources) if name in earlier else []
            if is_from_elsewhere:
                found = await asyncio.to_thread(self._edits_since_its_apply, name)
            if not found and (top := self._repository_in_doubt(name)) and top in earlier:
                found = await self._edits(earlier[top], self._repositories[top])
            if found := found + [f"its {each}" for each in self._fetched.moved if each in sources.fetched]:
                edits[name] = found
            if name in earlier:
                self.sources[name] = await self._without_left_overs(earlier[name], sources)
        return edits

    def save(self) -> None:
        if self.sources:
            write_pin(self._journal, self.sources | self._repositories)
        if moved := self._fetched.moved:
            self._fetched = Fetched(first={key: each for key, each in self._fetched.first.items() if key not in moved})
            write_fetched(self._journal, self._fetched)

    async def read(self, name: str) -> Sources | None:
        workspace = self._workspaces[name]
        return await self._backends[workspace.backend].sources(workspace)

    async def edits(self, name: str, now: Sources | None) -> list[str]:
        """What somebody has changed in the workspace's sources, named for a person."""
        if now is None or name not in self.sources:
            return []
        found = await self._edits(self.sources[name], now)
        if not found and (top := self._repository_in_doubt(name)):
            return await self._edits(self._repositories[top], await self._read_repository(top))
        return found

    async def pin_modules_of(self, name: str) -> str | None:
        """Call after the plan of one that is only asked what it runs. Gives the digest of this rollout's versions."""
        fetched = (await self.read(name) or Sources()).fetched
        modules = (key for key in fetched if key.startswith("module "))
        return digest_of_modules({key: self._fetched.first.setdefault(key, fetched[key]) for key in modules})

    def fetched_otherwise(self, name: str, now: Sources | None) -> str | None:
        """Call after a plan. The first workspace to fetch something sets its version for the whole rollout."""
        if now is None or name not in self.sources:
            return None
        if self._workspaces[name].upload:
            return self._fetched_unseen(name, now)
        # Without waves there is no canary, and each folder may keep the providers that it has.
        unlocked = now.unlocked if self._options.waves else ()
        compared = {key: each for key, each in now.fetched.items() if key.startswith("module ") or key in unlocked}
        fetched = Fetched(first=compared | self._fetched.first, moved=self._fetched.moved)
        others = [key for key in compared if compared[key] != fetched.first[key] and not self._keeps(name, key, now)]
        fetched.moved = sorted({*fetched.moved, *(key for key in others if key not in unlocked)})
        if fetched != self._fetched:
            write_fetched(self._journal, fetched)
            self._fetched = fetched
        if not others:
            return None
        key = others[0]
        resume = "resume to roll out the new code from the first wave, or " if key not in unlocked else ""
        return (
            f"its {key} is at {compared[key][:12]}, but this rollout began with {fetched.first[key][:12]}; "
            f"{resume}apply with --upgrade to give every workspace the newest, or pass --allow-code-change"
        )

    async def commit_of(self, name: str, *, afresh: bool = False) -> tuple[str | None, bool | None]:
        """The commit, and whether the tree differs from it. Untracked files count only if the workspace reads them."""
        folder = self._workspaces[name].code_folder if name in self.sources else None
        if commit := commit_of(folder):  # only today's lock file, and links to the states, differ from it
            return commit, False
        if (tree := await self._tree(git.top_of(folder) if folder else None, afresh=afresh)) is None:
            return None, None
        return tree.commit, tree.is_modified or not tree.untracked.isdisjoint(self.sources[name].read)

    async def in_git(self, files: Iterable[str]) -> dict[str, bool]:
        """For each file that lies in a repository, whether git tracks it."""
        found, top_of = {}, cache(git.top_of)
        for file in files:
            real = self._real_path(file)
            if tree := await self._tree(top_of(Path(real).parent)):
                found[file] = real in tree.tracked
        return found

    def _fetched_unseen(self, name: str, now: Sources) -> str | None:
        """The service fetches modules for each run, and does not say which version it got."""
        if not (modules := {each for each in now.moving if each.startswith("the module ")}):
            return None
        waves = {entry.name: entry.wave for entry in self._entries}
        earlier = {each for other, found in self.sources.items() if waves[other] < waves[name] for each in found.moving}
        if not (shared := sorted(modules & earlier)):
            return None
        fix = "give it a commit, a release's tag or an exact version, or pass --allow-code-change"
        return f"{shared[0]} since an earlier wave ran it, and the service does not tell; {fix}"

    def _repository_in_doubt(self, name: str) -> str | None:
        """Where a path is not known and no `watch` stands in for it, it may be that of any file."""
        spec = self._workspaces[name].spec
        if self.sources[name].gaps and isinstance(spec, TofuSpec) and not spec.watch and (top := git.top_of(spec.path)):
            return str(top)
        return None

    async def _read_repository(self, top: str) -> Sources:
        """Without the files that an engine or Terragrunt loads, which are known."""
        tree = await self._tree(Path(top))
        paths = [Path(path) for path in (tree.tracked if tree else ()) if not is_configuration(path)]
        paths = [path for path in paths if not is_written_by_a_run(path.name)]
        return Sources(await asyncio.to_thread(lambda: {str(path): hash_file(path) for path in paths}))

    def _keeps(self, name: str, key: str, now: Sources) -> bool:
        """A provider that the workspace has been applied with is nothing new to it."""
        last = self._journal.store.hints(self._workspaces[name].key).success
        had = {} if last is None else self.sources[name].fetched if last.fetched is None else last.fetched
        return key in now.unlocked and had.get(key) == now.fetched[key]

    async def _without_left_overs(self, pinned: Sources, now: Sources) -> Sources:
        """What the rollout's runs have left stays new, or the next `resume` would take more of it for an edit."""
        changes = await self._changes(pinned, now)
        left = {path for path, change in changes.items() if change.is_new and is_left_over(change)}
        return replace(now, files={path: digest for path, digest in now.files.items() if path not in left})

    def _edits_since_its_apply(self, name: str) -> list[str]:
        """What no commit holds cannot be compared here, and mere doubt is no reason to apply again."""
        workspace, journal = self._workspaces[name], self._journal
        applies = reversed(journal.store.hints(workspace.key).applies)
        code = next((each.code for each in applies if (each.rollout_id, each.workspace) == (journal.id, name)), None)
        return list(self.code.compare(code, workspace, self.sources[name]).differing) if code else []

    async def _edits(self, pinned: Sources, now: Sources) -> list[str]:
        root, changes = os.path.realpath(self._root), await self._changes(pinned, now)
        found = [os.path.relpath(in_working_tree(path), root) for path, change in changes.items() if is_edit(change)]
        return found + [f"its {setting}" for setting in differing(pinned.settings, now.settings)]

    async def _changes(self, pinned: Sources, now: Sources) -> dict[str, FileChange]:
        paths, read = differing(pinned.files, now.files), now.read | pinned.read
        unread = [path for path in paths if path not in read]
        tracked, ignored = await asyncio.to_thread(_what_git_says, unread) if unread else (set(), set())
        return {
            path: FileChange(
                is_new=path not in pinned.files,
                is_read=path in read or Path(path).name == LOCK_FILE,
                is_declared=is_declared(path, self._writes),
                is_tracked=path in tracked,
                is_ignored=path in ignored,
            )
            for path in paths
        }

    async def _tree(self, top: Path | None, *, afresh: bool = False) -> git.WorkingTree | None:
        if top is None:
            return None
        async with self._asking_git:
            if afresh or top not in self._trees:
                self._trees[top] = await asyncio.to_thread(git.working_tree, top)
            return self._trees[top]


def _what_git_says(paths: list[str]) -> tuple[set[str], set[str]]:
    return git.tracked_among(paths), git.ignored_among(paths)
