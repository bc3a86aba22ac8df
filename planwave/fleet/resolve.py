"""From a fleet and a selection to the workspaces of a rollout: asks each source, then merges, links and orders."""

import asyncio
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from planwave.fleet.collisions import Collision, find_collisions
from planwave.fleet.evaluated import evaluate_for, with_evaluated_backend
from planwave.fleet.name_list import read_names
from planwave.fleet.selection import narrow, widen
from planwave.fleet.slips import Slip, find_slips, variables_for_one_module
from planwave.fleet.sources import SOURCES, hcp
from planwave.fleet.sources.member import Member, SourceContext
from planwave.fleet.state_keys import give_keys, key_at
from planwave.fleet.uploaded_modules import infer_from_uploads
from planwave.fleet_file.limits import MAX_WORKSPACES
from planwave.fleet_file.load import Fleet
from planwave.fleet_file.matrix import name_clash
from planwave.fleet_file.problems import Problems
from planwave.fleet_file.schema import ENTRY_KINDS
from planwave.grouping import grouped
from planwave.model.catalog import Catalog
from planwave.model.graph import add_edges, dependency_order
from planwave.model.matching import labels_of
from planwave.option_parsing import is_text
from planwave.options import Limits, Selection, WaveSelection
from planwave.record.clones import Clone
from planwave.record.migration import open_record
from planwave.record.record import Record
from planwave.specs.module import EvaluatedModule, ParsedModule
from planwave.states.address import address_of, location_of, possible_places, remote_address, told_apart
from planwave.states.inference import infer_edges, unread_files
from planwave.states.names import name_of_module_state
from planwave.workspace import Edge, HcpSpec, Origin, OutputRef, TofuSpec, Unresolved, Workspace


@dataclass(frozen=True)
class Resolved:
    workspaces: dict[str, Workspace]  # selected or not; of a whole organization, those that had to be fetched
    selected: list[str]  # upstreams first, and otherwise in file order
    unresolved: list[Unresolved] = field(default_factory=list)
    modules: dict[str, ParsedModule] = field(default_factory=dict)  # by workspace
    slips: list[Slip] = field(default_factory=list)
    entry_numbers: dict[str, int] = field(default_factory=dict)  # by workspace, its place in the fleet file
    collisions: list[Collision] = field(default_factory=list)
    passed_over: dict[str, str] = field(default_factory=dict)  # by folder, why discovery left it out
    warnings: dict[str, str] = field(default_factory=dict)  # by workspace


