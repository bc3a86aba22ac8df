"""What a workspace's runs are made with: its variables, its variable sets and its Terraform version."""

from dataclasses import replace

from starlette.responses import Response

from planwave.simulator.state import Refused, SimulatedWorkspace
from planwave.simulator.variables import SimulatedVariable, SimulatedVariableSet
from planwave.simulator.web.resources import Json, link, links_to, resource
from planwave.simulator.web.routes.call import Call, Routes, found

routes = Routes()
_TYPES = {"key": str, "value": str, "category": str, "hcl": bool, "sensitive": bool, "description": str}
_LONGEST_KEY, _MOST_VALUE_BYTES = 128, 256 * 1024


def _variable(item: SimulatedVariable, owner: Json) -> Json:
    attributes = {name: getattr(item, name) for name in _TYPES} | ({"value": None} if item.sensitive else {})
    return resource("vars", item.id, attributes, {"configurable": owner})


def _variable_set(item: SimulatedVariableSet) -> Json:
    attributes = {"name": item.name, "global": item.is_global, "priority": item.priority}
    related = {
        "vars": links_to("vars", [variable.id for variable in item.variables]),
        "workspaces": links_to("workspaces", item.workspace_ids),
        "projects": links_to("projects", item.project_ids),
    }
    return resource("varsets", item.id, attributes | {"var-count": len(item.variables)}, related)


def _own(call: Call, workspace: SimulatedWorkspace) -> SimulatedVariable:
    return found(workspace.variables.get(call.params["variable"]))


def _store(call: Call, workspace: SimulatedWorkspace, before: SimulatedVariable) -> Json:
    """Attributes that the request leaves out stay as they were."""
    sent = call.body("data", "attributes")
    given = {name: sent[name] for name in _TYPES if sent.get(name) is not None}
    if wrong := [name for name, value in given.items() if not isinstance(value, _TYPES[name])]:
        raise Refused(422, f"{wrong[0]} has the wrong type")
    after = replace(before, **given)
    if not 0 < len(after.key) <= _LONGEST_KEY or len(after.value.encode()) > _MOST_VALUE_BYTES:
        raise Refused(422, "The key is missing or too long, or the value is too long")
    if after.category not in ("terraform", "env") or (before.sensitive and not after.sensitive):
        raise Refused(422, "The category is not known, or a sensitive variable would be revealed")
    others = (each for each in workspace.variables.values() if each.id != after.id)
    if any((each.key, each.category) == (after.key, after.category) for each in others):
        raise Refused(422, "Key has already been taken")
    workspace.variables[after.id] = after
    return {"data": _variable(after, link("workspaces", workspace.id))}


@routes.on("PATCH", "workspaces/{id}")
def update_workspace(call: Call) -> Json:
    """Every attribute but the version is ignored."""
    workspace, attributes = call.workspace("admin"), call.body("data", "attributes")
    version = attributes.get("terraform-version", workspace.terraform_version)
    call.world.check_version(version)
    workspace.terraform_version = version
    return {"data": call.view.workspace(workspace)}


@routes.on("GET", "workspaces/{id}/vars")
def list_variables(call: Call) -> Json:
    workspace = call.workspace()
    return {"data": [_variable(each, link("workspaces", workspace.id)) for each in workspace.variables.values()]}


@routes.on("POST", "workspaces/{id}/vars", status=201)
def create_variable(call: Call) -> Json:
    return _store(call, call.workspace("write"), SimulatedVariable(call.world.new_id("var"), "", "", category=""))


@routes.on("PATCH", "workspaces/{id}/vars/{variable}")
def update_variable(call: Call) -> Json:
    return _store(call, workspace := call.workspace("write"), _own(call, workspace))


@routes.on("DELETE", "workspaces/{id}/vars/{variable}")
def delete_variable(call: Call) -> Response:
    workspace = call.workspace("write")
    del workspace.variables[_own(call, workspace).id]
    return Response(status_code=204)


@routes.on("GET", "workspaces/{id}/varsets")
def workspace_variable_sets(call: Call) -> Json:
    return call.listing([_variable_set(each) for each in call.world.variable_sets_of(call.workspace())])


@routes.on("GET", "organizations/{organization}/varsets")
def organization_variable_sets(call: Call) -> Json:
    if call.settings.organization_varsets == "refused":
        raise Refused(call.settings.forbidden_status)
    shown = call.world.variable_sets.values() if call.settings.organization_varsets == "listed" else ()
    return call.listing([_variable_set(each) for each in shown])


@routes.on("GET", "varsets/{id}/relationships/vars")
def variables_of_set(call: Call) -> Json:
    item = found(call.world.variable_sets.get(call.params["id"]))
    return {"data": [_variable(each, link("varsets", item.id)) for each in item.variables]}
