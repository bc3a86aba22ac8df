"""`--since`: compares each workspace's sources with those that it had at a git merge base. It needs no records."""

import asyncio
import os
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from planwave.errors import BadInput
from planwave.fleet.resolve import Resolved, resolve
from planwave.fleet_file.home import FILE_NAMES
from planwave.fleet_file.load import Fleet, load_fleet
from planwave.model.backend import Backend
from planwave.model.catalog import Catalog
from planwave.model.sources import Sources
from planwave.options import Selection
from planwave.rollout.changed import may_read_any_output
from planwave.rollout.spec import RolloutConfig
from planwave.states.names import state_name
from planwave.system.merge_base import MergeBase
from planwave.wording.text import some
from planwave.workspace import TofuSpec, Workspace

# The other settings follow from files or from the environment, and may name the folder of the copy.
_SETTINGS_IN_GIT = ("entry in the fleet file", "engine", "Terragrunt configuration", "generated files")


@dataclass
class Differences:
    changed: set[str] = field(default_factory=set)
    settled: list[str] = field(default_factory=list)  # have sources, none of which differs; in dependency order
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Earlier:
    """The fleet in a copy of the merge base."""

    copy: Path
    top: Path
    workspaces: Mapping[str, Workspace]

    def in_working_tree(self, text: object) -> str:
        return str(text).replace(str(self.copy), str(self.top))


class _ChangedPaths:
    def __init__(self, paths: set[Path]) -> None:
        # What lies behind a link that was turned is new to whoever follows the link.
        self._paths = paths | {Path(os.path.realpath(path)) for path in paths if path.is_symlink()}
        self._answers: dict[str, bool] = {}

    def include_any(self, files: Iterable[str]) -> bool:
        return any(map(self._include, files))

    def _include(self, file: str) -> bool:
        """Git names a submodule, and not the files in it."""
        if file not in self._answers:
            paths = (Path(file), Path(os.path.realpath(file)))
            self._answers[file] = any(not self._paths.isdisjoint((path, *path.parents)) for path in paths)
        return self._answers[file]


async def differences_since(
    config: RolloutConfig, fleet: Fleet, resolved: Resolved, backends: Mapping[str, Backend], catalog: Catalog | None
) -> Differences:
    ref = config.options.since or ""
    if fleet.is_organization:
        raise BadInput("--since compares files, and a whole organization has none. Use a fleet file, or --select.")
    base = await asyncio.to_thread(MergeBase.find, fleet.root, ref)
    if not (paths := await asyncio.to_thread(base.changed_paths)):
        return await _compare(resolved, None, _ChangedPaths(paths), backends)
    with tempfile.TemporaryDirectory(prefix="planwave-since-") as scratch:
        copy = await asyncio.to_thread(base.copy_into, Path(os.path.realpath(scratch)))
        earlier = _Earlier(copy, base.top, {})
        try:
            earlier = replace(earlier, workspaces=await _workspaces_in(earlier, fleet, config, catalog))
        except BadInput as error:
            problem = earlier.in_working_tree(error.problems[0])
            why = f"the fleet cannot be read as it was at {base.commit[:12]}: {problem}"
            return Differences(set(resolved.selected), warnings=[f"--since selects every workspace, because {why}"])
        found = await _compare(resolved, earlier, _ChangedPaths(paths), backends)
    found.warnings[:0] = _removals(resolved, earlier, ref)
    return found


