"""Runs that our own applies queue downstream. Left alone, one rests with the lock and ours never starts."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

from planwave.hcp.api.catalog import HcpCatalog, workspace_id_of
from planwave.hcp.api.client import Client, path
from planwave.hcp.api.snapshot import Snapshot
from planwave.hcp.api.status import FINAL, SUCCEEDED, action_to_stop, apply_status_of
from planwave.hcp.api.transport import suppress_not_found
from planwave.hcp.runs.marker import read_marker
from planwave.hcp.runs.notes import AttemptNotes
from planwave.hcp.runs.payload import run_variables
from planwave.model.backend import ApplyStatus, Request, Run, StopLevel
from planwave.system.retries import polled
from planwave.vocabulary import Operation


@dataclass(frozen=True, slots=True)
class UpstreamApply:
    workspace_id: str | None
    at: datetime | None


def cause_of(run: Snapshot, request: Request) -> str | None:
    """The apply of ours that queued this run, if one did."""
    if run.triggering_run:
        return run.triggering_run if run.triggering_run in request.upstream_runs else None
    return next((key for key in request.upstream_runs if key in run.message), None) if run.is_triggered else None


def has_unknown_cause(run: Snapshot) -> bool:
    """OTF does not say which apply queued a run, and a colleague's may have come at the same time as ours."""
    return run.is_triggered and not run.triggering_run and "run-" not in run.message and run.status not in FINAL


def saw_every_upstream(cause: str, upstream: Mapping[str, UpstreamApply | None]) -> bool:
    """A run queued before another upstream had been applied may have planned against its old outputs."""
    times = {key: applied.at if applied else None for key, applied in upstream.items()}
    queued_at = times.pop(cause)
    return all(at is not None and queued_at is not None and at < queued_at for at in times.values())


