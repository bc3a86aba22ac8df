"""Workspaces from Terragrunt units, each named by its path."""

import asyncio
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from planwave.errors import BadInput
from planwave.fleet.sources.local_settings import local_spec
from planwave.fleet.sources.member import Member, SourceContext
from planwave.fleet.sources.stacks import Stacks
from planwave.fleet.sources.unit_search import stacks_on_the_way, units_of
from planwave.fleet_file.load import Fleet
from planwave.fleet_file.problems import Problems
from planwave.fleet_file.schema import TerragruntEntry
from planwave.grouping import grouped
from planwave.modules.module_reader import SAME_WORKSPACE
from planwave.secrets.redaction import Redactor
from planwave.specs.backend_settings import EngineSettings
from planwave.specs.module import StateReference
from planwave.specs.unit import CACHE_FOLDER, STACK_FILE, Generation, UnitSpec
from planwave.states.names import name_of_location
from planwave.terragrunt.config import search
from planwave.terragrunt.config.files import unsupported_feature
from planwave.terragrunt.config.rendering import parse_generated
from planwave.terragrunt.listing.asking import Terragrunt
from planwave.terragrunt.listing.units import ListedUnit, list_units
from planwave.tofu.settings.credentials import values_from_env
from planwave.vocabulary import UnresolvedKind
from planwave.workspace import Edge, Origin, TofuSpec, Unresolved, Workspace

_NOT_FOUND = (
    "`terragrunt find` does not take it for a unit, so it is left out. "
    "A unit needs a terragrunt.hcl, not a terragrunt.hcl.json"
)


class UnitsNotEvaluated(BadInput):
    """Terragrunt cannot be had, or fails for a whole tree. The units can still be found by their files."""


@dataclass(frozen=True)
class _Unit:
    index: int
    entry: TerragruntEntry  # with {path} filled in
    name: str
    folder: Path
    listed: ListedUnit


async def unit_members(entries: dict[int, TerragruntEntry], context: SourceContext) -> list[Member]:
    fleet, stacks = context.fleet, Stacks(context.fleet)
    redact = Redactor()  # a unit may put a credential into a command that fails, or into its state's address
    programs: dict[str, Terragrunt] = {}

    def terragrunt_for(index: int, entry: TerragruntEntry) -> Terragrunt:
        process = local_spec(fleet.root, fleet, index, entry, Problems())  # each unit reports its own problems
        credentials = values_from_env(process)
        redact.add(list(credentials.values()))
        env = process.env | credentials
        if (key := json.dumps([env, entry.workspace])) not in programs:
            programs[key] = Terragrunt(fleet.terragrunt, env, entry.workspace, redact)
        return programs[key]

    for index, entry in entries.items():
        found = await asyncio.to_thread(stacks_on_the_way, entry, stacks, context)
        if found and context.evaluates_units:
            terragrunt = terragrunt_for(index, entry)
            with _evaluating():
                await stacks.generate(found, terragrunt)
    units: list[_Unit] = []
    for index, entry in entries.items():
        groups: defaultdict[Terragrunt | None, dict[Path, _Unit]] = defaultdict(dict)
        for folder, path in (await asyncio.to_thread(units_of, index, entry, stacks, context)).items():
            own = entry.for_folder(path)
            unit = _Unit(index, own, entry.name_for(path), folder, ListedUnit(UnitSpec(fleet.terragrunt)))
            groups[terragrunt_for(index, own) if context.evaluates_units else None][folder] = unit
        for program, group in groups.items():
            units += await _evaluate(group, program, context) if program else group.values()
    in_folder = grouped((unit.folder, unit) for unit in units)
    members = [await asyncio.to_thread(_member, unit, in_folder, stacks, context, redact) for unit in units]
    rendered = {unit.folder: unit.listed.spec.rendered for unit in units}
    context.unit_modules.update(each.source for each in rendered.values() if each and each.source)
    unevaluated = [folder for folder, each in rendered.items() if each is None]
    context.unit_modules.update(await asyncio.to_thread(list, search.likely_sources(unevaluated)))
    children = await asyncio.to_thread(lambda: [context.parse(each).local_modules for each in context.unit_modules])
    context.unit_modules.update(*children)
    return members


@contextmanager
def _evaluating() -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise UnitsNotEvaluated(*error.problems) from None


async def _evaluate(group: Mapping[Path, _Unit], terragrunt: Terragrunt, context: SourceContext) -> list[_Unit]:
    with _evaluating():
        listed = await list_units(list(group), context.fleet.root, terragrunt)
    units = [replace(group[folder], listed=each) for folder, each in listed.items()]
    left_out = [unit for unit in units if not unit.listed.is_found]
    notes = [Unresolved(unit.name, "its configuration", _NOT_FOUND, UnresolvedKind.UNREAD) for unit in left_out]
    context.notes.extend(notes)
    if notes and len(notes) == len(units) and context.fleet.document:
        context.problems.add(f"{context.fleet.where('workspaces', units[0].index)}: {notes[0]}")
    return [unit for unit in units if unit.listed.is_found]


