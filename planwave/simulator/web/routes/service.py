"""The service, the account and the organization."""

from starlette.responses import Response

from planwave.simulator.web import resources
from planwave.simulator.web.resources import Json, resource
from planwave.simulator.web.routes.call import Call, Routes, found

routes = Routes()


@routes.on("GET", "ping")
def ping(call: Call) -> Response:
    return Response(status_code=204)


@routes.on("GET", "account/details")
def account(call: Call) -> Json:
    return {"data": resources.user(call.view.actor)}


@routes.on("GET", "organizations/{organization}")
def organization(call: Call) -> Json:
    document = resources.organization(call.settings.organization)
    document["attributes"]["permissions"] = {"can-read-varsets": call.settings.organization_varsets == "listed"}
    return {"data": document}


@routes.on("GET", "organizations/{organization}/entitlement-set")
def entitlements(call: Call) -> Json:
    attributes = {"operations": call.settings.operations, "state-storage": True}
    return {"data": resource("entitlement-sets", f"org-{call.settings.organization}", attributes)}


@routes.on("GET", "organizations/{organization}/capacity")
def capacity(call: Call) -> Json:
    attributes = {"pending": len(call.world.queued()), "running": call.world.busy_slots}
    return {"data": resource("organization-capacity", call.settings.organization, attributes)}


@routes.on("GET", "organizations/{organization}/projects")
def projects(call: Call) -> Json:
    shown = list(call.world.projects.values())
    if not call.settings.ignores_filters:
        names, text = call.values("filter[names]"), call.query.get("q", "").lower()
        shown = [item for item in shown if (not names or item.name in names) and text in item.name.lower()]
    return call.listing([resources.project(item) for item in shown])


@routes.on("GET", "projects/{id}")
def project(call: Call) -> Json:
    matches = (item for item in call.world.projects.values() if item.id == call.params["id"])
    return {"data": resources.project(found(next(matches, None)))}
