"""The five operations, each usable alone.

async with backend.open(workspace) as target:
    await init(target, log)
    if (await plan(target, log)).plan.has_changes:
        await apply(target, log)
"""

from planwave.model.backend import LogStream, PlanRequest
from planwave.modules.parse import parse
from planwave.specs.module import ParsedModule
from planwave.tofu import init as _init
from planwave.tofu.apply import ApplyResult, apply
from planwave.tofu.graph import ResourceGraph, graph
from planwave.tofu.init import InitResult
from planwave.tofu.plan import PlanResult, plan
from planwave.tofu.settings.given_settings import Asked
from planwave.tofu.target import Target

__all__ = [
    "ApplyResult",
    "InitResult",
    "ParsedModule",
    "PlanRequest",
    "PlanResult",
    "ResourceGraph",
    "Target",
    "apply",
    "graph",
    "init",
    "parse",
    "plan",
]


async def init(
    target: Target, log: LogStream | None = None, *, force: bool = False, upgrade_for: str | None = None
) -> InitResult:
    """Set up the workspace's own data directory, unless a setting is refused. Raises `RunEnded`."""
    target.given.refuse(Asked(plan=PlanRequest(upgrade=upgrade_for is not None)))
    return await _init.init(target, log, force=force, upgrade_for=upgrade_for)
