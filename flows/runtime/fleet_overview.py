"""The artifact that says what runs where. Rollouts, drift runs and freezes each add a version of it."""

import asyncio
import re
from contextlib import AsyncExitStack, suppress

from flows.runtime.blocks import PrefectBlocks
from planwave.options import Options
from planwave.overview.gathering import Gatherer, selected
from planwave.overview.views import describe_counts, render_markdown
from planwave.prepare import PreparedRollout, load
from planwave.vocabulary import Operation
from tasks.artifacts import RunArtifacts


class FleetOverview:
    """Reads the fleet's sources while the rollout runs, so that only the record is left to read at its end."""

    def __init__(self, prepared: PreparedRollout) -> None:
        self._gatherer = asyncio.create_task(_gatherer_for(prepared))

    async def publish(self, artifacts: RunArtifacts) -> None:
        with suppress(Exception):  # like every artifact, it is best effort
            if (gatherer := await self._gatherer) is None:
                return
            overview = await gatherer.overview()
            slug = re.sub("[^a-z0-9]+", "-", overview.fleet.lower())
            description = f"**What runs where.**\n\n{describe_counts(overview)}"
            page = await asyncio.to_thread(render_markdown, overview)
            await artifacts.renew(f"fleet-overview-{slug.strip('-')}".rstrip("-"), description, page)

    async def close(self) -> None:
        self._gatherer.cancel()
        await asyncio.gather(self._gatherer, return_exceptions=True)


async def _gatherer_for(prepared: PreparedRollout) -> Gatherer | None:
    """Of the whole fleet as the working tree has it, whatever the rollout selects and whichever commit it runs."""
    config, options, workspaces = prepared.spec.config, prepared.spec.options, prepared.spec.workspaces
    if prepared.fleet.is_organization and not options.all:
        return None  # only the selection has been fetched
    has_backends = all(each.backend in prepared.backends for each in workspaces.values() if each.code_folder)
    async with AsyncExitStack() as stack:
        if options.at or options.rollback_of or not has_backends:
            whole = Options(
                operation=Operation.PLAN, fleet=config.fleet, organization=options.organization, all=options.all
            )
            prepared = await stack.enter_async_context(selected(load(whole, config.overrides), PrefectBlocks()))
        gatherer = Gatherer(prepared, list(prepared.spec.workspaces))
        await gatherer.read_sources()
    return gatherer
