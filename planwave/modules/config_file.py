"""What a module's configuration files declare, in either syntax: each file alone, and a folder's together."""

import contextlib
import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from typing import Any

from planwave.hcl import expressions as forms
from planwave.hcl.errors import HclSyntaxError
from planwave.hcl.evaluator import Evaluator
from planwave.hcl.expressions import Expression
from planwave.hcl.json_syntax import AnyBlock, JsonBlock, parse_code
from planwave.hcl.syntax import parse_expression
from planwave.hcl.templates import escape_templates
from planwave.hcl.values import to_json

Arguments = dict[str, Expression]

MAX_FILE_BYTES = 4 * 2**20
STATE_SOURCES = ("terraform_remote_state", "tfe_outputs")
TEMPORARY_OVERRIDE = re.compile(r"~planwave-[0-9a-f]{8}_override\.tf")  # an earlier release left it

_CONFIGURATION = re.compile(r"([^.].*)\.(tf|tofu)(\.json)?", re.DOTALL)
_LABELS = {"variable": 1, "output": 1, "module": 1, "provider": 1, "resource": 2, "ephemeral": 2, "data": 2}
_STATE_READ = re.compile(
    r"\bdata\s*\.\s*(terraform_remote_state|tfe_outputs)\s*\.\s*([\w-]+)(?:\[[^\]]*\]|\.\*|\.[0-9]+)?"
    r'(?:\.(?:outputs|values|nonsensitive_values)(?:\.([\w-]+)|\["([\w-]+)"\]))?'
)
_RELATIVE_PATH = re.compile(r'"(\.\.?/[^"\n]*)')
_UNCLEAR_SOURCE = re.compile(r'\bsource"?\s*[=:]\s*+(?!"[^"\\$%\n]*")')


@dataclass(repr=False)
class Definitions:
    """Blocks keep only the arguments that were written, so that an override file can be laid on top."""

    variables: dict[str, Arguments] = field(default_factory=dict)
    locals: Arguments = field(default_factory=dict)
    calls: dict[str, Arguments] = field(default_factory=dict)
    state_sources: dict[str, Arguments] = field(default_factory=dict)  # by address
    backend: tuple[str, Arguments] | None = None
    is_complete: bool = True  # else a part was not read, and it may override any of these
    outputs: dict[str, Arguments] = field(default_factory=dict)
    types: dict[str, str] = field(default_factory=dict)  # of variables, as written
    providers: set[str] = field(default_factory=set)
    required_providers: dict[str, Any] = field(default_factory=dict)
    reads: dict[str, set[str]] = field(
        default_factory=lambda: defaultdict(set)
    )  # each state source's outputs in use; "" for any


@dataclass(repr=False)
class ConfigFile(Definitions):
    required_versions: list[str] = field(default_factory=list)
    provider_versions: list[tuple[str, Any]] = field(default_factory=list)  # in `provider` blocks, the old way
    top_level_names: list[str] = field(default_factory=list)  # in a .tfvars file, the variables that it sets
    settings: list[str] = field(default_factory=list)  # the `terraform` blocks, or what changes with an unread file
    early_values: list[str] = field(default_factory=list)  # the code that OpenTofu may evaluate during init
    problem: str | None = None
    possible_sources: list[str] | None = field(default_factory=list)  # with a problem: what it may call; None for any


@dataclass(repr=False)
class ConfigFolder(Definitions):
    files: dict[str, ConfigFile] = field(default_factory=dict)


def configuration_files(names: Iterable[str], *, tofu_files: bool = True) -> list[str]:
    """Those of a folder's file names that OpenTofu reads, or else Terraform, in order: override files come last."""
    chosen: dict[tuple[bool, str, str], str] = {}
    for name in sorted(names):  # x.tofu sorts after x.tf, and so hides it
        match = _CONFIGURATION.fullmatch(name)
        if match and (tofu_files or match[2] == "tf") and not TEMPORARY_OVERRIDE.fullmatch(name):
            chosen[is_override(name), match[1], match[3] or ""] = name
    return [chosen[key] for key in sorted(chosen)]


def is_override(name: str) -> bool:
    return bool(re.search(r"(^|_)override\.(tf|tofu)(\.json)?$", name))


def code_files(folder: Path, *, tofu_files: bool = True) -> list[Path]:
    """In the engine's order. None if the folder cannot be read."""
    with contextlib.suppress(OSError):
        return [folder / name for name in _file_names(folder, tofu_files)]
    return []


