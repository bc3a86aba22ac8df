"""Reads the record in a few batches, and compares it with this clone."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from planwave.errors import BadInput, PlanwaveError, RecordError
from planwave.model.sources import Sources
from planwave.modules.code import CodeReader, Comparison
from planwave.modules.sources import read_sources
from planwave.overview.standing import Overview, Standing, Status, add_applies, add_soak
from planwave.prepare import LoadedFleet, PreparedRollout, connect_to, select
from planwave.prepare.connect import Blocks
from planwave.prepare.spec import entry_of
from planwave.promotion.choosing import Choice
from planwave.promotion.reading import Reader
from planwave.record.documents import Apply, WorkspaceRecord
from planwave.record.fleetwide.drift import Drift, read_drift
from planwave.record.fleetwide.freezes import FreezeNotice
from planwave.record.leases import LeaseState, lease_states
from planwave.record.migration import open_record, reach_record
from planwave.rollout.waves import divide
from planwave.specs.backend_settings import EngineSettings
from planwave.workspace import Workspace


@asynccontextmanager
async def selected(
    loaded: LoadedFleet,
    blocks: Blocks,
    prefect_if: Callable[[bool], AbstractAsyncContextManager[object]] = nullcontext,
    *,
    to_write: bool = False,
) -> AsyncIterator[PreparedRollout]:
    """Runs no engine, unless `--changed` needs one."""
    await asyncio.to_thread(reach_record, loaded.config.home, to_write=to_write)
    flags = loaded.config.flags
    if not (flags.with_upstream or flags.with_downstream or flags.changed or flags.since or flags.strict):
        # Nothing here goes by the order, and inferring it would read each workspace's record once more.
        loaded = loaded.with_flags(no_infer=True)
    if not flags.changed:
        loaded = replace(loaded, fleet=replace(loaded.fleet, tofu=EngineSettings()))
    async with prefect_if(loaded.uses_blocks), connect_to(loaded, blocks) as opened:
        prepared = await select(loaded, opened)
        prepared.refuse_if_strict()
        yield prepared


class Gatherer:
    """Reads each workspace's sources once, and the record at each call."""

    def __init__(self, prepared: PreparedRollout, names: Sequence[str]) -> None:
        self._spec, self._backends, self._modules = prepared.spec, prepared.backends, prepared.resolved.modules
        self._workspaces = [prepared.spec.workspaces[name] for name in names]
        self._record = open_record(prepared.spec.config.home)
        self._reader = CodeReader(prepared.spec.config.flags.fleet)
        self._sources: dict[str, Sources | None] = {}
        self._prepared = prepared

    async def read_sources(self) -> None:
        unread = [each for each in self._workspaces if each.name not in self._sources]
        modules = [each for each in unread if each.name in self._modules and not each.unit]
        self._sources |= await asyncio.to_thread(lambda: {each.name: self._files_of(each) for each in modules})
        for workspace in unread:
            if workspace.name not in self._sources:
                self._sources[workspace.name] = await self._sources_of(workspace)

    async def overview(self) -> Overview:
        record, warnings = self._record, list[str]()
        known, leases, drift, freezes, _ = await asyncio.gather(
            asyncio.to_thread(record.workspaces, [each.key for each in self._workspaces]),
            asyncio.to_thread(lease_states, record, [entry_of(each, 1, False) for each in self._workspaces]),
            asyncio.to_thread(self._drift, warnings),
            asyncio.to_thread(self._freezes, warnings),
            self.read_sources(),
        )
        for workspace in self._workspaces:
            stored = known[workspace.key]
            if isinstance(stored, WorkspaceRecord) and stored.last_run and stored.last_run.code is None:
                self._sources[workspace.name] = await self._sources_of(workspace)  # its digest covers the engine too
        whole = list(self._spec.workspaces.values())
        in_any_order = {each.name: frozenset[str]() for each in whole}
        waves = divide(whole, in_any_order, self._spec.options.waves).whole_fleet

        def standing(workspace: Workspace) -> Standing:
            row = Standing(
                name=workspace.name,
                backend=workspace.backend,
                wave=waves.get(workspace.name),
                tags=workspace.tags,
                drift=drift.get(record.with_host(workspace.key)),
                freezes=freezes.get(workspace.name, []),
            )
            if row.freezes:
                row.statuses[Status.FROZEN] = ""
            _add_lease(row, leases[workspace.name])
            self._add_history(row, workspace, known[workspace.key])
            return row

        rows = await asyncio.to_thread(lambda: [standing(each) for each in self._workspaces])
        fleet = self._spec.config.fleet_name.replace("//", "/").removesuffix("/.")
        choices = await self._choices(warnings)
        warnings[:0] = self._spec.warnings
        return Overview(fleet=fleet, at=datetime.now(UTC), workspaces=rows, waves=choices, warnings=warnings)

    async def _choices(self, warnings: list[str]) -> list[Choice]:
        """Without waves or a commit, there is nothing to promote."""
        if not self._spec.options.waves:
            return []
        try:
            reader = Reader(self._prepared, self._spec.names)
        except BadInput:
            return []
        try:
            return (await reader.look()).choices
        except PlanwaveError as error:
            warnings.append(f"The next step of `promote` is not shown: {error}")
            return []

    def _add_history(self, row: Standing, workspace: Workspace, known: WorkspaceRecord | RecordError) -> None:
        if isinstance(known, RecordError):
            row.statuses[Status.DAMAGED] = str(known)
            return
        sources = self._sources[workspace.name]
        add_applies(row, known.applies, None if sources is None else partial(self._compare, workspace, sources))
        add_soak(row, known.in_view, self._spec.config.gate_after)

    def _compare(self, workspace: Workspace, sources: Sources, apply: Apply) -> Comparison:
        if apply.code is not None:
            return self._reader.compare(apply.code, workspace, sources)
        is_same = apply.sources == sources.digest(workspace.code_folder)
        return Comparison() if is_same else Comparison(unknown=("what an earlier release applied",))

    def _files_of(self, workspace: Workspace) -> Sources:
        """The backend would ask the engine for its version in each folder."""
        config, module = self._spec.config, self._modules[workspace.name]
        with suppress(PlanwaveError, OSError):
            return read_sources(
                workspace,
                module,
                engine="",
                text_vars=config.overrides.var,
                data=config.home / "data",
                with_fetched=False,
            )
        return Sources()

    async def _sources_of(self, workspace: Workspace) -> Sources | None:
        if workspace.code_folder is None:
            return None
        with suppress(PlanwaveError, OSError):
            return await self._backends[workspace.backend].sources(workspace)
        return Sources()  # so it differs from whatever was applied

    def _drift(self, warnings: list[str]) -> dict[str, Drift]:
        try:
            return read_drift(self._record)
        except RecordError as error:
            warnings.append(f"Drift is not shown until the next drift run: {str(error).partition(', and')[0]}")
            return {}

    def _freezes(self, warnings: list[str]) -> dict[str, list[FreezeNotice]]:
        try:
            return self._spec.config.freezes.of(self._workspaces)
        except RecordError as error:
            warnings.append(str(error))
            return {}


def _add_lease(row: Standing, lease: LeaseState | RecordError) -> None:
    if isinstance(lease, RecordError):
        row.statuses[Status.DAMAGED] = str(lease)
        return
    if lease.holder:
        row.held_by = row.statuses[Status.IN_USE] = str(lease.holder)
    if lease.unsettled:
        row.blocked_by = str(lease.unsettled)
        row.statuses[Status.BLOCKED] = f"by {lease.unsettled}"
