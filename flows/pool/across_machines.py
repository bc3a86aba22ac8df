"""Gives a rollout its work pool and leases. Prefect is imported only if it needs them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from flows.server.internals import is_prefect_loaded
from planwave.prepare import PreparedRollout


@asynccontextmanager
async def across_machines(prepared: PreparedRollout) -> AsyncIterator[PreparedRollout]:
    """Unchanged unless another machine may have a part."""
    config, backends = prepared.spec.config, dict(prepared.backends)
    if not ((pool := config.options.work_pool) or _is_on_a_worker()):
        yield prepared
        return
    from prefect.client.orchestration import get_client

    from flows.pool.backend import PoolBackend
    from flows.pool.leases import open_leases
    from flows.pool.work_pool import WorkPool

    async with get_client() as client, open_leases(client, config.home.folder) as leases:
        if pool and "tofu" in backends:
            backends["tofu"] = PoolBackend(
                config.home.folder, prepared.fleet.tofu, config.overrides, WorkPool(client, pool)
            )
        yield replace(prepared, backends=backends, leases=leases)


def _is_on_a_worker() -> bool:
    """Another rollout of this fleet may then be on another machine, where our file locks mean nothing."""
    if not is_prefect_loaded():
        return False
    from prefect.context import FlowRunContext

    context = FlowRunContext.get()
    return bool(context and context.flow_run and context.flow_run.deployment_id and context.flow_run.work_pool_name)
