"""The five OpenTofu operations as Prefect tasks, for flows of your own. Each logs under its own task run.

`async with OpenTofu().backend(home).open(workspace) as target` gives what all but `parse` take.
"""

from pathlib import Path

from prefect import task
from prefect.cache_policies import NO_CACHE

from planwave.tofu import operations
from planwave.tofu.operations import (
    ApplyResult,
    InitResult,
    ParsedModule,
    PlanRequest,
    PlanResult,
    ResourceGraph,
    Target,
)
from tasks.logs import prefect_log

# A cached result would skip a side effect, and a stored one could hold a sensitive output.


@task(name="parse", task_run_name="parse {folder.name}", cache_policy=NO_CACHE, persist_result=False)
async def parse(folder: Path) -> ParsedModule:
    """Read a module's variables, outputs, backend and remote-state references."""
    async with prefect_log() as log:
        return await operations.parse(folder, log)


@task(name="init", task_run_name="init {target.name}", cache_policy=NO_CACHE, persist_result=False)
async def init(target: Target) -> InitResult:
    """Set up the workspace's data directory, unless it is up to date."""
    async with prefect_log() as log:
        return await operations.init(target, log)


@task(name="plan", task_run_name="plan {target.name}", cache_policy=NO_CACHE, persist_result=False)
async def plan(target: Target, request: PlanRequest | None = None) -> PlanResult:
    """Make and save a plan."""
    async with prefect_log() as log:
        return await operations.plan(target, log, request)


@task(name="apply", task_run_name="apply {target.name}", cache_policy=NO_CACHE, persist_result=False)
async def apply(target: Target) -> ApplyResult:
    """Apply the saved plan."""
    async with prefect_log() as log:
        return await operations.apply(target, log)


@task(name="graph", task_run_name="graph {target.name}", cache_policy=NO_CACHE, persist_result=False)
async def graph(target: Target, from_plan: bool = False) -> ResourceGraph:
    """The workspace's resources and the edges between them."""
    async with prefect_log() as log:
        return await operations.graph(target, log, from_plan=from_plan)
