"""Many workspaces' own documents with their current runs, in few requests."""

from collections.abc import Set
from dataclasses import dataclass

from planwave.hcp.api.client import READS_AT_ONCE, Client
from planwave.hcp.api.jsonapi import JsonApiDocument, Resource
from planwave.hcp.api.snapshot import Snapshot
from planwave.system.concurrency import for_each

_MOST_SINGLE_READS = 20  # beyond that, list the organization once


@dataclass(frozen=True)
class WorkspaceOverview:
    document: Resource
    current_run: Snapshot | None  # also None if the server does not include it


async def read_overviews(client: Client, workspace_ids: Set[str]) -> dict[str, WorkspaceOverview]:
    overviews = {}

    def keep(page: JsonApiDocument) -> None:
        for item in page.items:
            if item.id in workspace_ids:
                overviews[item.id] = WorkspaceOverview(item, Snapshot.current_of(item, page))

    async def read_one(workspace_id: str) -> None:
        keep(await client.workspace(workspace_id))

    if len(workspace_ids) > _MOST_SINGLE_READS:
        # No filter by status: a run may rest in one that we do not know.
        async for page in client.pages(client.workspaces_path, {"sort": "name"}, include="current_run"):
            keep(page)
    await for_each([key for key in workspace_ids if key not in overviews], read_one, READS_AT_ONCE)
    return overviews
