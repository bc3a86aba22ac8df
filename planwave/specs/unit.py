"""What is known of a Terragrunt unit before it runs."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from planwave.specs.backend_settings import TerragruntSettings
from planwave.specs.module import StateLocation
from planwave.vocabulary import Operation

CONFIG_FILES = ("terragrunt.hcl", "terragrunt.hcl.json")
STACK_FILE = "terragrunt.stack.hcl"
STACK_FOLDER = ".terragrunt-stack"
VALUES_FILE = "terragrunt.values.hcl"
AUTOINCLUDE_FILE = "terragrunt.autoinclude.hcl"
VERSION_FILE = ".terragrunt-source-version"  # at the top of each source in a cache
CACHE_FOLDER = ".terragrunt-cache"
COPIED_FILE = ".terragrunt-module-manifest"  # in each folder that the engine runs in
REAL_FOLDER = ".real-folder"  # in a checkout's cache: a link to where the engine runs for the working tree
INIT_DUE_FILE = ".terragrunt-init-required"
HOOKS = ("before_hook", "after_hook", "error_hook")


@dataclass(frozen=True)
class DependencyBlock:
    name: str
    folder: Path
    reads: frozenset[str] | None  # the outputs that the configuration names; None if it may read any
    is_enabled: bool = True
    skips_outputs: bool = False

    @property
    def is_read(self) -> bool:
        return self.reads != frozenset()


@dataclass(frozen=True)
class RenderedUnit:
    """From Terragrunt's evaluation of the unit without its dependencies' outputs, so values may be mocks or blank."""

    digest: str  # of everything that was evaluated
    files_digest: str  # of the configuration files at that time
    document: dict[str, Any] = field(default_factory=dict, repr=False)
    dependencies: tuple[DependencyBlock, ...] = ()
    ordered_after: tuple[Path, ...] = ()  # from `dependencies` blocks
    source: Path | None = None  # the module's folder, unless it is remote
    location: StateLocation | None = None  # None if only a run can tell
    state_in_cache: bool = False  # nothing that can be read before a run declares a backend
    workspace: str | None = None
    engine: str | None = None  # `terraform_binary`
    var_files: tuple[Path, ...] = ()  # from `extra_arguments`
    inputs: dict[str, JsonValue] = field(default_factory=dict, repr=False)
    state_access: dict[str, JsonValue] = field(default_factory=dict, repr=False)  # the blocks that lead to the state
    generated: tuple[str, ...] = field(default=(), repr=False)  # generated code that has a backend or reads a state

    def blocks(self, kind: str) -> dict[str, dict[str, Any]]:
        """Those of that kind within `terraform`, by label."""
        return (self.document.get("terraform") or {}).get(kind) or {}


@dataclass(frozen=True)
class Generation:
    """How a stack file made a unit."""

    stacks: tuple[Path, ...] = ()  # the folder of each stack file that led to it, outermost first
    templates: tuple[Path, ...] = ()  # those that are local
    moving: tuple[str, ...] = ()  # the names of the remote ones that may be other code next time
    files: tuple[Path, ...] = ()  # that were generated for it, and for the stacks around it
    reads: frozenset[str] = frozenset()  # globs of what those stack files read


@dataclass(frozen=True)
class UnitSpec:
    settings: TerragruntSettings = field(default_factory=TerragruntSettings)
    config_files: tuple[Path, ...] = ()  # its own, then those that it includes
    read_files: tuple[Path, ...] = ()  # by `read_terragrunt_config`, and what else Terragrunt tracks
    upstream_folders: tuple[Path, ...] = ()
    excluded_from: frozenset[Operation] = frozenset()
    rendered: RenderedUnit | None = None  # None if it was not evaluated, or could not be
    root: Path = Path("/")  # the fleet's
    generation: Generation = Generation()
    workspace: str | None = None  # the fleet file's key
    upstream_workspaces: tuple[tuple[Path, str], ...] = ()  # that key, or "", of each upstream in the fleet

    def name_of(self, path: Path) -> str:
        return os.path.relpath(path, self.root)
