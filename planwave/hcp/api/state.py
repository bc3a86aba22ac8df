"""What a workspace's current state holds."""

from contextlib import suppress

from planwave.engine_output.values import load_exactly, output_from
from planwave.hcp.api.client import Client, path
from planwave.hcp.api.jsonapi import Resource, dig
from planwave.hcp.api.transport import RequestRefused, Unavailable, suppress_status
from planwave.system.retries import retried
from planwave.vocabulary import Output, Outputs

_PAUSES_WHILE_PROCESSING = (0.5, 1, 2, 4, 8, 15, 30, 30, 30)


async def read_outputs(client: Client, workspace_id: str, *, reveal: bool) -> Outputs | None:
    """None if there is no state or it is hidden from the token: the server does not say which."""
    try:
        items = await retried(lambda: _processed_outputs(client, workspace_id), Unavailable, _PAUSES_WHILE_PROCESSING)
    except Unavailable:
        raise Unavailable(f"{client.host} has not finished processing the workspace's outputs") from None
    except RequestRefused as error:
        if error.status != 404:
            raise
        return None
    return {item.text("name"): await _output(client, item, reveal) for item in items}


async def is_empty(client: Client, workspace_id: str) -> bool:
    """False when in doubt."""
    workspace = (await client.get(path("workspaces", workspace_id))).item
    if count := workspace.count("resource-count"):
        return False
    if workspace.get("permissions", "can-read-state-versions") is False:
        return count == 0
    state = await _current_state(client, workspace_id)
    return state is None or (count == 0 and state.get("resources-processed") is not False)


async def version_of(client: Client, workspace_id: str) -> str | None:
    state = await _current_state(client, workspace_id)
    return f"{state.id} {state.get('serial')}" if state else None


async def _current_state(client: Client, workspace_id: str) -> Resource | None:
    with suppress_status(404):
        return (await client.get(path("workspaces", workspace_id, "current-state-version"))).item
    return None


async def _processed_outputs(client: Client, workspace_id: str) -> list[Resource]:
    """Until it has processed a new state, a server answers either 503 or an empty list."""

    where = path("workspaces", workspace_id, "current-state-version-outputs")
    if items := await client.items(where):
        return items
    state = None
    with suppress(RequestRefused):  # a token may read outputs, and not states
        state = await _current_state(client, workspace_id)
    if state and state.get("resources-processed") is False:
        raise Unavailable("the state is being processed")
    # It may have been processed since the first request.
    return [] if state and dig(state.relationships, "outputs", "data") == [] else await client.items(where)


async def _output(client: Client, item: Resource, reveal: bool) -> Output:
    sensitive, value = bool(item.get("sensitive")), item.get("value")
    # Our reading of a listing rounds fractions.
    if reveal and (_has_fraction(value) or (sensitive and value is None)):
        try:
            body = await client.transport.get_file(path("state-version-outputs", item.id))
            value = dig(load_exactly(body), "data", "attributes", "value")
        except RequestRefused as error:
            if not error.is_not_found:
                raise
        except ValueError:
            raise RequestRefused(f"{client.host} answered with something other than an output") from None
    if sensitive and value is None:
        return Output(None, sensitive=True, withheld=True)
    return output_from({"value": value, "sensitive": sensitive, "type": item.get("detailed-type")})


def _has_fraction(value: object) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_fraction, value.values() if isinstance(value, dict) else value))
    return isinstance(value, float)
