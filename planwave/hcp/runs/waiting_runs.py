"""Finds the runs that wait for a confirmation, and says which of them a rollout must not confirm."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from planwave.hcp.api.catalog import BACKEND, HcpCatalog, workspace_id_of
from planwave.hcp.api.client import READS_AT_ONCE, Client, path
from planwave.hcp.api.jsonapi import JsonApiDocument, Resource
from planwave.hcp.api.overview import WorkspaceOverview, read_overviews
from planwave.hcp.api.snapshot import Snapshot
from planwave.hcp.api.status import FINAL, locate
from planwave.hcp.api.transport import RequestRefused, suppress_not_found
from planwave.hcp.runs.marker import read_marker
from planwave.hcp.runs.unfinished import owner_of
from planwave.model.waiting_runs import CurrentRuns, WaitingRun, stale_reason
from planwave.options import Options
from planwave.plan.reader import read_plan
from planwave.secrets.redaction import Redactor
from planwave.system.concurrency import for_each
from planwave.vocabulary import Confirmer, Operation
from planwave.workspace import Workspace

ORIGIN_INCLUDES = "created_by,configuration_version,configuration_version.ingress_attributes"
_LONGEST_MESSAGE = 200


class WaitingRunFinder:
    def __init__(self, client: Client, catalog: HcpCatalog, fleet: Mapping[str, Workspace], options: Options) -> None:
        self._client = client
        self._catalog = catalog
        self._ids = {name: workspace_id_of(each) for name, each in fleet.items() if each.backend == BACKEND}
        self._options = options
        self._overviews: dict[str, WorkspaceOverview] = {}
        self._planned_from: dict[str, datetime] = {}
        self._recent_runs: dict[str, list[Snapshot]] = {}
        self._changes_outputs: dict[str, bool] = {}
        self._found = CurrentRuns()

    async def find(self, selected: Sequence[Workspace]) -> CurrentRuns:
        names = {name for each in selected for name in (each.name, *each.upstreams) if name in self._ids}
        self._overviews = await read_overviews(self._client, {self._ids[name] for name in names})
        await for_each(selected, self._read_current_run, READS_AT_ONCE)
        waiting = self._found.waiting
        for workspace in selected if self._options.operation is not Operation.DESTROY else ():
            run = waiting.get(workspace.name)
            if run and not run.objection and (upstream := await self._upstream_changed_since_plan(workspace)):
                waiting[workspace.name] = run.model_copy(update={"objection": stale_reason(upstream)})
        return self._found

    async def _read_current_run(self, workspace: Workspace) -> None:
        """A run that is included in a workspace may lack its actions, and never says who made it."""
        overview = self._overviews[self._ids[workspace.name]]
        run_id = overview.document.related_id("current-run")
        if not run_id:
            return
        if overview.current_run and overview.current_run.status in FINAL:
            self._note_not_waiting(workspace, overview.current_run)
            return
        document = await self._client.get(path("runs", run_id), extras=ORIGIN_INCLUDES)
        item, run = document.item, Snapshot.read(document.item, document)
        position = locate(run)
        if position.may_confirm or (position.needs_attention and not position.is_confirmed):
            commit = commit_of(document)
            self._found.waiting[workspace.name] = WaitingRun(
                run_id=run_id,
                url=self._client.link(workspace, run_id),
                created_at=run.created_at,
                author=commit.text("sender-username")
                if run.source == "tfe-configuration-version" and commit.text("sender-username")
                else owner_of(run, document.related(item, "created-by")),
                message=run.message.strip().partition("\n")[0][:_LONGEST_MESSAGE],
                commit=commit.text("commit-sha") or None,
                objection=_objection_to_kind(item, run, self._options),
            )
            planning_at = item.time("status-timestamps", "planning-at") or run.created_at
            self._planned_from[workspace.name] = max(planning_at, run.created_at)
        else:
            self._note_not_waiting(workspace, run)

    def _note_not_waiting(self, workspace: Workspace, run: Snapshot) -> None:
        if run.status == "errored":
            self._found.errored.add(workspace.name)
        elif run.status not in FINAL:
            self._found.working[workspace.name] = run.status

    async def _upstream_changed_since_plan(self, workspace: Workspace) -> str | None:
        """The service notices when a plan's own state has moved on, but not when one that it read has."""
        upstreams = {self._ids[name]: name for name in workspace.upstreams if name in self._ids}
        if not self._options.no_infer:  # a trigger's source counts even if it is not in the fleet
            upstreams = await self._catalog.sources_of(self._ids[workspace.name]) | upstreams
        for workspace_id, name in upstreams.items():
            if await self._outputs_may_have_changed(workspace_id, self._planned_from[workspace.name]):
                return name
        return None

    async def _outputs_may_have_changed(self, workspace_id: str, since: datetime) -> bool:
        if workspace_id not in self._overviews:
            with suppress_not_found():
                self._overviews |= await read_overviews(self._client, {workspace_id})
        if workspace_id not in self._overviews:
            return False  # hidden from the token
        written_at = self._overviews[workspace_id].document.time("latest-change-at")  # of its state
        if written_at and written_at <= since:
            return False
        if workspace_id not in self._recent_runs:
            self._recent_runs[workspace_id] = await self._client.recent_runs(workspace_id)
        if written_at:
            since -= timedelta(seconds=1)  # a run's times are cut to whole seconds
        applies = [run for run in self._recent_runs[workspace_id] if run.applied_at and run.applied_at > since]
        for run in applies:
            if run.id not in self._changes_outputs:
                self._changes_outputs[run.id] = await self._may_change_outputs(run)
            if self._changes_outputs[run.id]:
                return True
        # With no apply to explain it, the state was pushed, or written by an apply that failed.
        return written_at is not None and not applies

    async def _may_change_outputs(self, run: Snapshot) -> bool:
        for form in ("json-output-redacted", "json-output"):
            with suppress(RequestRefused, ValueError, RecursionError):
                body = await self._client.transport.get_file(path("plans", run.plan_id or "", form))
                return bool(read_plan(json.loads(body), Redactor()).outputs)
        return True


def commit_of(run: JsonApiDocument) -> Resource:
    """Empty unless the run's code came from version control."""
    configuration = run.related(run.item, "configuration-version")
    return (configuration and run.related(configuration, "ingress-attributes")) or Resource()


def _objection_to_kind(item: Resource, run: Snapshot, options: Options) -> str | None:
    """A run is confirmed only by the command that would have made one like it."""
    marker = read_marker(run.message)
    if marker and marker.confirmer is not Confirmer.MANUAL:
        return f"its run belongs to rollout {marker.rollout_id}; let that confirm it, or resume or cancel it"
    if not marker and run.source == "tfe-api" and (not run.message or "[planwave" in run.message):
        return "its run came through the API and its message is lost, so it may be a rollout's; confirm it on its page"
    if item.get("save-plan") is True or run.status == "planned_and_saved":
        return "its run is a saved plan; apply it with the command line that saved it, or on its page"
    if item.get("target-addrs"):
        return "its run is limited to some targets, so its plan is not the whole change; confirm it on its page"
    kind, command = (
        ("a destroy", "destroy")
        if run.is_destroy
        else ("a refresh-only", "apply --refresh-only")
        if item.get("refresh-only") is True
        else ("an ordinary", "apply")
    )
    wanted = "destroy" if options.operation is Operation.DESTROY else "apply" + " --refresh-only" * options.refresh_only
    return None if command == wanted else f"its run is {kind} run, which only `{command} --adopt-waiting` confirms"
