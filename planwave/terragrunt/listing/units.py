"""Asks Terragrunt about many units at once. That evaluates their configuration, but starts no engine."""

import asyncio
import contextlib
import json
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from planwave.modules.config_file import read_content
from planwave.specs.unit import AUTOINCLUDE_FILE, CACHE_FOLDER, CONFIG_FILES, DependencyBlock, UnitSpec
from planwave.system.concurrency import all_of
from planwave.system.files import real_path
from planwave.terragrunt.config.files import at, config_file_in, members
from planwave.terragrunt.config.rendering import Document, documents_in, read_rendered, unit_folder
from planwave.terragrunt.config.scope import scopes_of
from planwave.terragrunt.listing.asking import Terragrunt
from planwave.terragrunt.listing.blank_outputs import blank_engine_flags, can_answer
from planwave.vocabulary import Operation

_FIND = ("find", "--json", "--dependencies", "--include", "--reading", "--exclude", "--no-filters-file")
_RENDER = ("render", "--json")
# Nothing can be downloaded into that folder, so Terragrunt gives up on each dependency's outputs and renders the rest.
_NO_OUTPUTS = ("--download-dir", f"{os.devnull}/none", "--tf-path", "false")
_RENDERED = re.compile(r"(?:Info|Debug): Rendering config (.+)")
_FILTER_FILES = (".terragrunt-filters", ".terragrunt-excludes")
_FOR_STACKS = re.compile(r"[^#]*(?<!!)\btype\s*=\s*stack\b")
_COMMANDS = {Operation.PLAN: "plan", Operation.DRIFT: "plan", Operation.APPLY: "apply", Operation.DESTROY: "destroy"}


@dataclass(frozen=True)
class ListedUnit:
    spec: UnitSpec
    problem: str | None = None  # why it could not be rendered
    is_found: bool = True  # by Terragrunt, whose `run --all` otherwise passes it over
    read_dependencies: tuple[
        DependencyBlock, ...
    ] = ()  # of the files that it reads, by which Terragrunt does not order
    unknown_dependencies: tuple[tuple[Path, str], ...] = ()  # the file and label of each whose path is not known


async def list_units(folders: Sequence[Path], root: Path, terragrunt: Terragrunt) -> dict[Path, ListedUnit]:
    """By folder, which is a real path. One whose file the others merely include is left out."""
    tops = await asyncio.to_thread(_covering, folders)
    counts = {top: sum(folder.is_relative_to(top) for folder in folders) for top in tops}
    found: dict[Path, UnitSpec] = {}
    documents: dict[Path, Document] = {}
    for listing in await all_of(_find_units(terragrunt, top, counts[top]) for top in tops):
        found |= listing
    included = {file for spec in found.values() for file in spec.config_files[1:]}
    wanted = [folder for folder in folders if config_file_in(folder) not in included]

    async def render_beneath(top: Path) -> None:
        documents.update(await _render_all(terragrunt, top, counts[top], _NO_OUTPUTS))
        units = {folder: found[folder] for folder in wanted if folder in found and folder.is_relative_to(top)}
        if any(units[folder].upstream_folders for folder in units.keys() - documents.keys()) and can_answer(
            units.values(), found
        ):
            with blank_engine_flags(units.values()) as flags:
                again = await _render_all(terragrunt, top, counts[top], flags)
            documents.update({folder: again[folder] for folder in again.keys() - documents.keys()})

    await all_of(render_beneath(top) for top, is_whole in tops.items() if is_whole)
    filtered_out = await _filtered_out(terragrunt, wanted, root)

    async def listed(folder: Path) -> ListedUnit:
        if (spec := found.get(folder) or (await _find_units(terragrunt, folder, 1)).get(folder)) is None:
            return ListedUnit(UnitSpec(terragrunt.settings), is_found=False)
        if folder in filtered_out:
            spec = replace(spec, excluded_from=frozenset(Operation))
        document = documents.get(folder) or await _render(terragrunt, folder)
        return await asyncio.to_thread(_listed, folder, spec, document, terragrunt.env)

    return dict(zip(wanted, await all_of(map(listed, wanted)), strict=True))


async def is_filtered_out(stack: Path, root: Path, terragrunt: Terragrunt) -> bool:
    """Of a file of filters, only those that ask for stacks decide which are generated."""
    for top in (folder for folder in (stack, *stack.parents) if folder.is_relative_to(root)):
        lines = (read_content(top / _FILTER_FILES[0]) or b"").decode(errors="replace").splitlines()
        if filters := [f"--filter={line.strip()}" for line in lines if _FOR_STACKS.match(line)]:
            entries = await _find(terragrunt, top, 1, ["find", "--json", "--no-filters-file", *filters], kind="stack")
            if stack not in {unit_folder(top / entry["path"]) for entry in entries}:
                return True
    return False


def paired_documents(output: str, top: Path) -> dict[Path, Document]:
    """A document does not name its unit, so each must come straight after the log line that does. Else none counts."""
    documents, folder = {}, None
    for line in output.split("\n"):
        for document in documents_in(line):
            if folder is None:
                return {}
            documents[folder], folder = document, None
        if named := _RENDERED.search(line):
            if folder is not None:
                return {}
            folder = unit_folder(top / named[1])
    return documents if folder is None else {}


