"""Workspaces from folders on disk: `path` names one root module, and `discover` searches for them."""

import asyncio
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from planwave.errors import BadInput
from planwave.fleet.evaluated import evaluate_for
from planwave.fleet.sources.discovery import WITH_STATE, RootFinder, has_local_state
from planwave.fleet.sources.local_settings import local_spec, with_backend_settings
from planwave.fleet.sources.member import Member, SourceContext
from planwave.fleet_file.limits import MAX_FOLDERS_SEARCHED
from planwave.fleet_file.load import Fleet, beside
from planwave.fleet_file.problems import Problems
from planwave.fleet_file.schema import DiscoverEntry, FolderEntry
from planwave.modules.config_file import configuration_files
from planwave.specs.module import ParsedModule
from planwave.states.address import identity_of
from planwave.system.files import real_path
from planwave.workspace import OutputRef, Workspace

_NEVER_SEARCHED = ("node_modules", "terraform.tfstate.d", ".git", ".terraform", ".terragrunt-cache", ".planwave")

_FileTest = Callable[[Iterable[str]], object]  # given the names of a folder's files


async def path_members(entries: dict[int, FolderEntry], context: SourceContext) -> list[Member]:
    return await asyncio.to_thread(_read_paths, entries, context)


async def discover_members(entries: dict[int, DiscoverEntry], context: SourceContext) -> list[Member]:
    return await asyncio.to_thread(_discover, entries, context)


def _read_paths(entries: dict[int, FolderEntry], context: SourceContext) -> list[Member]:
    fleet, problems = context.fleet, context.problems
    members = []
    for index, entry in entries.items():
        folder = real_path(beside(fleet.root, entry.path))
        if _check_folder(folder, entry.path, fleet.where("workspaces", index, "path"), problems):
            members.append(_tofu_member(fleet, index, entry, entry.written_name, context.parse(folder), problems))
    return members


def _discover(patterns: dict[int, DiscoverEntry], context: SourceContext) -> list[Member]:
    fleet, problems, parse_once = context.fleet, context.problems, context.parse
    members = []
    listed = {member.module.path for member in context.members if member.module}
    found = {index: find_folders(fleet.root, entry.discover, configuration_files) for index, entry in patterns.items()}
    callers = [*listed, *(folder for folders in found.values() for folder in folders)]
    finder = _root_finder(context, found)
    partly_read = [module for folder in callers if (module := parse_once(folder)).possible_modules != ()]
    for index, entry in patterns.items():
        passed_over = finder.passed_over(found[index], entry.discover, context.unit_modules)
        roots = [folder for folder in found[index] if folder not in passed_over]
        for folder, why in passed_over.items():
            if real_path(folder) not in listed:
                note = WITH_STATE if has_local_state(folder) else ""
                context.passed_over[os.path.relpath(folder, fleet.root)] = why + note
        if not roots and (fleet.document or not context.unit_modules):
            missing = (
                f"no root module matches {entry.discover!r}"
                if fleet.document
                else "no planwave.yaml and no root module"
            )
            advice = "" if fleet.document else "; name a fleet, or pass --organization for HCP Terraform"
            advice += "".join(f". {note}" for note in context.notes[:1])
            for folder, why in list(passed_over.items())[:1]:
                advice += f". {os.path.relpath(folder, fleet.root)!r} was passed over as {why}; name it with `path`"
            problems.add(f"{fleet.where('workspaces', index)}: {missing} (a folder with .tf or .tofu files){advice}")
        for folder in roots:
            context.found.add(path := os.path.relpath(folder, fleet.root))
            if not entry.excludes(path) and real_path(folder) not in listed:
                own, name = entry.for_folder(path), entry.name_for(path)
                member = _tofu_member(fleet, index, own, name, parse_once(folder), problems)
                members.append(replace(member, by_pattern=True))
                if caller := _possible_caller(parse_once(folder), partly_read, parse_once):
                    problems.add(
                        f"{fleet.where('workspaces', index)}: {member.workspace.name!r} may be a child module of "
                        f"{os.path.relpath(caller.path, fleet.root)!r}, which could not be read "
                        f"({caller.problems[0]}); mend that, or name the root modules with `path`"
                    )
    return members


