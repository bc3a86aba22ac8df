"""Reads what `terragrunt render --json` says of a unit."""

import contextlib
import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from planwave.model.sources import hash_of
from planwave.modules.module_reader import parse
from planwave.specs.module import ParsedModule, StateLocation
from planwave.specs.unit import CONFIG_FILES, STACK_FILE, DependencyBlock, RenderedUnit
from planwave.system.files import real_path
from planwave.system.git import top_of
from planwave.terragrunt.config.arguments import extra_variables
from planwave.terragrunt.config.files import (
    dependency_uses,
    digest_of_files,
    outputs_read,
)
from planwave.terragrunt.source_map import mapped_source

Document = dict[str, Any]

_HAS_BACKEND = re.compile(r'\bbackend"?\s*[":]|\bcloud"?\s*[{:]')
_READS_STATE = re.compile(r"terraform_remote_state|tfe_outputs")
_ROLE_SETTINGS = ("iam_role", "iam_assume_role_duration", "iam_assume_role_session_name", "iam_web_identity_token")


def read_rendered(
    document: Document, folder: Path, config_files: Sequence[Path], read_files: Sequence[Path], env: Mapping[str, str]
) -> RenderedUnit:
    terraform = document.get("terraform") or {}
    if terraform.get("source"):
        terraform = terraform | {"source": mapped_source(terraform["source"], env)}
        document = document | {"terraform": terraform}
    generate = {
        name: block
        for name, block in (document.get("generate") or {}).items()
        if not block.get("disable") and str(block.get("path")).endswith((".tf", ".tofu"))
    }
    backends = {name: block for name, block in generate.items() if _HAS_BACKEND.search(block["contents"])}
    readers = {name: block for name, block in generate.items() if _READS_STATE.search(block["contents"])}
    source = _local_source(terraform.get("source"), folder)
    is_moved = bool(document.get("download_dir"))
    has_backend = bool(
        document.get("remote_state") or backends or any(parse(each).backend for each in {folder, source or folder})
    )
    location = _location(document, backends.values(), folder, source, config_files) if has_backend else None
    return RenderedUnit(
        digest=digest_in_any_clone(json.dumps(document, sort_keys=True, ensure_ascii=False), folder),
        files_digest=digest_of_files((*config_files, *read_files)),
        document=document,
        dependencies=tuple(
            _dependency(block, folder, config_files) for block in (document.get("dependency") or {}).values()
        ),
        ordered_after=tuple(
            unit_folder(folder / path) for path in (document.get("dependencies") or {}).get("paths") or ()
        ),
        source=source,
        location=location,
        state_in_cache=not (has_backend or is_moved),
        workspace=_workspace(terraform),
        engine=document.get("terraform_binary") or None,
        var_files=tuple(folder / path for path in _var_files(terraform)),
        inputs=document.get("inputs") or {},
        state_access=_state_access(document, backends, location),
        generated=tuple(block["contents"] for block in readers.values()),
    )


def documents_in(text: str) -> Iterator[Document]:
    """Among what `run_cmd` prints."""
    for line in text.split("\n"):
        if (start := line.find('{"dependencies":')) >= 0:
            with contextlib.suppress(ValueError):
                yield json.JSONDecoder().raw_decode(line, start)[0]


def digest_in_any_clone(text: str, folder: Path) -> str:
    top = top_of(folder)
    return hash_of(mentions_of(top).sub("", text) if top else text)


def mentions_of(folder: Path) -> re.Pattern[str]:
    """Not of `/src/live-states` or `/usr/src/live`, for `/src/live`. In JSON, a line starts after `\\n`."""
    return re.compile(rf"(?:(?<![\w.-])|(?<=\\[nt])){re.escape(str(folder))}(?![\w.-])")


def unit_folder(path: Path) -> Path:
    """A dependency may be named by its folder or by its file."""
    return real_path(path.parent if path.name in (*CONFIG_FILES, STACK_FILE) else path)


def parse_generated(contents: Iterable[str]) -> ParsedModule:
    with tempfile.TemporaryDirectory() as folder:
        for number, text in enumerate(contents):
            Path(folder, f"generated-{number}.tf").write_text(text, encoding="utf-8", errors="replace")
        return parse(Path(folder))


