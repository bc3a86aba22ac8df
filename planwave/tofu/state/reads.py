"""The states that a plan has read, with their real addresses."""

import asyncio
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from planwave.engine_output.withholding import without_keys
from planwave.errors import RunEnded
from planwave.hcl.json_syntax import leaves_in
from planwave.modules.config_file import STATE_SOURCES, state_named_by
from planwave.plan import Action, Plan
from planwave.plan.reader import prior_resources
from planwave.plan.states import NOT_A_STATE, StateRead, StateReads
from planwave.specs.module import StateLocation
from planwave.states.address import address_of
from planwave.states.contents import state_in_plan
from planwave.tofu.state.reading import document_in
from planwave.tofu.target import Target

_Source = tuple[str, dict[str, Any] | None]  # a data source's address, and its arguments if they are known


async def states_read(target: Target, plan: Plan | None, *, has_unresolved: bool) -> StateReads:
    """`plan` is None if it failed. Only a workspace with unresolved references is worth an engine call."""
    sources = await asyncio.to_thread(_in_archive, target.run_dir.plan_file)
    changes = plan.changes if plan else ()
    reads_late = any(change.action is Action.READ and _is_state_source(change.address) for change in changes)
    if (sources is None or reads_late) and has_unresolved and target.run_dir.plan_file.exists():
        sources = await _from_engine(target)
    elif reads_late:
        plan = None
    outputs = {reference.address: reference.outputs for reference in target.module.references}
    missing = [
        without_keys(error.address or "")
        for command in target.run_dir.commands()
        if command.folder.name.startswith("plan")
        for error in command.log.errors
        if error.summary == "Unable to find remote state"
    ]
    return StateReads(
        reads=tuple(_read(target, address, arguments, outputs.get(address)) for address, arguments in sources or ()),
        is_complete=plan is not None and sources is not None,
        lacks_a_state=any(has_unresolved or address not in outputs for address in missing),
    )


def _is_state_source(address: str) -> bool:
    return any(f".data.{kind}." in f".{without_keys(address)}" for kind in STATE_SOURCES)


def _in_archive(plan_file: Path) -> list[_Source] | None:
    """From the refreshed state in the saved plan. None if that is encrypted, or not what we expect."""
    content = state_in_plan(plan_file)
    if content and not any(kind.encode() in content for kind in STATE_SOURCES):
        return []
    with suppress(*NOT_A_STATE):
        sources: list[_Source] = []
        for resource in json.loads(content)["resources"]:
            if resource["mode"] == "data" and resource["type"] in STATE_SOURCES:
                address = ".".join(filter(None, (resource.get("module"), "data", resource["type"], resource["name"])))
                for arguments in (instance["attributes"] for instance in resource["instances"]):
                    # A state stores an argument of no fixed type together with its type.
                    config = (arguments.get("config") or {}).get("value")
                    sources.append((without_keys(address), arguments | {"config": config}))
        return sources
    return None


async def _from_engine(target: Target) -> list[_Source] | None:
    arguments = ["show", "-json", "-no-color", *target.variable_arguments("show"), str(target.run_dir.plan_file)]
    name = "show" if target.run_dir.has("show") else "show-reads"  # a plan with changes has been shown already
    with suppress(RunEnded, *NOT_A_STATE):
        return list(_in_document(json.loads(document_in(await target.capture(name, arguments)))))
    return None


def _in_document(document: dict[str, Any]) -> Iterator[_Source]:
    for resource in prior_resources(document):
        if _is_state_source(resource["address"]):
            yield without_keys(resource["address"]), resource["values"]
    for resource in document.get("resource_changes", ()):
        if _is_state_source(resource["address"]) and (change := resource["change"])["actions"] == ["read"]:
            unknown = change.get("after_unknown") or {}
            is_known = not any(True in leaves_in(unknown.get(key)) for key in ("backend", "config", "workspace"))
            yield without_keys(resource["address"]), change["after"] if is_known else None


def _read(target: Target, address: str, arguments: dict[str, Any] | None, outputs: tuple[str, ...] | None) -> StateRead:
    found = None
    if arguments is not None:
        backend, config, workspace = state_named_by(address, arguments)
        with suppress(ValueError):
            location = StateLocation(backend=str(backend), config=config or {})
            found = address_of(location, workspace, target.spec, target.env)
    if found is None:
        return StateRead(data_source=address, outputs=outputs)
    return StateRead(data_source=address, place=found.place, server=dict(found.server), outputs=outputs)