def _member(
    found: _Unit, in_folder: Mapping[Path, Sequence[_Unit]], stacks: Stacks, context: SourceContext, redact: Redactor
) -> Member:
    fleet, entry, folder, rendered = context.fleet, found.entry, found.folder, found.listed.spec.rendered
    problems = list(_problems(found, fleet))
    links = dict[Path, list[tuple[Origin, frozenset[str] | None]]]()
    for target, origin, outputs in _dependencies(found.listed):
        links.setdefault(target, [])
        for each in stacks.units_in(target) - {folder} if target in stacks.generated else [target]:
            # A stack's outputs go by the names of its units.
            links.setdefault(each, []).append((origin, outputs if each == target else None))
    upstreams: dict[Path, _Unit] = {}
    for each in filter(in_folder.__contains__, links):
        same = [other for other in in_folder[each] if _key(other.entry) == _key(entry)]
        if not same and len({_key(other.entry) for other in in_folder[each]}) > 1:
            problems.append(
                f"its dependency {in_folder[each][0].name} has several workspaces; give one the same `workspace`"
            )
        upstreams[each] = (same or in_folder[each])[0]
    edges = [
        Edge(other.name, origin, outputs)
        for each, other in upstreams.items()
        for origin, outputs in [link for link in links[each] if link[0] is Origin.DEPENDENCY] or links[each][:1]
    ]
    unit = replace(
        found.listed.spec,
        upstream_folders=(*links, *(() if rendered else _stacks_around(links))),
        root=fleet.root,
        generation=stacks.units.get(folder, Generation()),
        workspace=entry.workspace,
        upstream_workspaces=tuple((each, other.entry.workspace or "") for each, other in upstreams.items()),
    )
    spec = local_spec(folder, fleet, found.index, entry, context.problems)
    spec = replace(spec, workspace=entry.workspace or (rendered.workspace if rendered else None), unit=unit)
    is_chosen = spec.engine or fleet.tofu.binary or fleet.tofu.version or fleet.tofu.block
    if rendered and rendered.engine and not is_chosen:
        binary = str(folder / rendered.engine) if "/" in rendered.engine else rendered.engine
        spec = replace(spec, engine=EngineSettings(binary=binary))
    for problem in problems:
        context.problems.add(f"{fleet.where('workspaces', found.index)}: {found.name}: {problem}")
    outside = [each for each in links if each not in upstreams and each not in stacks.generated]
    context.notes.extend(Unresolved(found.name, *note) for note in _notes(unit, found.listed.problem, outside))
    # By its folder: the address is not known without evaluation, and must not change what locks and records go by.
    identity = f"terragrunt:{folder}" + ("" if _key(entry) == "default" else f"#{entry.workspace}")
    workspace = Workspace(found.name, "tofu", identity, spec, edges=tuple(edges), state=redact(_state_name(spec, unit)))
    return Member(
        found.index,
        workspace,
        by_pattern=True,
        entry=entry,
        references=tuple(
            each.model_copy(update={"workspace": spec.workspace}) if each.workspace == SAME_WORKSPACE else each
            for each in _references(folder, unit, context)
        ),
    )


def _stacks_around(folders: Iterable[Path]) -> list[Path]:
    """`terragrunt find` gives the units of a stack in place of a dependency on it."""
    return sorted({parent for folder in folders for parent in folder.parents if os.path.lexists(parent / STACK_FILE)})


def _key(entry: TerragruntEntry) -> str:
    return entry.workspace or "default"


def _dependencies(listed: ListedUnit) -> Iterator[tuple[Path, Origin, frozenset[str] | None]]:
    rendered = listed.spec.rendered
    for block in (*(rendered.dependencies if rendered else ()), *listed.read_dependencies):
        if block.is_enabled and block.is_read and not block.skips_outputs:
            yield block.folder, Origin.DEPENDENCY, block.reads
        elif block.is_enabled:
            yield block.folder, Origin.DEPENDENCIES, None
    for folder in rendered.ordered_after if rendered else listed.spec.upstream_folders:
        yield folder, Origin.DEPENDENCIES if rendered else Origin.DEPENDENCY, None


def _problems(unit: _Unit, fleet: Fleet) -> Iterator[str]:
    key, rendered = unit.entry.workspace, unit.listed.spec.rendered
    if key and rendered and rendered.workspace not in (None, key):
        yield f"`workspace` is {key!r}, but its extra_arguments set TF_WORKSPACE to {rendered.workspace!r}; keep one"
    # Neither can be assumed: it may be meant for root modules alone, and the other choice is another state.
    if not key and (default := fleet.defaults.workspace) not in (None, "default", rendered and rendered.workspace):
        yield f"`defaults` has a `workspace`; write `workspace: {default}` or `workspace: default` in this entry"
    for file, label in () if unit.entry.depends_on else unit.listed.unknown_dependencies:
        yield (
            f"it reads {os.path.relpath(file, fleet.root)}, whose dependency {label!r} has a `config_path` that "
            "cannot be worked out, so its order is not known; write `depends_on: [THAT_UNIT]` in the unit's entry"
        )


def _state_name(spec: TofuSpec, unit: UnitSpec) -> str:
    if unit.rendered and unit.rendered.location:
        return name_of_location(unit.rendered.location, spec)
    if unit.rendered and unit.rendered.state_in_cache and unit.rendered.source:
        return f"local:{spec.path / CACHE_FOLDER}"
    return f"known once Terragrunt has run in {spec.path}"


def _references(folder: Path, unit: UnitSpec, context: SourceContext) -> Iterator[StateReference]:
    if rendered := unit.rendered:
        for each in dict.fromkeys([rendered.source or folder, folder]):
            yield from context.parse(each).references
        if rendered.generated:
            yield from parse_generated(rendered.generated).references


def _notes(unit: UnitSpec, problem: str | None, outside: Sequence[Path]) -> Iterator[tuple[str, str, UnresolvedKind]]:
    if feature := unsupported_feature(unit.config_files):
        yield unit.config_files[0].name, feature, UnresolvedKind.UNREAD
    elif problem:
        yield unit.config_files[0].name, f"Terragrunt cannot evaluate it yet: {problem}", UnresolvedKind.UNREAD
    for folder in outside:
        why = "it is not a unit of this fleet, so it is taken as it is"
        yield f"dependency {unit.name_of(folder)}", why, UnresolvedKind.OUTSIDE
