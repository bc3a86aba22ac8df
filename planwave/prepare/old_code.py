"""Puts workspaces from private checkouts in the place of the working tree's, each on its real state.

`--at` and `rollback` differ only in how they choose the commits.
"""

import asyncio
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from planwave.errors import BadInput
from planwave.fleet.name_list import read_names
from planwave.fleet.resolve import Resolved, resolve
from planwave.fleet.selection import narrow, widen
from planwave.fleet.slips import Slip
from planwave.fleet.sources.hcp import add_projects_and_tags
from planwave.fleet_file.load import Fleet
from planwave.model.backend import Backend
from planwave.model.graph import dependency_order, reachable, upstream_map
from planwave.model.sources import Sources
from planwave.options import Selection
from planwave.prepare.checkout_folders import checkout_folder
from planwave.prepare.checkouts import Checkouts
from planwave.prepare.connect import OpenBackends
from planwave.prepare.outside_git import files_outside_git
from planwave.record.clones import BY_FOLDER, Clone
from planwave.rollout.spec import RolloutConfig
from planwave.specs.backend_settings import EngineSettings
from planwave.states.names import local_file_of, state_name
from planwave.system import git
from planwave.system.ancestry import is_ancestor
from planwave.system.checkout import find_commit, how_to_get_a_commit
from planwave.system.checkout_paths import commit_of, in_working_tree
from planwave.terragrunt.cached_state import lead_to_real_cache
from planwave.wording.text import some
from planwave.workspace import TofuSpec, Workspace

_IN_A_MESSAGE = re.compile(r"/\S*/checkouts/[0-9a-f]{8}/at-[0-9a-f]{40,64}(?=/)")


def repository_of(fleet: Fleet) -> Path:
    if fleet.is_organization:
        raise BadInput("A whole organization has no code here. Use a fleet file whose entries have `upload`.")
    if (top := git.top_of(fleet.root)) is None:
        raise BadInput(f"A commit's code needs a git repository, and {fleet.root} is not in one. Run this in a clone.")
    return top


def commit_named(ref: str, fleet: Fleet, *, is_deployment: bool) -> str:
    """The whole hash for `--at`, so that `resume` does not follow a branch."""
    top = repository_of(fleet)
    if (commit := find_commit(top, ref)) is None:
        raise BadInput(f"--at: git knows no commit {ref!r} in {top}. {how_to_get_a_commit(top)}")
    if is_deployment and not is_ancestor(top, commit, "HEAD"):
        raise BadInput(
            f"--at: a deployment runs only an ancestor of its own commit, and {ref!r} is none in this clone. Merge it "
            "first, or run `planwave` yourself."
        )
    return commit


