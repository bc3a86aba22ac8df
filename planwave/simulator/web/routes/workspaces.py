"""Workspaces, with their locks, tags, triggers and outputs."""

import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any

from planwave.simulator import actions
from planwave.simulator.state import Refused, SimulatedWorkspace
from planwave.simulator.web import includes, resources
from planwave.simulator.web.resources import Json
from planwave.simulator.web.routes.call import Call, Routes, found

routes = Routes()
_SORT_KEYS: dict[str, Callable[[SimulatedWorkspace], Any]] = {
    "name": lambda ws: ws.name,
    "current-run.created-at": lambda ws: ws.current_run.created if ws.current_run else 0,
    "latest-change-at": lambda ws: ws.state_written or ws.created,
}


def _filters(call: Call) -> Iterator[Callable[[SimulatedWorkspace], bool]]:
    query = call.query
    if text := query.get("search[name]", "").lower():
        yield lambda ws: text in ws.name.lower()
    if tags := set(call.values("search[tags]")):
        yield lambda ws: tags.issubset(ws.tags)
    if call.settings.ignores_filters:
        return
    if wildcard := query.get("search[wildcard-name]"):
        start, end = (".*" if edge == "*" else "" for edge in (wildcard[0], wildcard[-1]))
        pattern = re.compile(start + re.escape(wildcard.strip("*")) + end)
        yield lambda ws: bool(pattern.fullmatch(ws.name))
    if excluded := set(call.values("search[exclude-tags]")):
        yield lambda ws: excluded.isdisjoint(ws.tags)
    if project := query.get("filter[project][id]"):
        yield lambda ws: ws.project.id == project
    if statuses := call.values("filter[current-run][status]"):
        yield lambda ws: ws.current_run is not None and ws.current_run.status in statuses
    indexes = itertools.takewhile(lambda index: f"filter[tagged][{index}][key]" in query, itertools.count())
    if wanted := [(query[f"filter[tagged][{i}][key]"], query.get(f"filter[tagged][{i}][value]")) for i in indexes]:
        combine = any if query.get("filter[tag-union]") == "true" else all
        yield lambda ws: combine(_is_bound(ws, key, value) for key, value in wanted)


def _is_bound(workspace: SimulatedWorkspace, key: str, value: str | None) -> bool:
    bindings = workspace.effective_bindings
    return key in bindings and (not value or bindings[key] == value)


@routes.on("GET", "organizations/{organization}/workspaces")
def list_workspaces(call: Call) -> Json:
    shown = [workspace for workspace in call.world.workspaces.values() if workspace.access != "none"]
    for keep in _filters(call):
        shown = [workspace for workspace in shown if keep(workspace)]
    if not (sort := call.query.get("sort")) or call.settings.ignores_sort:
        shown.sort(key=lambda workspace: workspace.id)
    elif key := _SORT_KEYS.get(sort.removeprefix("-")):
        shown.sort(key=key, reverse=sort.startswith("-"))
    else:
        raise Refused(400, f"Invalid sort parameter: {sort}")
    view, names = call.view, call.values("include")
    return call.page(shown, lambda page: includes.compound(view, page, view.workspace, includes.WORKSPACE, names))


@routes.on("GET", "workspaces/{id}")
@routes.on("GET", "organizations/{organization}/workspaces/{name}")
def read_workspace(call: Call) -> Json:
    return includes.single(call.view, call.workspace(), call.view.workspace, includes.WORKSPACE, call.values("include"))


@routes.on("POST", "workspaces/{id}/actions/lock")
def lock(call: Call) -> Json:
    actions.lock(workspace := call.workspace("write"), call.view.actor, call.body().get("reason"))
    return {"data": call.view.workspace(workspace)}


@routes.on("POST", "workspaces/{id}/actions/unlock")
def unlock(call: Call) -> Json:
    actions.unlock(call.world, workspace := call.workspace("write"), call.view.actor)
    return {"data": call.view.workspace(workspace)}


@routes.on("POST", "workspaces/{id}/actions/force-unlock")
def force_unlock(call: Call) -> Json:
    actions.unlock(call.world, workspace := call.workspace("admin"), call.view.actor, force=True)
    return {"data": call.view.workspace(workspace)}


@routes.on("GET", "workspaces/{id}/tag-bindings")
def tag_bindings(call: Call) -> Json:
    workspace = call.workspace()
    return {"data": resources.bindings("tag-bindings", workspace, workspace.bindings)}


@routes.on("GET", "workspaces/{id}/effective-tag-bindings")
def effective_tag_bindings(call: Call) -> Json:
    workspace = call.workspace()
    return {"data": resources.bindings("effective-tag-bindings", workspace, workspace.effective_bindings)}


@routes.on("GET", "workspaces/{id}/run-triggers")
def run_triggers(call: Call) -> Json:
    workspace = call.workspace()
    match call.query.get("filter[run-trigger][type]"):
        case "inbound":
            return call.listing([resources.run_trigger(source, workspace) for source in workspace.upstream])
        case "outbound":
            return call.listing([resources.run_trigger(workspace, target) for target in workspace.downstream])
    raise Refused(400, "filter[run-trigger][type] must be inbound or outbound")


@routes.on("GET", "workspaces/{id}/current-state-version-outputs")
def outputs(call: Call) -> Json:
    workspace = call.workspace()
    if call.world.now < found(workspace.state_written) + call.settings.outputs_delay:
        if call.settings.unprocessed_outputs == "empty":
            return call.listing([])
        raise Refused(503, "The state's outputs are still being processed")
    documents = [resources.output(workspace, name, output) for name, output in workspace.outputs.items()]
    return call.listing(documents) if call.settings.outputs_are_paged else {"data": documents}


@routes.on("GET", "state-version-outputs/{id}")
def output(call: Call) -> Json:
    suffix, _, name = call.params["id"].removeprefix("wsout-").partition("-")
    call.require(workspace := found(call.world.workspaces.get(f"ws-{suffix}")), "read")
    return {"data": resources.output(workspace, name, found(workspace.outputs.get(name)), reveal=True)}
