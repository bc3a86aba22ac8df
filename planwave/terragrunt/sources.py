"""A unit's sources: its Terragrunt files, what those read and run, its templates and its module."""

import functools
import glob
import os
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from planwave.checks.rules.edits import is_declared
from planwave.hcl.values import from_json
from planwave.model.sources import Sources, hash_of
from planwave.modules.config_file import read_content
from planwave.modules.fetched import fetched_sources, may_move, module_name
from planwave.modules.file_uses import FileUses
from planwave.modules.fingerprint import hash_file
from planwave.modules.sources import code_sources, command_sources, entry_sources, files_matching
from planwave.specs.module import LOCK_FILE, ParsedModule
from planwave.specs.unit import STACK_FILE, STACK_FOLDER, VALUES_FILE, RenderedUnit, UnitSpec
from planwave.system.files import real_path
from planwave.system.git import top_of
from planwave.terragrunt import remote_source
from planwave.terragrunt.config.files import dependency_uses, in_files
from planwave.terragrunt.config.paths import ConfigUses
from planwave.terragrunt.config.rendering import digest_in_any_clone
from planwave.terragrunt.config.scope import scopes_of
from planwave.terragrunt.given_paths import paths_given, saved_plans
from planwave.terragrunt.working_folder import noted_place
from planwave.workspace import TofuSpec, Workspace, spec_of


def unit_sources(
    workspace: Workspace, modules: Sequence[ParsedModule], *, engine: str, terragrunt: Path, home: Path
) -> Sources:
    """`modules` are the unit's folder and its local source."""
    spec, unit = spec_of(workspace), workspace.unit
    assert unit is not None
    inputs = unit.rendered.inputs if unit.rendered else {}
    # A dependency's output is blank or a mock in what was rendered.
    is_exact = not dependency_uses(unit.config_files, "inputs")
    values = {name: from_json(value) for name, value in inputs.items() if is_exact or _is_literal(unit, name)}
    found = entry_sources(workspace, engine=engine, data=home / "data") | _configuration(spec, unit, modules)
    for module in modules:
        found |= code_sources(module, spec.workspace, values) | Sources(gaps=module.problems)
    found |= _given(spec, unit, found.writes) | _fetched(workspace, unit, modules, home)
    found |= Sources(settings={"Terragrunt": hash_of(_version_of(terragrunt, terragrunt.stat().st_ctime_ns))})
    found = _with_stack(found, spec, unit) if unit.generation.stacks else found
    plans = saved_plans(unit.rendered.document if unit.rendered else {})
    return _without(found, plans | {path for path in found.files if remote_source.is_generated(Path(path))})


def _configuration(spec: TofuSpec, unit: UnitSpec, modules: Sequence[ParsedModule]) -> Sources:
    """What a function has read shows in the evaluated configuration, but that is not evaluated again for the pin."""
    rendered, copied = unit.rendered, {name: os.environ.get(source, "") for name, source in spec.from_env.items()}
    env = {**os.environ, **spec.env, **copied} | ({"TF_WORKSPACE": unit.workspace} if unit.workspace else {})
    scopes = scopes_of(unit.config_files, unit.read_files, env, rendered.document.get("locals") if rendered else None)
    uses, limits = ConfigUses(), FileUses()
    for scope in scopes:
        uses.add_file(scope)
    if rendered:
        uses.add_hooks(rendered)
    var_files = [real_path(file) for file in (rendered.var_files if rendered else ()) if file.is_file()]
    named = (*(scope.file for scope in scopes), *unit.read_files, *var_files)
    matched = files_matching(spec.path, uses.reads | unit.generation.reads, limits)
    read = {os.path.realpath(file) for file in (*named, *matched)}
    gaps = [*limits.gaps, *(() if rendered else ["the unit: Terragrunt could not render it"])]
    # What is mixed with a dependency's output is missing from the rendered values.
    if dependency_uses(scope.file for scope in scopes):
        gaps += [f"{call}: its path is not known" for call in uses.unknown]
    declared = [*(name for module in modules for name in module.variables), *(rendered.inputs if rendered else ())]
    wanted = {*uses.variables, *(f"TF_VAR_{name}" for name in declared)}
    if _has_unseen_variables(rendered):
        wanted |= {name for name in env if name.startswith("TF_VAR_")}
    top = top_of(spec.path) or unit.root
    return _commands(uses, top, [module.path for module in modules]) | Sources(
        files={
            file: hash_file(Path(file)) for file in read | set(map(str, files_matching(top, uses.may_read, limits)))
        },
        settings={
            "Terragrunt configuration": hash_of(rendered.digest if rendered else None),
            "variables": hash_of({name: value for name, value in env.items() if name in wanted}),
        },
        read=frozenset(read),
        private=frozenset({*map(str, var_files)} | {file for file in read if not Path(file).is_relative_to(top)}),
        writes=frozenset(map(glob.escape, filter(os.path.isabs, remote_source.generated_paths(rendered)))),
        gaps=tuple(gaps),
    )