def _root_finder(context: SourceContext, found: dict[int, list[Path]]) -> RootFinder:
    fleet = context.fleet
    finder = RootFinder(fleet.root, context.parse)
    modules = [(member.index, member.module.path) for member in context.members if member.module]
    for index, folder in [*modules, *((index, folder) for index, folders in found.items() for folder in folders)]:
        module, entry = context.parse(folder), fleet.entries[index]
        children = module.local_modules
        if module.has_computed_sources and isinstance(entry, DiscoverEntry | FolderEntry):
            if isinstance(entry, DiscoverEntry):
                entry = entry.for_folder(os.path.relpath(folder, fleet.root))
            workspace = replace(
                _tofu_member(fleet, index, entry, "", module, Problems()).workspace,
                vars=fleet.defaults.vars | entry.vars,
                inputs=dict.fromkeys(entry.inputs, OutputRef("", "")),
            )
            children = evaluate_for(workspace, module, context.text_vars).local_modules
        finder.add_module(folder, children)
    return finder


def _possible_caller(
    module: ParsedModule, partly_read: list[ParsedModule], parse: Callable[[Path], ParsedModule]
) -> ParsedModule | None:
    """A file that was not read may hide the call that makes this module a child."""
    if module.backend:
        return None
    folder = real_path(module.path)
    for caller in partly_read:
        possible = caller.possible_modules
        if caller.path != module.path and (
            possible is None or any(folder in (child, *parse(child).local_modules) for child in possible)
        ):
            return caller
    return None


def _check_folder(folder: Path, written: str, where: str, problems: Problems) -> bool:
    try:
        if configuration_files(path.name for path in folder.iterdir()):
            return True
        problems.add(f"{where}: folder {written!r} has no configuration (.tf, .tofu or .tf.json files)")
    except FileNotFoundError:
        siblings = (str(Path(written).parent / path.name) for path in folder.parent.glob("*/"))
        problems.add_unknown(f"{where}: folder {written!r} does not exist", written, siblings)
    except OSError as error:
        problems.add(f"{where}: folder {written!r} cannot be read: {error.strerror}")
    return False


def _tofu_member(
    fleet: Fleet, index: int, entry: FolderEntry | DiscoverEntry, name: str, module: ParsedModule, problems: Problems
) -> Member:
    defaults = fleet.defaults
    spec = local_spec(module.path, fleet, index, entry, problems)
    spec = replace(spec, workspace=entry.workspace or defaults.workspace)
    spec = with_backend_settings(spec, fleet, index, entry, problems)
    identity = identity_of(module, spec, defaults.vars | entry.vars | entry.inputs)
    return Member(index, Workspace(name, "tofu", identity, spec), module, entry=entry)


def find_folders(root: Path, pattern: str, is_wanted: _FileTest, *, hidden: bool = False) -> list[Path]:
    """Those that match and whose files pass the test. `*` stays within one name; `**` is any number of folders."""
    parts = Path(pattern).parts
    fixed = next((index for index, part in enumerate(parts) if re.search(r"[*?\[]", part)), len(parts))
    base = Path(os.path.normpath(beside(root, Path(*parts[:fixed]))))
    found: dict[str, Path] = {}
    for folder in _walk(base, parts[fixed:], is_wanted, hidden=hidden):
        found.setdefault(os.path.realpath(folder), folder)
    return sorted(found.values())


def _walk(base: Path, parts: tuple[str, ...], is_wanted: _FileTest, *, hidden: bool) -> Iterator[Path]:
    # Links wait until last, so that a folder that can be reached both ways is known by its own name.
    direct = deque([(base, 0)])
    linked: deque[tuple[Path, int]] = deque()
    seen: set[tuple[str, int]] = set()
    while direct or linked:
        folder, matched = (direct or linked).popleft()
        if (visit := (os.path.realpath(folder), matched)) in seen:
            continue
        seen.add(visit)
        if len(seen) > MAX_FOLDERS_SEARCHED:
            raise BadInput(f"{base}: gave up at the limit of {MAX_FOLDERS_SEARCHED:,} folders; search a smaller one")
        entries = _list(folder)
        if matched == len(parts):
            if is_wanted(entry.name for entry in entries if os.path.isfile(entry)):  # noqa: PTH113
                yield folder
            continue
        any_depth = parts[matched] == "**"
        if any_depth:
            direct.appendleft((folder, matched + 1))
        for entry in entries:
            if (hidden or entry.name[0] != ".") and _is_searched(entry) and fnmatchcase(entry.name, parts[matched]):
                (linked if entry.is_symlink() else direct).append((folder / entry.name, matched + (not any_depth)))


def _is_searched(entry: os.DirEntry[str]) -> bool:
    return entry.name not in _NEVER_SEARCHED and os.path.isdir(entry)  # noqa: PTH112


def _list(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise BadInput(f"{folder}: cannot be searched for modules: {error.strerror}") from None