def _listed(folder: Path, spec: UnitSpec, document: Document | str, env: Mapping[str, str]) -> ListedUnit:
    scopes = scopes_of(
        spec.config_files, spec.read_files, env, {} if isinstance(document, str) else document.get("locals")
    )
    read = scopes[len(spec.config_files) :]
    spec = replace(spec, read_files=tuple(sorted({*spec.read_files, *(scope.file for scope in read)})))
    blocks, unknown = [], []
    for scope in read:
        for name, block in (each for group in at(scope.body, "dependency") for each in members(group)):
            if any(scope.evaluate(enabled) is False for enabled in at(block, "enabled")):
                continue
            for path in map(scope.path_to, at(block, "config_path")):
                if path is None:
                    unknown.append((scope.file, name))
                elif unit_folder(path) != folder:
                    blocks.append(DependencyBlock(name, unit_folder(path), reads=None))
    listed = ListedUnit(spec, read_dependencies=tuple(blocks), unknown_dependencies=tuple(unknown))
    if isinstance(document, str):
        return replace(listed, problem=document)
    return replace(
        listed, spec=replace(spec, rendered=read_rendered(document, folder, spec.config_files, spec.read_files, env))
    )


async def _find_units(terragrunt: Terragrunt, top: Path, count: int) -> dict[Path, UnitSpec]:
    entries = await _find(terragrunt, top, count, _FIND)
    excluded = {unit_folder(top / entry["path"]): _excluded_from(entry.get("exclude") or {}) for entry in entries}
    units = {}
    for entry in entries:
        folder = unit_folder(top / entry["path"])
        if own := config_file_in(folder):
            included = [real_path(top / path) for path in (entry.get("include") or {}).values()]
            files = (own, *included, *folder.glob(AUTOINCLUDE_FILE))
            read = {real_path(top / path) for path in entry.get("reading") or ()} - set(files)
            upstreams = tuple(unit_folder(top / path) for path in entry.get("dependencies") or ())
            units[folder] = UnitSpec(terragrunt.settings, files, tuple(sorted(read)), upstreams, excluded[folder])
    for entry in entries:
        if (entry.get("exclude") or {}).get("exclude_dependencies"):
            folder = unit_folder(top / entry["path"])
            for upstream in filter(units.__contains__, units[folder].upstream_folders):
                operations = units[upstream].excluded_from | excluded[folder]
                units[upstream] = replace(units[upstream], excluded_from=operations)
    return units


async def _render_all(terragrunt: Terragrunt, top: Path, count: int, flags: Sequence[str]) -> dict[Path, Document]:
    # From Terragrunt 1.1 on, the line that names a unit is for debugging.
    arguments = (*_RENDER, *flags, "--all", "--log-level", "debug")
    return paired_documents((await terragrunt.ask(top, *arguments, units=count, as_one_stream=True)).out, top)


async def _render(terragrunt: Terragrunt, folder: Path) -> Document | str:
    """The document, or why there is none."""
    reply = await terragrunt.ask(folder, *_RENDER, *_NO_OUTPUTS)
    documents = [] if reply.code else list(documents_in(reply.out))
    return documents[-1] if documents else terragrunt.why(reply)


async def _filtered_out(terragrunt: Terragrunt, folders: Sequence[Path], root: Path) -> set[Path]:
    """Those that `run --all` would pass over for a file of filters in a folder above them."""
    left_out: set[Path] = set()
    for top in {parent for folder in folders for parent in folder.parents if parent.is_relative_to(root)}:
        if any((top / name).is_file() for name in _FILTER_FILES):
            entries = await _find(terragrunt, top, len(folders), ["find", "--json"])
            kept = {unit_folder(top / entry["path"]) for entry in entries}
            left_out |= {folder for folder in folders if folder.is_relative_to(top)} - kept
    return left_out


async def _find(
    terragrunt: Terragrunt, top: Path, count: int, arguments: Sequence[str], kind: str = "unit"
) -> list[Document]:
    reply = await terragrunt.ask(top, *arguments, units=count)
    if reply.code == 0:
        with contextlib.suppress(ValueError):
            # What `run_cmd` prints comes first.
            start = max(0, f"\n{reply.out}".rfind("\n["))
            return [entry for entry in json.loads(reply.out[start:]) if entry["type"] == kind]
    raise await terragrunt.refusal(f"{top}: Terragrunt cannot list its units", reply)


def _excluded_from(block: Document) -> frozenset[Operation]:
    actions = {action.lower() for action in block.get("actions") or ()} if block.get("if") else set()
    return frozenset(each for each, command in _COMMANDS.items() if actions & {command, "all", "all_except_output"})


def _covering(folders: Collection[Path]) -> dict[Path, bool]:
    """Few folders that hold these units and, where True, no others: those must not be evaluated."""
    wanted, tops = set(folders), {}
    pending = [Path(os.path.commonpath(list(wanted)))]
    while pending:
        top = pending.pop()
        beneath = [folder for folder in wanted if folder.is_relative_to(top)]
        # A file above a unit is one that it may include.
        allowed = {*beneath, *(parent for folder in beneath for parent in folder.parents)}
        is_whole = all(folder in allowed for folder in _configured_beneath(top))
        if is_whole or top in wanted:
            tops[top] = is_whole
        if not is_whole:
            pending += {top / folder.relative_to(top).parts[0] for folder in beneath if folder != top}
    return tops


def _configured_beneath(top: Path) -> Iterator[Path]:
    for folder, subfolders, files in os.walk(top):
        subfolders[:] = [name for name in subfolders if name not in (".git", ".terraform", CACHE_FOLDER)]
        if any(name in files for name in CONFIG_FILES):
            yield Path(folder)
