"""A tofu workspace's sources: its entry's, its modules', those that its commands name and those that are fetched."""

import glob
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from planwave.hcl.values import Value
from planwave.model.sources import Sources, hash_of
from planwave.modules.config_file import configuration_files
from planwave.modules.evaluation import evaluate_module
from planwave.modules.fetched import fetched_sources, provider_sources
from planwave.modules.file_uses import FileUses, find_file_uses, uses_files
from planwave.modules.fingerprint import UNREADABLE, hash_file, is_written_by_a_run, module_files
from planwave.modules.known_values import is_loaded_unasked, known_values
from planwave.modules.named_files import NamedFiles, files_named_by, text_of
from planwave.specs.module import ParsedModule
from planwave.system import git
from planwave.system.checkout_paths import in_working_tree
from planwave.system.files import real_path
from planwave.workspace import TofuSpec, Workspace, data_dir_of, spec_of

MAX_MATCHES = 20_000  # of one pattern

# In a folder that workspaces share, each of these belongs only to those that name it.
_OF_SOME_WORKSPACES = re.compile(r".*\.(tfvars(\.json)?|tfbackend)|planwave\.ya?ml", re.DOTALL)
_OF_A_PROVIDER = re.compile(r"(AWS|ARM|GOOGLE|GCLOUD|CLOUDSDK|KUBE)_")
_NAMES_A_PLACE = re.compile(
    r"(^|_)(REGION|ZONE|LOCATION|(PROJECT|ACCOUNT|SUBSCRIPTION|TENANT)(_ID)?|NAMESPACE|CTX|CONTEXT|STAGE|ENVIRONMENT)$"
)


def read_sources(
    workspace: Workspace,
    module: ParsedModule,
    *,
    engine: str,
    text_vars: Mapping[str, str],
    data: Path,
    with_fetched: bool = True,
) -> Sources:
    """`data` holds the engine's data directories."""
    spec, root = spec_of(workspace), real_path(module.path)
    children, gaps, values = module.local_modules, module.problems, dict[str, Value]()
    if needs_values := _may_use_files(module, root):
        values = known_values(module, workspace, environment=os.environ, text_vars=text_vars)
    if module.has_computed_sources:
        evaluated = evaluate_module(module, spec.workspace, values)
        children, gaps = evaluated.local_modules, evaluated.gaps
    given = {name: (os.environ.get(f"TF_VAR_{name}"), text_vars.get(name)) for name in module.variables}
    variables = {name: each for name, each in given.items() if each != (None, None)}
    data_dir = data_dir_of(data.parent, workspace)
    return (
        code_sources(module, spec.workspace, values if needs_values else None, children)
        | entry_sources(workspace, engine=engine, data=data)
        | (fetched_sources((root, *children), root, data_dir, root) if with_fetched else Sources())
        | Sources(settings={"variables": hash_of(variables)}, gaps=gaps)
    )


def code_sources(
    module: ParsedModule,
    workspace: str | None,
    values: Mapping[str, Value] | None,
    further_children: Sequence[Path] = (),
) -> Sources:
    """The files in a module and its local children, and those that their code reads, runs or writes.

    `values` is None for code that is known to use no files.
    """
    root = real_path(module.path)
    uses = (
        find_file_uses(root, workspace, values) if values is not None and _may_use_files(module, root) else FileUses()
    )
    beside = set(module_files(module, further_children))
    loaded = {file for file in beside if is_loaded(file, root)}
    read = files_matching(root, _patterns_read(uses), uses)
    of_the_machine = (each for each in _patterns_read(uses) if each.startswith(("/", "~")))
    private = files_matching(root, (*uses.credentials, *of_the_machine), uses)
    private |= {file for file in loaded if not configuration_files([file.name])}
    # A path with an unknown part could stand for anybody's file.
    writes = {os.path.normpath(Path(glob.escape(str(root)), path)) for path in uses.writes if "*" not in path}
    named = _files_of_commands(root, uses)
    found = _files(read | loaded, {file for file in beside if not _OF_SOME_WORKSPACES.fullmatch(file.name)}, private)
    found |= _named_sources(named)
    # What its own run makes, such as an archive that it then uploads, is a result and no source.
    files = {path: each for path, each in found.files.items() if glob.escape(path) not in writes}
    gaps = (*uses.gaps, *found.gaps)
    return replace(found, files=files, read=found.read.intersection(files), writes=frozenset(writes), gaps=gaps)


