"""Run triggers that are still to be looked up when a rollout starts, as they cost a request for each workspace."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from planwave.catalog import Catalog
from planwave.fleet.graph import upstreams_among
from planwave.fleet.inference import Unresolved
from planwave.fleet.load import Fleet
from planwave.fleet.sources.hcp import add_trigger_edges
from planwave.options import Selection
from planwave.workspace import HcpSpec, Workspace

MOST_LOOKED_UP_FIRST = 100  # about four seconds at the documented rate


def may_look_up_late(workspaces: dict[str, Workspace], selection: Selection, chosen: set[str]) -> bool:
    """Not where they choose workspaces, nor beside local ones, whose plans add edges of their own."""
    return (
        len(chosen) > MOST_LOOKED_UP_FIRST
        and not (selection.with_upstream or selection.with_downstream)
        and all(isinstance(workspace.spec, HcpSpec) for workspace in workspaces.values())
    )


@dataclass(frozen=True)
class PendingTriggers:
    """Raises `BadInput` as the catalog does, and for a cycle."""

    fleet: Fleet
    catalog: Catalog
    workspaces: dict[str, Workspace]  # the rollout's own, to which `complete` adds

    async def untriggered(self, names: Sequence[str]) -> list[str]:
        sources = await self.catalog.trigger_sources([self.workspaces[name] for name in names])
        return [name for name in names if not sources[name]]

    async def complete(self, selected: Sequence[str]) -> tuple[dict[str, set[str]], list[Unresolved]]:
        """Whom each selected workspace waits for, and the triggers whose source is not in the fleet."""
        found = dict(self.workspaces)  # so that a failure leaves nothing half done
        unresolved = await add_trigger_edges(self.fleet, found, self.catalog, set(selected))
        after = upstreams_among(found, selected)
        for item in unresolved:
            workspace = found[item.workspace]
            found[item.workspace] = replace(workspace, unresolved=tuple(dict.fromkeys((*workspace.unresolved, item))))
        self.workspaces.update(found)
        return after, unresolved
