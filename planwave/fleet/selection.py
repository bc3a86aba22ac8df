"""Which workspaces the selection flags mean."""

from collections.abc import Mapping

from planwave.fleet.name_list import NameList
from planwave.fleet_file.problems import Problems
from planwave.model.graph import reachable, reverse_edges, upstream_map
from planwave.model.matching import is_in_project, is_named, labels_of, matches
from planwave.options import Selection
from planwave.workspace import Workspace


def narrow(workspaces: Mapping[str, Workspace], selection: Selection, listed: NameList | None) -> set[str]:
    """Each kind of flag narrows the rest. Raises `BadInput` if a name, or the whole, matches nothing."""
    if listed and not listed.names:
        return set()
    problems = Problems()
    names = {label: name for name, workspace in workspaces.items() for label in labels_of(workspace)}
    chosen = set(workspaces)
    if selection.select:
        chosen = set()
        for pattern in selection.select:
            found = [names[pattern]] if pattern in names else [n for n, w in workspaces.items() if is_named(w, pattern)]
            if not found and selection.applied_in:
                problems.add(
                    f"{selection.applied_in}: that rollout applied {pattern!r}, which this fleet no longer has. "
                    "Add --select to keep to the others, and apply a renamed workspace by its new name."
                )
            elif not found:
                problems.add_unknown(f"--select {pattern!r} matches no workspace", pattern, workspaces)
            chosen.update(found)
    if listed:
        _check_listed(listed, names, problems)
        chosen &= {names[label] for label in listed.names if label in names}
    problems.raise_any()
    chosen = {
        name
        for name in chosen
        if matches(workspaces[name], exclude=selection.exclude, tags=selection.tag)
        and is_in_project(workspaces[name], selection.project)
    }
    if not chosen:
        _explain_empty(workspaces, selection, problems)
    problems.raise_any()
    return chosen


def widen(workspaces: Mapping[str, Workspace], selection: Selection, chosen: set[str]) -> set[str]:
    """What is excluded stays out, though the search passes through it."""
    widened = set(chosen)
    if selection.with_upstream:
        widened |= reachable(upstream_map(workspaces), chosen)
    if selection.with_downstream:
        widened |= reachable(reverse_edges(upstream_map(workspaces)), chosen)
    return {name for name in widened if matches(workspaces[name], exclude=selection.exclude)}


def _check_listed(listed: NameList, names: Mapping[str, str], problems: Problems) -> None:
    for label, line in listed.names.items():
        if label not in names:
            message = f"{listed.source}:{line}: no workspace is named {label[:300]!r}"
            problems.add_unknown(message, label, names, otherwise="correct the line, or start it with #")
    if clashes := [(label, line) for label, line in listed.skipped.items() if label in names]:
        label, line = clashes[0]
        problems.add(
            f"{listed.source}:{line}: {label!r} is a workspace, but it stands where a title or header would; "
            "use two columns, with `name` heading one"
        )


def _explain_empty(workspaces: Mapping[str, Workspace], selection: Selection, problems: Problems) -> None:
    flags = [f"--{key} {value}" for key in ("select", "exclude", "tag") for value in getattr(selection, key)]
    flags += [f"--project {selection.project}"] if selection.project is not None else []
    flags += [f"--workspaces-from {selection.workspaces_from}"] if selection.workspaces_from else []
    message = f"The selection matches no workspace: {' '.join(flags) or '--all'}"
    tags = {tag for workspace in workspaces.values() for tag in workspace.tags}
    if unknown := [tag for tag in selection.tag if tag not in tags]:
        problems.add_unknown(message, unknown[0], tags)
    else:
        problems.add(message)
