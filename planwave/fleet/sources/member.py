"""What a source of workspaces is given, and what it gives back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from planwave.fleet_file.load import Fleet
from planwave.fleet_file.problems import Problems
from planwave.fleet_file.schema import FleetEntry
from planwave.model.catalog import Catalog
from planwave.modules.module_reader import parse
from planwave.specs.module import ParsedModule, StateReference
from planwave.workspace import Unresolved, Workspace


@dataclass(frozen=True)
class Member:
    """A workspace as its source found it, before it is linked to the others."""

    index: int  # of its entry
    workspace: Workspace
    module: ParsedModule | None = None
    by_pattern: bool = False
    entry: FleetEntry | None = None  # with {path} filled in; None stands for the fleet's own
    references: tuple[StateReference, ...] = ()  # of a unit, which has no `module` until it runs


@dataclass(frozen=True)
class SourceContext:
    fleet: Fleet
    catalog: Catalog | None
    text_vars: Mapping[str, str] = field(default_factory=dict, repr=False)  # those of --var
    problems: Problems = field(default_factory=Problems)
    members: list[Member] = field(default_factory=list)  # those of the sources asked so far
    passed_over: dict[str, str] = field(default_factory=dict)  # folders that are no workspaces, each with the reason
    found: set[str] = field(default_factory=set)  # the folders and HCP workspaces that patterns name, excluded or not
    parse: Callable[[Path], ParsedModule] = field(default_factory=lambda: cache(parse))
    evaluates_units: bool = True
    unit_modules: set[Path] = field(default_factory=set)  # the units' folders and sources, which are no root modules
    notes: list[Unresolved] = field(default_factory=list)
