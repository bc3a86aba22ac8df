"""Tells units from the other Terragrunt files of a tree, and finds their modules, with no process."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from planwave.modules.config_file import configuration_files
from planwave.system.files import real_path
from planwave.terragrunt.config.files import at, config_file_in
from planwave.terragrunt.config.paths import patterns_in
from planwave.terragrunt.config.scope import ConfigScope, scopes_of


def units_among(folders: Sequence[Path]) -> list[Path]:
    """Leaves out each `terragrunt.hcl` that is only there to be included by the units beneath it."""
    scopes = {folder: ConfigScope(file, folder, folder) for folder in folders if (file := config_file_in(folder))}
    included = {file for scope in scopes.values() for file in scope.includes.values()}
    above = {parent for folder in scopes for parent in folder.parents}
    return [
        folder
        for folder, scope in scopes.items()
        if folder not in above or (real_path(scope.file) not in included and _has_module(scope))
    ]


def likely_sources(units: Iterable[Path]) -> Iterator[Path]:
    """For units that were not evaluated. What comes before a path's last known part is taken for a folder above."""
    for folder in units:
        for scope in scopes_of([own] if (own := config_file_in(folder)) else [], (), {}):
            for source in at(scope.body, "terraform", "source"):
                for pattern in patterns_in(scope)(source):
                    _, is_computed, tail = pattern.rpartition("*")
                    bases, tail = (folder.parents, tail.lstrip("./")) if is_computed else ([folder], tail)
                    yield from filter(os.path.isdir, (scope.path_of(str(base / tail)) for base in bases if tail))


def _has_module(scope: ConfigScope) -> bool:
    has_files = bool(configuration_files(path.name for path in scope.folder.iterdir()))
    return has_files or scope.body is None or bool(scope.includes) or any(at(scope.body, "terraform", "source"))
