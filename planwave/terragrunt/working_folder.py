"""The folder in which the engine really runs for a unit, and the state that it leads to."""

import json
import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from planwave.errors import RunEnded
from planwave.modules.hand_use import recorded_backend, selected_workspace
from planwave.specs.unit import RenderedUnit
from planwave.states.address import address_of
from planwave.states.errored_state import ERRORED_STATE
from planwave.states.names import LOCAL, name_of_location
from planwave.states.unit_cache import cached_files
from planwave.system.files import file_name_for, write_private
from planwave.terragrunt.call import EngineCall
from planwave.workspace import TofuSpec


@dataclass(frozen=True)
class UnitPlace:
    """Holds no secret."""

    folder: str
    state: str
    identity: str | None


def workspace_of(call: EngineCall, spec: TofuSpec) -> str | None:
    """By the unit's `env_vars`, the fleet file or the shell, or as a person or a hook has selected it."""
    key = spec.unit.workspace if spec.unit else None
    name = call.env.get("TF_WORKSPACE") or key or os.environ.get("TF_WORKSPACE")
    if name is None and call.arguments[0] == "output":  # its `env_vars` need not be for that command
        name = spec.workspace
    name = name or selected_workspace(_data_dir(call))
    if key and name != key:
        raise RunEnded(f"Its `env_vars` choose the workspace {name!r}, and the fleet file {key!r}. Remove one.")
    return name


def place_of(call: EngineCall, spec: TofuSpec, rendered: RenderedUnit | None) -> UnitPlace:
    """From what `init` recorded. Raises `RunEnded` if the configuration has moved on without it."""
    data_dir = _data_dir(call)
    there = replace(spec, path=call.folder, workspace=workspace_of(call, spec))
    location = recorded_backend(data_dir) or LOCAL
    address = address_of(location, there.workspace, there)
    place = UnitPlace(str(call.folder), name_of_location(location, there), address.identity if address else None)
    # Terragrunt passes some settings to `init` alone, and does not repeat it when they change.
    wanted = address_of(rendered.location, there.workspace, there) if rendered and rendered.location else None
    if (
        rendered
        and rendered.location
        and wanted
        and address
        and location is not LOCAL
        and wanted.place != address.place
    ):
        raise RunEnded(
            f"Its configuration names the state {name_of_location(rendered.location, there)}, but Terragrunt's cache "
            f"was initialised for {place.state}. In {spec.path}, run `terragrunt init -migrate-state` to move the "
            "state, or `terragrunt init -reconfigure` to leave it."
        )
    return place


def note_place(home: Path, identity: str, place: UnitPlace) -> None:
    if place != noted_place(home, identity):
        write_private(_note(home, identity), json.dumps(asdict(place)).encode())


def noted_place(home: Path, identity: str) -> UnitPlace | None:
    """As of the unit's last run. None for a workspace that is no unit."""
    try:
        return UnitPlace(**json.loads(_note(home, identity).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def folder_with_errored_state(unit: Path, home: Path, identity: str) -> Path | None:
    """Also one that Terragrunt left when it was run by hand, or for a source that has changed since."""
    noted = noted_place(home, identity)
    if noted and Path(noted.folder, ERRORED_STATE).exists():
        return Path(noted.folder)
    return next((path.parent for path in cached_files(unit, ERRORED_STATE)), None)


def _data_dir(call: EngineCall) -> Path:
    return call.folder / call.env.get("TF_DATA_DIR", ".terraform")


def _note(home: Path, identity: str) -> Path:
    return home / "data" / file_name_for(identity) / "unit.json"
