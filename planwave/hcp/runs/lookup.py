"""Finds our own runs by their marker, with as few run lists as possible."""

import asyncio
from collections.abc import Iterable

from planwave.hcp.api.catalog import workspace_id_of
from planwave.hcp.api.client import Client, path
from planwave.hcp.api.snapshot import Snapshot
from planwave.hcp.api.status import FINAL, apply_began
from planwave.hcp.api.transport import RequestRefused
from planwave.hcp.runs.marker import may_be_remains_of, read_marker
from planwave.model.backend import Request, Run
from planwave.vocabulary import Operation

_NOT_FROM_THE_API = ("tfe-ui", "tfe-configuration-version", "terraform", "terraform+cloud")
_SECONDS_OF_DOUBT = 300  # a request takes time, and the server's clock is not ours


def newest_for(request: Request, runs: Iterable[Snapshot]) -> Snapshot | None:
    """Of this attempt or, where the request allows for one without a record, of a later one."""
    marked = [
        (marker.attempt, run)
        for run in runs
        if (marker := read_marker(run.message)) and marker.rollout_id == request.rollout_id
        if marker.attempt == request.attempt or (request.may_exist and marker.attempt > request.attempt)
    ]
    # Of two runs of one attempt, the first holds the workspace.
    return max(marked, key=lambda each: (each[0], -each[1].created_at.timestamp()))[1] if marked else None


def unmarked_for(request: Request, runs: Iterable[Snapshot], sent_at: float | None) -> Snapshot | None:
    """A run that may be the request's, with its marker lost, or anybody's. A plan-only run may safely be repeated."""
    for run in runs if request.operation.applies else ():
        is_recent = sent_at is not None and run.created_at.timestamp() > sent_at - _SECONDS_OF_DOUBT
        if (
            (run.status not in FINAL or (is_recent and apply_began(run)))
            and not (run.plan_only or run.is_triggered or run.source in _NOT_FROM_THE_API)
            and run.is_destroy == (request.operation is Operation.DESTROY)
            and may_be_remains_of(request, run.message)
        ):
            return run
    return None


class RunLookup:
    """Each look gives the runs that it saw, among which is the attempt's if it could be found."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._rollouts: dict[str, dict[str, list[Snapshot]] | None] = {}
        self._one_listing = asyncio.Lock()

    async def in_workspace(self, run: Run, *, thorough: bool) -> list[Snapshot]:
        """The current run is cheap to see. A run behind another, or a plan-only one, takes a run list."""
        workspace_id, request = workspace_id_of(run.workspace), run.request
        if request.operation.applies:
            current, _ = await self._client.current_run(workspace_id)
            if current and newest_for(request, [current]):
                return [current]
        if not thorough:
            return []
        return await self._client.recent_runs(workspace_id, plan_only=not request.operation.applies)

    async def without_record(self, run: Run) -> list[Snapshot]:
        """From one listing of the whole rollout, shared by all of its workspaces."""
        workspace_id, request = workspace_id_of(run.workspace), run.request
        async with self._one_listing:
            if request.rollout_id not in self._rollouts:
                self._rollouts[request.rollout_id] = await self._list_rollout(request)
        listed = self._rollouts[request.rollout_id]
        runs = list((listed or {}).get(workspace_id, ()))
        # The search may lag, so look at the workspace too. Only a busy one can hide a run behind its current one.
        current, is_locked = await self._client.current_run(workspace_id)
        if current and newest_for(request, [current]) and current.status not in FINAL:
            return [current]
        runs += [current] if current else []
        is_busy = is_locked or (current is not None and current.status not in FINAL)
        if listed is None or (is_busy and request.operation.applies and not newest_for(request, runs)):
            runs += await self._client.recent_runs(workspace_id, plan_only=not request.operation.applies)
        return runs

    async def _list_rollout(self, request: Request) -> dict[str, list[Snapshot]] | None:
        """By workspace. None if the server cannot search an organization's runs."""
        query = {"search[basic]": request.rollout_id}
        if not request.operation.applies:
            query["filter[operation]"] = "plan_only"
        runs: dict[str, list[Snapshot]] = {}
        try:
            async for page in self._client.pages(path("organizations", self._client.organization, "runs"), query):
                ours = [Snapshot.read(run, page) for run in page.items if request.rollout_id in run.text("message")]
                if page.has_next_page and len(ours) < len(page.items) / 2:
                    return None
                for run in ours:
                    runs.setdefault(run.workspace_id or "", []).append(run)
        except RequestRefused as error:
            if error.status == 401:
                raise
            return None
        return runs
