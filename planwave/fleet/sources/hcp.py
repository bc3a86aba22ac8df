"""Workspaces on HCP Terraform: `hcp` entries, a whole organization, and the run triggers between them."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from planwave.errors import BadInput
from planwave.fleet.name_list import NameList
from planwave.fleet.selection import narrow
from planwave.fleet.sources.member import Member, SourceContext
from planwave.fleet_file.limits import MAX_WORKSPACES
from planwave.fleet_file.load import Fleet, beside
from planwave.fleet_file.schema import HcpEntry, HcpSelector
from planwave.model.catalog import Catalog, Query
from planwave.model.graph import add_edges
from planwave.model.matching import is_in_project, is_named, labels_of, matches, with_project
from planwave.options import Selection
from planwave.system.files import real_path
from planwave.workspace import Edge, HcpSpec, Origin, Unresolved, UploadSpec, Workspace


async def hcp_members(entries: dict[int, HcpEntry], context: SourceContext) -> list[Member]:
    fleet, catalog, problems = context.fleet, context.catalog, context.problems
    assert catalog is not None
    targets = {index: entry.hcp for index, entry in entries.items()}
    named = {index: target for index, target in targets.items() if isinstance(target, str)}
    known = await _find_by_label(catalog, Query(names=tuple(dict.fromkeys(named.values())))) if named else {}
    if not known.keys() >= set(named.values()):
        known = await _find_by_label(catalog, Query())  # to suggest the nearest name
    members = []
    for index, name in named.items():
        if name in known:
            members.append(Member(index, known[name]))
        else:
            message = f"{fleet.where('workspaces', index, 'hcp')}: no HCP workspace {name!r} that this token can see"
            problems.add_unknown(message, name, known, otherwise="for a glob write `hcp: {select: [GLOB]}`")
    listed = {member.workspace.name for member in members}
    for index, target in targets.items():
        if isinstance(target, HcpSelector):
            found = [
                workspace
                for workspace in await catalog.find(Query(target.select, target.exclude, target.tags, target.project))
                if matches(workspace, select=target.select, exclude=target.exclude, tags=target.tags)
                and is_in_project(with_project(workspace, target.project), target.project)
            ]
            if not found:
                problems.add(f"{fleet.where('workspaces', index, 'hcp')}: this selection matches no HCP workspace")
            patterns = (*target.select, *target.exclude)
            if others := tuple(each for each in patterns if not any(is_named(one, each) for one in found)):
                context.found.update(await _find_by_label(catalog, Query(names=others)))
            members += [Member(index, each, by_pattern=True) for each in found if each.name not in listed]
    return [_with_upload(member, entries[member.index].upload, context) for member in members]


def _with_upload(member: Member, written: str | None, context: SourceContext) -> Member:
    fleet, spec = context.fleet, member.workspace.spec
    if written is None or not isinstance(spec, HcpSpec):
        return member
    folder = Path(os.path.normpath(beside(fleet.root, written)))
    if not os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir may raise)
        where = fleet.where("workspaces", member.index, "upload")
        context.problems.add(f"{where}: upload: {written!r} is no folder; paths are relative to the fleet file")
    within = fleet.within and real_path(fleet.within)
    upload = UploadSpec(folder, spec.working_directory, fleet.root, within, dict(context.text_vars))
    return replace(member, workspace=replace(member.workspace, spec=replace(spec, upload=upload)))


async def _find_by_label(catalog: Catalog, query: Query) -> dict[str, Workspace]:
    return {label: workspace for workspace in await catalog.find(query) for label in labels_of(workspace)}


async def organization_workspaces(
    catalog: Catalog, selection: Selection, listed: NameList | None
) -> dict[str, Workspace]:
    if not (selection.all or selection.select or selection.tag or selection.project or listed):
        raise BadInput(
            "With --organization, say which workspaces: --select, --tag, --project, --workspaces-from or --all"
        )
    query = _query_for(selection, listed)
    workspaces = await _fetch(catalog, query, selection)
    if query != Query():
        try:
            narrow(workspaces, selection, listed)
        except BadInput:  # it takes the whole list to suggest the nearest name
            workspaces = await _fetch(catalog, Query(), selection)
    if len(workspaces) > MAX_WORKSPACES:
        raise BadInput(f"That is more than the limit of {MAX_WORKSPACES:,} workspaces; select fewer")
    return workspaces


async def _fetch(catalog: Catalog, query: Query, selection: Selection) -> dict[str, Workspace]:
    workspaces = {workspace.name: with_project(workspace, query.project) for workspace in await catalog.find(query)}
    await add_projects_and_tags(workspaces, catalog, selection)
    return workspaces


async def add_projects_and_tags(workspaces: dict[str, Workspace], catalog: Catalog, selection: Selection) -> None:
    """Some servers tell a workspace's project and key=value tags only when asked about them."""
    specs = {name: each.spec for name, each in workspaces.items() if isinstance(each.spec, HcpSpec)}
    known = {tag for workspace in workspaces.values() for tag in workspace.tags}
    tags = tuple(tag for tag in selection.tag if "=" in tag and tag not in known)
    project = selection.project if any(spec.project is None for spec in specs.values()) else None
    if specs and (tags or project):
        for found in await catalog.find(Query(names=tuple(specs), tags=tags, project=project)):
            if found.name in specs:
                own = with_project(workspaces[found.name], project)
                workspaces[found.name] = replace(own, tags=tuple(dict.fromkeys((*own.tags, *found.tags))))


