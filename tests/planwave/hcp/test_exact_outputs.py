"""An HCP workspace's outputs keep the type and the digits that the API gives, and so do the inputs that it takes."""

from types import SimpleNamespace

from planwave.hcp.api.jsonapi import JsonApiDocument
from planwave.hcp.api.state import read_outputs
from planwave.hcp.runs.payload import run_variables
from planwave.workspace import Workspace

DIGITS = "0.1234567890123456789012345678901"
# Written out, as the simulator's own numbers are floats.
ITEM = f'{{"id": "wsout-1", "attributes": {{"name": "o", "value": [{DIGITS}], "detailed-type": ["list", "number"]}}}}'


async def test_type_and_digits():
    async def items(where):
        return JsonApiDocument.model_validate_json(f'{{"data": [{ITEM}]}}').items

    async def get_file(where):
        assert where == "state-version-outputs/wsout-1"
        return f'{{"data": {ITEM}}}'.encode()

    client = SimpleNamespace(items=items, transport=SimpleNamespace(get_file=get_file))
    outputs = await read_outputs(client, "ws-1", reveal=True)
    assert (outputs["o"].type, outputs["o"].exact_json) == (["list", "number"], f"[{DIGITS}]")
    request = SimpleNamespace(inputs=outputs, text_vars={}, settings=())
    assert run_variables(Workspace("app", "hcp", "hcp:host/ws-2"), request) == {"o": f"[{DIGITS}]"}
