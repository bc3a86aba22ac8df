"""Which of the folders that a glob matches are root modules, and why the others are not."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Set
from pathlib import Path

from planwave.modules.config_file import configuration_files, read_file
from planwave.specs.module import ParsedModule
from planwave.system.files import real_path

WITH_STATE = ", though it has a local state"

_EXAMPLES = re.compile(r"_*(examples?|samples|tests|testdata|(test[-_])?fixtures?)_*|examples[-_].+")
_LIBRARIES = re.compile(r"_*((tf|terraform)[-_])?modules|wrappers")
# These also name real environments and stacks, so they count only for a module that shows no sign of a state.
_TEST = re.compile(r"test|testing")
_SUPPORT = re.compile(r"tools|scripts|docs|(.+[-_])?templates")
_ENVIRONMENT = re.compile(r"dev|develop(ment)?|stag(e|ing)|(pre|non)?-?prod(uction)?|prd|stg|qa|uat|live|sandbox")
_SETTINGS_BLOCKS = {"terraform", "moved", "provider", "variable", "locals"}


class RootFinder:
    """Judges folders by their place beneath `root` and by who calls them."""

    def __init__(self, root: Path, parse: Callable[[Path], ParsedModule]) -> None:
        self._root = root
        self._parse = parse
        self._callers: defaultdict[Path, list[Path]] = defaultdict(list)
        self._source_prefixes: dict[str, Path] = {}  # how a computed source begins, and its caller
        self._folders: set[Path] = set()
        self._parents: set[Path] = set()

    def add_module(self, folder: Path, children: Iterable[Path]) -> None:
        real = real_path(folder)
        self._folders.add(real)
        self._parents.update(real.parents)
        for child in children:
            self._callers[child].append(folder)
        for source in self._parse(folder).module_sources.values():
            start, is_computed, _ = source.partition("${")
            if is_computed and start.startswith(("./", "../")) and "\0" not in start:
                parent, _, name = start.rpartition("/")
                prefix = f"{real_path(real / parent)}/{name}"
                # "../${var.x}" could be any neighbour, and those are as likely to be roots.
                if prefix == f"{real}/" or not f"{real}/".startswith(prefix):
                    self._source_prefixes[prefix] = folder

    def passed_over(self, folders: list[Path], pattern: str, of_units: Set[Path] = frozenset()) -> dict[Path, str]:
        """Those of a glob's matches that are no root modules, each with the reason."""
        named = Path(pattern).parts
        reasons, libraries = {}, {}
        for folder in folders:
            if real_path(folder) in of_units:
                reasons[folder] = "a Terragrunt unit or its source"
            elif reason := self._as_example(folder, named) or self._as_child(folder) or self._as_settings(folder):
                reasons[folder] = reason
            elif reason := self._as_library(folder, named, is_beside_units=bool(of_units)):
                libraries[folder] = reason
        # A tree that has nothing but a `modules` folder keeps its roots there.
        is_all_library = not of_units and all(folder in libraries or self._as_child(folder) for folder in folders)
        return reasons if is_all_library else reasons | libraries

    def _as_example(self, folder: Path, named: tuple[str, ...] = ()) -> str | None:
        parts = self._parts(folder)
        if any(_EXAMPLES.fullmatch(part) and _is_named(part, named) for part in parts):
            return None
        for depth, part in enumerate(parts, 1):
            if _is_named(part, named):
                continue
            if _EXAMPLES.fullmatch(part):
                return "an example, a test or a fixture"
            if _TEST.fullmatch(part) and not self._has_state(folder):
                if not _is_beside_an_environment(self._root.joinpath(*parts[:depth])):
                    return "an example, a test or a fixture"
            elif _SUPPORT.fullmatch(part) and depth < len(parts) and not self._has_state(folder):
                return "a template or a tool, with no backend"
        return None

    def _as_child(self, folder: Path) -> str | None:
        if self._parse(folder).backend:
            return None
        real = real_path(folder)
        for caller in self._callers.get(real, ()):
            # An example calls the very module that it shows.
            if not self._as_example(caller) or self._as_example(folder):
                return f"a child module: called by {self._name(caller)}"
        for prefix, caller in self._source_prefixes.items():
            if str(real).startswith(prefix) and not self._has_state(folder):
                return f"a child module: a computed source in {self._name(caller)} may lead to it"
        return None

    def _as_library(self, folder: Path, named: tuple[str, ...], *, is_beside_units: bool) -> str | None:
        backend = self._parse(folder).backend
        # A module that is written for Terragrunt may have an empty backend block.
        has_backend = backend is not None and (not is_beside_units or bool(backend.config or backend.computed))
        found = [part for part in self._parts(folder) if _LIBRARIES.fullmatch(part)]
        if not found or any(_is_named(part, named) for part in found) or has_backend:
            return None
        # A local state outweighs the less usual names.
        if "modules" not in found and self._has_state(folder):
            return None
        return f"a library module: it lies in {found[0]} and has no backend"

    def _as_settings(self, folder: Path) -> str | None:
        """Such as a versions.tf at the top of a repository, or `moved` blocks that are there to be copied."""
        real = real_path(folder)
        is_nested = real in self._parents or not self._folders.isdisjoint(real.parents)
        if not is_nested or self._has_state(folder) or self._parse(folder).problems:
            return None
        names = configuration_files(path.name for path in folder.glob("*") if path.is_file())
        kinds = {kind for name in names for kind in read_file(folder / name).top_level_names}
        return "settings only, with nothing to apply" if kinds and kinds <= _SETTINGS_BLOCKS else None

    def _has_state(self, folder: Path) -> bool:
        return self._parse(folder).backend is not None or has_local_state(folder)

    def _name(self, folder: Path) -> str:
        return os.path.relpath(folder, self._root)

    def _parts(self, folder: Path) -> tuple[str, ...]:
        return Path(self._name(folder)).parts


def is_in_examples(name: str, pattern: str) -> bool:
    """For a Terragrunt unit, which has a state wherever it lies."""
    found = [part for part in Path(name).parts if _EXAMPLES.fullmatch(part)]
    return bool(found) and not any(_is_named(part, Path(pattern).parts) for part in found)


def has_local_state(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in ("terraform.tfstate", "terraform.tfstate.d"))


def _is_named(part: str, pattern_parts: tuple[str, ...]) -> bool:
    return any(part == written.strip("*") for written in pattern_parts)


def _is_beside_an_environment(folder: Path) -> bool:
    return folder.parent.name in ("env", "envs", "environments") or any(
        _ENVIRONMENT.fullmatch(sibling.name) for sibling in folder.parent.glob("*/")
    )