async def add_tags(workspaces: dict[str, Workspace], catalog: Catalog, tags: Iterable[str]) -> None:
    """Asks about each tag by itself, so that a policy misses no workspace that has it."""
    for tag in dict.fromkeys(tags):
        lacking = {name: each for name, each in workspaces.items() if tag not in each.tags}
        await add_projects_and_tags(lacking, catalog, Selection(tag=(tag,)))
        workspaces.update(lacking)


def _query_for(selection: Selection, listed: NameList | None) -> Query:
    """Names are looked up alone, to tell one that does not exist from one that another flag leaves out."""
    if selection.with_downstream and not selection.no_infer:
        return Query()
    if names := (*selection.select, *((*listed.names, *listed.skipped) if listed else ())):
        return Query(names=names)
    return Query(tags=selection.tag, project=selection.project)


def triggers_matter(fleet: Fleet, workspaces: dict[str, Workspace], selection: Selection, chosen: set[str]) -> bool:
    remote = sum(isinstance(workspace.spec, HcpSpec) for workspace in workspaces.values())
    has_order = len(chosen) > 1 or selection.with_upstream or selection.with_downstream
    return has_order and (fleet.is_organization or remote > 1)


async def add_trigger_edges(
    fleet: Fleet, workspaces: dict[str, Workspace], catalog: Catalog, start: set[str]
) -> list[Unresolved]:
    """Each workspace costs a request, so only the start and what lies upstream of it are asked about."""
    unresolved = []
    seen, frontier = set(start), start
    while frontier:
        remote = [workspaces[name] for name in sorted(frontier) if isinstance(workspaces[name].spec, HcpSpec)]
        sources = await catalog.trigger_sources(remote) if remote else {}
        missing = {source for names in sources.values() for source in names} - workspaces.keys()
        if missing and fleet.is_organization:
            fetched = await catalog.find(Query(names=tuple(sorted(missing))))
            workspaces |= {workspace.name: workspace for workspace in fetched if workspace.name in missing}
        for name, names in sources.items():
            for source in names:
                if source in workspaces and isinstance(workspaces[source].spec, HcpSpec):
                    add_edges(workspaces, name, [Edge(source, Origin.RUN_TRIGGER)])
                else:
                    unresolved.append(Unresolved(name, f"run trigger from {source}", "it is not in this fleet"))
        frontier = {upstream for name in frontier for upstream in workspaces[name].upstreams} - seen
        seen |= frontier
    return unresolved
