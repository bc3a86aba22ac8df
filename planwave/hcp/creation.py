"""Makes sure that an attempt has exactly one run."""

import asyncio
import logging
import re
import time
from collections.abc import Callable
from contextlib import suppress

from planwave.errors import RunEnded, TransientError
from planwave.hcp.api.catalog import workspace_id_of
from planwave.hcp.api.client import Client, path
from planwave.hcp.api.snapshot import Snapshot
from planwave.hcp.api.state import is_empty
from planwave.hcp.api.status import locate
from planwave.hcp.api.transport import MayHaveArrived, RequestRefused
from planwave.hcp.runs.in_flight import InFlightRequests
from planwave.hcp.runs.lookup import RunLookup, newest_for, unmarked_for
from planwave.hcp.runs.marker import read_marker
from planwave.hcp.runs.notes import AttemptNotes
from planwave.hcp.runs.payload import asks_for_auto_apply, run_payload
from planwave.hcp.runs.triggers import TriggeredRuns
from planwave.hcp.settings.writer import HcpSettingWriter
from planwave.hcp.upload.uploads import Uploads
from planwave.model.backend import ApplyStatus, Run
from planwave.vocabulary import Confirmer, Operation, Phase

_MOST_LOST_REQUESTS = 3
_MOST_UNEXPLAINED_REFUSALS = 3
_BEING_PROCESSED = re.compile(r"process|upload|fetch|pending|not ready|not yet", re.IGNORECASE)


