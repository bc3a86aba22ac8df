"""Fleets of JSON plans, taken through the real reader, recorder and journal."""

from planwave.fleet_diff.lines import outlier_lines, shape_lines
from planwave.plan.reader import read_plan
from planwave.secrets.redaction import Redactor
from tests.support.rollouts import Rollout, workspace
from tests.support.scripted import Script, ScriptedBackend


def resource(after, before=None, address="fw.main", **rest):
    actions = ["create"] if before is None else ["delete"] if after is None else ["update"]
    return {"address": address, "change": {"actions": actions, "before": before, "after": after, **rest}}


def plan_with(*resources, **document):
    return read_plan({"format_version": "1.2", "resource_changes": resources, **document}, Redactor())


async def roll_out(home, plans, fields=None, **flags):
    """`plans` maps a workspace's name to its resources, or to one; `fields` to its tags or its matrix."""
    scripts = {
        name: Script(plan=plan_with(*(each if isinstance(each, list) else [each]))) for name, each in plans.items()
    }
    fleet = [workspace(name, **(fields or {}).get(name, {})) for name in plans]
    return await Rollout(home, ScriptedBackend(**scripts), fleet, **{"operation": "plan"} | flags).run()


async def lines_of(home, plans, fields=None):
    """The outliers, and the merged diff of each shape."""
    rollout = await roll_out(home, plans, fields)
    diff = rollout.journal.fleet_diff(rollout.report.workspaces)
    return outlier_lines(diff.outliers), [shape_lines(merged) for merged in diff.shapes.values()]
