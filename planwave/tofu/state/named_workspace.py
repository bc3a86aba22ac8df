"""Only an apply creates a named workspace.

The engine creates one whenever it opens its state, so every other command first asks whether it exists.
"""

import contextlib
import json
import re
import shutil
from collections.abc import AsyncIterator
from dataclasses import replace
from pathlib import Path

from planwave.errors import RecordError, RunEnded
from planwave.modules.hand_use import BACKEND_RECORD, recorded_backend
from planwave.record.rollouts import rollouts_run_in
from planwave.system.files import file_name_for, write_private
from planwave.tofu.target import Target
from planwave.vocabulary import Operation
from planwave.wording.suggestions import did_you_mean
from planwave.wording.text import some

_LOCAL_FOLDER = "terraform.tfstate.d"
_LISTED = re.compile(r"^[* ] (\S+)$", re.MULTILINE)
_MOST_LISTED = 20


async def others_if_missing(target: Target, name: str = "state") -> list[str] | None:
    """After `init`: the workspaces that exist, unless the target's is among them. `name` is the caller's command."""
    wanted, location = _named(target), recorded_backend(target.engine_data)
    if wanted is None or (location and location.backend == "cloud"):  # its `init` refuses one that is missing
        return None
    if location is None or location.backend == "local":
        remove_folder_of_preview(target)
        folder = target.spec.path / str((location and location.config.get("workspace_dir")) or _LOCAL_FOLDER)
        existing = ["default", *sorted(path.name for path in folder.glob("*/"))]
    else:
        unselected = replace(target, env={key: value for key, value in target.env.items() if key != "TF_WORKSPACE"})
        arguments = ["workspace", "list", "-no-color", *target.variable_arguments("workspace list")]
        existing = _LISTED.findall((await unselected.capture(f"state-workspaces-{name}", arguments)).decode())
    return None if wanted in existing else existing


def missing_reason(target: Target, existing: list[str]) -> str:
    wanted, listed = _named(target) or "", some(existing, _MOST_LISTED)
    fix = did_you_mean(wanted, existing, "Did you mean `workspace: {}`?") or "Correct its `workspace`."
    return f"The workspace {wanted!r} does not exist, and only `apply` creates one. There are: {listed}. {fix}"


async def target_for_plan(target: Target, operation: Operation, name: str) -> Target:
    """One whose plan creates the workspace only for an apply. Call `remove_folder_of_preview` when that is over."""
    if operation is Operation.APPLY:
        _folder_marker(target).unlink(missing_ok=True)
        return target
    if (existing := await others_if_missing(target, name)) is None:
        return target
    if operation is not Operation.PLAN and not _was_selected_by_an_apply(target):
        raise RunEnded(missing_reason(target, existing))
    return _with_empty_state(target)


async def refuse_a_slip(target: Target, operation: Operation) -> None:
    """For a destroy or a drift check that would pass over an empty state without a plan."""
    if operation in (Operation.DESTROY, Operation.DRIFT):
        existing = await others_if_missing(target, "slip")
        if existing is not None and not _was_selected_by_an_apply(target):
            raise RunEnded(missing_reason(target, existing))


@contextlib.asynccontextmanager
async def without_creating(target: Target, name: str) -> AsyncIterator[Target]:
    """For a command that saves nothing: a workspace that does not exist has an empty state."""
    try:
        yield await target_for_plan(target, Operation.PLAN, name)
    finally:
        remove_folder_of_preview(target)


def note_folder_of_preview(target: Target) -> None:
    """Without a backend block, nothing keeps the engine from making the workspace's folder."""
    if (wanted := _named(target)) and not (target.spec.path / _LOCAL_FOLDER / wanted).exists():
        write_private(_folder_marker(target), b"")


def remove_folder_of_preview(target: Target) -> None:
    """Not its parent, in which the engine may just be making a folder for another workspace."""
    if (wanted := _named(target)) and _folder_marker(target).exists():
        folder = target.spec.path / _LOCAL_FOLDER / wanted
        with contextlib.suppress(OSError):  # it is in use, or has a state by now
            folder.rmdir()
        if not folder.exists() or any(path.stat().st_size for path in folder.glob("*.tfstate")):
            _folder_marker(target).unlink(missing_ok=True)


def refuse_to_apply_a_preview(target: Target) -> None:
    if _preview_folder(target).exists():
        raise RunEnded(f"That plan only previews the new workspace {_named(target)!r}. Plan again, for an apply.")


def _with_empty_state(target: Target) -> Target:
    """A data directory whose backend is a local one. The engine goes by that record while the block's hash is its."""
    real, preview = target.engine_data, _preview_folder(target)
    if recorded_backend(real) is None:
        note_folder_of_preview(target)
        return target
    record = json.loads((real / BACKEND_RECORD).read_bytes())
    record["backend"] |= {"type": "local", "config": {"path": None, "workspace_dir": str(preview / "states")}}
    shutil.rmtree(preview, ignore_errors=True)
    write_private(preview / BACKEND_RECORD, json.dumps(record).encode())
    for installed in ("providers", "modules", "plugin_path"):
        if (real / installed).exists():
            (preview / installed).symlink_to(real / installed)
    return replace(target, env={**target.env, "TF_DATA_DIR": str(preview)})


def _was_selected_by_an_apply(target: Target) -> bool:
    """Then the name is no slip, though that apply may have stopped before it got this far."""
    for journal in rollouts_run_in(target.data_dir.parents[1]):
        with contextlib.suppress(RecordError):
            header = journal.header()
            identities = (file_name_for(entry.identity) for entry in header.workspaces)
            if header.operation is Operation.APPLY and target.data_dir.name in identities:
                return True
    return False


def _named(target: Target) -> str | None:
    return name if (name := target.env.get("TF_WORKSPACE")) and name != "default" else None


def _preview_folder(target: Target) -> Path:
    return target.run_dir.inputs / "preview"


def _folder_marker(target: Target) -> Path:
    return target.data_dir / "folder-of-preview"
