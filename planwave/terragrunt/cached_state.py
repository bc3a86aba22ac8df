"""Leads a unit in a private checkout to a state in the working tree's cache, whose folders have other names."""

import json
from contextlib import suppress
from pathlib import Path

from planwave.errors import BadInput
from planwave.secrets.redaction import Redactor
from planwave.specs.unit import CACHE_FOLDER, COPIED_FILE, REAL_FOLDER
from planwave.states.unit_cache import cached_files, files_beneath, keeping_states
from planwave.system.checkout_paths import commit_of, in_working_tree
from planwave.system.links import replace_with_link
from planwave.terragrunt.config.files import config_file_in
from planwave.terragrunt.listing.asking import Terragrunt
from planwave.tofu.settings.credentials import values_from_env
from planwave.workspace import TofuSpec


async def lead_to_real_cache(spec: TofuSpec, engine: Path | None = None) -> None:
    """Leaves a link, by which the shim finds the states.

    Unless exactly one folder has any, Terragrunt must tell. It needs an `engine` for that, and the upstreams' outputs.
    """
    link = spec.path / CACHE_FOLDER / REAL_FOLDER
    if spec.unit is None or commit_of(spec.path) is None or link.is_symlink() or not _may_keep_state_in_cache(spec):
        return
    unit = in_working_tree(spec.path)
    used = [file.parent for file in cached_files(unit, COPIED_FILE) if config_file_in(file.parent)]
    with_state = [each for each in used if any(file.suffix == ".tfstate" for file in files_beneath(each))]
    folder = with_state[0] if len(with_state) == 1 else None
    if folder is None and engine and config_file_in(unit):
        terragrunt = Terragrunt(spec.unit.settings, spec.env | values_from_env(spec), spec.unit.workspace, Redactor())
        with suppress(BadInput, ValueError, LookupError), keeping_states(unit, [unit / CACHE_FOLDER]):
            answer = (await terragrunt.ask(unit, "info", "print", "--tf-path", str(engine))).out
            folder = Path(json.loads(answer[answer.rindex("{\n") :])["working_dir"])
    if folder and CACHE_FOLDER in folder.parts:
        replace_with_link(link, folder)


def _may_keep_state_in_cache(spec: TofuSpec) -> bool:
    location = spec.unit.rendered.location if spec.unit and spec.unit.rendered else None
    if location is None:
        return True
    setting = location.config.get("workspace_dir" if spec.named_workspace else "path")
    return location.backend == "local" and not str(setting).startswith("/")
