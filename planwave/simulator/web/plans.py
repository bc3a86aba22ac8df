"""A finished plan as JSON: the redacted form that the CLI renders, and the full form."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from planwave.simulator.script import Change, Output
from planwave.simulator.state import Diff

_ADDRESS = re.compile(r"(?:(?P<module>module\..+)\.)?(?P<type>[\w-]+)\.(?P<name>[\w-]+)(?:\[.*\])?")
_ACTIONS = {"replace": ["delete", "create"], "import": ["no-op"]}
_PROVIDER = "simulated.invalid/planwave/simulated"


def resource_type(change: Change) -> str:
    return _address(change)["type"]


def plan_json(diff: Diff, redacted: bool, version_key: str = "plan_format_version") -> dict[str, Any]:
    names = dict.fromkeys([*diff.outputs_before, *diff.outputs_after])
    body = {
        "resource_changes": [_resource(change, redacted) for change in diff.changes],
        "resource_drift": [_resource(change, redacted) for change in diff.drift],
        "output_changes": {
            name: _output(diff.outputs_before.get(name), diff.outputs_after.get(name), redacted) for name in names
        },
        "relevant_attributes": [],
    }
    if not redacted:
        return {"format_version": "1.2", **body}
    return {version_key: "1.2", "provider_format_version": "1.0", "provider_schemas": _schemas(diff), **body}


def _hashed(value: Any) -> str | None:
    """HashiCorp's samples of redacted plans have 64 hexadecimal digits for a secret, and do not say of what."""
    return None if value is None else hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _address(change: Change) -> re.Match[str]:
    if match := _ADDRESS.fullmatch(change.address):
        return match
    raise ValueError(f"{change.address!r} is not a resource address such as 'aws_instance.web'")


def _resource(change: Change, redacted: bool) -> dict[str, Any]:
    def values(side: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: _hashed(value) if redacted and name in change.sensitive else value for name, value in side.items()
        }

    address, marks = _address(change), dict.fromkeys(change.sensitive, True)
    is_new, is_gone = change.action == "create", change.action == "delete"
    known = {name: value for name, value in change.after.items() if name not in change.unknown}
    detail = {
        "actions": _ACTIONS.get(change.action, [change.action]),
        "before": None if is_new else values(change.before),
        "after": None if is_gone else values(known),
        "after_unknown": dict.fromkeys(change.unknown, True),
        "before_sensitive": False if is_new else marks,
        "after_sensitive": False if is_gone else marks,
    }
    return {
        "address": change.address,
        **({"module_address": address["module"]} if address["module"] else {}),
        "mode": "managed",
        "type": address["type"],
        "name": address["name"],
        "provider_name": _PROVIDER,
        "change": detail | ({"importing": {"id": address["name"]}} if change.action == "import" else {}),
    }


def _output(before: Output | None, after: Output | None, redacted: bool) -> dict[str, Any]:
    def value(output: Output | None) -> Any:
        return output and (_hashed(output.value) if redacted and output.sensitive else output.value)

    action = "no-op" if before == after else "create" if before is None else "delete" if after is None else "update"
    unknown = bool(after and after.unknown and action != "no-op")
    return {
        "actions": [action],
        "before": value(before),
        "after": None if unknown else value(after),
        "after_unknown": unknown,
        "before_sensitive": bool(before and before.sensitive),
        "after_sensitive": bool(after and after.sensitive),
    }


def _schemas(diff: Diff) -> dict[str, Any]:
    """The CLI cannot render a resource without a schema."""
    schemas: dict[str, Any] = {}
    for change in (*diff.changes, *diff.drift):
        schema = schemas.setdefault(resource_type(change), {"version": 0, "block": {"attributes": {}}})
        for name in (*change.before, *change.after, *change.unknown):
            schema["block"]["attributes"][name] = {"type": "dynamic", "optional": True}
    return {_PROVIDER: {"resource_schemas": schemas}}
