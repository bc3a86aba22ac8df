"""The public surface, as flat facts that later releases must keep.

Record a release with `python -m tests.release.surface tests/release/COMMIT`. Never record over an earlier one.
"""

import json
import sys
import tempfile
from pathlib import Path
from pkgutil import resolve_name

from prefect import Flow, Task
from pydantic_core import to_jsonable_python

from tests.release import backends, internals, messages

REQUIRES = " requires"  # Ends the name of a list that may shrink but not grow.

_KNOWN_TO_PREFECT = {
    "flows": ["rollout", "cleanup"],
    "flows.deployed": ["plan", "apply", "destroy", "drift", "cleanup"],
    "flows.rollout_flow": ["rollout"],
    "flows.cleanup_flow": ["cleanup"],
    "tasks": ["parse", "init", "plan", "apply", "graph", "create", "await_plan", "confirm", "await_apply"],
    "tasks.opentofu": ["parse", "init", "plan", "apply", "graph"],
    "blocks": ["OpenTofu", "HcpTerraform"],
}


def differences(released, current):
    """What a user of the release would miss. Anything new is fine, unless it is required."""
    found = []
    for name, was in released.items():
        if name not in current:
            found.append(f"{name}: is gone")
        elif not (set(current[name]) <= set(was) if name.endswith(REQUIRES) else current[name] == was):
            found.append(f"{name}: was {was!r}, is {current[name]!r}")
    return found


def _plain(value):
    return to_jsonable_python(value, fallback=lambda _: "<object>")


def _schema(path, node, root, within=()):
    """The keys, types and values that a JSON schema accepts, by key path."""
    if not isinstance(node, dict):
        return
    if "default" in node and not isinstance(node["default"], dict):
        yield f"{path} default", node["default"]
    if (reference := node.get("$ref")) and reference not in within:
        _, table, name = reference.split("/")
        yield from _schema(path, root[table][name], root, (*within, reference))
    for choice in (*node.get("anyOf", ()), *node.get("oneOf", ()), *node.get("allOf", ())):
        yield from _schema(path, choice, root, within)
    kinds = node.get("type", [])
    for kind in [kinds] if isinstance(kinds, str) else kinds:
        yield f"{path} accepts {kind}", True
    for value in [node["const"]] if "const" in node else node.get("enum", ()):
        yield f"{path} accepts {json.dumps(value)}", True
    if "properties" in node:
        # The kinds of fleet entry share one key path, and the key that each requires tells them apart.
        required = node.get("required", [])
        if path.endswith("workspaces[]") and path.startswith("fleet"):
            path += f"<{','.join(required)}>"
        yield path + REQUIRES, required
        for key, child in node["properties"].items():
            yield f"{path}.{key}", True
            yield from _schema(f"{path}.{key}", child, root, within)
    for pattern in node.get("patternProperties", ()):
        yield f"{path} accepts keys like {pattern}", True
    yield from _schema(f"{path}[]", node.get("items"), root, within)
    yield from _schema(f"{path}.*", node.get("additionalProperties"), root, within)


def _document(path, schema):
    return _schema(path, schema, schema)


def prefect():
    yield "worker flow name", internals.WORKER_FLOW.name
    for path in (f"{module}:{name}" for module, names in _KNOWN_TO_PREFECT.items() for name in names):
        value = resolve_name(path)
        if isinstance(value, Flow):
            yield f"{path} flow name", value.name
            yield from _document(path, value.parameters.model_dump_for_openapi())
        elif isinstance(value, Task):
            yield f"{path} task name", value.name
        elif path.startswith("blocks:"):
            schema = value.model_json_schema()
            yield f"{path} slug", value.get_block_type_slug()
            yield from ((f"{path} hides {field}", True) for field in schema["secret_fields"])
            yield from _document(path, schema)


def commands():
    for command, arguments in internals.command_arguments().items():
        yield command, True
        required = []
        for argument in arguments:
            if argument.children or not argument.parse:
                continue
            flags = [name for name in argument.names if name.startswith("-")]
            labels = flags + ([] if argument.index is None else [f"positional {argument.index}"])
            for label in labels:
                count, takes_all = argument.token_count()
                yield f"{command} {label} values", count
                if takes_all:
                    yield f"{command} {label} takes many", True
            if argument.required:
                required += labels[-1:]
        yield command + REQUIRES, required


def exit_codes():
    return internals.EXIT_CODES.items()


def report():
    return _document("report", resolve_name("planwave.model.report:Report").model_json_schema(mode="serialization"))


def fleet_file():
    return _document("fleet", internals.fleet_schema())


def state_identities():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        backends.write_fleet(folder)
        for name, identity in internals.state_identities(folder).items():
            yield name, identity.replace(str(folder), "FLEET")


PARTS = {part.__name__: part for part in (prefect, commands, exit_codes, report, fleet_file, state_identities)} | {
    part.__name__: part for part in (messages.events, messages.hcp_marker, messages.header_flags)
}


def facts(part):
    return _plain(dict(PARTS[part]()))


def record(folder):
    folder.mkdir()
    for part in PARTS:
        lines = [f" {json.dumps(name)}: {json.dumps(value)}" for name, value in sorted(facts(part).items())]
        (folder / f"{part}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]))
