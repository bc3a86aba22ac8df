"""The files that a module's code reads and writes, as far as static evaluation can tell.

Paths are glob patterns from the root module's folder, with `*` for each part that is not known.
"""

import contextlib
import dataclasses
import glob
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import Literal

from planwave.hcl import expressions as forms
from planwave.hcl.expressions import Expression
from planwave.hcl.json_syntax import JsonBlock, expression_of, parse_code
from planwave.hcl.patterns import Patterns
from planwave.hcl.syntax import Block, parse_template
from planwave.hcl.values import Value
from planwave.modules.config_file import (
    STATE_SOURCES,
    as_written,
    code_files,
    read_code,
    read_content,
    read_definitions,
)
from planwave.modules.module_scope import ModuleScope

_MAX_INSTANCES = 2000
_READING_FUNCTION = re.compile(r"templatefile|file(base64|exists|set|md5|(base64)?sha(1|256|512))?")
_READING_ARGUMENTS = ("filename", "source", "source_file", "source_dir", "chart", "script")
_WRITING_RESOURCES = ("local_file", "local_sensitive_file")
_COMMAND_ARGUMENTS = ("command", "program", "interpreter", "scripts")
_MAY_READ_IN_A_TEMPLATE = re.compile(rb"file\w*\s*\(")
_MAY_USE_FILES = re.compile(rb"file|source_dir|chart|script|command|program|output_path|\.\./|\bsource\b")


@dataclass(frozen=True)
class _Use:
    kind: Literal["reads", "may read", "writes", "runs", "runs in", "may name"]
    path: Expression  # for "reads", the call that does
    what: str
    is_template: bool = False  # which may read further files
    is_for_login: bool = False  # of a provider or a connection


@dataclass
class FileUses:
    reads: set[str] = field(default_factory=set)
    may_read: set[str] = field(default_factory=set)  # arguments that often name a file or a folder
    credentials: set[str] = field(default_factory=set)  # those of `reads` that a provider or a connection is given
    writes: set[str] = field(default_factory=set)
    commands: set[str] = field(default_factory=set)
    working_folders: set[str] = field(default_factory=set)  # of commands
    gaps: dict[str, None] = field(default_factory=dict)


def uses_files(folder: Path) -> bool:
    return bool(_uses_in_folder(folder))


def find_file_uses(root: Path, workspace: str | None, values: Mapping[str, Value]) -> FileUses:
    """`root` is a real path. Nothing is raised."""
    found, uses_in, definitions = FileUses(), cache(_uses_in_folder), cache(read_definitions)
    pending = [(ModuleScope.of_root(root, workspace, values), {root})]
    for _ in range(_MAX_INSTANCES):
        if not pending:
            return found
        scope, callers = pending.pop()
        for use in uses_in(scope.folder):
            _add(found, use, scope)
        for call in scope.definitions.calls.values():
            source = scope.source_of(call)
            if source and (folder := scope.local_folder(source)) and folder not in callers:
                for _, evaluator in scope.instances(call):
                    pending.append((scope.child(folder, definitions(folder), call, evaluator), callers | {folder}))
    found.gaps[f"the root module: more than {_MAX_INSTANCES:,} module instances; the rest were not evaluated"] = None
    return found


def _add(found: FileUses, use: _Use, scope: ModuleScope, within: frozenset[str] = frozenset()) -> None:
    """`within` holds the templates that have led to this use."""
    patterns = Patterns(scope.evaluator().evaluate, scope.definitions.locals)
    texts = (
        patterns.read_by(use.path)
        if use.kind == "reads" and isinstance(use.path, forms.FunctionCall)
        else patterns(use.path)
    )
    if use.kind == "may name":  # what lies in the module's own folder counts anyway
        found.commands.update(text for text in texts if "../" in text)
        return
    if use.kind in ("runs", "runs in"):
        (found.commands if use.kind == "runs" else found.working_folders).update(texts)
        return
    anchored = {text for text in texts if not text.startswith("*")}
    {"reads": found.reads, "may read": found.may_read, "writes": found.writes}[use.kind].update(anchored)
    found.credentials.update(anchored if use.is_for_login else ())
    if use.kind == "reads" and anchored != texts:
        where = os.path.normpath(Path(os.path.relpath(scope.folder, scope.root), use.what))
        found.gaps[f"{where}: its path is not known"] = None
    for pattern in anchored if use.is_template else ():
        matches = () if "\0" in pattern else glob.iglob(pattern, root_dir=scope.root)  # noqa: PTH207 (may be absolute)
        for template in {os.path.realpath(scope.root / path) for path in matches} - within:
            for inner in _uses_in_template(os.path.relpath(template, scope.folder), Path(template)):
                _add(found, inner, scope, within | {template})


