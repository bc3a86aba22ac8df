"""Finds workspaces. Servers ignore filters that they do not know, so every match is checked here."""

import asyncio
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from planwave.errors import BadInput, TransientError
from planwave.hcp.api.client import READS_AT_ONCE, Client, path
from planwave.hcp.api.configurations import CURRENT
from planwave.hcp.api.jsonapi import JsonApiDocument, Resource, dig
from planwave.hcp.api.transport import RequestRefused, suppress_not_found
from planwave.model.catalog import Query
from planwave.system.concurrency import for_each
from planwave.workspace import HcpSpec, Workspace

BACKEND = "hcp"
_MOST_SINGLE_READS = 20  # beyond that, list the organization once
_EXTRAS = "project,effective_tag_bindings"


@dataclass(frozen=True, slots=True)
class CatalogEntry:
    """The little that we keep of a workspace."""

    id: str
    name: str
    project_id: str | None
    project: str | None
    tags: tuple[str, ...]
    has_bindings: bool  # whether `tags` holds its key=value tags too
    is_local: bool
    allows_destroy: bool
    forbidden: frozenset[str]  # permissions that the token is said to lack
    repository: str | None = None
    working_directory: str = ""
    names_current_code: bool = True
    branch: str = ""
    applies_triggered_runs: bool = False


def read_entry(workspace: Resource, document: JsonApiDocument) -> CatalogEntry:
    project = document.related(workspace, "project")
    bindings = document.all_related(workspace, "effective-tag-bindings")
    listed = dig(workspace.relationships, "effective-tag-bindings", "data")
    needed = ("can-queue-run", "can-queue-apply", "can-queue-destroy", "can-read-state-outputs")
    to_change_settings = ("can-update", "can-update-variable")
    return CatalogEntry(
        id=workspace.id,
        name=workspace.text("name"),
        project_id=workspace.related_id("project"),
        project=project.text("name") if project else None,
        tags=_tags(map(str, workspace.get("tag-names") or ()), bindings),
        has_bindings=isinstance(listed, list) and len(listed) == len(bindings),
        is_local=workspace.text("execution-mode") == "local" or workspace.get("operations") is False,
        allows_destroy=workspace.get("allow-destroy-plan") is not False,
        forbidden=frozenset(
            name for name in needed + to_change_settings if workspace.get("permissions", name) is False
        ),
        repository=(workspace.text("vcs-repo", "identifier") or "a repository") if workspace.get("vcs-repo") else None,
        working_directory=workspace.text("working-directory"),
        names_current_code=CURRENT in (workspace.relationships or {}),
        branch=workspace.text("vcs-repo", "branch"),
        applies_triggered_runs=workspace.get("auto-apply-run-trigger") is True,
    )


def workspace_id_of(workspace: Workspace) -> str:
    """From the identity, because a workspace rebuilt from a record has no spec."""
    return workspace.spec.id if isinstance(workspace.spec, HcpSpec) else workspace.identity.rpartition("/")[2]


def as_workspace(client: Client, entry: CatalogEntry) -> Workspace:
    spec = HcpSpec(
        client.organization,
        entry.id,
        entry.name,
        entry.project,
        entry.repository,
        entry.working_directory,
        branch=entry.branch,
        applies_triggered_runs=entry.applies_triggered_runs,
    )
    return Workspace(entry.name, BACKEND, f"{BACKEND}:{client.host}/{entry.id}", spec, tags=entry.tags)


@contextmanager
def as_bad_input(client: Client) -> Iterator[None]:
    """For requests that are made before anything starts."""
    try:
        yield
    except (RequestRefused, TransientError) as error:
        source = client.transport.endpoint.token_source
        if isinstance(error, RequestRefused) and error.status == 401:
            raise BadInput(f"{error}. It may have expired, or belong to another host: create a new one.") from None
        raise BadInput(f"HCP Terraform: {error}. Check the address. The token is from {source}.") from None


