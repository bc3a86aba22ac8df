"""Configuration versions: the code that runs use."""

from starlette.responses import Response

from planwave.simulator import tarballs
from planwave.simulator.state import Configuration, Refused
from planwave.simulator.web import resources
from planwave.simulator.web.resources import Json
from planwave.simulator.web.routes.call import Call, Routes, found

routes = Routes()


@routes.on("POST", "workspaces/{id}/configuration-versions", status=201)
def create_configuration(call: Call) -> Json:
    workspace, attributes, settings = call.workspace("plan"), call.body("data", "attributes"), call.settings
    speculative = bool(attributes.get("speculative"))
    if workspace.repository and not speculative:
        raise Refused(422, "A workspace that is connected to VCS takes uploads for speculative plans only")
    configuration = call.world.add_configuration(workspace, "pending", speculative, bool(attributes.get("provisional")))
    configuration.auto_queue_runs = attributes.get("auto-queue-runs") is not False
    configuration.uploader = call.view.actor
    document = resources.configuration(configuration)
    expires = call.world.now + settings.upload_url_seconds
    kind = "moved-upload" if settings.upload_redirects else "upload"
    document["attributes"]["upload-url"] = call.view.links.sign(kind, configuration.id, expires)
    return {"data": document}


@routes.on("GET", "workspaces/{id}/configuration-versions")
def list_configurations(call: Call) -> Json:
    workspace = call.workspace()
    own = [resources.configuration(item) for item in call.world.configurations.values() if item.workspace is workspace]
    return call.listing(own[::-1] if call.settings.has_current_configuration else own)


def _configuration(call: Call) -> Configuration:
    configuration = found(call.world.configurations.get(call.params["id"]))
    call.require(configuration.workspace, "read")
    return configuration


@routes.on("GET", "configuration-versions/{id}")
def read_configuration(call: Call) -> Json:
    return {"data": resources.configuration(_configuration(call))}


@routes.on("GET", "configuration-versions/{id}/download")
def download_configuration(call: Call) -> Response:
    if (configuration := _configuration(call)).status != "uploaded":
        raise Refused(404)
    return Response(configuration.archive or tarballs.pack({}), media_type="application/octet-stream")
