"""Every state of a copy, read without the engine or planwave, in a form that can be compared."""

import json
import re
from decimal import Decimal

from tests.differential.cases import DATA_DIR

_RANDOM_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def read_states(folder, server):
    """By place, with what provisioners wrote down. A state with nothing in it is as good as none."""
    paths = [path.relative_to(folder) for path in folder.rglob("*.tfstate")]
    stored = {str(path): (folder / path).read_bytes() for path in paths if not _is_bookkeeping(path)} | server.states
    states = {place: json.loads(text, parse_float=Decimal) for place, text in stored.items() if text}
    contents = {place: _content(state) for place, state in states.items() if state["resources"] or state["outputs"]}
    return contents | {str(path.relative_to(folder)): {"text": path.read_text()} for path in folder.rglob("*.seen")}


def _is_bookkeeping(path):
    return any(part in (".terraform", ".planwave", DATA_DIR) for part in path.parts)


def _content(state):
    content = {f"output.{name}": output for name, output in state["outputs"].items()}
    for resource in state["resources"]:
        for instance in resource["instances"]:
            address = [resource.get("module"), resource["type"], resource["name"], instance.get("index_key")]
            marks = sorted(instance.get("sensitive_attributes", []), key=repr)  # written in no fixed order
            content[".".join(filter(None, address))] = instance | {"sensitive_attributes": marks}
    return content


def comparable(states, before):
    """Ids are random, so each is replaced by where it was before: a resource that was made again then shows."""
    was_at = {
        item["attributes"]["id"]: f"the id of {address} in {place}"
        for place, content in before.items()
        for address, item in content.items()
        if "attributes" in item and isinstance(item, dict)
    }
    return {
        f"{place}: {address}": _RANDOM_ID.sub(
            lambda found: was_at.get(found[0], "a new id"), json.dumps(item, sort_keys=True, default=repr)
        )
        for place, content in states.items()
        for address, item in content.items()
    }


def differences(expected, found):
    return [
        f"{key}\n    expected {expected.get(key, 'nothing')}\n    found    {found.get(key, 'nothing')}"
        for key in sorted(expected.keys() | found.keys())
        if expected.get(key) != found.get(key)
    ]
