"""Edges that the code itself implies: who reads whose state."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from planwave.specs.module import EvaluatedModule, ParsedModule, StateLocation, StateReference
from planwave.states.address import StateAddress, address_of
from planwave.vocabulary import UnresolvedKind
from planwave.workspace import Edge, Origin, TofuSpec, Unresolved, Workspace


class Owners:
    """Which workspaces keep their state at an address."""

    def __init__(self, workspaces: Mapping[str, Workspace]) -> None:
        self._by_place: defaultdict[str, list[tuple[str, StateAddress]]] = defaultdict(list)
        self._uncertain = {
            name: re.compile(each.possible_places) for name, each in workspaces.items() if each.possible_places
        }
        for name, workspace in workspaces.items():
            if workspace.place:
                self.add(name, StateAddress(workspace.place, workspace.server))

    def add(self, name: str, address: StateAddress) -> None:
        self._by_place[address.place].append((name, address))

    def of(self, address: StateAddress, reader: Workspace | None = None) -> list[str]:
        """All that may own it, unless the reader's `depends_on` chooses among them."""
        candidates = self._by_place.get(address.place, [])
        exact = [name for name, owned in candidates if owned == address]
        found = exact or [name for name, owned in candidates if owned.may_share_server(address)]
        found = found or [name for name, places in self._uncertain.items() if places.fullmatch(address.place)]
        declared = {edge.upstream for edge in (reader.edges if reader else ()) if edge.origin is Origin.DEPENDS_ON}
        return [name for name in found if name in declared] or found


@dataclass
class Inferred:
    edges: defaultdict[str, list[Edge]] = field(default_factory=lambda: defaultdict(list))
    unresolved: list[Unresolved] = field(default_factory=list)
    warnings: dict[str, str] = field(default_factory=dict)  # by the workspace that is read


def unread_files(modules: Mapping[str, ParsedModule]) -> list[Unresolved]:
    return [
        Unresolved(name, *problem.rpartition(": ")[::2], kind=UnresolvedKind.UNREAD)
        for name, module in modules.items()
        for problem in module.problems
    ]


def infer_edges(
    workspaces: Mapping[str, Workspace], modules: Mapping[str, ParsedModule], evaluated: Mapping[str, EvaluatedModule]
) -> Inferred:
    owners, intended = Owners(workspaces), _intended_owners(workspaces, evaluated)
    inferred = Inferred()
    for name, module in evaluated.items():
        spec = workspaces[name].spec
        assert isinstance(spec, TofuSpec)
        for gap in module.gaps:
            what, _, why = gap.partition(": ")
            if not (modules[name].problems and (gap in modules[name].problems or "not read" in why)):
                inferred.unresolved.append(Unresolved(name, what, why, UnresolvedKind.UNKNOWN))
        for reference in module.references:
            address = address_of(reference.location, reference.workspace, spec)
            found = owners.of(address, workspaces[name]) if address else []
            if address and not found and len(found := intended.of(address)) == 1:
                inferred.warnings[found[0]] = (
                    f"{found[0]}: others read the state that its `backend_config` names, so they follow it; "
                    f'but its own state stays local until the module declares `backend "{reference.location.backend}"`'
                )
            if len(found) != 1:
                inferred.unresolved.append(Unresolved(name, reference.address, *_why_not(reference, address, found)))
            inferred.edges[name] += [
                edge_to(each, reference.address, reference.outputs) for each in found if each != name
            ]
    return inferred


def edge_to(upstream: str, data_source: str, outputs: tuple[str, ...] | None) -> Edge:
    origin = Origin.TFE_OUTPUTS if "data.tfe_outputs." in data_source else Origin.REMOTE_STATE
    return Edge(upstream, origin, None if outputs is None else frozenset(outputs), data_sources=(data_source,))


def _intended_owners(workspaces: Mapping[str, Workspace], evaluated: Mapping[str, EvaluatedModule]) -> Owners:
    """A module that creates the bucket gets its backend block only after its first apply."""
    owners = Owners({})
    backends = {reference.location.backend for module in evaluated.values() for reference in module.references}
    for name, module in evaluated.items():
        spec = workspaces[name].spec
        if module.backend is None and isinstance(spec, TofuSpec) and spec.backend_config:
            for backend in backends - {"local", "remote", "cloud"}:
                location = StateLocation(backend=backend, config=spec.backend_config)
                if address := address_of(location, spec.workspace, spec):
                    owners.add(name, address)
    return owners


def _why_not(reference: StateReference, address: StateAddress | None, found: list[str]) -> tuple[str, UnresolvedKind]:
    if found:
        return f"it could be the state of {' or '.join(found[:5])}, so it follows them all", UnresolvedKind.AMBIGUOUS
    if address:
        return f"outside the fleet: no workspace is known to keep its state at {address.place}", UnresolvedKind.OUTSIDE
    if computed := reference.location.computed:
        return f"cannot be evaluated before a plan: {', '.join(computed)}", UnresolvedKind.UNKNOWN
    why = f"cannot be evaluated: these {reference.location.backend} settings do not name one state; add depends_on"
    return why, UnresolvedKind.UNKNOWN