async def resolve(
    fleet: Fleet,
    selection: Selection,
    catalog: Catalog | None,
    text_vars: Mapping[str, str] | None = None,
    *,
    evaluates_units: bool = True,
) -> Resolved:
    """Applies all of the selection but `changed`. A fleet that uses HCP Terraform needs a catalog.

    Terragrunt units that are not evaluated can be listed, but neither ordered nor run.
    """
    if fleet.uses_hcp and catalog is None:
        raise ValueError("a fleet with HCP Terraform workspaces cannot be resolved without a catalog")
    path = selection.workspaces_from
    listed = read_names(path) if path else None
    members: dict[str, Member] = {}
    context = SourceContext(fleet, catalog, text_vars or {}, evaluates_units=evaluates_units)
    if catalog and fleet.is_organization:
        workspaces = await hcp.organization_workspaces(catalog, selection, listed)
    else:
        workspaces, members = await _gather_members(context)
        if catalog:
            await hcp.add_projects_and_tags(workspaces, catalog, selection)
            tags = [tag for wave in fleet.rollout.waves if isinstance(wave, WaveSelection) for tag in wave.tags]
            await hcp.add_tags(workspaces, catalog, tags + [tag for policy in fleet.policies for tag in policy.tags])
    modules = {name: member.module for name, member in members.items() if member.module}
    chosen = narrow(workspaces, selection, listed)
    home = fleet.home
    evaluated = await asyncio.to_thread(
        _evaluate, workspaces, modules, context.text_vars, Clone.of(fleet.location, home)
    )
    evaluated |= {
        name: EvaluatedModule(references=each.references) for name, each in members.items() if each.references
    }
    collisions = find_collisions(
        workspaces, modules, evaluated, lambda name: fleet.where("workspaces", members[name].index)
    )
    unresolved, warnings = unread_files(modules) + context.notes, {}
    if not selection.no_infer:
        inferred = infer_edges(workspaces, modules, evaluated)
        uploaded = await asyncio.to_thread(infer_from_uploads, workspaces, context.parse)
        unresolved, warnings = unresolved + inferred.unresolved + uploaded.unresolved, inferred.warnings
        for name, edges in (inferred.edges | uploaded.edges).items():
            add_edges(workspaces, name, edges)
        if catalog and hcp.triggers_matter(fleet, workspaces, selection, chosen):
            start = workspaces if selection.with_downstream else chosen
            unresolved += await hcp.add_trigger_edges(fleet, workspaces, catalog, set(start))
        await asyncio.to_thread(_add_learned_edges, workspaces, open_record(home))
    _attach_unresolved(workspaces, unresolved)
    chosen = widen(workspaces, selection, chosen)
    selected = [name for name in dependency_order(workspaces) if name in chosen]
    numbers = {name: member.index for name, member in members.items()}
    passed_over = {name: why for name, why in sorted(context.passed_over.items()) if name not in workspaces}
    slips = await asyncio.to_thread(find_slips, context, members, workspaces)
    for name, variables in variables_for_one_module(fleet, members).items():
        workspaces[name] = replace(workspaces[name], own_vars=tuple(variables))
    return Resolved(workspaces, selected, unresolved, modules, slips, numbers, collisions, passed_over, warnings)


def _evaluate(
    workspaces: dict[str, Workspace], modules: Mapping[str, ParsedModule], text_vars: Mapping[str, str], clone: Clone
) -> dict[str, EvaluatedModule]:
    """Also gives each workspace the address of its state, and its key."""
    evaluated, keys = {}, {}
    holders = Counter(workspace.identity for workspace in workspaces.values())
    for name, workspace in workspaces.items():
        spec, location, address = workspace.spec, None, None
        if isinstance(spec, HcpSpec):
            address = remote_address(spec.organization, spec.name)
        elif isinstance(spec, TofuSpec):
            if spec.unit:
                location = spec.unit.rendered.location if spec.unit.rendered else None
            elif name in modules:
                evaluated[name] = evaluate_for(workspace, modules[name], text_vars)
                if modules[name].backend or not modules[name].problems:
                    location = location_of(with_evaluated_backend(modules[name], evaluated[name]), spec)
            if location:
                address = address_of(location, spec.workspace, spec)
                keys[name] = key_at(location, address) if address else None
                workspace = replace(workspace, possible_places=possible_places(location, spec))
            if holders[workspace.identity] > 1:
                workspace = replace(workspace, identity=told_apart(workspace.identity, spec))
        workspaces[name] = (
            replace(workspace, place=address.place, server=dict(address.server)) if address else workspace
        )
    give_keys(workspaces, keys, modules, clone)
    return evaluated


def _add_learned_edges(workspaces: dict[str, Workspace], record: Record) -> None:
    known = record.all_hints(workspace.key for workspace in workspaces.values() if workspace.folder)
    for name, workspace in workspaces.items():
        if workspace.folder and (edges := known[workspace.key].edges):
            add_edges(workspaces, name, [replace(e, is_learned=True) for e in edges if e.upstream in workspaces])


def _attach_unresolved(workspaces: dict[str, Workspace], unresolved: list[Unresolved]) -> None:
    for name, items in grouped((item.workspace, item) for item in unresolved).items():
        if name in workspaces:  # a stack file is none
            workspaces[name] = replace(workspaces[name], unresolved=tuple(items))