@dataclass
class OldCode:
    """`config.options.at` is the whole fleet's commit. Without it, `commits` has each workspace's own."""

    fleet: Fleet
    config: RolloutConfig
    commits: Mapping[str, str]
    checkouts: Checkouts
    today: Mapping[str, Workspace] = field(default_factory=dict)

    async def resolve(self, selection: Selection, opened: OpenBackends) -> Resolved:
        at = self.config.options.at
        now = await resolve(
            self.fleet, self._everything if at else selection, opened.catalog, self.config.overrides.var
        )
        self.today = now.workspaces
        if at:
            whole = await self._resolve_at(at, opened)
            workspaces = {name: self._on_todays_state(each) for name, each in whole.workspaces.items()}
            chosen = await _chosen(workspaces, selection, opened)
            numbers = {name: now.entry_numbers.get(name, 0) for name in workspaces}
            selected = [name for name in whole.selected if name in chosen]
            slips = _slips_of(now, whole, now.workspaces.keys() | workspaces.keys())
            return replace(whole, workspaces=workspaces, selected=selected, entry_numbers=numbers, slips=slips)
        merged = replace(now, workspaces=dict(now.workspaces), modules=dict(now.modules))
        wanted = {name: self.commits[name] for name in now.selected if name in self.commits}
        for commit in dict.fromkeys(wanted.values()):
            names = {name for name in wanted if wanted[name] == commit}
            if find_commit(self.checkouts.top, commit) is None:
                fix = how_to_get_a_commit(self.checkouts.top, f"Run `git fetch origin {commit}`.")
                raise BadInput(f"This clone lacks commit {commit[:12]}, the code for {some(sorted(names))}. {fix}")
            merged = self._merged(merged, await self._resolve_at(commit, opened), names, commit)
        chosen = set(now.selected)
        return replace(merged, selected=[name for name in dependency_order(merged.workspaces) if name in chosen])

    async def make_ready(
        self, workspaces: Mapping[str, Workspace], selected: list[str], backends: Mapping[str, Backend]
    ) -> None:
        """Raises `BadInput` unless each can run from its checkout, and reach its real state from there."""
        top, problems = self.checkouts.top, []
        tree = await asyncio.to_thread(git.working_tree, top)
        for name in selected:
            then, now = workspaces[name], self.today.get(name)
            if (commit := self.config.options.at or self.commits.get(name)) is None:
                continue
            if then.code_folder is None or commit_of(then.code_folder) is None:
                problems.append(
                    f"{name}: its code is not in this repository, so commit {commit[:12]} does not say what it runs. "
                    f"Leave it out with --exclude {name}" + ("." if then.code_folder else ", or give it an `upload`.")
                )
                continue
            old = await backends[then.backend].sources(then) or Sources()
            new = (await backends[now.backend].sources(now) if now else None) or Sources()
            tracked = tree.tracked if tree else frozenset()
            if files := await asyncio.to_thread(files_outside_git, then.code_folder, old, new, top, tracked):
                problems.append(
                    f"{name} reads {some(files)}, which git does not hold, so commit {commit[:12]} is not all of its "
                    "code. Pass such values with `env` or --var, or commit the files and choose that commit."
                )
        for name in sorted(reachable(upstream_map(workspaces), selected)):
            then, now = workspaces[name], self.today.get(name)
            if now and then.key != now.key:
                problems.append(
                    f"{name}: that commit keeps its state at {state_name(then)}, but today it is at {state_name(now)}. "
                    "Make a commit with the old code and today's backend, and apply that."
                )
        if problems:
            raise BadInput(*problems)

    @property
    def _everything(self) -> Selection:
        return Selection(no_infer=self.config.options.no_infer)

    async def _resolve_at(self, commit: str, opened: OpenBackends) -> Resolved:
        states = [Path(file) for each in self.today.values() if (file := local_file_of(each.place or ""))]
        try:
            fleet = await asyncio.to_thread(
                self.checkouts.fleet_at, commit, self.fleet, self.config.flags.organization, states
            )
            if fleet.uses_hcp and opened.catalog is None:
                raise BadInput("It has HCP Terraform workspaces, and today's fleet file has none. Put them back.")
            found = await resolve(fleet, self._everything, opened.catalog, self.config.overrides.var)
            for name, workspace in found.workspaces.items():
                if isinstance(spec := workspace.spec, TofuSpec):
                    found.workspaces[name] = replace(workspace, spec=self._with_engine(name, spec, fleet.tofu))
                    await lead_to_real_cache(spec)
        except BadInput as error:
            said = (f"At commit {commit[:12]}: {_IN_A_MESSAGE.sub('', each)}" for each in error.problems)
            raise BadInput(*said) from None
        return found

    def _merged(self, into: Resolved, then: Resolved, names: set[str], commit: str) -> Resolved:
        if lacking := sorted(names - then.workspaces.keys()):
            raise BadInput(f"Commit {commit[:12]} has no workspace {some(lacking)}. Leave it out with --exclude.")
        gone = reachable(upstream_map(then.workspaces), names) - into.workspaces.keys()
        taken = names | gone
        return replace(
            into,
            workspaces=into.workspaces | {name: self._on_todays_state(then.workspaces[name]) for name in sorted(taken)},
            modules={name: each for name, each in into.modules.items() if name not in taken}
            | {name: each for name, each in then.modules.items() if name in taken},
            entry_numbers=dict.fromkeys(gone, 0) | into.entry_numbers,
            unresolved=[each for each in into.unresolved if each.workspace not in taken]
            + [each for each in then.unresolved if each.workspace in taken],
            slips=_slips_of(into, then, names),
        )

    def _with_engine(self, name: str, spec: TofuSpec, of_fleet: EngineSettings) -> TofuSpec:
        """The backend has today's fleet-wide engine, so each workspace must bring any other."""
        now = self.today[name].spec if name in self.today else None
        if self.config.options.rollback_of and isinstance(now, TofuSpec):
            return replace(spec, engine=now.engine)
        is_todays = (of_fleet.binary, of_fleet.version) == (self.fleet.tofu.binary, self.fleet.tofu.version)
        engine = spec.engine or (
            None if is_todays else EngineSettings(binary=of_fleet.binary, version=of_fleet.version)
        )
        if engine and engine.binary and commit_of(engine.binary):
            engine = engine.model_copy(update={"binary": str(in_working_tree(engine.binary))})
        return replace(spec, engine=engine)

    def _on_todays_state(self, then: Workspace) -> Workspace:
        """It keeps a key of its own only if the commit leads to another state. Tags choose waves and policies."""
        if then.identity.startswith(BY_FOLDER):
            kind, _, folder = then.identity.partition(":")
            identity = f"{kind}:{in_working_tree(folder)}"
            by_folder = Clone.of(self.fleet.location, self.config.home).key_of(identity)
            key = by_folder if then.key.startswith(BY_FOLDER) else then.key
            then = replace(then, identity=identity, record_key=key, folder_key=by_folder)
        if (now := self.today.get(then.name)) is None:
            return then
        if _have_one_state(then, now):
            then = replace(then, identity=now.identity, record_key=now.record_key, folder_key=now.folder_key)
        return replace(then, tags=now.tags)


