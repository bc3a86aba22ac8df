"""Secrets that come to exist during an apply. Only the state tells them, so text that may quote one waits for it."""

import asyncio
import contextlib
import json
from collections.abc import Iterator
from typing import Any

from pydantic import JsonValue

from planwave.errors import RunEnded
from planwave.plan.diff import Marked, sides
from planwave.states.errored_state import StateDocument, parse_state
from planwave.system.files import write_private
from planwave.tofu.running.run_dir import RunDirectory
from planwave.tofu.state.reading import document_in
from planwave.tofu.target import Target

_LONGEST_PULL = 120.0  # seconds


def note_secrets_to_come(run_dir: RunDirectory) -> None:
    """Just before the apply starts: where the plan has a value that is both sensitive and not known yet."""
    if not run_dir.has("show"):
        return
    document = json.loads(document_in((run_dir.command("show").folder / "out").read_bytes()))
    masks = {
        _instance_key(item.get("module_address"), item, item.get("index")): item["change"]["after_sensitive"]
        for item in document.get("resource_changes") or ()
        if _hides_unknown(sides(item["change"])[1])
    }
    later = run_dir.withholding("apply").later
    for item in document.get("resource_changes") or ():
        if names := later.get(item["address"]):
            key = _instance_key(item.get("module_address"), item, item.get("index"))
            masks[key] = masks.get(key, {}) | dict.fromkeys(names, True)
    masks |= {address: True for address in later if address.startswith("output.")}
    outputs = (sides(change)[1] for change in (document.get("output_changes") or {}).values())
    if masks or any(map(_hides_unknown, outputs)):
        write_private(run_dir.secrets_to_come, json.dumps(masks).encode(), durable=True)


def learn_from_state(run_dir: RunDirectory, state: StateDocument | None) -> None:
    """Logs the text that was held back, if the state can be read."""
    if state is None or "encrypted_data" in state:
        return
    try:
        secrets = list(secrets_in_state(state, json.loads(run_dir.secrets_to_come.read_bytes())))
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return
    with contextlib.suppress(OSError):  # this process knows them all the same, and a later one reads the state again
        run_dir.learn(secrets)
    run_dir.log_held_text(secrets_are_known=True)


async def pull_state(target: Target) -> StateDocument | None:
    try:
        async with asyncio.timeout(_LONGEST_PULL):
            text = await target.capture("state-after", ["state", "pull", *target.variable_arguments("state pull")])
        return parse_state(document_in(text))
    except TimeoutError:
        target.run_dir.command("state-after").interrupt()
    except (RunEnded, OSError, ValueError):
        pass
    return None


def _instance_key(module: str | None, resource: dict[str, Any], index: JsonValue) -> str:
    return json.dumps([module, resource["mode"], resource["type"], resource["name"], index])


def _hides_unknown(value: Marked) -> bool:
    if not (value.has_sensitive and value.has_unknown):
        return False
    return value.sensitive is True or value.unknown is True or any(_hides_unknown(value[key]) for key in value.keys)


def secrets_in_state(state: StateDocument, masks: dict[str, Any]) -> Iterator[JsonValue]:
    for name, output in (state.get("outputs") or {}).items():
        if output.get("sensitive") or f"output.{name}" in masks:
            yield output["value"]
    for resource in state.get("resources") or ():
        for instance in resource.get("instances") or ():
            values = attributes_of(instance)
            # Older engines leave out of the state what the provider's schema marks, but their plans have it.
            mask = masks.get(_instance_key(resource.get("module"), resource, instance.get("index_key")))
            yield from Marked(values, mask).secrets()
            for path in instance.get("sensitive_attributes") or ():
                part = Marked(values)
                for step in path:
                    part = part[_untyped(step["value"])]
                yield part.value


def attributes_of(instance: dict[str, Any]) -> dict[str, Any]:
    return {name: _untyped(value) for name, value in (instance.get("attributes") or {}).items()}


def _untyped(value: Any) -> Any:
    """A state stores a value of no fixed type together with its type."""
    return value["value"] if isinstance(value, dict) and value.keys() == {"value", "type"} else value