class HcpCatalog:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._entries: dict[str, CatalogEntry] = {}
        self._listings: dict[tuple[tuple[str, str], ...], list[str]] = {}
        self._sources: dict[str, dict[str, str]] = {}
        self._single_reads = 0
        self._one_query_at_a_time = asyncio.Lock()

    async def find(self, query: Query) -> list[Workspace]:
        with as_bad_input(self._client):
            async with self._one_query_at_a_time:
                project_id = await self._project_id(query.project) if query.project else None
                named, excluded = _matcher(query.names), _matcher(query.exclude)
                entries = [
                    entry
                    for entry in await self._candidates(query.names, project_id)
                    if (not query.names or named(entry)) and not excluded(entry)
                    if project_id in (None, entry.project_id)
                ]
                if any("=" in tag for tag in query.tags):
                    await for_each(
                        [entry.id for entry in entries if not entry.has_bindings], self._read_bindings, READS_AT_ONCE
                    )
        found = (self._entries[key] for key in {entry.id for entry in entries})
        matches = (as_workspace(self._client, entry) for entry in found if set(query.tags) <= set(entry.tags))
        return sorted(matches, key=lambda workspace: workspace.name)

    async def trigger_sources(self, workspaces: Sequence[Workspace]) -> dict[str, list[str]]:
        ours = {each.name: workspace_id_of(each) for each in workspaces if each.backend == BACKEND}
        with as_bad_input(self._client):
            await for_each(ours.values(), self.sources_of, READS_AT_ONCE)
        return {name: sorted(self._sources[key].values()) for name, key in ours.items()}

    async def sources_of(self, workspace_id: str) -> dict[str, str]:
        """The ids and names of the workspaces whose applies queue a run in this one."""
        if workspace_id not in self._sources:
            where, sources = path("workspaces", workspace_id, "run-triggers"), {}
            for trigger in await self._client.items_if_shown(where, {"filter[run-trigger][type]": "inbound"}) or ():
                source = trigger.related_id("sourceable")
                if source and source != workspace_id:
                    sources[source] = trigger.text("sourceable-name") or source
            self._sources[workspace_id] = sources
        return self._sources[workspace_id]

    async def entries(self, workspace_ids: Sequence[str]) -> dict[str, CatalogEntry]:
        """Without those that do not exist or are hidden from the token."""
        if unknown := [key for key in workspace_ids if key not in self._entries]:
            await self._candidates(unknown, None)
        return {key: self._entries[key] for key in workspace_ids if key in self._entries}

    async def _candidates(self, names: Sequence[str], project_id: str | None) -> list[CatalogEntry]:
        """Every workspace that may match, and maybe many more."""
        filters = {"filter[project][id]": project_id} if project_id else {}
        if () in self._listings:
            filters = {}
        elif len(names) == 1 and re.fullmatch(r"\*?[\w-]+\*|\*[\w-]+", names[0]) and not names[0].startswith("ws-"):
            filters["search[wildcard-name]"] = names[0]
        elif names and not any(map(_is_glob, names)) and self._single_reads + len(names) <= _MOST_SINGLE_READS:
            self._single_reads += len(names)
            return [entry for name in names if (entry := await self._read_one(name))]
        key = tuple(filters.items())
        if key not in self._listings:
            pages = self._client.pages(self._client.workspaces_path, filters | {"sort": "name"}, extras=_EXTRAS)
            self._listings[key] = [self._keep(item, page).id async for page in pages for item in page.items]
        return [self._entries[workspace_id] for workspace_id in self._listings[key]]

    async def _read_one(self, name: str) -> CatalogEntry | None:
        by_id = [path("workspaces", name)] if name.startswith("ws-") else []
        for where in (*by_id, f"{self._client.workspaces_path}/{path(name)}"):
            with suppress_not_found():
                document = await self._client.get(where, extras=_EXTRAS)
                organization = document.item.related_id("organization") or self._client.organization
                if organization.lower() == self._client.organization.lower():
                    return self._keep(document.item, document)
        return None

    def _keep(self, workspace: Resource, document: JsonApiDocument) -> CatalogEntry:
        entry = self._entries[workspace.id] = read_entry(workspace, document)
        return entry

    async def _project_id(self, name: str) -> str:
        organization = self._client.organization
        if (listed := await self._client.items_if_shown(path("organizations", organization, "projects"))) is None:
            raise BadInput(f"{self._client.host} shows no projects to this token. Select by name or tag.")
        projects = {project.text("name"): project.id for project in listed}
        if name in projects or name in projects.values():
            return projects.get(name, name)
        known = ", ".join(sorted(projects)[:20]) or "none"
        raise BadInput(f"There is no project {name!r} in {organization} on {self._client.host}. It has: {known}.")

    async def _read_bindings(self, workspace_id: str) -> None:
        bindings = await self._client.items_if_shown(path("workspaces", workspace_id, "effective-tag-bindings"))
        if bindings is None:
            raise BadInput(
                f"{self._client.host} shows no key=value tags, so that selection cannot be checked. "
                "Select by name or by plain tag."
            )
        entry = self._entries[workspace_id]
        self._entries[workspace_id] = replace(entry, tags=_tags(entry.tags, bindings), has_bindings=True)


def _tags(plain: Iterable[str], bindings: Iterable[Resource]) -> tuple[str, ...]:
    bound = (f"{tag.text('key')}={tag.text('value')}" if tag.text("value") else tag.text("key") for tag in bindings)
    return tuple(sorted({*plain, *bound}))


def _is_glob(name: str) -> bool:
    return any(character in name for character in "*?[")


def _matcher(names: Sequence[str]) -> Callable[[CatalogEntry], bool]:
    exact, globs = set(names), [name for name in names if _is_glob(name)]
    return lambda entry: entry.name in exact or entry.id in exact or any(fnmatchcase(entry.name, g) for g in globs)
