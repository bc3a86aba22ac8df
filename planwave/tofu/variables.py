"""A workspace's variables, as private files. No value is ever an argument of a process."""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from planwave.errors import RunEnded
from planwave.files import write_private
from planwave.model import Outputs
from planwave.tofu.module import ParsedModule

_READ_LITERALLY = (None, "string", "number", "bool")
_QUOTED = re.compile(r'"(?:[^"\\\n]|\\.)*"')


@dataclass(frozen=True)
class Variables:
    values: dict[str, JsonValue] = field(default_factory=dict, repr=False)
    expressions: dict[str, str] = field(default_factory=dict, repr=False)  # HCL, for the engine to read
    left_out: tuple[str, ...] = ()  # the fleet's, which this module does not declare


def declares(module: ParsedModule, name: str) -> bool:
    """It may, if we could not read all of it."""
    return name in module.variables or bool(module.problems)


def resolve(
    module: ParsedModule, fleet_vars: Mapping[str, JsonValue], inputs: Outputs, text_vars: Mapping[str, str]
) -> Variables:
    """Later sources beat earlier ones. As with `tofu -var`, text is HCL only for `any` and for complex types."""
    for name, output in inputs.items():
        if output.withheld:
            raise RunEnded(f"The input {name!r} is a sensitive output that could not be read.")
        if not declares(module, name):
            raise RunEnded(f"The module declares no variable {name!r}, which `inputs` sets.")
    given = {**fleet_vars, **{name: output.value for name, output in inputs.items()}, **text_vars}
    expressions = {
        name: text
        for name, text in text_vars.items()
        if name in module.variables and module.variables[name].type not in _READ_LITERALLY
    }
    values = {name: value for name, value in given.items() if declares(module, name) and name not in expressions}
    return Variables(values, expressions, tuple(name for name in fleet_vars if not declares(module, name)))


def write_var_files(variables: Variables, folder: Path) -> list[Path]:
    files = {}
    if variables.values:
        files[folder / "variables.tfvars.json"] = json.dumps(variables.values)
    if variables.expressions:
        # The brackets keep each text to one expression.
        assignments = (f"{name} = (\n{text}\n)\n" for name, text in variables.expressions.items())
        files[folder / "flags.tfvars"] = "".join(assignments)
    for path, text in files.items():
        write_private(path, text.encode(errors="replace"))
    return list(files)


def write_backend_config(config: Mapping[str, JsonValue], folder: Path) -> Path:
    """In HCL, where JSON is valid but for its templates."""
    text = "".join(f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in config.items())
    write_private(path := folder / "settings.tfbackend", text.replace("${", "$${").replace("%{", "%%{").encode())
    return path


def sensitive_values(
    module: ParsedModule, variables: Variables, env: Mapping[str, str], var_files: Sequence[Path]
) -> Iterator[JsonValue]:
    """What any source gives to a variable that is declared sensitive or ephemeral, overridden or not."""
    secret = {name: declared for name, declared in module.variables.items() if declared.sensitive or declared.ephemeral}
    if not secret:
        return
    automatic = [*module.path.glob("terraform.tfvars*"), *module.path.glob("*.auto.tfvars*")]
    files = [_read_var_file(path) for path in (*automatic, *var_files)]
    for name, declared in secret.items():
        yield from (source.get(name) for source in (variables.values, *files))
        for text in filter(None, (variables.expressions.get(name), env.get(f"TF_VAR_{name}"))):
            yield text if declared.type in _READ_LITERALLY else _read_hcl(f"value = (\n{text}\n)").get("value", text)


def _read_var_file(path: Path) -> dict[str, JsonValue]:
    with contextlib.suppress(OSError, ValueError):
        text = path.read_text(encoding="utf-8-sig")
        values = json.loads(text) if path.suffix == ".json" else _read_hcl(text)
        if isinstance(values, dict):
            return values
    return {}


def _read_hcl(text: str) -> dict[str, JsonValue]:
    import hcl2  # slow to import, and seldom needed

    try:
        return {name: _unquote(value) for name, value in hcl2.loads(f"{text}\n").items()}
    except Exception:  # python-hcl2 has no common base for what it raises
        return {}


def _unquote(value: Any) -> JsonValue:
    """Good enough to redact by: the strings inside, in no particular shape."""
    if isinstance(value, dict | list):
        return [_unquote(item) for item in (value.values() if isinstance(value, dict) else value)]
    if not isinstance(value, str):
        return value if isinstance(value, int | float) else None
    if value.startswith('"<<'):
        return "\n".join(value.splitlines()[1:-1])
    strings: list[JsonValue] = []
    for quoted in _QUOTED.findall(value):
        with contextlib.suppress(ValueError):
            strings.append(json.loads(quoted).replace("$${", "${").replace("%%{", "%{"))
    return strings or value
