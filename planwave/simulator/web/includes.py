"""The `include` parameter: which related resources each name brings along."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from planwave.simulator.state import Refused, SimulatedRun, SimulatedWorkspace
from planwave.simulator.web import resources
from planwave.simulator.web.documents import Renderer
from planwave.simulator.web.resources import Json

Item = TypeVar("Item")
Table = Mapping[str, Callable[[Renderer, Item], Iterable[Json]]]
_UNDERSTOOD_EVERYWHERE = (
    *("current_run", "workspace", "created_by", "outputs"),
    *("configuration_version", "configuration_version.ingress_attributes"),
)


def _current_run(view: Renderer, workspace: SimulatedWorkspace, *phases: str) -> list[Json]:
    if not (run := workspace.current_run):
        return []
    document = view.run(run)
    if not view.world.settings.included_runs_have_actions:
        del document["attributes"]["actions"]
    return [document, *(view.phase(run, getattr(run, phase)) for phase in phases)]


def _locked_by(view: Renderer, workspace: SimulatedWorkspace) -> list[Json]:
    if isinstance(holder := workspace.locked_by, SimulatedRun):
        return _current_run(view, workspace)
    return [resources.lock_holder(holder)] if holder else []


RUN: Table[SimulatedRun] = {
    "plan": lambda view, run: [view.phase(run, run.plan)],
    "apply": lambda view, run: [view.phase(run, run.apply)],
    "workspace": lambda view, run: [view.workspace(run.workspace)],
    "created_by": lambda _, run: [resources.user(run.creator)],
    "cost_estimate": lambda _, run: [resources.cost_estimate(run)] if run.script.cost else [],
    "configuration_version": lambda _, run: [resources.configuration(run.configuration)],
    "configuration_version.ingress_attributes": lambda _, run: [
        resources.configuration(run.configuration),
        *resources.ingress_attributes(run.configuration),
    ],
    "task_stages": lambda view, run: [
        resources.task_stage(run, s, view.may_override(run)) for s in run.stages.values()
    ],
    "tf_policy_evaluations": lambda _, run: [],
}
WORKSPACE: Table[SimulatedWorkspace] = {
    "current_run": _current_run,
    "current_run.plan": lambda view, ws: _current_run(view, ws, "plan"),
    "current_run.apply": lambda view, ws: _current_run(view, ws, "apply"),
    "locked_by": _locked_by,
    "project": lambda _, ws: [resources.project(ws.project)],
    "organization": lambda view, _: [resources.organization(view.world.settings.organization)],
    "effective_tag_bindings": lambda _, ws: resources.bindings("effective-tag-bindings", ws, ws.effective_bindings),
    "current_configuration_version": lambda _, ws: [resources.configuration(c) for c in [ws.configuration] if c],
    "outputs": lambda _, ws: [
        resources.output(ws, name, output) | {"type": "workspace-outputs"} for name, output in ws.outputs.items()
    ],
}
# Relationships that appear only when they are included.
_LINKED_ON_REQUEST = {"effective_tag_bindings": "effective-tag-bindings", "outputs": "outputs"}


def compound(
    view: Renderer, items: Sequence[Item], render: Callable[[Item], Json], table: Table[Item], names: Sequence[str]
) -> Json:
    """A document whose `data` is a list."""
    settings = view.world.settings
    if settings.drops_includes:
        names = [name for name in names if name in _UNDERSTOOD_EVERYWHERE and name in table]
    for name in names:
        if name not in table or name in settings.rejected_includes:
            raise Refused(400, f"Invalid include parameter: {name}")
    # A dotted name brings its parent along.
    names = [name for name in names if not any(other.startswith(f"{name}.") for other in names)]
    data, included = [], {}
    for item in items:
        data.append(document := render(item))
        for name in names:
            related = list(table[name](view, item))
            included.update({(each["type"], each["id"]): each for each in related})
            if relationship := _LINKED_ON_REQUEST.get(name):
                document["relationships"][relationship] = {
                    "data": [{"id": r["id"], "type": r["type"]} for r in related]
                }
    return {"data": data, "included": list(included.values())} if names else {"data": data}


def single(
    view: Renderer, item: Item, render: Callable[[Item], Json], table: Table[Item], names: Sequence[str]
) -> Json:
    document = compound(view, [item], render, table, names)
    return document | {"data": document["data"][0]}
