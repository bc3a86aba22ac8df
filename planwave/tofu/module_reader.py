"""A static read of a module and its local children. It needs no init and starts no process."""

import contextlib
import os
import re
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from planwave.hcl.literals import constant_value
from planwave.tofu.config_file import Body, FileFacts, blocks, digest_of, facts_of, strings_in
from planwave.tofu.definitions import Definitions, merge_definitions
from planwave.tofu.module import ParsedModule, StateLocation, StateReference, Variable

MAX_FILE_BYTES = 4 * 2**20
MAX_CHILD_MODULES = 1000
SAME_WORKSPACE = "${terraform.workspace}"  # as a reference's workspace: whichever the reader itself is in
TEMPORARY_OVERRIDE = re.compile(r"~planwave-[0-9a-f]{8}_override\.tf")  # an earlier release left it

_CONFIGURATION = re.compile(r"([^.].*)\.(tf|tofu)(\.json)?", re.DOTALL)
_TEMPLATE = re.compile(r"(?<!\$)\$\{|(?<!%)%\{")


@dataclass
class _Folder:
    """The files of one folder, merged."""

    variables: dict[str, Body] = field(default_factory=dict)
    outputs: dict[str, Body] = field(default_factory=dict)
    calls: dict[str, Body] = field(default_factory=dict)
    state_sources: dict[str, Body] = field(default_factory=dict)
    backend: tuple[str, Body] | None = None
    files: dict[str, FileFacts] = field(default_factory=dict)


def configuration_files(names: Iterable[str], *, tofu_files: bool = True) -> list[str]:
    """Those of a folder's file names that OpenTofu reads, or else Terraform, in order: override files come last."""
    chosen: dict[tuple[bool, str, str], str] = {}
    for name in sorted(names):  # x.tofu sorts after x.tf, and so hides it
        match = _CONFIGURATION.fullmatch(name)
        if match and (tofu_files or match[2] == "tf") and not TEMPORARY_OVERRIDE.fullmatch(name):
            chosen[f"_{match[1]}".endswith("_override"), match[1], match[3] or ""] = name
    return [chosen[key] for key in sorted(chosen)]


