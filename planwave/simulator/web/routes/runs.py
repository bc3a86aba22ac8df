"""Runs, with their plans and applies."""

from collections.abc import Callable, Iterable, Iterator

from starlette.responses import JSONResponse, RedirectResponse, Response

from planwave.simulator import actions
from planwave.simulator.state import FINAL, Refused, SimulatedRun
from planwave.simulator.web import includes
from planwave.simulator.web.plans import plan_json
from planwave.simulator.web.resources import Json
from planwave.simulator.web.routes.call import Call, Routes, found

routes = Routes()
_YEAR = 365 * 86400
_FLAGS = ("auto-apply", "is-destroy", "refresh-only", "refresh", "plan-only", "allow-empty-apply")
_TYPES = dict.fromkeys(_FLAGS, bool) | {"message": str, "target-addrs": list, "replace-addrs": list, "variables": list}
_DISCARDABLE = ("planned", "cost_estimated", "policy_checked", "policy_override", "post_plan_running")
_STATUS_GROUPS: dict[str, Callable[[SimulatedRun], bool]] = {
    "final": lambda run: run.status in FINAL,
    "non_final": lambda run: run.status not in FINAL,
    "discardable": lambda run: run.status in (*_DISCARDABLE, "post_plan_completed"),
}


def _check_types(attributes: Json) -> None:
    for name, kind in _TYPES.items():
        if attributes.get(name) is not None and not isinstance(attributes[name], kind):
            raise Refused(422, f"{name} must be a {kind.__name__}")
    addresses = (attributes.get("target-addrs") or []) + (attributes.get("replace-addrs") or [])
    if not all(isinstance(address, str) for address in addresses):
        raise Refused(422, "Each address must be a string")
    for variable in attributes.get("variables") or ():
        if not (isinstance(variable, dict) and all(isinstance(variable.get(part), str) for part in ("key", "value"))):
            raise Refused(422, "Each variable needs a key and a value, both strings")


@routes.on("POST", "runs", status=201)
def create_run(call: Call) -> Json:
    _check_types(attributes := call.body("data", "attributes"))
    workspace_id = call.body("data", "relationships", "workspace", "data").get("id")
    workspace = found(call.world.workspaces.get(str(workspace_id)))
    call.require(workspace, "write" if attributes.get("is-destroy") else "plan")
    configuration = None
    if configuration_id := call.body("data", "relationships", "configuration-version", "data").get("id"):
        configuration = found(call.world.configurations.get(str(configuration_id)))
    run = call.world.create_run(workspace, call.view.actor, attributes, configuration)
    document = call.view.run(run)
    document["attributes"]["message"] = run.message  # even where it is not stored
    return {"data": document}


@routes.on("GET", "runs/{id}")
def read_run(call: Call) -> Json:
    return includes.single(call.view, call.run(), call.view.run, includes.RUN, call.values("include"))


@routes.on("POST", "runs/{id}/actions/{action}")
def act(call: Call) -> Response:
    name = call.params["action"]
    action = found(actions.RUN_ACTIONS.get(name))
    run = call.run(access="admin" if name == "force-cancel" else "write")
    run.actions.append((name, call.body().get("comment")))
    action(call.world, run, call.view.actor)
    return Response(status_code=202)


@routes.on("GET", "runs/{id}/run-events")
def run_events(call: Call) -> Json:
    call.run()
    return {"data": []}


def _filters(call: Call, shows_plan_only: bool) -> Iterator[Callable[[SimulatedRun], bool]]:
    if statuses := call.values("filter[status]"):
        yield lambda run: run.status in statuses
    if call.settings.ignores_filters:
        return
    if operations := call.values("filter[operation]"):
        yield lambda run: run.operation in operations
    elif not shows_plan_only:
        yield lambda run: not run.plan_only
    if group := call.query.get("filter[status_group]"):
        if group not in _STATUS_GROUPS:
            raise Refused(400, f"Invalid status group: {group}")
        yield _STATUS_GROUPS[group]
    if text := call.query.get("search[basic]", "").lower():
        yield lambda run: _matches(call, run, text)


