"""Runs a folder's code in a workspace: the `upload` key."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from planwave.errors import PlanwaveError, RunEnded
from planwave.hcp.api.catalog import CatalogEntry, workspace_id_of
from planwave.hcp.api.client import Client
from planwave.hcp.api.configurations import Configurations, VersionKind
from planwave.hcp.api.snapshot import Snapshot
from planwave.hcp.api.status import apply_status_of
from planwave.hcp.api.transport import RequestRefused
from planwave.hcp.upload.bundles import Bundles
from planwave.hcp.upload.checks import ONLY_PLANS
from planwave.hcp.upload.default_code import DefaultCodeKeeper, UploadRecord, note_version, update_record
from planwave.model.backend import ApplyStatus, Run, StopLevel
from planwave.model.binding import UPLOADED_CODE
from planwave.model.sources import Sources
from planwave.options import Options
from planwave.plan import Plan
from planwave.vocabulary import Operation
from planwave.wording.text import by_cause
from planwave.workspace import HcpSpec, Workspace

_BEGUN = (ApplyStatus.APPLIED, ApplyStatus.PARTLY_APPLIED, ApplyStatus.STATE_UNSAVED, ApplyStatus.UNKNOWN)
_NEEDS_WAITING = (
    "this server makes each upload the default code at once, and with --no-wait nobody would undo that for a plan "
    "that is not applied. Leave out --no-wait"
)


class Uploads:
    """Sends no request for a workspace without `upload`."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._configurations = Configurations(client)
        self._default = DefaultCodeKeeper(self._configurations)
        self._bundles = Bundles()
        self._sent: set[str] = set()  # versions that hold this process's archives
        self._last_runs: dict[str, Run] = {}  # by workspace id, for a retry to learn what the attempt before it owes
        self._options = Options(operation=Operation.PLAN)  # until `prepare` brings those of the rollout

    def close(self) -> None:
        self._bundles.close()

    async def prepare(
        self, workspaces: Sequence[Workspace], entries: Mapping[str, CatalogEntry], options: Options
    ) -> list[str]:
        """Packs the archives that every wave and retry will get. Returns the reasons not to start."""
        self._bundles.close()
        self._bundles, self._sent, self._last_runs, self._options = Bundles(), set(), {}, options
        if not (uploading := [each for each in workspaces if self._is_for(each)]):
            return []

        def causes(workspace: Workspace) -> list[str]:
            refusals = list(_refusals(workspace, entries.get(workspace_id_of(workspace)), options))
            return refusals + self._bundles.problems_with(workspace, pack=not refusals)

        return by_cause(await asyncio.to_thread(lambda: {each.name: causes(each) for each in uploading}))

    def sources(self, workspace: Workspace) -> Sources | None:
        return self._bundles.sources_of(workspace) if self._is_for(workspace) else None

    async def send(self, run: Run) -> str | None:
        """The version that the attempt's run must name, if any."""
        if not self._is_for(run.workspace):
            return None
        workspace_id, applies = workspace_id_of(run.workspace), run.request.operation.applies
        if (record := UploadRecord.of(run)) is None:
            record = await self._default.first_record(run, self._last_runs.get(workspace_id))
            # Such a workspace takes no copy of its earlier code, and its next run comes from the repository.
            record.save(run, is_settled=_is_on_vcs(run.workspace))
        self._last_runs[workspace_id] = run
        if (version := record.version) is None:
            run.say(f"Uploading {self._bundles.describe(run.workspace)}.")
            kind = VersionKind.PROVISIONAL if applies else VersionKind.SPECULATIVE
            archive = self._bundles.archive_of(run.workspace)
            version = await self._configurations.send(workspace_id, archive, kind, partial(note_version, run))
            update_record(run, version=version, code=self._bundles.sources_of(run.workspace).settings[UPLOADED_CODE])
            self._sent.add(version)
        if applies and self._options.no_wait and await self._default.put_back(run):
            raise RunEnded(_NEEDS_WAITING)
        return version

    async def after_creation(self, run: Run) -> None:
        """Not before, as a version may turn current by being used. The run keeps the one that it was created with."""
        if not (run.request.operation.applies and self._options.no_wait):
            await self._default.put_back(run)

    def bind(self, run: Run, plan: Plan) -> Plan:
        record = UploadRecord.of(run)
        return replace(plan, binding=plan.binding | {UPLOADED_CODE: record.code[:32]}) if record else plan

    async def keep_unchanged(self, run: Run) -> None:
        try:
            if record := UploadRecord.of(run):
                await self._keep(run, record)
        except RequestRefused as refusal:
            raise RunEnded(f"it has no changes, but the code could not be made its default: {refusal}") from None

    async def after_end(self, run: Run, apply_status: ApplyStatus, stop_level: StopLevel = StopLevel.LOOK) -> None:
        """Once an apply has begun, the earlier code would undo it. The run's outcome stands, whatever fails here."""
        if (record := UploadRecord.of(run)) is None:
            return
        if apply_status in _BEGUN:
            try:
                await self._keep(run, record)
            except PlanwaveError as error:
                run.set_warning(
                    f"Its default code may still be the earlier one, so the next run could undo this apply: {error}. "
                    "Apply it again, without --changed."
                )
        elif apply_status is ApplyStatus.NOT_APPLIED and stop_level > StopLevel.LOOK:
            with suppress(PlanwaveError):  # it has left a warning
                await self._default.put_back(run)

    async def warn_of_next_run(self, run: Run) -> None:
        """A run keeps the code that it was queued with, also if it had to wait for our apply."""
        if (record := UploadRecord.of(run)) is None or record.before is None:
            return
        next_run, _ = await self._client.current_run(workspace_id_of(run.workspace))
        if next_run is None or next_run.is_triggered or next_run.plan_only:
            return
        if next_run.configuration_id == record.before and next_run.id != run.run_id and _may_apply(next_run):
            link = self._client.link(run.workspace, next_run.id)
            run.set_warning(f"Somebody's run has the earlier code, and would undo this apply. Discard it: {link}")

    async def _keep(self, run: Run, record: UploadRecord) -> None:
        is_at_hand = record.version in self._sent and not record.is_settled
        await self._default.keep(run, self._bundles.archive_of(run.workspace) if is_at_hand else None)

    def _is_for(self, workspace: Workspace) -> bool:
        """An applied --refresh-only run would make code the default that no plan has covered."""
        return workspace.upload is not None and not (self._options.refresh_only or self._options.adopt_waiting)


def _may_apply(run: Snapshot) -> bool:
    return apply_status_of(run) is not ApplyStatus.NOT_APPLIED


def _is_on_vcs(workspace: Workspace) -> bool:
    return isinstance(workspace.spec, HcpSpec) and workspace.spec.repository is not None


def _refusals(workspace: Workspace, entry: CatalogEntry | None, options: Options) -> Iterator[str]:
    if options.operation.applies and _is_on_vcs(workspace):
        yield f"{ONLY_PLANS} Merge the code and drop `upload`, or use --exclude."
    elif options.operation.applies and options.no_wait and entry and not entry.names_current_code:
        yield f"{_NEEDS_WAITING}."
