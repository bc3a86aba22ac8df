"""Which variable sets reach which workspaces, in as few requests as the token's permissions allow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from planwave.hcp.api.catalog import CatalogEntry
from planwave.hcp.api.client import READS_AT_ONCE, Client, path
from planwave.hcp.api.jsonapi import Resource, dig
from planwave.hcp.api.transport import suppress_not_found
from planwave.hcp.settings.variables import read_variables
from planwave.system.concurrency import for_each

_REQUESTS_FOR_THE_ORGANIZATION = 2


@dataclass(frozen=True)
class VariableSet:
    name: str
    has_priority: bool
    variables: list[Resource] | None  # None if the token may not read them


async def variable_sets_of(
    client: Client, workspaces: Sequence[CatalogEntry], *, only_with_priority: bool
) -> dict[str, list[VariableSet]]:
    """By workspace id. A server that has no variable sets, or shows none to this token, gives empty lists."""

    def wanted(sets: list[Resource]) -> list[Resource]:
        return [each for each in sets if each.get("priority") is True or not only_with_priority]

    reaching: dict[str, list[Resource]] = {}

    async def ask(workspace: CatalogEntry) -> None:
        reaching[workspace.id] = wanted(await client.items_if_shown(path("workspaces", workspace.id, "varsets")) or [])

    everything = await _of_organization(client) if len(workspaces) > _REQUESTS_FOR_THE_ORGANIZATION else None
    if everything is not None:
        reaching = _by_scope(wanted(everything), workspaces)
    await for_each([each for each in workspaces if each.id not in reaching], ask, READS_AT_ONCE)
    contents: dict[str, VariableSet] = {}

    async def read(found: Resource) -> None:
        variables = None
        with suppress_not_found():
            variables = await read_variables(client, path("varsets", found.id, "relationships", "vars"))
        contents[found.id] = VariableSet(found.text("name") or found.id, found.get("priority") is True, variables)

    await for_each({each.id: each for sets in reaching.values() for each in sets}.values(), read, READS_AT_ONCE)
    return {key: [contents[each.id] for each in sets] for key, sets in reaching.items()}


async def _of_organization(client: Client) -> list[Resource] | None:
    """None unless the token sees them all: a list that leaves some out looks like a whole one."""
    here = path("organizations", client.organization)
    with suppress_not_found():
        if (await client.get(here)).item.get("permissions", "can-read-varsets") is True:
            return await client.items(f"{here}/varsets")
    return None


def _by_scope(sets: list[Resource], workspaces: Sequence[CatalogEntry]) -> dict[str, list[Resource]]:
    """Empty unless every set says whom it reaches."""
    scopes: Mapping[str, set[str]] = {
        each.id: {*each.related_ids("workspaces"), *each.related_ids("projects")} for each in sets
    }
    for each in sets:
        is_listed = all(isinstance(dig(each.relationships, name, "data"), list) for name in ("workspaces", "projects"))
        if not (is_listed or each.get("global") is True):
            return {}
    return {
        workspace.id: [
            each
            for each in sets
            if each.get("global") is True or scopes[each.id] & {workspace.id, workspace.project_id}
        ]
        for workspace in workspaces
    }
