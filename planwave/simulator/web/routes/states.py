"""State versions, as an engine reads and writes them when it executes locally. Only the newest is kept."""

import base64
import json

from planwave.simulator.script import Output
from planwave.simulator.state import Refused, SimulatedWorkspace
from planwave.simulator.web.resources import Json, links_to, output, resource, state_file
from planwave.simulator.web.routes.call import Call, Routes, found

routes = Routes()


@routes.on("GET", "workspaces/{id}/current-state-version")
def read_current(call: Call) -> Json:
    return _document(call, call.workspace())


@routes.on("POST", "workspaces/{id}/state-versions", status=201)
def create(call: Call) -> Json:
    workspace, attributes = call.workspace("write"), call.body("data", "attributes")
    if workspace.locked_by != call.view.actor:
        raise Refused(409, "The workspace must be locked by the user who creates a state version")
    if not attributes.get("state"):
        # On these words an engine sends the state in the request, as to a server without separate uploads.
        raise Refused(422, "param is missing or the value is empty: state")
    try:
        content = base64.b64decode(attributes["state"])
        outputs = {
            name: Output(entry["value"], bool(entry.get("sensitive")))
            for name, entry in json.loads(content)["outputs"].items()
        }
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Refused(422, "The state is not a state file in Base64") from None
    workspace.uploaded_state, workspace.outputs, workspace.state_written = content, outputs, call.world.now
    return _document(call, workspace)


def _document(call: Call, workspace: SimulatedWorkspace) -> Json:
    is_processed = call.world.now >= found(workspace.state_written) + call.settings.outputs_delay
    outputs = [output(workspace, name, item)["id"] for name, item in workspace.outputs.items() if is_processed]
    attributes = {
        "serial": json.loads(state_file(workspace)).get("serial"),
        "resources-processed": is_processed,
        "status": "finalized",
        "hosted-state-download-url": call.view.links.sign("state", workspace.id, call.world.now + 60),
    }
    related = {"outputs": links_to("state-version-outputs", outputs)}
    return {"data": resource("state-versions", f"sv{workspace.id[2:]}", attributes, related)}
