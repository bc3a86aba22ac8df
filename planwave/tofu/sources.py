"""A tofu workspace's sources: its modules' files, the files that their code reads, its variables and its engine."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice, product
from pathlib import Path

from planwave.sources import Sources, hash_of
from planwave.tofu import provider_cache
from planwave.tofu.engine import LOCK_FILE
from planwave.tofu.evaluation import evaluate_module
from planwave.tofu.file_uses import FileUses, find_file_uses, uses_files
from planwave.tofu.fingerprint import UNREADABLE, hash_file, is_written_by_a_run, module_files
from planwave.tofu.known_values import known_values
from planwave.tofu.module import ParsedModule
from planwave.tofu.module_reader import configuration_files, read_content
from planwave.tofu.shell_words import folders_entered, names_written, programs_named, scripts_named
from planwave.tofu.target import spec_of
from planwave.workspace import TofuSpec, Workspace

MAX_MATCHES = 20_000  # of one pattern

# In a folder that workspaces share, each of these belongs only to those that name it.
_OF_SOME_WORKSPACES = re.compile(r".*\.(tfvars(\.json)?|tfbackend)|planwave\.ya?ml", re.DOTALL)
_LOADED_UNASKED = re.compile(r"(terraform|.*\.auto)\.tfvars(\.json)?", re.DOTALL)


def read_sources(
    workspace: Workspace, module: ParsedModule, *, engine: str, text_vars: Mapping[str, str], data: Path
) -> Sources:
    """Reads files and starts no process. `data` holds the engine's data directories."""
    spec, root = spec_of(workspace), Path(os.path.realpath(module.path))
    children, uses = _evaluate(workspace, module, root, text_vars)
    beside = set(module_files(module, children))
    scripts = files_matching(root, _scripts_run(uses), uses)
    named = {Path(os.path.realpath(path)) for path in spec.var_files}
    named |= files_matching(root, (*_patterns_read(uses), *spec.watch), uses)
    writes = {os.path.normpath(Path(glob.escape(str(root)), path)) for path in uses.writes}
    # What its own run makes, such as an archive that it then uploads, is a result and no source.
    results = {Path(path) for path in writes}
    read = ((named | scripts) - results) | {file for file in beside if is_loaded(file, root)}
    counted = read | {file for file in beside - results if not _OF_SOME_WORKSPACES.fullmatch(file.name)}
    files = {str(file): hash_file(file) for file in counted}
    if providers := provider_cache.chosen_providers(spec.path, data):
        files[str(root / LOCK_FILE)] = hash_of(provider_cache.locked_versions(providers))
    for text in (*uses.commands, *((read_content(script) or b"").decode(errors="replace") for script in scripts)):
        writes |= names_written(text)
    unreadable = [f"{file}: it cannot be read" for file in sorted(read) if files[str(file)] == UNREADABLE]
    return Sources(
        files=files,
        settings=_settings(workspace, module, engine, text_vars),
        read=frozenset(map(str, read)),
        # A pattern for all of a module's folder would pass off any edit there as generated.
        writes=frozenset(writes - {f"{glob.escape(str(folder))}/*" for folder in (root, *children)}),
        gaps=(*uses.gaps, *unreadable),
    )


def _evaluate(
    workspace: Workspace, module: ParsedModule, root: Path, text_vars: Mapping[str, str]
) -> tuple[tuple[Path, ...], FileUses]:
    children, uses, gaps = module.local_modules, FileUses(), module.problems
    if module.has_computed_sources or any(map(uses_files, (root, *children))):
        values = known_values(module, workspace, environment=os.environ, text_vars=text_vars)
        uses = find_file_uses(root, spec_of(workspace).workspace, values)
        if module.has_computed_sources:
            evaluated = evaluate_module(module, spec_of(workspace).workspace, values)
            children, gaps = evaluated.local_modules, evaluated.gaps
    uses.gaps |= dict.fromkeys(gaps)
    return children, uses


def files_named(root: Path, uses: FileUses) -> set[Path]:
    """Those that the code reads, may read or runs."""
    return files_matching(root, (*_patterns_read(uses), *_scripts_run(uses)), uses)


def watched_files(spec: TofuSpec) -> set[Path]:
    return files_matching(Path(os.path.realpath(spec.path)), spec.watch, FileUses())


def entry_hash(workspace: Workspace) -> str:
    spec = spec_of(workspace)
    inputs = {variable: str(source) for variable, source in workspace.inputs.items()}
    var_files = [os.path.relpath(path, spec.path) for path in spec.var_files]
    entry = [workspace.vars, inputs, var_files, spec.workspace, spec.backend_config, spec.env]
    return hash_of([*entry, *credential_sources(spec)])


def credential_sources(spec: TofuSpec) -> list[object]:
    """`from_env` and `env_command` as they are written. They choose the account; what they give differs by job."""
    words = spec.env_command.words if spec.env_command else ()
    return [spec.from_env, words] if spec.from_env or words else []


def _settings(workspace: Workspace, module: ParsedModule, engine: str, text_vars: Mapping[str, str]) -> dict[str, str]:
    given = {name: (os.environ.get(f"TF_VAR_{name}"), text_vars.get(name)) for name in module.variables}
    return {
        "variables": hash_of({name: values for name, values in given.items() if values != (None, None)}),
        "entry in the fleet file": entry_hash(workspace),
        "engine": hash_of(engine),
    }


def is_loaded(file: Path, root: Path) -> bool:
    return bool(configuration_files([file.name]) or (file.parent == root and _LOADED_UNASKED.fullmatch(file.name)))


def _patterns_read(uses: FileUses) -> tuple[str, ...]:
    return (*uses.reads, *_with_contents(uses.may_read))


def _scripts_run(uses: FileUses) -> Iterator[str]:
    for command in uses.commands:
        folders = product({".", *uses.working_folders}, {".", *folders_entered(command)})
        programs = (program for program in programs_named(command) if not program.endswith("*"))
        for (start, entered), script in product(folders, {*scripts_named(command), *programs}):
            yield str(Path(start, entered, script))


def _with_contents(paths: Iterable[str]) -> Iterator[str]:
    """Each may be a folder. The module's own folder is covered already, and one that holds it would cover too much."""
    for path in paths:
        if os.path.normpath(path).strip("./*"):
            yield from (path, f"{path}/**")


def files_matching(root: Path, patterns: Iterable[str], uses: FileUses) -> set[Path]:
    found = set()
    for pattern in patterns:
        if "\0" in pattern:
            continue
        full = os.path.expanduser(pattern)  # noqa: PTH111 (Path would drop a trailing part such as "/.")
        matches = glob.iglob(full, root_dir=root, recursive=True, include_hidden=True)  # noqa: PTH207 (may be absolute)
        paths = list(islice(matches, MAX_MATCHES + 1))
        if len(paths) > MAX_MATCHES:
            uses.gaps[f"{pattern}: it matches more than {MAX_MATCHES:,} files"] = None
        for path in paths:
            if os.path.isfile(root / path) and not any(map(_is_never_a_source, Path(path).parts)):  # noqa: PTH113
                found.add(Path(os.path.normpath(root / path)))
    return found


def _is_never_a_source(name: str) -> bool:
    return name == ".git" or is_written_by_a_run(name)