def _dependency(block: Document, folder: Path, config_files: Sequence[Path]) -> DependencyBlock:
    return DependencyBlock(
        name=block["name"],
        folder=unit_folder(folder / (block.get("config_path") or "")),
        reads=outputs_read(config_files, block["name"]),
        is_enabled=block.get("enabled") is not False,
        skips_outputs=bool(block.get("skip")),
    )


def _local_source(source: str | None, folder: Path) -> Path | None:
    path = real_path(folder / (source or ".").removeprefix("file://").replace("\0", ""))
    return path if os.path.isdir(path) else None  # noqa: PTH112 (Path.is_dir may raise)


def _location(
    document: Document, backends: Iterable[Document], folder: Path, source: Path | None, config_files: Sequence[Path]
) -> StateLocation | None:
    remote_state = document.get("remote_state") or {}
    generated = [block["contents"] for block in backends]
    if dependency_uses(config_files, "remote_state" if remote_state else "generate"):
        return None
    if remote_state.get("generate"):
        location = StateLocation(backend=remote_state["backend"], config=remote_state.get("config") or {})
    else:
        modules = [*([parse_generated(generated)] if generated else []), *map(parse, {folder, source or folder})]
        declared = next((module.backend for module in modules if module.backend), None)
        if not (declared or remote_state) or _passes_backend_config(document):
            return None
        backend = declared.backend if declared else remote_state["backend"]
        config = (declared.config if declared else {}) | (remote_state.get("config") or {})
        computed = tuple(name for name in (declared.computed if declared else ()) if name not in config)
        location = StateLocation(backend=backend, config=config, computed=computed)
    # A relative path leads into Terragrunt's cache.
    is_in_cache = location.backend == "local" and not os.path.isabs(str(location.config.get("path")))  # noqa: PTH117
    return None if is_in_cache else location


def _extra_arguments(terraform: Document, *commands: str) -> list[Document]:
    blocks = (terraform.get("extra_arguments") or {}).values()
    return [block for block in blocks if set(commands) & set(block.get("commands") or ())]


def _passes_backend_config(document: Document) -> bool:
    blocks = _extra_arguments(document.get("terraform") or {}, "init")
    return any("-backend-config" in argument for block in blocks for argument in block.get("arguments") or ())


def _var_files(terraform: Document) -> Iterator[str]:
    for block in _extra_arguments(terraform, "plan", "apply", "destroy"):
        yield from (*(block.get("required_var_files") or ()), *(block.get("optional_var_files") or ()))
        flags = extra_variables(block.get("arguments") or ())
        yield from (flag.removeprefix("-var-file=") for flag in flags if flag.startswith("-var-file="))


def _workspace(terraform: Document) -> str | None:
    names = [(block.get("env_vars") or {}).get("TF_WORKSPACE") for block in _extra_arguments(terraform, "apply")]
    return next(filter(None, reversed(names)), None)


def _state_access(document: Document, backends: Document, location: StateLocation | None) -> Document:
    """As a `terragrunt.hcl.json` would say it."""
    access = {name: document[name] for name in _ROLE_SETTINGS if document.get(name)}
    remote_state = document.get("remote_state") or {}
    if backends:
        access["generate"] = {
            name: {"path": block["path"], "if_exists": "overwrite", "contents": block["contents"]}
            for name, block in backends.items()
        }
    if location and (remote_state or not backends):
        access["remote_state"] = {"backend": location.backend, "config": location.config}
        if remote_state.get("encryption"):
            access["remote_state"]["encryption"] = remote_state["encryption"]
        if not backends:
            access["remote_state"]["generate"] = {"path": "backend.tf", "if_exists": "overwrite"}
    variables = {
        name: value
        for block in _extra_arguments(document.get("terraform") or {}, "apply")
        for name, value in (block.get("env_vars") or {}).items()
    }
    if variables:
        access["terraform"] = {"extra_arguments": {"all": {"commands": ["init", "output"], "env_vars": variables}}}
    return access
