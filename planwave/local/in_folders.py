"""What a rollout needs to know of a root module or a unit, beside its runs."""

import shlex
from pathlib import Path

from planwave.environment.variables import credentials_in
from planwave.model.backend import Run, StateInUse
from planwave.model.binding import settings_hash
from planwave.model.exec_command import exec_command
from planwave.modules.hand_use import recorded_backend
from planwave.modules.parse import parse
from planwave.modules.sources import credential_sources
from planwave.options import Overrides
from planwave.states.address import address_of
from planwave.states.names import name_of_location
from planwave.states.unit_cache import engine_folder
from planwave.terragrunt.working_folder import noted_place
from planwave.tofu.state.rescue import StateRescue
from planwave.workspace import Workspace, data_dir_of, spec_of


class InFolders:
    """`RunsInFolders`, for the local backend and the pool's alike: it only reads files."""

    _home: Path

    def state_in_use(self, workspace: Workspace) -> StateInUse | None:
        spec = spec_of(workspace)
        if workspace.identity.startswith("module:"):
            location = recorded_backend(data_dir_of(self._home, workspace))
            if location and (address := address_of(location, spec.workspace, spec)):
                return StateInUse(address.identity, name_of_location(location, spec))
        place = noted_place(self._home, workspace.identity) if workspace.unit else None
        return StateInUse(place.identity or workspace.identity, place.state) if place else None

    def how_to_push(self, run: Run, folder: Path | None, fleet: Path, overrides: Overrides) -> str | None:
        copy, command = StateRescue.of(run.directory).copy, exec_command(run.workspace.name, fleet, overrides, None)
        release = "Then run `planwave release` on the workspace"
        kept = f"A whole copy is kept in {copy}. " if copy else ""
        errored = engine_folder(folder) / "errored.tfstate" if folder else None
        if errored and (errored.exists() or not copy):  # else it ran in a private checkout
            return f"{kept}Push {errored} with: {command} state push errored.tfstate. {release}"
        return f"{kept}Push it with: {command} state push {shlex.quote(str(copy))}. {release}" if copy else None

    def settings_binding(self, workspace: Workspace) -> dict[str, str]:
        spec = spec_of(workspace)
        settings = {name: value for name, value in spec.env.items() if not credentials_in({name: value})}
        parts = {"env settings": settings, "source of credentials": credential_sources(spec)}
        return {name: settings_hash(values) for name, values in parts.items() if values}

    async def declares_output(self, workspace: Workspace, name: str) -> bool:
        return name in (await parse(spec_of(workspace).path)).outputs

    async def inputs_may_choose_state(self, workspace: Workspace) -> bool:
        module = await parse(spec_of(workspace).path)
        return bool(module.problems or (module.backend and module.backend.computed))
