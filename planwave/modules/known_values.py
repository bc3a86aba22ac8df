"""The values that a root module's variables will have, as far as is known before anything runs."""

import contextlib
import json
import re
from collections.abc import Mapping
from pathlib import Path

from pydantic import JsonValue

from planwave.hcl.literals import read_assignments, read_value
from planwave.hcl.source_text import decode_source
from planwave.hcl.values import UNKNOWN, Value, from_json
from planwave.modules.module_reader import variable_defaults
from planwave.specs.module import ParsedModule, Variable
from planwave.workspace import TofuSpec, Workspace

READ_AS_TEXT = (None, "string", "number", "bool")


def known_values(
    module: ParsedModule, workspace: Workspace, *, environment: Mapping[str, str], text_vars: Mapping[str, str]
) -> dict[str, Value]:
    """Every declared variable, with UNKNOWN where it takes a run to tell. `text_vars` are those of --var.

    Later sources beat earlier ones: defaults, TF_VAR_, terraform.tfvars, *.auto.tfvars, `var_files`, `vars`,
    `inputs`, --var. The result may hold secrets.
    """
    spec = workspace.spec
    assert isinstance(spec, TofuSpec)
    declared = module.variables
    env = {**environment, **spec.env}
    sources: list[Mapping[str, object] | None] = [
        variable_defaults(module.path),
        {name: _from_text(env[key], declared[name]) for name in declared if (key := f"TF_VAR_{name}") in env},
        {name: UNKNOWN for name in declared if f"TF_VAR_{name}" in spec.from_env},
        *map(read_var_file, (*automatic_var_files(module.path), *spec.var_files)),
        workspace.vars,
        dict.fromkeys(workspace.inputs, UNKNOWN),
        {name: _from_text(text, declared[name]) for name, text in text_vars.items() if name in declared},
    ]
    values: dict[str, Value] = dict.fromkeys(declared, UNKNOWN)
    for source in sources:
        if source is None:  # a file that was not read may set any of them
            values = dict.fromkeys(declared, UNKNOWN)
        else:
            values |= {name: _as_value(value) for name, value in source.items() if name in declared}
    return values


def _as_value(value: object) -> Value:
    try:
        return from_json(value)
    except RecursionError:
        return UNKNOWN


def _from_text(text: str, variable: Variable) -> object:
    try:
        return text if variable.type in READ_AS_TEXT else read_value(text)
    except ValueError:
        return UNKNOWN


def is_loaded_unasked(name: str) -> bool:
    return bool(re.fullmatch(r"(terraform|.*\.auto)\.tfvars(\.json)?", name, re.DOTALL))


def automatic_var_files(folder: Path) -> list[Path]:
    """In the engine's order."""
    try:
        found = sorted(path for path in folder.iterdir() if is_loaded_unasked(path.name))
    except OSError:
        return [folder]  # which cannot be read
    return sorted(found, key=lambda path: ".auto." in path.name)


def read_var_file(path: Path) -> dict[str, JsonValue] | None:
    """Of any size, as its secrets must be masked. None if it cannot be read."""
    with contextlib.suppress(OSError, ValueError, RecursionError):
        if path.is_file():
            text = decode_source(path.read_bytes()).replace("\r\n", "\n")
            values = json.loads(text) if path.suffix == ".json" else read_assignments(text)
            return values if isinstance(values, dict) else None
    return None
