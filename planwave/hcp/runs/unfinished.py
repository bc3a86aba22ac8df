"""Every unfinished run of an organization, whoever created it."""

from contextlib import suppress
from dataclasses import replace

from planwave.hcp.api.catalog import HcpCatalog, as_workspace
from planwave.hcp.api.client import Client, path
from planwave.hcp.api.jsonapi import JsonApiDocument, Resource
from planwave.hcp.api.snapshot import Snapshot
from planwave.hcp.api.status import FINAL, locate
from planwave.hcp.api.transport import RequestRefused
from planwave.hcp.runs.marker import read_marker
from planwave.model.backend import FoundRun

_UNFINISHED = {"filter[status_group]": "non_final"}
_Owned = dict[str, tuple[Snapshot, str]]


async def unfinished_runs(client: Client, catalog: HcpCatalog) -> list[FoundRun]:
    runs = await _from_organization(client)
    if runs is None:
        runs = await _from_workspaces(client)
    entries = await catalog.entries(list({run.workspace_id or "": None for run, _ in runs.values()}))
    found: list[FoundRun] = []
    waiting: dict[str, tuple[str, ...]] = {}
    # Last in line first, so that each run knows those behind it. Times may be no finer than seconds.
    for run, owner in sorted(runs.values(), key=lambda each: (each[0].status == "pending", each[0].created_at))[::-1]:
        if not (entry := entries.get(run.workspace_id or "")):
            continue
        workspace, position = as_workspace(client, entry), locate(run)
        holds_lock = not run.plan_only and run.status != "planned_and_saved"
        behind = waiting.get(entry.id, ()) if holds_lock else ()
        if holds_lock and run.status == "pending":
            waiting[entry.id] = (run.id, *behind)
        found.append(
            FoundRun(
                workspace=workspace,
                run_id=run.id,
                url=client.link(workspace, run.id),
                status=run.status,
                phase=position.phase,
                confirmed=position.is_confirmed and not position.needs_attention,
                is_destroy=run.is_destroy,
                created_at=run.created_at,
                owner=owner,
                marker=read_marker(run.message),
                blocks=behind,
                needs_override=position.needs_attention,
                has_message=bool(run.message),
            )
        )
    found.reverse()
    return sorted(found, key=lambda run: run.created_at)


async def _from_organization(client: Client) -> _Owned | None:
    """None if the server has no such list, or would send its whole history."""
    where = path("organizations", client.organization, "runs")
    runs: _Owned = {}
    lock_holders: set[str] = set()
    try:
        # The list may hide plan-only runs unless they are asked for.
        for query in (_UNFINISHED, _UNFINISHED | {"filter[operation]": "plan_only"}):
            async for page in client.pages(where, query, extras="created_by,workspace"):
                unfinished = _unfinished_in(page)
                if page.has_next_page and len(unfinished) < len(page.items) / 2:
                    return None
                runs |= unfinished
                locked = (each for each in page.included or () if each.related_type("locked-by") == "runs")
                lock_holders.update(key for each in locked for key in each.related_ids("locked-by"))
            if any(run.plan_only for run, _ in runs.values()):
                break
    except RequestRefused as error:
        if error.status == 401:
            raise
        return None
    # The list goes back only a year, and an older run may be the one that blocks the rest.
    for run_id in lock_holders - runs.keys():
        with suppress(RequestRefused):
            runs |= _unfinished_in(await client.get(path("runs", run_id), extras="created_by"))
    return dict(reversed(runs.items()))


async def _from_workspaces(client: Client) -> _Owned:
    """A run list for each busy workspace. It misses a plan-only run in a workspace that is otherwise idle."""
    runs: _Owned = {}
    async for page in client.pages(client.workspaces_path, {"sort": "name"}, include="current_run"):
        for workspace in page.items:
            current = Snapshot.current_of(workspace, page)
            if not workspace.get("locked") and (current is None or current.status in FINAL):
                continue
            async for listed in client.pages(path("workspaces", workspace.id, "runs"), extras="created_by"):
                unfinished = _unfinished_in(listed)
                runs |= {key: (replace(run, workspace_id=workspace.id), by) for key, (run, by) in unfinished.items()}
                if len(unfinished) < len(listed.items):
                    break
    return dict(reversed(runs.items()))


def _unfinished_in(page: JsonApiDocument) -> _Owned:
    runs = ((Snapshot.read(item, page), page.related(item, "created-by")) for item in page.items)
    return {run.id: (run, owner_of(run, creator)) for run, creator in runs if run.status not in FINAL}


def owner_of(run: Snapshot, creator: Resource | None) -> str:
    if run.is_triggered:
        return "a run trigger"
    return (creator.text("username") if creator else "") or run.source or "unknown"