def read_content(path: Path) -> bytes | None:
    try:
        return path.read_bytes() if path.is_file() and path.stat().st_size <= MAX_FILE_BYTES else None
    except OSError:
        return None


def read_definitions(folder: Path, *, tofu_files: bool = True) -> ConfigFolder:
    """Of this folder alone. Nothing is raised."""
    try:
        merged = ConfigFolder(files={name: read_file(folder / name) for name in _file_names(folder, tofu_files)})
    except OSError as error:
        is_absent = isinstance(error, FileNotFoundError | NotADirectoryError)
        merged = ConfigFolder(files={".": _unread(error.strerror, [] if is_absent else None)})
    for file in merged.files.values():
        merged.is_complete &= file.is_complete
        merged.backend = file.backend or merged.backend
        merged.locals |= file.locals
        merged.types |= file.types
        merged.providers |= file.providers
        merged.required_providers |= file.required_providers
        for address, outputs in file.reads.items():
            merged.reads[address] |= outputs
        for kind in ("variables", "outputs", "calls", "state_sources"):
            for name, arguments in getattr(file, kind).items():
                getattr(merged, kind).setdefault(name, {}).update(arguments)
    return merged


def read_file(path: Path) -> ConfigFile:
    try:
        if (status := path.stat()).st_size > MAX_FILE_BYTES:
            problem = f"larger than {MAX_FILE_BYTES // 2**20} MiB, so it was not parsed"
            return _unread(problem, None, f"{status.st_size} {status.st_mtime_ns}")
        return read_code(path.read_bytes(), is_json=path.suffix == ".json")
    except OSError as error:
        return _unread(error.strerror, None)


def as_written(arguments: Mapping[str, Expression], *names: str) -> dict[str, Any]:
    """Those of these names, or else all, as the JSON syntax would spell them."""
    return {name: _as_json(arguments[name]) for name in names or arguments if name in arguments}


def state_named_by(address: str, arguments: Mapping[str, Any]) -> tuple[Any, Any, Any]:
    """The backend, its settings and the workspace that a state source with these arguments reads."""
    if "data.tfe_outputs." in address:
        return (
            "remote",
            {"organization": arguments.get("organization"), "workspaces": {"name": arguments.get("workspace")}},
            None,
        )
    return arguments.get("backend"), arguments.get("config"), arguments.get("workspace")


def _file_names(folder: Path, tofu_files: bool) -> list[str]:
    with os.scandir(folder) as entries:
        return configuration_files((entry.name for entry in entries if entry.is_file()), tofu_files=tofu_files)


def _unread(problem: str | None, possible_sources: list[str] | None, *version: str) -> ConfigFile:
    return ConfigFile(is_complete=False, problem=problem, possible_sources=possible_sources, settings=list(version))


@lru_cache(maxsize=4096)  # in memory only: even a backend's settings or a module's source can hold a secret
def read_code(content: bytes, *, is_json: bool) -> ConfigFile:
    try:
        code = parse_code(content, is_json=is_json)
        file = ConfigFile(top_level_names=[*code.attributes, *(block.kind for block in code.blocks)])
        for block in code.blocks:
            _add_block(file, block)
    except (ValueError, RecursionError) as error:
        return _unread(_describe(error), _possible_sources(content), hashlib.sha256(content).hexdigest())
    for kind, name, attribute, index in _STATE_READ.findall(code.text):
        file.reads[f"data.{kind}.{name}"].add(attribute or index)
    file.providers.discard("terraform")
    return file