def _has_unseen_variables(rendered: RenderedUnit | None) -> bool:
    """A remote source or generated code may declare any."""
    blocks = (rendered.document.get("generate") or {}).values() if rendered else ()
    return bool(remote_source.address_of(rendered)) or any("variable" in str(each.get("contents")) for each in blocks)


def _given(spec: TofuSpec, unit: UnitSpec, writes: frozenset[str]) -> Sources:
    """A folder that holds the unit would cover too much. A local module shows which part of it is read."""
    top, limits = top_of(spec.path) or unit.root, FileUses()
    paths = paths_given(unit.rendered.document if unit.rendered else {}, top)
    above = paths & {glob.escape(str(folder)) for folder in spec.path.parents}
    beside = paths - above - {glob.escape(str(spec.path))}
    files = files_matching(top, {each for path in beside for each in (path, f"{path}/**")}, limits)
    gaps = list(limits.gaps)
    if above and remote_source.address_of(unit.rendered):
        gaps.append("its remote source: it is given a folder above the unit, in which it may read any file")
    hashes = {str(file): hash_file(file) for file in files if not is_declared(str(file), writes)}
    return Sources(hashes, gaps=tuple(gaps))


def _commands(uses: ConfigUses, top: Path, folders: Sequence[Path]) -> Sources:
    """A hook starts in a copy of the unit's folder and of its module."""
    entered = (start / path for start in folders for each in uses.working_folders for path in _glob(each, start))
    # Terragrunt's functions give absolute paths, which would be taken for the machine's own.
    here = glob.escape(os.path.relpath(top, folders[0]))
    commands = [command.replace(f"{glob.escape(str(top))}/", f"{here}/") for command in uses.commands]
    return command_sources(commands, {*folders, *(Path(os.path.normpath(each)) for each in entered)})


def _fetched(workspace: Workspace, unit: UnitSpec, modules: Sequence[ParsedModule], home: Path) -> Sources:
    own, place = spec_of(workspace).path, noted_place(home, workspace.identity)
    working = Path(place.folder) if place else own
    address = remote_source.address_of(unit.rendered)
    local = [folder for module in modules for folder in (module.path, *module.local_modules)]
    found = fetched_sources([*local, *[working] * bool(address)], working, working / ".terraform", own)
    if address and unit.rendered:
        name, version = module_name(address), remote_source.fetched_version(working, own, unit.rendered)
        moving = (f"the {name}: it may have moved",) if may_move(address) else ()
        found |= Sources(fetched={name: version} if version else {}, remote=frozenset([name]), moving=moving)
    return found


def _with_stack(found: Sources, spec: TofuSpec, unit: UnitSpec) -> Sources:
    """Generated files count by their content, as git does not know them and they may name the clone's folder."""
    made = unit.generation
    generated = [file for file in made.files if file.name != LOCK_FILE and not is_declared(str(file), found.writes)]
    stack_files = [stack / STACK_FILE for stack in made.stacks]
    templates = {str(file) for folder in made.templates for file in files_matching(folder, ["**"], FileUses())}
    found |= Sources(
        files={file: hash_file(Path(file)) for file in templates},
        read=frozenset(file for file in templates if file.endswith((".hcl", ".tf", ".tofu"))),
        moving=tuple(f"the {name}: it may have moved" for name in made.moving),
        settings={
            "generated files": _digest(generated, spec.path),
            # Values may hold a job's credentials.
            "stack": _digest([*stack_files, *(each for each in generated if each.name != VALUES_FILE)], spec.path),
        },
    )
    bookkeeping = {path for path in found.files if Path(path).name.startswith(STACK_FOLDER)}
    return _without(found, {*map(str, (*generated, *stack_files[1:])), *bookkeeping})


def _digest(files: Iterable[Path], folder: Path) -> str:
    texts = (f"{file}\0{os.fsdecode(read_content(file) or hash_file(file))}" for file in files)
    return digest_in_any_clone("\0".join(texts), folder)


def _without(found: Sources, paths: set[str]) -> Sources:
    files = {path: each for path, each in found.files.items() if path not in paths}
    return replace(found, files=files, read=found.read - paths)


def _is_literal(unit: UnitSpec, name: str) -> bool:
    return bool(in_files(unit.config_files, "inputs", name)) and not dependency_uses(unit.config_files, "inputs", name)


def _glob(pattern: str, start: Path) -> list[str]:
    return [] if "\0" in pattern else glob.glob(pattern, root_dir=start)  # noqa: PTH207 (it may be absolute)


@functools.cache
def _version_of(program: Path, changed_at: int) -> str:
    """`changed_at` makes it ask again once the program has been replaced."""
    try:
        done = subprocess.run([program, "--version"], capture_output=True, stdin=subprocess.DEVNULL, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return hash_file(program)
    return done.stdout.decode(errors="replace").strip()