def entry_sources(workspace: Workspace, *, engine: str, data: Path) -> Sources:
    """What the fleet file, the shell and the lock file add to a root module or a unit."""
    spec = spec_of(workspace)
    var_files = {real_path(path) for path in spec.var_files}
    found = _files(var_files | watched_files(spec), set(), var_files) | provider_sources(spec.path, data)
    if command := spec.env_command:
        named = files_named_by([_as_command(command.words)], [command.folder], spec.env.get("PATH"))
        # Any other file that a login reads is as likely to be a token that is renewed.
        tracked = set(map(Path, git.tracked_among(map(str, named.others))))
        # Every job runs the login, so a script on PATH is the same in all of them.
        scripts = {program for program in named.programs if text_of(program, 1024) is not None}
        found |= _named_sources(NamedFiles(named.scripts, named.programs - scripts, tracked | scripts))
    settings = {"entry in the fleet file": entry_hash(workspace), "engine": hash_of(engine)}
    inherited = {name: os.environ[name] for name in filter(_OF_A_PROVIDER.match, os.environ)}
    copied = {name: os.environ.get(source, "") for name, source in spec.from_env.items()}
    if places := places_among({name: value for name, value in inherited.items() if name not in spec.env} | copied):
        settings["environment"] = hash_of(places)
    return found | Sources(settings=settings, writes=frozenset(spec.generates))


def command_sources(commands: Iterable[str | Sequence[str]], folders: Iterable[Path]) -> Sources:
    """Each command is a shell's text, or a program and its arguments."""
    texts = [each if isinstance(each, str) else _as_command(each) for each in commands]
    return _named_sources(files_named_by(texts, folders))


def places_among(env: Mapping[str, str]) -> dict[str, str]:
    """The variables that say where an apply lands. Unlike credentials, they are the same in every job."""
    return {name: value for name, value in env.items() if _NAMES_A_PLACE.search(name)}


def files_named(root: Path, uses: FileUses) -> set[Path]:
    """Those that the code reads, may read or runs."""
    named = _files_of_commands(root, uses)
    return files_matching(root, _patterns_read(uses), uses) | named.scripts | named.others


def watched_files(spec: TofuSpec) -> set[Path]:
    return files_matching(real_path(spec.path), spec.watch, FileUses())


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


def is_loaded(file: Path, root: Path) -> bool:
    return bool(configuration_files([file.name]) or (file.parent == root and is_loaded_unasked(file.name)))


def _may_use_files(module: ParsedModule, root: Path) -> bool:
    return module.has_computed_sources or any(map(uses_files, (root, *module.local_modules)))


def _files(read: set[Path], others: set[Path], private: set[Path]) -> Sources:
    files = {str(file): hash_file(file) for file in read | others}
    gaps = tuple(f"{file}: it cannot be read" for file in sorted(read) if files[str(file)] == UNREADABLE)
    return Sources(files, read=frozenset(map(str, read)), private=frozenset(map(str, private)), gaps=gaps)


def _named_sources(named: NamedFiles) -> Sources:
    """A program of the machine is not among the files that are read, by which workspaces share code."""
    others = {file for file in named.others if not any(map(_is_never_a_source, in_working_tree(file).parts))}
    return _files(named.scripts, others | named.programs, named.programs)


def _as_command(words: Sequence[str]) -> str:
    return shlex.join(map(glob.escape, words))


def _files_of_commands(root: Path, uses: FileUses) -> NamedFiles:
    patterns = (each for each in uses.working_folders if "\0" not in each)
    entered = (root / path for each in patterns for path in glob.iglob(each, root_dir=root))  # noqa: PTH207
    return files_named_by(uses.commands, {root, *(Path(os.path.normpath(folder)) for folder in entered)})


def _patterns_read(uses: FileUses) -> tuple[str, ...]:
    return (*uses.reads, *_with_contents(uses.may_read))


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
            if os.path.isfile(root / path) and not any(map(_is_never_a_source, in_working_tree(path).parts)):  # noqa: PTH113
                found.add(Path(os.path.normpath(root / path)))
    return found


def _is_never_a_source(name: str) -> bool:
    return name == ".git" or is_written_by_a_run(name)