async def _gather_members(context: SourceContext) -> tuple[dict[str, Workspace], dict[str, Member]]:
    """The workspaces in file order, and each as its source found it."""
    fleet = context.fleet
    members, problems = context.members, context.problems
    for kind, source in SOURCES.items():
        if entries := {index: entry for index, entry in enumerate(fleet.entries) if isinstance(entry, kind)}:
            members.extend(await source(entries, context))
    for folder in dict.fromkeys(member.module.path for member in members if member.module):
        if not is_text(str(folder)):
            problems.add(f"{os.fsencode(folder)!r}: the path is not valid text. Rename it, or use a UTF-8 locale")
    by_name = _distinct(fleet, sorted(members, key=lambda member: member.index), problems)
    if len(by_name) > MAX_WORKSPACES:
        problems.add(f"{fleet.location}: more than the limit of {MAX_WORKSPACES:,} workspaces; split the fleet")
    # A named entry that was refused has had its message; those that depend on it need none.
    names = {name: name for entry in fleet.entries if (name := entry.written_name)}
    names |= {label: name for name, member in by_name.items() for label in labels_of(member.workspace)}
    workspaces = {name: _link(fleet, member, names, problems) for name, member in by_name.items()}
    problems.raise_any()
    return workspaces, by_name


def _distinct(fleet: Fleet, members: list[Member], problems: Problems) -> dict[str, Member]:
    by_name: dict[str, Member] = {}
    for member in members:
        name, where = member.workspace.name, fleet.where("workspaces", member.index)
        if (first := by_name.setdefault(name, member)) is not member and not _is_harmless_overlap(fleet, first, member):
            other = fleet.where("workspaces", first.index)
            clash = f"duplicate workspace name {name!r}, also at {other}; rename or exclude one"
            values = [fleet.entries[each.index].matrix_values for each in (first, member)]
            if other == where and values[0].keys() == values[1].keys() and values[0] != values[1]:
                clash = name_clash(name, *values)
            problems.add(f"{where}: {clash}")
    return by_name


def _is_harmless_overlap(fleet: Fleet, first: Member, second: Member) -> bool:
    """Two patterns found the same workspace and say the same about it."""
    one, other = (fleet.entries[m.index].model_dump(exclude={*ENTRY_KINDS, "exclude"}) for m in (first, second))
    return first.by_pattern and second.by_pattern and first.workspace == second.workspace and one == other


def _link(fleet: Fleet, member: Member, names: dict[str, str], problems: Problems) -> Workspace:
    entry, workspace = member.entry or fleet.entries[member.index], member.workspace

    def upstream(written: str, *path: str | int) -> str | None:
        if written not in names:
            where = fleet.where("workspaces", member.index, *path)
            problems.add_unknown(f"{where}: {path[0]} names an unknown workspace {written!r}", written, names)
        # A pattern may well match the very workspace that all its other matches depend on.
        return None if member.by_pattern and names.get(written) == workspace.name else names.get(written)

    edges = []
    for position, written in enumerate(entry.depends_on):
        if name := upstream(written, "depends_on", position):
            edges.append(Edge(name, Origin.DEPENDS_ON))
    inputs = {}
    for variable, text in entry.inputs.items():
        written, _, output = text.rpartition(".")
        if name := upstream(written, "inputs", variable):
            inputs[variable] = OutputRef(name, output)
            edges.append(Edge(name, Origin.INPUTS))
    if member.module and isinstance(workspace.spec, TofuSpec) and workspace.state is None:
        workspace = replace(workspace, state=name_of_module_state(member.module, workspace.spec))
    return replace(
        workspace,
        vars={key: value for key, value in (fleet.defaults.vars | entry.vars).items() if key not in inputs},
        inputs=inputs,
        edges=tuple(dict.fromkeys((*workspace.edges, *edges))),
        tags=tuple(dict.fromkeys((*workspace.tags, *fleet.defaults.tags, *entry.tags))),
        limits=Limits.layered(fleet.defaults, entry),
        matrix=entry.matrix_values,
    )
