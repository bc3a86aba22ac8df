"""A workspace's variables, as private files. No value is ever an argument of a process."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import JsonValue

from planwave.engine_output.values import exact_value, hcl_literal
from planwave.errors import RunEnded
from planwave.hcl.literals import read_value
from planwave.hcl.templates import escape_templates
from planwave.modules.known_values import READ_AS_TEXT, automatic_var_files, read_var_file
from planwave.modules.module_reader import variable_defaults
from planwave.modules.set_types import ANY, constraint_keeping_sets, has_any, loses_a_set, read_constraint
from planwave.specs.module import ParsedModule
from planwave.system.files import write_private
from planwave.tofu.settings.sets import can_tell_from_a_list, set_refusal
from planwave.vocabulary import Outputs

_BACKEND_BLOCKS = ("workspaces", "exec")  # of `remote` and `kubernetes`; all other settings are attributes


@dataclass(frozen=True)
class Variables:
    values: dict[str, JsonValue] = field(default_factory=dict, repr=False)
    expressions: dict[str, str] = field(default_factory=dict, repr=False)  # HCL, for the engine to read
    left_out: tuple[str, ...] = ()  # the fleet's, which this module does not declare
    inputs: dict[str, str] = field(default_factory=dict, repr=False)  # HCL, for those `values` that JSON would alter
    refusals: tuple[str, ...] = ()  # why there must be no plan with these
    set_types: dict[str, str] = field(default_factory=dict, repr=False)  # types to declare, so that sets stay sets
    pending_secrets: tuple[str, ...] = ()  # inputs that are sensitive, and have no value here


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
    expressions = {name: text for name, text in text_vars.items() if _type_of(module, name) not in READ_AS_TEXT}
    values = {name: value for name, value in given.items() if declares(module, name) and name not in expressions}
    refusals = [
        f"The type of the variable {name!r} decides how --var is read, and planwave could not read {unread}. "
        "Give the value in `vars` or `var_files` instead."
        for name in text_vars
        if (unread := _unread_declaration(module, name))
    ]
    exact, set_types = {}, {}
    for name, output in inputs.items():
        constraint = read_constraint(_type_of(module, name))
        if name in text_vars:
            continue
        is_lost = output.value is not None and loses_a_set(output.type, constraint)
        if is_lost and (constraint != ANY or can_tell_from_a_list(module, name, output.type)):
            try:
                if unread := _unread_declaration(module, name):
                    raise ValueError(f"planwave could not read {unread}")
                set_types[name] = constraint_keeping_sets(output.type, _type_of(module, name))
            except ValueError as error:
                refusals.append(set_refusal({name: "TYPE"}, str(error)) + " TYPE is the value's, such as set(string).")
        keeps_own_type = isinstance(output.value, list | dict) and has_any(constraint)
        if keeps_own_type or output.exact_json:
            exact[name] = hcl_literal(exact_value(output), output.type if keeps_own_type else None)
    left_out = tuple(name for name in fleet_vars if not declares(module, name))
    pending = tuple(name for name, output in inputs.items() if output.sensitive and output.value is None)
    return Variables(values, expressions, left_out, exact, tuple(refusals), set_types, pending)


def _type_of(module: ParsedModule, name: str) -> str | None:
    return module.variables[name].type if name in module.variables else None


def _unread_declaration(module: ParsedModule, name: str) -> str | None:
    """The problem of a file that may declare the variable, or override its type."""
    for problem in module.problems:
        file = problem.partition(": ")[0]
        if "/" not in file and (name not in module.variables or "override." in file):
            return problem
    return None


def write_var_files(variables: Variables, folder: Path) -> list[Path]:
    files = {}
    if variables.values:
        files[folder / "variables.tfvars.json"] = json.dumps(variables.values)
    if expressions := variables.inputs | variables.expressions:
        # The brackets keep each text to one expression.
        assignments = (f"{name} = (\n{text}\n)\n" for name, text in expressions.items())
        files[folder / "expressions.tfvars"] = "".join(assignments)
    for path, text in files.items():
        write_private(path, text.encode(errors="replace"))
    return list(files)


def write_backend_config(config: Mapping[str, JsonValue], folder: Path) -> Path:
    """In HCL, where JSON is valid but for its templates."""
    text = _backend_text(config)
    write_private(path := folder / "settings.tfbackend", escape_templates(text).encode())
    return path


def _backend_text(config: Mapping[str, JsonValue]) -> str:
    return "".join(
        f"{name} {{\n{_backend_text(value)}}}\n"
        if name in _BACKEND_BLOCKS and isinstance(value, dict)
        else f"{name} = {json.dumps(value, ensure_ascii=False)}\n"
        for name, value in config.items()
    )


def as_flag_texts(module: ParsedModule, variables: Variables, var_files: Sequence[Path]) -> dict[str, str]:
    """Each variable that we give, spelt as for `-var` or `TF_VAR_`."""
    values = {
        name: value for path in var_files for name, value in (read_var_file(path) or {}).items()
    } | variables.values
    texts = {
        name: value if isinstance(value, str) and _type_of(module, name) in READ_AS_TEXT else hcl_literal(value)
        for name, value in values.items()
        if value is not None and declares(module, name)
    }
    return texts | variables.expressions


def sensitive_values(
    module: ParsedModule, variables: Variables, env: Mapping[str, str], var_files: Sequence[Path]
) -> Iterator[JsonValue]:
    """What any source or its default gives to a variable that is sensitive or ephemeral, overridden or not."""
    secret = {name: declared for name, declared in module.variables.items() if declared.sensitive or declared.ephemeral}
    if not secret:
        return
    files = [read_var_file(path) or {} for path in (*automatic_var_files(module.path), *var_files)]
    sources = [variables.values, *files, variable_defaults(module.path)]
    for name, declared in secret.items():
        yield from (source.get(name) for source in sources)
        for text in filter(None, (variables.expressions.get(name), env.get(f"TF_VAR_{name}"))):
            yield text if declared.type in READ_AS_TEXT else value_or_text(text)


def value_or_text(text: str) -> JsonValue:
    try:
        return read_value(text)
    except ValueError:
        return text