def _matches(call: Call, run: SimulatedRun, text: str) -> bool:
    if call.world.now < run.created + call.settings.search_lag:
        return False
    searched = f"{run.id} {run.message if call.settings.stores_messages else ''}".lower()
    return set(text.split()) <= set(searched.split()) if call.settings.search_matches == "word" else text in searched


def _list(call: Call, runs: Iterable[SimulatedRun], whole_organization: bool) -> Json:
    settings, view, names = call.settings, call.view, call.values("include")
    shown = list(runs)
    for keep in _filters(call, whole_organization and settings.org_list_shows_plan_only):
        shown = [run for run in shown if keep(run)]
    shown.sort(key=lambda run: run.created)
    if settings.org_list_newest_first or not whole_organization:
        shown.reverse()
    return call.page(
        shown, lambda page: includes.compound(view, page, view.run, includes.RUN, names), totals=not whole_organization
    )


@routes.on("GET", "workspaces/{id}/runs")
def workspace_runs(call: Call) -> Json:
    return _list(call, call.workspace().runs, whole_organization=False)


@routes.on("GET", "organizations/{organization}/runs")
def organization_runs(call: Call) -> Json:
    since = call.world.now - _YEAR
    visible = (run for run in call.world.runs.values() if run.workspace.access != "none" and run.created >= since)
    return _list(call, visible, whole_organization=True)


@routes.on("GET", "organizations/{organization}/runs/queue")
def queue(call: Call) -> Json:
    def placed(position: int, run: SimulatedRun) -> Json:
        document = call.view.run(run)
        document["attributes"]["position-in-queue"] = position
        return document

    working = [(0, run) for run in call.world.runs.values() if run.has_slot]
    line = [*working, *enumerate(call.world.queued(), start=1)]
    return call.page(line, lambda page: {"data": [placed(*entry) for entry in page]})


def _planned_run(call: Call) -> SimulatedRun:
    return call.run("run" if call.exchange.path.startswith("runs/") else "plan")


@routes.on("GET", "plans/{id}")
@routes.on("GET", "runs/{id}/plan")
def read_plan(call: Call) -> Json:
    run = _planned_run(call)
    return {"data": call.view.phase(run, run.plan)}


@routes.on("GET", "applies/{id}")
def read_apply(call: Call) -> Json:
    run = call.run("apply")
    return {"data": call.view.phase(run, run.apply)}


def _redirect(call: Call, kind: str, run: SimulatedRun) -> Response:
    return RedirectResponse(call.view.links.sign(kind, run.id, call.world.now + 60))


@routes.on("GET", "plans/{id}/json-output")
@routes.on("GET", "runs/{id}/plan/json-output")
def full_plan(call: Call) -> Response:
    call.require((run := _planned_run(call)).workspace, "admin")
    return _redirect(call, "plan", run) if run.plan.status == "finished" else Response(status_code=204)


@routes.on("GET", "plans/{id}/json-output-redacted")
def redacted_plan(call: Call) -> Response:
    if call.settings.redacted_plan == "absent":
        raise Refused(404)
    run = call.run("plan", "admin" if call.settings.redacted_plan_needs_admin else "plan")
    if run.plan.status != "finished":
        return Response(status_code=204)
    if call.settings.redacted_plan == "inline":
        return JSONResponse(plan_json(run.diff, True, call.settings.redacted_plan_version_key))
    return _redirect(call, "redacted-plan", run)


@routes.on("GET", "applies/{id}/errored-state")
def errored_state(call: Call) -> Response:
    run = call.run("apply")
    if not (run.script.errored_state and run.apply.status == "errored"):
        raise Refused(404)
    return _redirect(call, "errored-state", run)
