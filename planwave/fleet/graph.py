"""Order and reach in the dependency graph. Nothing here recurses, so a chain may be of any length."""

import heapq
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import TypeVar

from planwave.errors import BadInput
from planwave.workspace import Edge, Origin, Workspace

_DECLARED = (Origin.DEPENDS_ON, Origin.INPUTS, Origin.DEPENDENCY, Origin.DEPENDENCIES)  # --no-infer keeps these
_MOST_STEPS_SHOWN = 20

Node = TypeVar("Node")


def dependency_order(workspaces: Mapping[str, Workspace]) -> list[str]:
    """Upstreams first, and otherwise the order given. A cycle is bad input."""
    sorter = TopologicalSorter(upstream_map(workspaces))
    try:
        sorter.prepare()
    except CycleError as error:
        raise BadInput(_describe_cycle(workspaces, error.args[1][::-1])) from None
    position = {name: index for index, name in enumerate(workspaces)}
    ready: list[tuple[int, str]] = []
    order = []
    while sorter.is_active():
        for name in sorter.get_ready():
            heapq.heappush(ready, (position[name], name))
        order.append(heapq.heappop(ready)[1])
        sorter.done(order[-1])
    return order


def upstreams_among(workspaces: Mapping[str, Workspace], names: Collection[str]) -> dict[str, set[str]]:
    """For each name, those of the names that it waits for, directly or through workspaces that are left out."""
    chosen = set(names)
    upstreams = upstream_map(workspaces)
    nearest: dict[str, set[str]] = {}
    for name in dependency_order(workspaces):
        nearest[name] = set()
        for upstream in upstreams[name]:
            nearest[name] |= {upstream} if upstream in chosen else nearest[upstream]
    return {name: nearest[name] for name in names}


def upstream_map(workspaces: Mapping[str, Workspace]) -> dict[str, list[str]]:
    return {name: [up for up in workspace.upstreams if up in workspaces] for name, workspace in workspaces.items()}


def reverse_edges(after: Mapping[str, Iterable[str]]) -> dict[str, set[str]]:
    before: dict[str, set[str]] = {name: set() for name in after}
    for name, others in after.items():
        for other in others:
            before[other].add(name)
    return before


def reachable(neighbours: Mapping[Node, Iterable[Node]], start: Iterable[Node]) -> set[Node]:
    """The start included."""
    found = set(start)
    pending = list(found)
    while pending:
        fresh = set(neighbours[pending.pop()]) - found
        found |= fresh
        pending += fresh
    return found


def _describe_cycle(workspaces: Mapping[str, Workspace], cycle: list[str]) -> str:
    inferred = []
    for name, upstream in pairwise(cycle):
        origins = [edge.origin for edge in workspaces[name].edges if edge.upstream == upstream]
        if not any(origin in _DECLARED for origin in origins):
            inferred.append(f"{name} -> {upstream} ({origins[0]})")
    shown = cycle if len(cycle) <= _MOST_STEPS_SHOWN else [*cycle[: _MOST_STEPS_SHOWN - 2], "...", cycle[-1]]
    problem = f"Dependency cycle: {' -> '.join(shown)} (each waits for the next). Remove one of these dependencies"
    if inferred:
        listed = ", ".join(inferred[:_MOST_STEPS_SHOWN])
        return f"{problem}, or pass --no-infer to use declared ones only. Inferred: {listed}"
    return problem


def add_edges(workspaces: dict[str, Workspace], name: str, edges: Iterable[Edge]) -> None:
    workspaces[name] = replace(workspaces[name], edges=tuple(dict.fromkeys((*workspaces[name].edges, *edges))))
