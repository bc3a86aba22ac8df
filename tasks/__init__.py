"""The four steps of a workspace's run, and the five OpenTofu operations, as Prefect tasks."""

from tasks.opentofu import apply, graph, init, parse, plan
from tasks.steps import await_apply, await_plan, confirm, create

__all__ = ["apply", "await_apply", "await_plan", "confirm", "create", "graph", "init", "parse", "plan"]
