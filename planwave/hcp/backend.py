"""The backend for HCP Terraform and Terraform Enterprise."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from planwave.errors import BadInput, RunEnded, TransientError
from planwave.hcp.api import state
from planwave.hcp.api.catalog import BACKEND, HcpCatalog, as_bad_input, workspace_id_of
from planwave.hcp.api.client import Client
from planwave.hcp.api.endpoint import find_endpoint
from planwave.hcp.api.snapshot import Snapshot
from planwave.hcp.api.status import RunAction, RunProgress, action_to_stop, apply_status_of, locate
from planwave.hcp.api.transport import RequestRefused, Transport, make_http_client, suppress_not_found
from planwave.hcp.creation import RunCreator
from planwave.hcp.preflight import problems_with, token_kind
from planwave.hcp.runs.adoption import adopt, status_without_stopping, without_discard
from planwave.hcp.runs.follower import RunFollower
from planwave.hcp.runs.in_flight import InFlightRequests
from planwave.hcp.runs.notes import AttemptNotes
from planwave.hcp.runs.plans import log_cost_estimate, read_remote_plan, unredacted_plan
from planwave.hcp.runs.triggers import TriggeredRuns
from planwave.hcp.runs.unfinished import unfinished_runs
from planwave.hcp.runs.waiting_runs import WaitingRunFinder
from planwave.hcp.runs.watcher import RunWatcher
from planwave.hcp.server_check import check_server
from planwave.hcp.settings.preflight import setting_problems
from planwave.hcp.settings.writer import HcpSettingWriter
from planwave.hcp.upload.uploads import Uploads
from planwave.model.backend import ApplyStatus, Conditions, FoundRun, Run, StopLevel
from planwave.model.capabilities import ServerCheck
from planwave.model.sources import Sources
from planwave.model.waiting_runs import CurrentRuns
from planwave.options import Options, Overrides
from planwave.plan import NO_CHANGES, Plan
from planwave.specs.backend_settings import HcpSettings
from planwave.vocabulary import Confirmer, Outputs, Phase
from planwave.workspace import Workspace

_SECONDS_TO_CONNECT = 20
_PAUSES_BETWEEN_CONFIRMS = (0.2, 0.5, 1, 2, 4, 8)


@asynccontextmanager
async def open_hcp(
    settings: HcpSettings,
    *,
    token: str | None = None,
    token_source: str = "the caller",
    ca_file: Path | None = None,
    proxy: str | None = None,
    requests_per_second: float | None = None,
    lag: float = 10.0,
    environment: Mapping[str, str] = os.environ,
) -> AsyncIterator["HcpBackend"]:
    """Raises `BadInput` unless the host answers, accepts the token and knows the organization.

    `lag` is how many seconds a run may take to show, after a request that got no answer or an apply upstream.
    """
    if not settings.organization:
        raise BadInput("No HCP Terraform organization is named. Add `hcp: {organization: NAME}` or --organization.")
    endpoint = find_endpoint(settings.address, environment, token=token, token_source=token_source)
    async with make_http_client(endpoint, ca_file, proxy) as http:
        client = Client(Transport(endpoint, http, requests_per_second), settings.organization)
        await _connect(client)
        backend = HcpBackend(client, lag)
        try:
            yield backend
        finally:
            await backend.disconnect()


async def _connect(client: Client) -> None:
    with as_bad_input(client):
        try:
            async with asyncio.timeout(_SECONDS_TO_CONNECT):
                await client.transport.connect()
        except TimeoutError:
            raise TransientError(f"{client.host} did not answer in time") from None
        with suppress_not_found():
            await client.get(client.workspaces_path, {"page[size]": 1})
            return
    raise BadInput(
        f"{client.host} shows no organization {client.organization!r} to the token from "
        f"{client.transport.endpoint.token_source}. Check the name, and that the token belongs to a member."
    )


class HcpBackend:
    def __init__(self, client: Client, lag: float) -> None:
        self.catalog = HcpCatalog(client)
        self._client = client
        self._lag = lag
        self._watcher = RunWatcher(client)
        self._in_flight = InFlightRequests()
        self._triggers = TriggeredRuns(client, self.catalog, lag)
        self.settings = HcpSettingWriter(client, self._triggers.clear_blocker, lag)
        self._uploads = Uploads(client)
        self._creator = RunCreator(client, self._triggers, self._uploads, self._in_flight, self.settings, lag)
        self._followers: dict[str, RunFollower] = {}

    def describe(self) -> str:
        client = self._client
        return f"{client.host}, organization {client.organization}, token from {client.transport.endpoint.token_source}"

    async def disconnect(self) -> None:
        await self._watcher.close()
        await self._in_flight.close()
        self._uploads.close()

    async def preflight(self, workspaces: Sequence[Workspace], options: Options) -> list[str]:
        source = self._client.transport.endpoint.token_source
        ids = {each.name: workspace_id_of(each) for each in workspaces if each.backend == BACKEND}
        with as_bad_input(self._client):
            entries = await self.catalog.entries(list(ids.values()))
            problems = problems_with({name: entries.get(key) for name, key in ids.items()}, options, source)
            problems += await self._uploads.prepare(workspaces, entries, options)
            if options.upgrade and len(ids) == len(workspaces):
                problems.append("--upgrade is for tofu workspaces: HCP Terraform runs its own init. Leave it out.")
            if ids and await token_kind(self._client) == "organization":
                cause = f"The token from {source} is an organization token, which cannot create runs."
                problems.insert(0, f"{cause} Use a user or team token.")
        return problems

    async def check_server(self, workspaces: Sequence[Workspace]) -> ServerCheck | None:
        own = [each for each in workspaces if each.backend == BACKEND]
        return await check_server(self._client, own) if own else None

    async def current_runs(
        self, selected: Sequence[Workspace], fleet: Mapping[str, Workspace], options: Options
    ) -> CurrentRuns:
        with as_bad_input(self._client):
            return await WaitingRunFinder(self._client, self.catalog, fleet, options).find(selected)

    async def setting_problems(
        self, workspaces: Sequence[Workspace], options: Options, overrides: Overrides
    ) -> list[str]:
        with as_bad_input(self._client):
            return await setting_problems(self._client, self.catalog, workspaces, options, overrides)

    async def create(self, run: Run) -> None:
        with _refusal_ends_run():
            waiting = run.request.waiting_run
            if snapshot := await (adopt(self._client, run, waiting) if waiting else self._creator.ensure(run)):
                self._follower(run).last = snapshot
                _check_for_speculative_code(run, snapshot)
            await self._uploads.after_creation(run)

    async def await_plan(self, run: Run) -> Plan:
        if AttemptNotes(run).nothing_to_destroy:
            return NO_CHANGES
        follower = self._follower(run)
        with _refusal_ends_run():
            snapshot = await follower.follow(_is_past_planning, follower.plan_log)
            position = locate(snapshot)
            self._creator.check_marker(run, snapshot)
            _check_for_speculative_code(run, snapshot)
            await self._triggers.clear_latecomers(run)
            if _failed_before_applying(snapshot):
                raise await follower.ending(snapshot)
            await follower.plan_log.finish()
            await self.settings.check_run(run)
            snapshot = await self._client.with_plan(snapshot)
            log_cost_estimate(run, snapshot)
            plan = await read_remote_plan(self._client, run, snapshot, follower.plan_log.facts)
            plan = self._uploads.bind(run, plan)
            if not run.request.operation.applies and not position.is_finished:
                # The server took no notice of `plan-only`, and the run holds the workspace.
                while await self.stop(run, StopLevel.DISCARD) is ApplyStatus.UNCONFIRMED:
                    await asyncio.sleep(0.5)
        is_confirmed = position.is_confirmed or AttemptNotes(run).confirm_accepted
        return replace(plan, confirmed_elsewhere=is_confirmed and plan.has_changes)

    async def keep_unchanged_code(self, run: Run) -> None:
        await self._uploads.keep_unchanged(run)

    async def plan_json(self, run: Run) -> bytes:
        follower = self._follower(run)
        with _refusal_ends_run():
            snapshot = follower.last or await follower.read()
        return await unredacted_plan(self._client, run, snapshot.plan_id or "")

    async def confirm(self, run: Run) -> None:
        await self._in_flight.landed(run)
        notes, follower = AttemptNotes(run), self._follower(run)
        if notes.confirm_accepted:
            return
        if not run.request.operation.applies:
            raise RunEnded(f"a {run.request.operation} run is never confirmed")
        is_ours_to_confirm = run.request.confirmer in (Confirmer.PLANWAVE, Confirmer.PERSON)
        with _refusal_ends_run():
            for pause in _PAUSES_BETWEEN_CONFIRMS:
                offer = follower.take_fresh_offer() if is_ours_to_confirm else None
                until = _is_past_planning if is_ours_to_confirm else _is_past_confirming
                snapshot = offer or await follower.follow(until)
                if _failed_before_applying(snapshot):
                    raise await follower.ending(snapshot)
                if not locate(snapshot).may_confirm:
                    return
                if await self._in_flight.send(run, notes.sending_confirm, lambda go: self._send_confirm(run, go)):
                    # From here on, sweeps can follow it.
                    follower.last = replace(snapshot, status="confirmed")
                    run.report(Phase.APPLYING)
                    return
                await asyncio.sleep(pause)
        raise TransientError(f"{self._client.host} offers to confirm the run, but keeps refusing to")

    async def await_decision_elsewhere(self, run: Run) -> bool:
        with _refusal_ends_run():
            return await self._follower(run).await_decision()

    async def await_apply(self, run: Run) -> None:
        follower = self._follower(run)
        with _refusal_ends_run():
            snapshot = await follower.follow(lambda position: position.is_finished, follower.apply_log)
            if apply_status_of(snapshot) is not ApplyStatus.APPLIED:
                raise await follower.ending(snapshot)
            await follower.apply_status(snapshot)
        self._triggers.note_applied(snapshot)
        await self._uploads.after_end(run, ApplyStatus.APPLIED)
        with suppress(RequestRefused, TransientError):  # the apply has succeeded, whatever becomes of this
            await self._triggers.clear_latecomers(run)
            await self._triggers.clear_revivals(run)
            await self._uploads.warn_of_next_run(run)

    async def stop(self, run: Run, stop_level: StopLevel) -> ApplyStatus:
        notes = AttemptNotes(run)
        if not await self._in_flight.landed(run, timeout=1) and (notes.is_adopted or not run.run_id):
            return ApplyStatus.UNCONFIRMED
        if notes.is_adopted and not run.request.operation.applies:
            return ApplyStatus.NOT_APPLIED  # a review, whatever the run's owner does meanwhile
        try:
            without_run = None if run.run_id else await self._creator.find_for_stop(run)
            apply_status = without_run or await self._stop_known(run, stop_level)
            await self._uploads.after_end(run, apply_status, stop_level)
            return apply_status
        except RequestRefused as error:
            if not error.is_not_found:
                raise TransientError(str(error)) from None
        # The run is gone, or hidden from this token.
        last = self._follower(run).last if run.run_id else None
        others_confirm = run.request.confirmer in (Confirmer.MANUAL, Confirmer.SERVICE) and run.run_id
        was_confirmed = notes.confirm_sent or (last and (last.auto_apply or locate(last).is_confirmed))
        return ApplyStatus.UNKNOWN if others_confirm or was_confirmed else ApplyStatus.NOT_APPLIED

    async def close(self, run: Run) -> None:
        self._followers.pop(run.run_id or "", None)

    async def outputs(self, run: Run, *, reveal: bool) -> Outputs:
        workspace_id = workspace_id_of(run.workspace)
        with _refusal_ends_run():
            outputs = await state.read_outputs(self._client, workspace_id, reveal=reveal)
            if outputs is None:
                entry = (await self.catalog.entries([workspace_id])).get(workspace_id)
                if entry is None or "can-read-state-outputs" in entry.forbidden:
                    raise RunEnded("the token may not read the workspace's outputs. Give its team that permission")
                return {}
        run.redactor.add([output.value for output in outputs.values() if output.sensitive])
        return outputs

    async def is_empty(self, run: Run) -> bool:
        with _refusal_ends_run():
            return await state.is_empty(self._client, workspace_id_of(run.workspace))

    async def sources(self, workspace: Workspace) -> Sources | None:
        return self._uploads.sources(workspace)

    async def conditions(self, run: Run) -> Conditions | None:
        if run.workspace.upload is None:
            return None
        with _refusal_ends_run():
            version = await state.version_of(self._client, workspace_id_of(run.workspace))
        return Conditions(version, state_secret=version)

    async def unfinished_runs(self) -> list[FoundRun]:
        with as_bad_input(self._client):
            return await unfinished_runs(self._client, self.catalog)

    def _follower(self, run: Run) -> RunFollower:
        if not run.run_id:
            raise RunEnded("no run has been created for this attempt")
        follower = self._followers.get(run.run_id)
        if follower is None or follower.run is not run:
            follower = RunFollower(self._client, self._watcher, run, self._triggers.clear_blocker)
            self._followers[run.run_id] = follower
        return follower

    async def _send_confirm(self, run: Run, before_send: Callable[[], None]) -> bool:
        comment = f"Confirmed by planwave rollout {run.request.rollout_id}"
        accepted = await self._client.act(run.run_id or "", RunAction.APPLY, comment, before_send)
        if accepted:
            AttemptNotes(run).confirm_was_accepted()
        return accepted

    async def _stop_known(self, run: Run, stop_level: StopLevel) -> ApplyStatus:
        notes, follower = AttemptNotes(run), self._follower(run)
        snapshot = await follower.read()
        position = locate(snapshot)
        if position.is_finished:
            return await follower.apply_status(snapshot)
        # An accepted confirmation counts before it shows.
        apply_status = (
            ApplyStatus.APPLYING if notes.confirm_accepted and not position.is_confirmed else apply_status_of(snapshot)
        )
        if notes.is_adopted:
            if not (notes.confirm_sent and apply_status is ApplyStatus.APPLYING):
                return status_without_stopping(run, apply_status, stop_level, self._lag)
            snapshot = without_discard(snapshot)
        if action := action_to_stop(snapshot, apply_status, stop_level, notes.actions_not_to_repeat, datetime.now(UTC)):
            await self._take(run, snapshot, action)
        elif apply_status is ApplyStatus.APPLYING:
            await follower.apply_log.catch_up()
        return apply_status

    async def _take(self, run: Run, snapshot: Snapshot, action: RunAction) -> None:
        try:
            if not await self._client.act(snapshot.id, action, "Stopped by planwave", None):
                return
            run.say(f"Asked {self._client.host} to {action} the run, which was {snapshot.status}.")
        except RequestRefused as error:
            if not error.is_not_found:
                raise
            access = "admin" if action is RunAction.FORCE_CANCEL else "write"
            run.say(f"The token may not {action} the run: that needs {access} access.", logging.ERROR)
        AttemptNotes(run).took(action)


def _check_for_speculative_code(run: Run, snapshot: Snapshot) -> None:
    if run.request.operation.applies and snapshot.plan_only:
        raise RunEnded(
            "the workspace's default code is somebody's speculative upload, such as that of `terraform plan`, which "
            "must not be applied. Upload the code that is meant, or give the workspace `upload` in the fleet file"
        )
    if snapshot.has_speculative_code and run.workspace.upload is None:
        run.say("This plan is of somebody's speculative upload, which is the default code here.", logging.WARNING)


def _failed_before_applying(snapshot: Snapshot) -> bool:
    return apply_status_of(snapshot) is ApplyStatus.NOT_APPLIED and not locate(snapshot).succeeded


def _is_past_confirming(position: RunProgress) -> bool:
    return position.is_finished or position.is_confirmed


def _is_past_planning(position: RunProgress) -> bool:
    return position.may_confirm or _is_past_confirming(position)


@contextmanager
def _refusal_ends_run() -> Iterator[None]:
    try:
        yield
    except RequestRefused as error:
        hint = ". The run or its workspace is gone, or the token lacks the permission" if error.is_not_found else ""
        raise RunEnded(f"{error}{hint}") from None
