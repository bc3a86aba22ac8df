"""Opens a unit's state, also where Terragrunt cannot evaluate the unit: before its dependencies exist, or after."""

import contextlib
import json
from collections.abc import AsyncIterator
from dataclasses import replace

from pydantic import JsonValue

from planwave.hcl.templates import escape_templates
from planwave.modules.hand_use import selected_workspace
from planwave.specs.unit import RenderedUnit
from planwave.states.unit_cache import cached_files
from planwave.system.files import write_private
from planwave.terragrunt.dependencies import OutputsLacking
from planwave.terragrunt.preparation import READ_MARKER, NotRun, UnitPreparer
from planwave.tofu.target import Target
from planwave.workspace import spec_of

_ARGUMENTS = ("output", "-json", READ_MARKER)


@contextlib.asynccontextmanager
async def opened_for_reading(unit: UnitPreparer) -> AsyncIterator[Target]:
    async with contextlib.AsyncExitStack() as stack:
        name = "read"
        try:
            target = await stack.enter_async_context(unit.prepared(name, _ARGUMENTS, READ_MARKER))
            unit.note_place(name, unit.unit.rendered)
        except (OutputsLacking, NotRun):
            if (stand_in := _stand_in(unit)) is None:
                raise
            name, unit = "read-stand-in", stand_in
            target = await stack.enter_async_context(unit.prepared(name, _ARGUMENTS, READ_MARKER))
        yield target
        if name == "read":
            await unit.note_outputs(target)
        unit.calls[name].mark_served()
    await unit.calls[name].follow()


def _stand_in(unit: UnitPreparer) -> UnitPreparer | None:
    """A unit that has the same state and role, and nothing else. None if the state's place is not known."""
    if (rendered := unit.unit.rendered) is None:
        return None
    config = dict(rendered.state_access)
    used = {file.parent for file in cached_files(unit.launch.folder, unit.unit.config_files[0].name)}
    selected = {selected_workspace(folder / ".terraform") or "default" for folder in used}
    workspace = spec_of(unit.workspace).workspace
    if workspace is None and (len(selected) > 1 or (selected <= {"default"} and _may_select_workspace(rendered))):
        return None
    workspace = workspace or next(iter(selected), "default")
    location = rendered.location
    is_local = location is None or location.backend == "local"
    if location is None or (is_local and workspace != "default"):
        named_in = str((location and location.config.get("workspace_dir")) or "terraform.tfstate.d")
        name = "terraform.tfstate" if workspace == "default" else f"{named_in}/{workspace}/terraform.tfstate"
        files = {folder / name for folder in used or [unit.launch.folder] if (folder / name).exists()}
        is_moved = "TG_DOWNLOAD_DIR" in unit.launch.env or rendered.document.get("download_dir")
        # A remote module that was never fetched may declare a backend.
        is_known = location or (rendered.state_in_cache and (files or rendered.source))
        if is_moved or len(files) > 1 or not is_known:
            return None
        path, workspace = next(iter(files), unit.run_dir.inputs / "no.tfstate"), "default"
        generate: JsonValue = {"path": "backend.tf", "if_exists": "overwrite"}
        config["remote_state"] = {"backend": "local", "config": {"path": str(path)}, "generate": generate}
        config.pop("generate", None)
        config.pop("terraform", None)
    elif location.computed:
        return None
    folder = unit.run_dir.inputs / "stand-in"
    text = escape_templates(json.dumps(config))
    write_private(folder / "terragrunt.hcl.json", text.encode())
    write_private(folder / "main.tf", b"")
    named = {} if workspace == "default" else {"TF_WORKSPACE": workspace}
    env = {name: value for name, value in unit.launch.env.items() if name != "TF_WORKSPACE"} | named
    launch = replace(unit.launch, folder=folder, env=env, workspaces={})
    spec = replace(spec_of(unit.workspace), workspace=named.get("TF_WORKSPACE"))
    spec = replace(spec, unit=replace(unit.unit, workspace=workspace))
    return replace(unit, launch=launch, workspace=replace(unit.workspace, spec=spec))


def _may_select_workspace(rendered: RenderedUnit) -> bool:
    hooks = map(rendered.blocks, ("before_hook", "after_hook"))
    return any("workspace" in str(hook.get("execute")) for each in hooks for hook in each.values())
