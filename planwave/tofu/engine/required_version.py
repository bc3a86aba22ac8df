"""Which engine versions a module and its local children allow."""

import re
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import SpecifierSet

from planwave.modules.config_file import is_override, read_definitions
from planwave.specs.module import ParsedModule
from planwave.tofu.engine.features import EngineName, Version

_CLAUSE = re.compile(r"\s*(=|!=|>=|<=|>|<|~>)?\s*v?([0-9]{1,9}(?:\.[0-9]{1,9}){0,2})\s*")
_NEWEST_TOFU_CHECKED = (1, 11)  # what later ones make of a constraint that was meant for Terraform is left to them


@dataclass(frozen=True)
class Requirement:
    file: Path
    constraint: str


def specifiers_of(constraint: str) -> SpecifierSet | None:
    """None for what is left to the engine: a mistake, or a pre-release."""
    clauses = []
    for clause in constraint.split(","):
        if (match := _CLAUSE.fullmatch(clause)) is None:
            return None
        sign, bound = match[1] or "=", match[2]
        clauses.append({"=": "==", "~>": "~=" if "." in bound else ">="}.get(sign, sign) + bound)
    return SpecifierSet(",".join(clauses))


def allows(constraint: str, version: Version) -> bool:
    return (specifiers := specifiers_of(constraint)) is None or ".".join(map(str, version)) in specifiers


def requirements_of(module: ParsedModule, engine: EngineName) -> list[Requirement]:
    """Files that cannot be read add none."""
    return [each for folder in (module.path, *module.local_modules) for each in _in_folder(folder, engine)]


def unmet_requirements(module: ParsedModule, engine: EngineName, version: Version) -> list[Requirement]:
    is_newer = engine == "tofu" and version[:2] > _NEWEST_TOFU_CHECKED
    return [
        each
        for each in requirements_of(module, engine)
        if not allows(each.constraint, version) and (each.file.name.endswith((".tofu", ".tofu.json")) or not is_newer)
    ]


def lowest_allowed(module: ParsedModule, engine: EngineName) -> Version | None:
    constraints = [each.constraint for each in requirements_of(module, engine)]
    bounds = [each.version for constraint in constraints for each in specifiers_of(constraint) or ()]
    named = {(*map(int, bound.split(".")), 0, 0)[:3] for bound in bounds}
    return min((version for version in named if all(allows(each, version) for each in constraints)), default=None)


def _in_folder(folder: Path, engine: EngineName) -> list[Requirement]:
    found: list[Requirement] = []
    for name, file in read_definitions(folder, tofu_files=engine == "tofu").files.items():
        own = [Requirement(folder / name, text) for text in file.required_versions]
        found = own if own and is_override(name) else found + own
    return found