def parse(folder: Path, *, tofu_files: bool = True) -> ParsedModule:
    """A file that cannot be read or parsed is listed in `problems`; nothing is raised."""
    started = time.monotonic()
    folder = folder.absolute()
    folders: dict[str, _Folder] = {}  # by the path from the root module
    problems: list[str] = []
    references: list[StateReference] = []
    module_sources: dict[str, str] = {}
    real_root = os.path.realpath(folder)
    seen = {real_root}
    pending = deque([(real_root, "")])
    while pending and len(folders) <= MAX_CHILD_MODULES:
        path, prefix = pending.popleft()
        relative = os.path.relpath(path, real_root)
        read = folders[relative] = _read_folder(Path(path), tofu_files=tofu_files)
        problems += [
            f"{os.path.normpath(Path(relative, name))}: {facts.problem}"
            for name, facts in read.files.items()
            if facts.problem
        ]
        references += [_reference(prefix, address, read, relative) for address in read.state_sources]
        for name, call in read.calls.items():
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
        variables={name: _variable(body) for name, body in root.variables.items()},
        outputs={name: _is_true(body.get("sensitive")) for name, body in root.outputs.items()},
        backend=_location(*root.backend, module_path=".") if root.backend else None,
        references=tuple(references),
        module_sources=module_sources,
        local_modules=tuple(Path(child) for child in sorted(seen - {real_root})),
        init_fingerprint=_init_fingerprint(folders),
        problems=tuple(problems),
        possible_modules=None if pending else _possible_modules(real_root, folders),
        has_computed_sources=not _is_literal(
            [call.get("source") for read in folders.values() for call in read.calls.values()]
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


def read_definitions(folder: Path, *, tofu_files: bool = True) -> Definitions:
    """Of this folder alone. Nothing is raised."""
    try:
        names = _file_names(folder, tofu_files)
    except OSError:
        return Definitions(is_complete=False)
    return merge_definitions((read_content(folder / name), name.endswith(".json")) for name in names)


def read_content(path: Path) -> bytes | None:
    try:
        return path.read_bytes() if path.is_file() and path.stat().st_size <= MAX_FILE_BYTES else None
    except OSError:
        return None


def _file_names(folder: Path, tofu_files: bool) -> list[str]:
    with os.scandir(folder) as entries:
        return configuration_files((entry.name for entry in entries if entry.is_file()), tofu_files=tofu_files)


def _possible_modules(root: str, folders: dict[str, _Folder]) -> tuple[Path, ...] | None:
    found = set()
    for relative, folder in folders.items():
        for facts in folder.files.values():
            if facts.possible_sources is None:
                return None
            found |= {Path(os.path.realpath(Path(root, relative, source))) for source in facts.possible_sources}
    return tuple(sorted(found))


def _read_folder(path: Path, *, tofu_files: bool = True) -> _Folder:
    folder = _Folder()
    try:
        names = _file_names(path, tofu_files)
    except OSError as error:
        is_absent = isinstance(error, FileNotFoundError | NotADirectoryError)
        return _Folder(files={".": FileFacts(problem=error.strerror, possible_sources=[] if is_absent else None)})
    for name in names:
        facts = folder.files[name] = read_file(path / name)
        folder.backend = facts.backend or folder.backend
        for merged, declared in (
            (folder.variables, facts.variables),
            (folder.outputs, facts.outputs),
            (folder.calls, facts.calls),
            (folder.state_sources, facts.state_sources),
        ):
            for label, body in declared.items():
                merged[label] = merged.get(label, {}) | body
    return folder


def read_file(path: Path) -> FileFacts:
    try:
        status = path.stat()
        if status.st_size > MAX_FILE_BYTES:
            problem = f"larger than {MAX_FILE_BYTES // 2**20} MiB, so it was not parsed"
            version = f"{status.st_size} {status.st_mtime_ns}"
            return FileFacts(problem=problem, settings_digest=version, possible_sources=None)
        return facts_of(path.read_bytes(), is_json=path.suffix == ".json")
    except OSError as error:
        return FileFacts(problem=error.strerror, possible_sources=None)


def _is_true(value: object) -> bool:
    """An expression counts as true, which errs towards hiding a value."""
    return value not in (None, False, "false")


def _variable(body: Body) -> Variable:
    written = body.get("type")
    return Variable(
        required=body.get("required", True),
        sensitive=_is_true(body.get("sensitive")),
        ephemeral=_is_true(body.get("ephemeral")),
        type=None if written is None else re.sub(r"^\$\{(.*)\}$", r"\1", str(written), flags=re.DOTALL),
    )


def _is_literal(value: object) -> bool:
    return not any(_TEMPLATE.search(text) for text in strings_in(value))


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


def _reference(prefix: str, address: str, folder: _Folder, module_path: str) -> StateReference:
    body = folder.state_sources[address]
    backend, workspace, config = body.get("backend"), body.get("workspace"), body.get("config") or {}
    if address.startswith("data.tfe_outputs."):
        config = {"organization": body.get("organization"), "workspaces": {"name": workspace}}
        backend, workspace = "remote", None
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
        outputs=_outputs_read(folder, address),
    )


def outputs_read(folder: Path, address: str) -> tuple[str, ...] | None:
    """The outputs that this folder's code takes from a state source; None if it may take any."""
    return _outputs_read(_read_folder(folder), address)


def _outputs_read(folder: _Folder, address: str) -> tuple[str, ...] | None:
    outputs = {output for facts in folder.files.values() for output in facts.reads.get(address, ())}
    may_read_any = "" in outputs or any(facts.problem for facts in folder.files.values())
    return None if may_read_any else tuple(sorted(outputs))


def _init_fingerprint(folders: dict[str, _Folder]) -> str:
    evaluates_early = not _is_literal([(folder.calls, folder.backend) for folder in folders.values()])
    return digest_of(
        {
            path: [
                folder.calls,
                sorted({provider for facts in folder.files.values() for provider in facts.providers}),
                [facts.settings_digest for facts in folder.files.values() if facts.settings_digest],
                [facts.values_digest for facts in folder.files.values() if evaluates_early],
            ]
            for path, folder in folders.items()
        }
    )
