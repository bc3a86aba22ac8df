"""The part of an archive that one workspace's code needs, and what it needs that the archive lacks."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

from planwave.hcl.literals import constant_value
from planwave.hcl.values import UNKNOWN
from planwave.hcp.upload.contents import Contents, ItemKind
from planwave.hcp.upload.ignore_rules import FILE_NAME
from planwave.modules.config_file import configuration_files, read_definitions
from planwave.modules.fetched import moving_modules, open_providers
from planwave.modules.file_uses import FileUses, find_file_uses, uses_files
from planwave.modules.sources import files_matching, files_named, is_loaded
from planwave.specs.module import LOCK_FILE

_TOP = PurePosixPath()


@dataclass(frozen=True)
class Needs:
    """Names of files and links in the archive."""

    read: frozenset[PurePosixPath]  # known to be read; every one, if the code does not tell which
    beside: frozenset[PurePosixPath]  # all that lie in its modules' folders
    problems: tuple[str, ...]
    moving: tuple[str, ...]  # see `Sources`


@dataclass
class _CalledModules:
    folders: dict[PurePosixPath, Path]  # by the name in the archive, the real path here
    links: set[PurePosixPath]  # on the way to them
    problems: list[str]
    are_all_known: bool = True


class NeedsFinder:
    """For the workspaces that share one archive."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._beneath: dict[PurePosixPath, list[PurePosixPath]] = defaultdict(list)  # a file is beneath itself too
        self._by_origin: dict[Path, list[PurePosixPath]] = defaultdict(list)
        for name, item in contents.items.items():
            # What `init` has fetched differs from clone to clone, and follows from the code.
            if item.kind is not ItemKind.FOLDER and ".terraform" not in name.parts:
                self._by_origin[item.origin].append(name)
                for each in (name, *name.parents):
                    self._beneath[each].append(name)
        self._modules_of = cache(self._find_modules)
        self._needs_of = cache(self._find_needs)
        self._uses_files = cache(uses_files)

    def needs(self, module: PurePosixPath, workspace: str) -> Needs:
        """`workspace` is the value of `terraform.workspace`."""
        may_differ = any(map(self._uses_files, self._modules_of(module).folders.values()))
        return self._needs_of(module, workspace if may_differ else None)

    def _find_needs(self, module: PurePosixPath, workspace: str | None) -> Needs:
        modules, top = self._modules_of(module), self._contents.top
        root, problems, uses = Path(os.path.realpath(top / module)), list(modules.problems), FileUses()
        if workspace:
            # Any variable may have another value in the workspace's settings than its default.
            uses = find_file_uses(root, workspace, dict.fromkeys(read_definitions(root).variables, UNKNOWN))
        read = modules.links | {module / LOCK_FILE}
        read |= {
            name
            for folder in modules.folders
            for name in self._beneath.get(folder, ())
            if name.parent == folder and is_loaded(top / name, top / next(iter(modules.folders)))
        }
        for file in files_named(root, uses):
            read.update(self._by_origin.get(Path(os.path.realpath(file)), ()))
            read.update([PurePosixPath(file.relative_to(top))] if file.is_relative_to(top) else [])
        # An absolute path is one on the machine that runs the plan.
        for file in sorted(files_matching(root, [each for each in uses.reads if each[:1] not in "/~"], uses)):
            if not (file.is_relative_to(top) or Path(os.path.realpath(file)) in self._by_origin):
                problems.append(f"its code reads {file}, {self._above_the_top(file, root)}")
                break
        if uses.gaps or not modules.are_all_known:
            read = {_TOP}
        moving = (*moving_modules(modules.folders.values()), *open_providers(modules.folders.values(), root))
        return Needs(self._with_targets(read), self._with_targets(set(modules.folders)), tuple(problems), moving)

    def _find_modules(self, module: PurePosixPath) -> _CalledModules:
        """Follows each call both here and in the archive, where a link that led outside has become a folder."""
        contents, found = self._contents, _CalledModules({}, set(), [])
        root = Path(os.path.realpath(contents.top / module))
        pending = [(module, root)]
        while pending:
            written, real = pending.pop()
            name = contents.follow(written)
            if name is not None and found.folders.get(name) == real:
                continue
            if problem := self._lack(name, real, root):
                found.problems.append(problem)
                continue
            assert name is not None
            found.folders[name] = real
            on_the_way = (PurePosixPath(os.path.normpath(each)) for each in (written, *written.parents))
            found.links |= {each for each in on_the_way if self._is_link(each)}
            sources = list(_module_sources(real))
            found.are_all_known &= None not in sources
            for source in sources:
                if source and source.startswith(("./", "../")) and "\0" not in source:
                    pending.append((name / source, Path(os.path.realpath(real / source))))
        return found

    def _lack(self, name: PurePosixPath | None, real: Path, root: Path) -> str | None:
        """Why the module in the real folder would not be found whole under that name."""
        top = self._contents.top
        if not real.is_dir():
            return f"it calls the module {real}, which does not exist. Correct the module's `source`"
        if name is None or Path(os.path.realpath(top / name)) != real:
            return f"it calls the module {real}, {self._above_the_top(real, root)}"
        with suppress(OSError):
            files = configuration_files(path.name for path in real.iterdir())
            packed = [each for each in files if name / each in self._contents.items]
            if files and not packed:
                return f"{top / FILE_NAME} leaves out the module {real}. Change its rules"
            for each in packed:
                if self._contents.follow(name / each) not in self._contents.items:
                    return f"the link {real / each} leads to a file that is not packed. Change it, or {top / FILE_NAME}"
        return None

    def _above_the_top(self, path: Path, root: Path) -> str:
        wider = Path(os.path.commonpath([path, root, self._contents.top]))
        return (
            f"which an upload of {self._contents.top} would lack. Set the workspace's working directory to "
            f"{root.relative_to(wider)}, so that {wider} is packed"
        )

    def _is_link(self, name: PurePosixPath) -> bool:
        return name in self._contents.items and self._contents.items[name].kind is ItemKind.LINK

    def _with_targets(self, names: set[PurePosixPath]) -> frozenset[PurePosixPath]:
        """All that is at or beneath the names, and behind the links among it."""
        found, pending = set[PurePosixPath](), list(names)
        while pending:
            fresh = set(self._beneath.get(pending.pop(), ())) - found
            found |= fresh
            pending += (target for each in fresh if self._is_link(each) and (target := self._contents.follow(each)))
        return frozenset(found)


def _module_sources(folder: Path) -> Iterator[str | None]:
    """None for one that only a run can tell."""
    definitions = read_definitions(folder)
    if not definitions.is_complete:
        yield None
    for call in definitions.calls.values():
        try:
            yield str(constant_value(call["source"]))
        except (KeyError, ValueError):
            yield None