async def _workspaces_in(
    earlier: _Earlier, fleet: Fleet, config: RolloutConfig, catalog: Catalog | None
) -> dict[str, Workspace]:
    location = earlier.copy / fleet.location.relative_to(earlier.top)
    if location.name in FILE_NAMES and not location.exists():
        location = location.parent
    if not location.exists():
        return {}
    then = load_fleet(location, organization=config.flags.organization)
    if then.uses_hcp and catalog is None:
        raise BadInput("it had HCP Terraform workspaces, which the change removes")
    workspaces = (await resolve(then, Selection(no_infer=True), catalog, config.overrides.var)).workspaces
    for name, workspace in workspaces.items():
        if isinstance(spec := workspace.spec, TofuSpec):
            # The backends are the working tree's, so each workspace must bring the engine that it had.
            engine = spec.engine or then.tofu
            if engine.binary:
                engine = engine.model_copy(update={"binary": earlier.in_working_tree(engine.binary)})
            is_the_fleets = engine.model_dump(exclude={"schema_cache"}) == fleet.tofu.model_dump(
                exclude={"schema_cache"}
            )
            workspaces[name] = replace(workspace, spec=replace(spec, engine=None if is_the_fleets else engine))
    return workspaces


async def _compare(
    resolved: Resolved, earlier: _Earlier | None, paths: _ChangedPaths, backends: Mapping[str, Backend]
) -> Differences:
    """`earlier` is None if no file differs, which leaves only what is fetched."""
    found, unknowable = Differences(), dict[str, list[str]]()
    for name in resolved.selected:
        now = resolved.workspaces[name]
        backend = backends[now.backend]
        sources = await backend.sources(now)
        if earlier and await _differs(now, sources, earlier, paths, backend):
            found.changed.add(name)
        elif sources is None:
            continue
        elif gap := next(iter(sources.moving), None) or (earlier and _first_gap(sources, now, earlier.top)):
            found.changed.add(name)
            unknowable.setdefault(gap, []).append(name)
        else:
            found.settled.append(name)
    if found.changed:
        readers = [name for name in found.settled if may_read_any_output(resolved.workspaces[name])]
        found.changed.update(readers)
        unknowable |= {"which states it reads is not known until it is planned": readers} if readers else {}
    found.warnings = [f"--since selects {some(names)} to be safe: {gap}." for gap, names in unknowable.items()]
    return found


async def _differs(
    now: Workspace, sources: Sources | None, earlier: _Earlier, paths: _ChangedPaths, backend: Backend
) -> bool:
    then = earlier.workspaces.get(now.name)
    if then is None or _entry_differs(now, then, earlier) or (sources and paths.include_any(sources.files)):
        return True
    return sources is not None and _had_other_sources(sources, await backend.sources(then), earlier, paths)


def _entry_differs(now: Workspace, then: Workspace, earlier: _Earlier) -> bool:
    """As far as it can be told without sources, which a workspace on a service does not have."""
    place_then = (then.backend, earlier.in_working_tree(then.code_folder), earlier.in_working_tree(then.identity))
    return (now.backend, str(now.code_folder), now.identity) != place_then or (now.vars, now.inputs) != (
        then.vars,
        then.inputs,
    )


def _had_other_sources(now: Sources, then: Sources | None, earlier: _Earlier, paths: _ChangedPaths) -> bool:
    """Git says which files differ: the copy lacks those that it ignores, such as a local variable file."""
    if then is None or any(then.settings.get(name) != now.settings.get(name) for name in _SETTINGS_IN_GIT):
        return True
    return paths.include_any(map(earlier.in_working_tree, then.files))


def _first_gap(sources: Sources, workspace: Workspace, top: Path) -> str | None:
    if workspace.code_folder and not Path(os.path.realpath(workspace.code_folder)).is_relative_to(top):
        return f"its folder is outside the repository {top}"
    return next(iter(sources.gaps), None)


def _removals(resolved: Resolved, earlier: _Earlier, ref: str) -> list[str]:
    """A workspace that has only been renamed keeps its state, and is none."""
    kept = {workspace.identity for workspace in resolved.workspaces.values()}
    return [
        f"The change removes the workspace {name}, but destroys nothing in its state, "
        f"{earlier.in_working_tree(state_name(then))}. To destroy its resources, do so on {ref} first."
        for name, then in earlier.workspaces.items()
        if name not in resolved.workspaces and earlier.in_working_tree(then.identity) not in kept
    ]