def _uses_in_template(name: str, path: Path) -> list[_Use]:
    """One that cannot be parsed fails the plan."""
    content = (read_content(path) if path.is_file() else None) or b""
    with contextlib.suppress(ValueError, RecursionError):
        if _MAY_READ_IN_A_TEMPLATE.search(content):
            return list(_reads_in(name, parse_template(content.decode())))
    return []


def _uses_in_folder(folder: Path) -> list[_Use]:
    return [use for path in code_files(folder) for use in _uses_in_file(path.name, read_content(path) or b"")]


@lru_cache(maxsize=4096)
def _uses_in_file(name: str, content: bytes) -> tuple[_Use, ...]:
    """A file that cannot be parsed is among the module's problems already."""
    found: list[_Use] = []
    with contextlib.suppress(ValueError, RecursionError):
        if _MAY_USE_FILES.search(content):
            code = parse_code(content, is_json=name.endswith(".json"))
            # In JSON, any object may be one of a provider's blocks.
            arguments = _in_json(code.body, ()) if isinstance(code, JsonBlock) else _in_block(code, ())
            calls = read_code(content, is_json=name.endswith(".json")).calls
            fetched = {
                label for label, call in calls.items() if not str(as_written(call).get("source")).startswith(".")
            }
            for place, value in arguments:
                found += _uses_in_argument(name, place, value)
                # Its code is not here to be read, so any argument may be a path.
                if place[0] == "module" and place[1] in fetched and place[2:] not in (("source",), ("version",)):
                    found += [_Use("may name", each, name) for each in (value, *_paths_in(value))]
    return tuple(found)


def _in_block(block: Block, place: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Expression]]:
    for name, attribute in block.attributes.items():
        yield (*place, name), attribute.expression
    for inner in block.blocks:
        if inner.kind != "variable":
            yield from _in_block(inner, (*place, inner.kind, *inner.labels))


def _in_json(value: object, place: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Expression]]:
    if isinstance(value, dict):
        for key, item in value.items():
            if key != "//" and (*place, key) != ("variable",):
                yield from _in_json(item, (*place, key))
    elif isinstance(value, list):
        for item in value:
            yield from _in_json(item, place)
    elif isinstance(value, str):
        yield place, expression_of(value)


def _uses_in_argument(file: str, place: tuple[str, ...], value: Expression) -> Iterator[_Use]:
    name = place[-1]
    is_in_resource = place[0] in ("resource", "data", "ephemeral", "action") and len(place) > 3
    if is_in_resource or place[0] in ("removed", "provider"):
        if name == "output_path" or (name == "filename" and place[0] == "resource" and place[1] in _WRITING_RESOURCES):
            yield _Use("writes", value, file)
        elif name in _READING_ARGUMENTS and place[0] != "provider":
            yield _Use("may read", value, file)
        elif name in _COMMAND_ARGUMENTS:
            yield _Use("runs", value, file)
        elif name == "working_dir":
            yield _Use("runs in", value, file)
        elif is_in_resource and place[1] not in STATE_SOURCES and "provisioner" not in place:
            yield from (_Use("may name", each, file) for each in _paths_in(value))
    is_for_login = place[0] == "provider" or "connection" in place[3:-1]
    yield from (dataclasses.replace(use, is_for_login=is_for_login) for use in _reads_in(file, value))


def _reads_in(file: str, value: Expression) -> Iterator[_Use]:
    for call in (each for each in forms.parts_within(value) if isinstance(each, forms.FunctionCall)):
        function = call.function.removeprefix("core::")
        if call.arguments and _READING_FUNCTION.fullmatch(function):
            yield _Use("reads", call, f"{file}, {function}()", is_template=function == "templatefile")


def _paths_in(value: Expression) -> Iterator[Expression]:
    """The texts in it that lead out of a folder."""
    for each in forms.parts_within(value):
        if isinstance(each, forms.Constant | forms.Template):
            texts = each.parts if isinstance(each, forms.Template) else (each.value,)
            if any(isinstance(text, str) and "../" in text for text in texts):
                yield each