def _add_block(file: ConfigFile, block: AnyBlock) -> None:
    if _LABELS.get(block.kind, len(block.labels)) != len(block.labels):
        raise block.error("a block has the wrong number of labels")
    match block.kind, *block.labels:
        case ("terraform",):
            _add_settings(file, block)
        case ("check", _):
            for inner in block.blocks:
                if inner.kind == "data":
                    _add_block(file, inner)
        case ("locals",):
            file.early_values.append(block.text)
            file.locals |= _arguments(file, block)
        case ("variable", name):
            file.early_values.append(block.text)
            file.variables[name] = _arguments(file, block, "default", "type", "sensitive", "ephemeral", "nullable")
            if written := block.attributes.get("type"):
                file.types[name] = re.sub(r'^"(\w+)"$|^\$\{(.*)\}$', r"\1\2", written.text, flags=re.DOTALL)
                if isinstance(block, JsonBlock):  # which has it in a string
                    file.variables[name]["type"] = parse_expression(file.types[name])
        case ("output", name):
            file.outputs[name] = _arguments(file, block, "sensitive")
        case ("module", name):
            file.early_values += [each.text for key, each in block.attributes.items() if key in ("source", "version")]
            file.calls[name] = _arguments(file, block)
        case ("provider", name):
            file.providers.add(name)
            file.provider_versions += [(name, each) for each in as_written(_arguments(file, block, "version")).values()]
        case ("resource" | "ephemeral" | "data", kind, name):
            # A resource's type implies its provider, with no declaration needed.
            provider = as_written(_arguments(file, block, "provider")).get("provider", kind)
            file.providers.add(re.split(r"[_.\[]", str(provider).strip("${}"))[0])
            if block.kind == "data" and kind in STATE_SOURCES:
                file.state_sources[f"data.{kind}.{name}"] = _arguments(file, block)


def _add_settings(file: ConfigFile, block: AnyBlock) -> None:
    file.settings.append(block.text)
    for version in _arguments(file, block, "required_version").values():
        file.required_versions += [text] if isinstance(text := Evaluator().evaluate(version), str) else []
    for inner in block.blocks:
        match inner.kind, *inner.labels:
            case ("required_providers",):
                for name, each in as_written(_arguments(file, inner)).items():
                    file.required_providers[name] = each if isinstance(each, dict) else {"version": each}
            case ("backend", name) | ("cloud" as name,) if file.backend is None:
                settings = _settings(file, inner)
                if isinstance(workspaces := settings.get("workspaces"), forms.TupleOf) and workspaces.items:
                    settings["workspaces"] = workspaces.items[0]
                file.backend = name, settings


def _settings(file: ConfigFile, block: AnyBlock) -> Arguments:
    """The blocks of one kind are a list of objects."""
    inner = defaultdict(list)
    for each in block.blocks:
        inner[each.kind].append(forms.ObjectOf(tuple((forms.Constant(k), v) for k, v in _settings(file, each).items())))
    return _arguments(file, block) | {kind: forms.TupleOf(tuple(objects)) for kind, objects in inner.items()}


def _arguments(file: ConfigFile, block: AnyBlock, *names: str) -> Arguments:
    """Those of these names, or else all. One that is too much for us may still suit the engine."""
    found: Arguments = {}
    for name, attribute in block.attributes.items():
        try:
            if name in names or not names:
                found[name] = attribute.expression
        except (ValueError, RecursionError):
            found[name], file.is_complete = forms.Name("unread"), False
    return found


def _describe(error: Exception) -> str:
    """Never quotes the file, which may hold a secret."""
    if isinstance(error, HclSyntaxError):
        return str(error)
    if isinstance(error, UnicodeError):
        return "it is not UTF-8 text"
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    line = f" at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
    return f"syntax not understood{line}"


def _possible_sources(content: bytes) -> list[str] | None:
    """However a file is broken, a call's source is a relative path in it, unless some source is no plain string."""
    text = content.decode(errors="replace").replace("\0", "")  # UTF-16 has a zero beside each ASCII character
    return None if _UNCLEAR_SOURCE.search(text) else _RELATIVE_PATH.findall(text)


def _as_json(expression: forms.Expression) -> object:
    """Nothing is evaluated, not even a heredoc: a state's identity depends on which settings count as literal."""
    match expression:
        case forms.Constant(value):
            return escape_templates(value) if isinstance(value, str) else to_json(value)
        case forms.Unary("-", forms.Constant(int() | Fraction() as number)):
            return to_json(-number)
        case forms.TupleOf(items):
            return [_as_json(item) for item in items]
        case forms.ObjectOf(pairs):
            return {str(_as_json(key)): _as_json(item) for key, item in pairs}
        case forms.Template(parts, is_heredoc=False):
            return "".join(escape_templates(part) if isinstance(part, str) else _interpolation(part) for part in parts)
        case forms.Index(collection, key) if not isinstance(key, forms.Constant):
            return f"${{{forms.dotted_name(collection) or '...'}[...]}}"  # an instance of a provider, for one
    return _interpolation(expression)


def _interpolation(expression: forms.Expression) -> str:
    return f"${{{forms.dotted_name(expression) or '...'}}}"