async def _chosen(workspaces: dict[str, Workspace], selection: Selection, opened: OpenBackends) -> set[str]:
    """By today's tags, as the waves are."""
    if opened.catalog:
        await add_projects_and_tags(workspaces, opened.catalog, selection)
    listed = read_names(selection.workspaces_from) if selection.workspaces_from else None
    return widen(workspaces, selection, narrow(workspaces, selection, listed))


def _slips_of(now: Resolved, then: Resolved, names: set[str]) -> list[Slip]:
    """Those of the whole fleet, such as a wave's unknown tag, are today's. Those of the named ones are the commit's."""
    of_fleet = [each for each in now.slips if not each.workspaces]
    of_others = [each._replace(workspaces=left) for each in now.slips if (left := set(each.workspaces or ()) - names)]
    of_named = [each for each in then.slips if names.intersection(each.workspaces or ())]
    return [*of_fleet, *of_others, *(each._replace(message=_IN_A_MESSAGE.sub("", each.message)) for each in of_named)]


def _have_one_state(then: Workspace, now: Workspace) -> bool:
    """Where only the engine can tell, a key has a hash of the variables. The state guard then judges the plan."""
    if not (then.key.startswith(BY_FOLDER) or now.key.startswith(BY_FOLDER)):
        return then.key == now.key
    if then.place and now.place:
        return (then.place, then.server) == (now.place, now.server)
    return then.identity.rsplit("@", 1)[0] == now.identity.rsplit("@", 1)[0]


@contextmanager
def old_code(fleet: Fleet, config: RolloutConfig, commits: Mapping[str, str], name: str | None) -> Iterator[OldCode]:
    """The checkouts last as long as this context. `name` is theirs from before a `resume`."""
    top = repository_of(fleet)
    with checkout_folder(config.home, name) as folder:
        checkouts = Checkouts(folder, top, config.home.folder, has_todays_engine=config.options.rollback_of is not None)
        yield OldCode(fleet, config, commits, checkouts)
