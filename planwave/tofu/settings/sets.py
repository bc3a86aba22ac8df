"""Gets a set into a variable of type `any`, although no variable file can spell one.

A list will do where the module cannot tell the two apart. Otherwise an override file declares the type. It lies in a
private copy of the module's folder, made of links, and only the plan needs it: a saved plan holds its configuration.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from planwave.engine_output.values import element_type, split_type
from planwave.errors import RunEnded
from planwave.modules.config_file import TEMPORARY_OVERRIDE, code_files
from planwave.modules.fetched import module_records
from planwave.modules.set_types import holds_a_set
from planwave.specs.module import ParsedModule

_OVERRIDE = "~planwave_override.tf"  # the engine merges override files in the order of their names
_VARIABLE = re.compile(
    r"(?P<conversion>(?<![\w:-])(?:toset|tolist|sort|length)\(\s*)?"
    r"\bvar(?:\.(?P<name>[\w-]+)(?P<path>(?:\.[\w-]+)*)(?P<closed>\s*\))?|\s*(?:[.\[#]|/[/*]))"
)
# What sees, during a plan, where the folder is or that its entries are links; or writes there.
_SEES_THE_FOLDER = re.compile(r'\b(?:abspath|fileset)(?=\s*\()|\barchive_file\b|\bdata[\s".]+external\b')


def can_tell_from_a_list(module: ParsedModule, name: str, value_type: Any) -> bool:
    """Whether the code reaches a set in that variable, other than to convert or count it. In doubt, it does."""
    for use in _VARIABLE.finditer(_code_in(module.path)):
        if use["name"] is None:
            return True
        if use["name"] == name:
            reached = value_type
            for attribute in use["path"].split(".")[1:]:
                if split_type(reached)[0] in ("object", "map"):
                    reached = element_type(reached, attribute)
                elif holds_a_set(reached):
                    return True
            kind, inner = split_type(reached)
            if holds_a_set(inner if kind == "set" and use["conversion"] and use["closed"] else reached):
                return True
    return False


def set_refusal(types: Mapping[str, str], why: str) -> str:
    return " ".join(
        f"The input {name!r} holds a set, which would arrive as a list, as {why}. "
        f'Write `type = {written}` in variable "{name}", or use tolist() in the output.'
        for name, written in types.items()
    )


def files_keeping_sets(module: ParsedModule, types: Mapping[str, str], data_dir: Path) -> dict[Path, bytes]:
    """For the copy from which to plan."""
    for folder in (module.path, *(module.path / each["Dir"] for each in module_records(data_dir).values())):
        if found := _SEES_THE_FOLDER.search(_code_in(folder)):
            what = found[0].split('"')[-1]
            raise RunEnded(set_refusal(types, f"`{what}` in {folder} rules out a plan from another folder"))
    # A default goes unused, but might not fit the narrower type.
    blocks = (
        f'variable "{name}" {{\n  type = {written}\n  default = null\n  nullable = true\n}}\n'
        for name, written in types.items()
    )
    return {module.path.resolve() / _OVERRIDE: "".join(blocks).encode()}


def remove_leftover_overrides(module: ParsedModule) -> None:
    """Earlier releases wrote the override file into the module, where a killed plan left it."""
    for folder in (module.path, *module.local_modules):
        for path in folder.glob("~planwave-*"):
            try:
                if TEMPORARY_OVERRIDE.fullmatch(path.name):
                    path.unlink(missing_ok=True)
            except OSError as error:
                raise RunEnded(
                    f"Cannot remove {path}, which a killed plan left: {error.strerror}. Delete it."
                ) from None


def _code_in(folder: Path) -> str:
    """What either engine would read."""
    files = {*code_files(folder), *code_files(folder, tofu_files=False)}
    return "\n".join(path.read_text("utf-8", "replace") for path in sorted(files) if os.access(path, os.R_OK))
