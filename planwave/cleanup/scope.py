"""Sets `cleanup` up for a fleet or an organization, without Prefect."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from planwave.cleanup.stuck_runs import Liveness
from planwave.cleanup.sweep import Cleanup
from planwave.fleet.resolve import resolve
from planwave.model.backend import FoundRun
from planwave.options import CleanupOptions, Selection
from planwave.prepare import LoadedFleet, connect_to
from planwave.prepare.connect import Blocks


@asynccontextmanager
async def prepare_cleanup(
    loaded: LoadedFleet,
    options: CleanupOptions,
    liveness_elsewhere: Callable[[str], Awaitable[Liveness]],
    blocks: Blocks | None = None,
) -> AsyncIterator[Cleanup]:
    """planwave's own runs are in scope throughout the organization; other people's only in the fleet's workspaces."""
    fleet, selection = loaded.fleet, Selection.layered(loaded.config.flags, Selection(no_infer=True))
    is_narrowed = bool(selection.model_fields_set - {"no_infer", "all"})
    members: set[str] | None = None

    def in_scope(run: FoundRun) -> bool:
        return members is None or run.workspace.identity in members or (run.marker is not None and not is_narrowed)

    async with connect_to(loaded, blocks) as opened:
        if is_narrowed or (options.any_source and not fleet.is_organization):
            resolved = await resolve(fleet, Selection.layered(selection, Selection(all=True)), opened.catalog)
            members = {resolved.workspaces[name].identity for name in resolved.selected}
        yield Cleanup(
            loaded.config.home, opened.backends, options, in_scope=in_scope, liveness_elsewhere=liveness_elsewhere
        )
