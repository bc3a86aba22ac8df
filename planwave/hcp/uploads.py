"""Runs a folder's code in a workspace: the `upload` key."""

import asyncio
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from planwave.backend import ApplyStatus, Run, StopLevel
from planwave.errors import PlanwaveError, RunEnded
from planwave.hcp.catalog import CatalogEntry, workspace_id_of
from planwave.hcp.client import Client
from planwave.hcp.configurations import Configurations, VersionKind
from planwave.hcp.default_code import DefaultCodeKeeper, UploadRecord, note_version, update_record
from planwave.hcp.transport import RequestRefused
from planwave.model import Operation
from planwave.options import Options
from planwave.plan import Plan
from planwave.sources import Sources
from planwave.upload.bundles import UPLOADED_CODE, Bundles
from planwave.upload.checks import ONLY_PLANS, by_cause
from planwave.workspace import HcpSpec, Workspace

_BEGUN = (ApplyStatus.APPLIED, ApplyStatus.PARTLY_APPLIED, ApplyStatus.STATE_UNSAVED, ApplyStatus.UNKNOWN)
_NEEDS_WAITING = (
    "this server makes each upload the default code at once, and with --no-wait nobody would undo that for a plan "
    "that is not applied. Leave out --no-wait"
)


class Uploads:
    """Sends no request for a workspace without `upload`."""

    def __init__(self, client: Client) -> None:
        self._configurations = Configurations(client)
        self._default = DefaultCodeKeeper(self._configurations)
        self._bundles = Bundles()
        self._sent: set[str] = set()  # versions that hold this process's archives
        self._options = Options(operation=Operation.PLAN)  # until `prepare` brings those of the rollout

    def close(self) -> None:
        self._bundles.close()

    async def prepare(
        self, workspaces: Sequence[Workspace], entries: Mapping[str, CatalogEntry], options: Options
    ) -> list[str]:
        """Packs the archives that every wave and retry will get. Returns the reasons not to start."""
        self._bundles.close()
        self._bundles, self._sent, self._options = Bundles(), set(), options
        if not (uploading := [each for each in workspaces if self._is_for(each)]):
            return []

        def causes(workspace: Workspace) -> list[str]:
            refusals = list(_refusals(workspace, entries.get(workspace_id_of(workspace)), options))
            return refusals + self._bundles.problems_with(workspace, pack=not refusals)

        return await asyncio.to_thread(by_cause, uploading, causes)

    def sources(self, workspace: Workspace) -> Sources | None:
        return self._bundles.sources_of(workspace) if self._is_for(workspace) else None

    async def send(self, run: Run) -> str | None:
        """The version that the attempt's run must name, if any."""
        if not self._is_for(run.workspace):
            return None
        workspace_id, applies = workspace_id_of(run.workspace), run.request.operation.applies
        if (record := UploadRecord.of(run)) is None:
            record = UploadRecord(before=(await self._configurations.default_of(workspace_id)).appliable)
            # Such a workspace takes no copy of its earlier code, and its next run comes from the repository.
            record.save(run, is_settled=_is_on_vcs(run.workspace))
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

    async def after_plan(self, run: Run, plan: Plan) -> Plan:
        if (record := UploadRecord.of(run)) is None:
            return plan
        if run.request.operation is Operation.APPLY and not (plan.has_changes or run.request.targets):
            try:
                await self._keep(run, record)
            except RequestRefused as refusal:
                raise RunEnded(f"it has no changes, but the code could not be made its default: {refusal}") from None
        return replace(plan, binding=plan.binding | {UPLOADED_CODE: record.code[:32]})

    async def after_end(self, run: Run, apply_status: ApplyStatus, stop_level: StopLevel = StopLevel.LOOK) -> None:
        """Once an apply has begun, the earlier code would undo it."""
        if (record := UploadRecord.of(run)) is None:
            return
        try:
            if apply_status in _BEGUN:
                await self._keep(run, record)
            elif apply_status is ApplyStatus.NOT_APPLIED and stop_level > StopLevel.LOOK:
                await self._default.put_back(run)
        except PlanwaveError as error:  # the run's outcome stands, whatever becomes of this
            run.say(f"Check which code is the workspace's default: {error}", logging.ERROR)

    async def _keep(self, run: Run, record: UploadRecord) -> None:
        is_at_hand = record.version in self._sent and not record.is_settled
        await self._default.keep(run, self._bundles.archive_of(run.workspace) if is_at_hand else None)

    def _is_for(self, workspace: Workspace) -> bool:
        """An applied --refresh-only run would make code the default that no plan has covered."""
        return workspace.upload is not None and not (self._options.refresh_only or self._options.adopt_waiting)


def _is_on_vcs(workspace: Workspace) -> bool:
    return isinstance(workspace.spec, HcpSpec) and workspace.spec.repository is not None


def _refusals(workspace: Workspace, entry: CatalogEntry | None, options: Options) -> Iterator[str]:
    if options.operation.applies and _is_on_vcs(workspace):
        yield f"{ONLY_PLANS} Merge the code and drop `upload`, or use --exclude."
    elif options.operation.applies and options.no_wait and entry and not entry.names_current_code:
        yield f"{_NEEDS_WAITING}."
