"""Order and reach in the dependency graph. Nothing here recurses, so a chain may be of any length."""

import heapq
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import TypeVar

from planwave.errors import BadInput
from planwave.workspace import Edge, Origin, Workspace, distinct_edges

_DECLARED = (Origin.DEPENDS_ON, Origin.INPUTS, Origin.DEPENDENCY, Origin.DEPENDENCIES)  # --no-infer keeps these
_MOST_STEPS_SHOWN = 20

Node = TypeVar("Node")


def dependency_order(workspaces: Mapping[str, Workspace]) -> dict[str, set[str]]:
    """Whom each waits for: upstreams first, and otherwise in the order given.

    Workspaces may read each other's state, and the first of them then does not wait. Any other cycle is bad input.
    """
    return in_order(upstream_map(workspaces), partial(_read_to_ignore, workspaces))


def in_order(
    upstreams: Mapping[str, Iterable[str]], edge_to_ignore: Callable[[list[tuple[str, str]]], tuple[str, str]]
) -> dict[str, set[str]]:
    """`edge_to_ignore` is given the edges of each cycle, starting from its first name in `upstreams`."""
    names = list(upstreams)
    position = {name: index for index, name in enumerate(names)}
    kept = {name: set(others) for name, others in upstreams.items()}
    unmet, followers = {name: set(others) for name, others in kept.items()}, reverse_edges(kept)
    ready = [position[name] for name in names if not unmet[name]]
    ordered = {}
    while unmet:
        if ready:
            name = names[heapq.heappop(ready)]
            ordered[name] = kept[name]
            del unmet[name]
            met = [(follower, name) for follower in followers[name]]
        else:
            follower, upstream = edge_to_ignore(_a_cycle(unmet, position))
            met = [(follower, upstream)]
            kept[follower].remove(upstream)
            followers[upstream].remove(follower)
        for follower, upstream in met:
            unmet[follower].remove(upstream)
            if not unmet[follower]:
                heapq.heappush(ready, position[follower])
    return ordered


def _a_cycle(unmet: Mapping[str, set[str]], position: Mapping[str, int]) -> list[tuple[str, str]]:
    """Each name waits for some other, so any walk ends in a cycle."""
    walk: dict[str, int] = {}
    name = next(iter(unmet))
    while name not in walk:
        walk[name] = len(walk)
        name = min(unmet[name], key=position.__getitem__)
    cycle = list(walk)[walk[name] :]
    first = cycle.index(min(cycle, key=position.__getitem__))
    return list(pairwise([*cycle[first:], *cycle[: first + 1]]))


def _read_to_ignore(workspaces: Mapping[str, Workspace], cycle: list[tuple[str, str]]) -> tuple[str, str]:
    edges = {pair: [edge for edge in workspaces[pair[0]].edges if edge.upstream == pair[1]] for pair in cycle}
    if reads := [pair for pair in cycle if all(edge.is_only_a_read for edge in edges[pair])]:
        # One that an earlier plan has shown may be out of date.
        return max(reads, key=lambda pair: all(edge.is_learned for edge in edges[pair]))
    raise BadInput(_describe_cycle(workspaces, [cycle[0][0], *(upstream for _, upstream in cycle)]))


def upstreams_among(workspaces: Mapping[str, Workspace], names: Collection[str]) -> dict[str, set[str]]:
    """For each name, those of the names that it waits for, directly or through workspaces that are left out."""
    chosen = set(names)
    nearest: dict[str, set[str]] = {}
    for name, upstreams in dependency_order(workspaces).items():
        nearest[name] = set()
        for upstream in upstreams:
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
    workspaces[name] = replace(workspaces[name], edges=distinct_edges((*workspaces[name].edges, *edges)))