class TriggeredRuns:
    def __init__(self, client: Client, catalog: HcpCatalog, lag: float) -> None:
        self._client = client
        self._catalog = catalog
        self._lag = lag
        self._applied: dict[str, UpstreamApply] = {}
        self._destroyed: set[str] = set()

    def note_applied(self, run: Snapshot) -> None:
        self._applied[run.id] = UpstreamApply(run.workspace_id, run.applied_at)

    async def adopt_or_clear(self, run: Run) -> Snapshot | None:
        """Before creating a run: the triggered one, if it does just what ours would. Any others are ended."""
        expected = await self._expected(run)
        if not expected:
            return None
        deadline = time.monotonic() + (self._lag if run.request.attempt == 1 else 0)
        triggered = await self._await_triggered(workspace_id_of(run.workspace), run.request, expected, deadline)
        AttemptNotes(run).expect_triggers(len(triggered) < expected)
        if len(triggered) == expected == 1 and await self._is_equivalent(run, triggered[0]):
            return triggered[0]
        await self._end_ours(run, run.request, triggered)
        return None

    async def clear_latecomers(self, run: Run) -> None:
        """A triggered run that appeared after ours would follow it, with a second apply or a lock."""
        if AttemptNotes(run).triggers_to_come:
            triggered = await self._listed(workspace_id_of(run.workspace), run.request)
            await self._end_ours(run, run.request, triggered)
            AttemptNotes(run).expect_triggers(len(triggered) < await self._expected(run))

    async def clear_revivals(self, run: Run) -> None:
        """A destroy triggers runs too, in workspaces that were destroyed before it. They would build them anew."""
        if run.request.operation is not Operation.DESTROY:
            return
        workspace_id = workspace_id_of(run.workspace)
        self._destroyed.add(workspace_id)
        ours = replace(run.request, upstream_runs=frozenset({run.run_id or ""}))
        where = path("workspaces", workspace_id, "run-triggers")
        triggers = await self._client.items(where, {"filter[run-trigger][type]": "outbound"})
        targets = {trigger.related_id("workspace") for trigger in triggers}
        deadline = time.monotonic() + self._lag
        for target in self._destroyed.intersection(targets):
            await self._end_ours(run, ours, await self._await_triggered(target, ours, 1, deadline))

    async def clear_blocker(self, run: Run, blocker: Snapshot) -> None:
        """Ends the run ahead of ours if we caused it: by a trigger, or by a request that arrived very late."""
        marker, request = read_marker(blocker.message), run.request
        is_twin = marker is not None and (marker.rollout_id, marker.attempt) == (request.rollout_id, request.attempt)
        if is_twin or cause_of(blocker, request):
            await self._end(run, [blocker])

    async def _expected(self, run: Run) -> int:
        if not run.request.operation.applies or not any(map(_is_remote, run.request.upstream_runs)):
            return 0
        sources = await self._catalog.sources_of(workspace_id_of(run.workspace))
        upstream = await self._upstream(run.request) if sources else {}
        return sum(1 for applied in upstream.values() if applied and applied.workspace_id in sources)

    async def _upstream(self, request: Request) -> dict[str, UpstreamApply | None]:
        for key in filter(_is_remote, request.upstream_runs):
            if key not in self._applied:
                with suppress_not_found():
                    if (earlier := await self._client.run(key)).status == "applied":
                        self.note_applied(earlier)
        return {key: self._applied.get(key) for key in request.upstream_runs}

    async def _await_triggered(
        self, workspace_id: str, request: Request, expected: int, deadline: float
    ) -> list[Snapshot]:
        read = partial(self._triggered, workspace_id, request, expected)
        return await polled(read, lambda runs: len(runs) >= expected, first_pause=0.4, growth=4, deadline=deadline)

    async def _triggered(self, workspace_id: str, request: Request, expected: int) -> list[Snapshot]:
        """The current run is cheap to see; run lists are scarce."""
        if expected == 1 and request.attempt == 1:
            current, is_locked = await self._client.current_run(workspace_id)
            if current and (cause_of(current, request) or has_unknown_cause(current)):
                return [current]
            if not is_locked and (current is None or current.status in FINAL):
                return []
        return await self._listed(workspace_id, request)

    async def _listed(self, workspace_id: str, request: Request) -> list[Snapshot]:
        runs = await self._client.recent_runs(workspace_id)
        return [each for each in runs if cause_of(each, request) or has_unknown_cause(each)]

    async def _is_equivalent(self, run: Run, triggered: Snapshot) -> bool:
        request = run.request
        cause = cause_of(triggered, request)
        return (
            cause is not None
            and request.operation is Operation.APPLY
            and not request.plan.refresh_only
            and run.workspace.upload is None
            and request.attempt == 1
            and not request.settings
            and not (request.plan.targets or request.plan.replacements or run_variables(run.workspace, request))
            and not triggered.cancel_requested
            and (triggered.status not in FINAL or triggered.status in SUCCEEDED)
            and saw_every_upstream(cause, await self._upstream(request))
        )

    async def _end_ours(self, run: Run, request: Request, triggered: Sequence[Snapshot]) -> None:
        for other in triggered:
            if not cause_of(other, request):
                risk = (
                    "build a destroyed workspace again" if request.operation is Operation.DESTROY else "hold the lock"
                )
                run.say(
                    f"A run trigger queued {other.id}, and {self._client.host} does not say after whose apply. "
                    f"It is left alone, and may {risk}: confirm or discard it by hand.",
                    logging.WARNING,
                )
        await self._end(run, [other for other in triggered if cause_of(other, request)])

    async def _end(self, run: Run, others: Sequence[Snapshot]) -> None:
        """Newest first, or each one that ends would let the next begin."""
        for other in others:
            if other.id == run.run_id or apply_status_of(other) is not ApplyStatus.UNCONFIRMED:
                continue
            fresh = await self._client.run(other.id)
            action = action_to_stop(fresh, apply_status_of(fresh), StopLevel.DISCARD, [], datetime.now(UTC))
            comment = f"Superseded by a run of planwave rollout {run.request.rollout_id}"
            with suppress_not_found():
                if action and await self._client.act(other.id, action, comment, None):
                    run.say(f"Ended {other.id}, which this rollout had caused, so that it cannot apply.")


def _is_remote(run_id: str) -> bool:
    return run_id.startswith("run-")
