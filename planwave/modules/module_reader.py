"""A static read of a module and its local children. It needs no init and starts no process."""

import contextlib
import os
import re
import time
from collections import deque
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from planwave.hcl.json_syntax import Body, blocks, leaves_in
from planwave.hcl.literals import constant_value
from planwave.model.sources import hash_of
from planwave.modules.config_file import Arguments, ConfigFolder, as_written, read_definitions, state_named_by
from planwave.specs.module import ParsedModule, StateLocation, StateReference, Variable
from planwave.system.files import real_path

MAX_CHILD_MODULES = 1000
SAME_WORKSPACE = "${terraform.workspace}"  # as a reference's workspace: whichever the reader itself is in

_TEMPLATE = re.compile(r"(?<!\$)\$\{|(?<!%)%\{")


def parse(folder: Path, *, tofu_files: bool = True) -> ParsedModule:
    """A file that cannot be read or parsed is listed in `problems`; nothing is raised."""
    started = time.monotonic()
    folder = folder.absolute()
    folders: dict[str, ConfigFolder] = {}  # by the path from the root module
    problems: list[str] = []
    references: list[StateReference] = []
    module_sources: dict[str, str] = {}
    real_root = os.path.realpath(folder)
    seen = {real_root}
    pending = deque([(real_root, "")])
    while pending and len(folders) <= MAX_CHILD_MODULES:
        path, prefix = pending.popleft()
        relative = os.path.relpath(path, real_root)
        read = folders[relative] = read_definitions(Path(path), tofu_files=tofu_files)
        problems += [
            f"{os.path.normpath(Path(relative, name))}: {file.problem}"
            for name, file in read.files.items()
            if file.problem
        ]
        references += [_reference(prefix, address, read, relative) for address in read.state_sources]
        for name, call in _sources_in(read).items():
            source = str(call.get("source", ""))
            if not prefix:
                module_sources[name] = f"{source} {call.get('version', '')}".strip()
            is_local = source.startswith(("./", "../")) and _is_literal(source) and "\0" not in source
            if is_local and (child := os.path.realpath(Path(path, source))) not in seen:
                seen.add(child)
                pending.append((child, f"{prefix}module.{name}."))
    if pending:
        problems.append(f"more than {MAX_CHILD_MODULES} local child modules; the rest were not read")
    root = folders["."]
    return ParsedModule(
        path=folder,
        variables={name: _variable(each, root.types.get(name)) for name, each in root.variables.items()},
        outputs={name: _is_set(each, "sensitive") for name, each in root.outputs.items()},
        backend=_location(root.backend[0], as_written(root.backend[1]), module_path=".") if root.backend else None,
        references=tuple(references),
        module_sources=module_sources,
        local_modules=tuple(Path(child) for child in sorted(seen - {real_root})),
        init_fingerprint=_init_fingerprint(folders),
        problems=tuple(problems),
        possible_modules=None if pending else _possible_modules(real_root, folders),
        has_computed_sources=not _is_literal(
            [call.get("source") for read in folders.values() for call in _sources_in(read).values()]
        ),
        has_tofu_files=any(name.endswith((".tofu", ".tofu.json")) for read in folders.values() for name in read.files),
        seconds=time.monotonic() - started,
    )


def variable_defaults(folder: Path) -> dict[str, JsonValue]:
    """As written, before any conversion to the variable's type. Those that cannot be read are left out."""
    defaults = {}
    for name, arguments in read_definitions(folder).variables.items():
        if "default" in arguments:
            with contextlib.suppress(ValueError):
                defaults[name] = constant_value(arguments["default"])
    return defaults


def _possible_modules(root: str, folders: dict[str, ConfigFolder]) -> tuple[Path, ...] | None:
    found = set()
    for relative, folder in folders.items():
        for file in folder.files.values():
            if file.possible_sources is None:
                return None
            found |= {real_path(Path(root, relative, source)) for source in file.possible_sources}
    return tuple(sorted(found))


def _is_set(arguments: Arguments, flag: str) -> bool:
    """An expression counts as true, which errs towards hiding a value."""
    return as_written(arguments, flag).get(flag) not in (None, False, "false")


def _variable(arguments: Arguments, written_type: str | None) -> Variable:
    return Variable(
        required="default" not in arguments,
        sensitive=_is_set(arguments, "sensitive"),
        ephemeral=_is_set(arguments, "ephemeral"),
        type=written_type,
    )


def _sources_in(folder: ConfigFolder) -> dict[str, Body]:
    return {name: as_written(call, "source", "version") for name, call in folder.calls.items()}


def _is_literal(value: object) -> bool:
    return not any(_TEMPLATE.search(str(leaf)) for leaf in leaves_in(value))


def _location(backend: str, arguments: Body, *, module_path: str) -> StateLocation:
    config: dict[str, Any] = {}
    computed = []
    for name, value in arguments.items():
        if isinstance(value, str):
            value = re.sub(r"\$\{path\.(root|cwd)\}", ".", value).replace("${path.module}", module_path)
        if not _is_literal(value):
            computed.append(name)
        else:
            config[name] = value.replace("$${", "${").replace("%%{", "%{") if isinstance(value, str) else value
    return StateLocation(backend=backend, config=config, computed=tuple(computed))


def _reference(prefix: str, address: str, folder: ConfigFolder, module_path: str) -> StateReference:
    backend, config, workspace = state_named_by(address, as_written(folder.state_sources[address]))
    computed = {
        "backend": not (isinstance(backend, str) and _is_literal(backend)),
        "config": not blocks(config) and bool(config),
        "workspace": workspace != SAME_WORKSPACE and not _is_literal(workspace),
    }
    location = _location(str(backend), next(iter(blocks(config)), {}), module_path=module_path)
    unknown = (*location.computed, *(name for name, is_computed in computed.items() if is_computed))
    return StateReference(
        address=prefix + address,
        location=location.model_copy(update={"computed": unknown}),
        workspace=None if workspace is None or computed["workspace"] else str(workspace),
        outputs=outputs_read(folder, address),
    )


def outputs_read(folder: ConfigFolder, address: str) -> tuple[str, ...] | None:
    """The outputs that this folder's code takes from a state source; None if it may take any."""
    outputs = folder.reads.get(address, set())
    return None if "" in outputs or any(file.problem for file in folder.files.values()) else tuple(sorted(outputs))


def _init_fingerprint(folders: dict[str, ConfigFolder]) -> str:
    backends = [as_written(folder.backend[1]) for folder in folders.values() if folder.backend]
    evaluates_early = not _is_literal([*map(_sources_in, folders.values()), backends])
    return hash_of(
        {
            path: [
                _sources_in(folder),
                sorted(folder.providers),
                [text for file in folder.files.values() for text in file.settings],
                [text for file in folder.files.values() if evaluates_early for text in file.early_values],
            ]
            for path, folder in folders.items()
        }
    )