class RunCreator:
    def __init__(
        self,
        client: Client,
        triggers: TriggeredRuns,
        uploads: Uploads,
        in_flight: InFlightRequests,
        settings: HcpSettingWriter,
        lag: float,
    ) -> None:
        self._client = client
        self._triggers = triggers
        self._uploads = uploads
        self._in_flight = in_flight
        self._lookup = RunLookup(client)
        self._settings = settings
        self._lag = lag
        self._marker_is_checked = False
        self._first_created: str | None = None
        self._unmarked: dict[tuple[str, str], Snapshot] = {}  # runs that may be ours, by rollout and workspace

    async def ensure(self, run: Run) -> Snapshot | None:
        """The run, if this call created or found it."""
        await self._in_flight.landed(run)
        notes = AttemptNotes(run)
        if run.run_id or notes.nothing_to_destroy:
            return None
        payload = run_payload(workspace_id_of(run.workspace), run.workspace, run.request)
        run.report(Phase.QUEUED)
        if found := await self._await_lost(run) or await self._find_unrecorded(run):
            return found
        self._refuse_beside_unmarked(run)
        if triggered := await self._triggers.adopt_or_clear(run):
            return self._adopt(run, triggered, "which a run trigger queued after this rollout's apply upstream")
        if version := await self._uploads.send(run):
            payload = run_payload(workspace_id_of(run.workspace), run.workspace, run.request, version)
        await self._settings.before_create(run)
        lost = unexplained = 0
        delay = 0.25
        while True:
            try:
                return await self._in_flight.send(run, notes.sending_create, lambda go: self._post(run, payload, go))
            except MayHaveArrived as fault:
                run.say(f"Unsure whether the run was created ({fault}); looking for it before asking again.")
                if found := await self._await_lost(run):
                    return found
                if (lost := lost + 1) == _MOST_LOST_REQUESTS:
                    raise TransientError(f"cannot create a run: {fault}") from None
            except RequestRefused as refusal:
                newest = await self._configuration_status(run, refusal)
                if newest not in ("pending", "fetching") and not _BEING_PROCESSED.search(str(refusal)):
                    # It may have become ready just after the refusal.
                    unexplained += 1
                    if newest != "uploaded" or unexplained == _MOST_UNEXPLAINED_REFUSALS:
                        return await self._do_without_configuration(run, refusal)
                elif newest == "errored":
                    raise RunEnded("the service could not process the workspace's configuration") from None
                run.report(Phase.QUEUED, waiting_for="the workspace's configuration to be processed")
                await asyncio.sleep(delay := min(delay * 1.5, 10))

    async def find_for_stop(self, run: Run) -> ApplyStatus | None:
        """Identifies a run whose id was never recorded. Failing that, returns what can be said without one."""
        sent_at = AttemptNotes(run).create_sent_at
        is_last_look = sent_at is None or time.time() >= sent_at + self._lag
        if await (self._find_unrecorded(run) if sent_at is None else self._find_lost(run, is_last_look, is_last_look)):
            return None
        if not is_last_look:
            return ApplyStatus.UNCONFIRMED
        unmarked = self._unmarked.get(_place(run))
        others_confirm = run.request.confirmer in (Confirmer.MANUAL, Confirmer.SERVICE)
        may_apply = unmarked and others_confirm and (unmarked.auto_apply or locate(unmarked).is_confirmed)
        return ApplyStatus.UNKNOWN if may_apply else ApplyStatus.NOT_APPLIED

    def check_marker(self, run: Run, read_back: Snapshot) -> None:
        """Once, of the first run whose creation was answered with its marker: OTF only echoes a message."""
        if self._marker_is_checked or read_back.id != self._first_created:
            return
        self._marker_is_checked = True
        if not read_marker(read_back.message):
            run.say(
                f"{self._client.host} does not keep a run's message, so planwave knows its runs only from the "
                "rollout's records. A run whose creation gets no answer must be looked at by hand.",
                logging.WARNING,
            )

    async def _post(self, run: Run, payload: object, before_send: Callable[[], None]) -> Snapshot:
        try:
            created = await self._client.create_run(payload, before_send)
        except MayHaveArrived:
            AttemptNotes(run).sending_create()  # the lag counts from now
            raise
        except (RequestRefused, TransientError):
            AttemptNotes(run).create_had_no_effect()
            raise
        run.identify(created.id, self._client.link(run.workspace, created.id))
        if not read_marker(created.message):
            run.say("The server cut the run's message, and its marker with it. Shorten --message.", logging.WARNING)
        else:
            self._first_created = self._first_created or created.id
        if created.auto_apply and not created.plan_only and not asks_for_auto_apply(run.request):
            raise RunEnded(
                "the server set the run to apply itself, though it was asked not to. "
                "Switch off auto-apply in the workspace's settings"
            )
        return created

    async def _await_lost(self, run: Run) -> Snapshot | None:
        """Looks for the run of a request that got no answer, for as long as it could take to show."""
        if (sent_at := AttemptNotes(run).create_sent_at) is None:
            return None
        deadline = time.monotonic() + min(sent_at + self._lag - time.time(), self._lag)
        looks = 0
        while True:
            remaining = deadline - time.monotonic()
            if found := await self._find_lost(run, looks == 1 or remaining <= 0, remaining <= 0):
                return found
            if remaining <= 0:
                self._refuse_beside_unmarked(run)
                if run.request.confirmer is Confirmer.SERVICE:  # two runs would both apply themselves
                    raise RunEnded(
                        "the request to create its run got no answer, and the run has not shown. It may yet, and "
                        "would apply itself, so it was not asked for again: look at the workspace before you resume"
                    )
                return None
            await asyncio.sleep(min(0.25 * 2**looks, remaining))
            looks += 1

    async def _find_lost(self, run: Run, thorough: bool, is_last_look: bool) -> Snapshot | None:
        seen = await self._lookup.in_workspace(run, thorough=thorough)
        if found := newest_for(run.request, seen):
            return self._adopt(run, found, "whose creation had not been recorded")
        if is_last_look and not self._note_unmarked(run, seen):
            AttemptNotes(run).create_had_no_effect()
        return None

    async def _find_unrecorded(self, run: Run) -> Snapshot | None:
        seen = await self._lookup.without_record(run) if run.request.may_exist else []
        if found := newest_for(run.request, seen):
            return self._adopt(run, found, "which this rollout created earlier")
        self._note_unmarked(run, seen)
        return None

    def _note_unmarked(self, run: Run, seen: list[Snapshot]) -> bool:
        unmarked = unmarked_for(run.request, seen, AttemptNotes(run).create_sent_at)
        if unmarked and _place(run) not in self._unmarked:
            self._unmarked[_place(run)] = unmarked
            link = self._client.link(run.workspace, unmarked.id)
            run.say(f"{link} has no marker. It may be this rollout's, and is left alone.", logging.WARNING)
        return unmarked is not None

    def _refuse_beside_unmarked(self, run: Run) -> None:
        """Also in a later attempt, which a resumed rollout makes when it finds no run."""
        if unmarked := self._unmarked.get(_place(run)):
            raise RunEnded(
                f"{unmarked.id} may be this rollout's run or somebody else's, as the server has kept no marker on it. "
                "It was left alone, and no other was asked for: confirm or discard it by hand, then resume"
            )

    def _adopt(self, run: Run, found: Snapshot, why: str) -> Snapshot:
        run.identify(found.id, self._client.link(run.workspace, found.id))
        run.say(f"Following {found.id}, {why}.")
        return found

    async def _configuration_status(self, run: Run, refusal: RequestRefused) -> str | None:
        """Of the newest version. Raises if the refusal is about something else."""
        if refusal.is_not_found:
            source = self._client.transport.endpoint.token_source
            raise RunEnded(
                f"the workspace is gone, or the token from {source} may not queue this run. "
                "An organization token never can: use a user or team token"
            )
        if refusal.status != 422 or "configuration" not in str(refusal).lower():
            raise RunEnded(f"the run was refused: {refusal}")
        with suppress(RequestRefused):
            where = path("workspaces", workspace_id_of(run.workspace), "configuration-versions")
            versions = (await self._client.get(where)).items
            return next((each.text("status") for each in versions if not each.get("speculative")), None)
        return None

    async def _do_without_configuration(self, run: Run, refusal: RequestRefused) -> Snapshot | None:
        if "missing" not in str(refusal).lower():
            raise RunEnded(f"the run was refused: {refusal}")
        if run.request.operation is not Operation.DESTROY:
            raise RunEnded("the workspace has no configuration. Connect it to version control, or upload one")
        if not await is_empty(self._client, workspace_id_of(run.workspace)):
            raise RunEnded("the workspace has resources, but no configuration to destroy them with. Upload one")
        run.say("The workspace never had a configuration, so there is nothing to destroy.")
        AttemptNotes(run).found_nothing_to_destroy()
        return None


def _place(run: Run) -> tuple[str, str]:
    return run.request.rollout_id, run.workspace.identity
