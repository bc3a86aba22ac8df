"""Has Terragrunt make a unit ready as for an apply, and ends it before any hook of that apply.

Terragrunt evaluates, fetches and generates, then runs `init` if that is due, and only then runs the command's hooks.
So `init` is made due, and Terragrunt is ended while it waits for it.
"""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from planwave.specs.unit import COPIED_FILE, INIT_DUE_FILE, VERSION_FILE, RenderedUnit, UnitSpec
from planwave.states.unit_cache import download_folder, files_beneath
from planwave.terragrunt.config.by_command import env_vars_for
from planwave.terragrunt.planned_files import generated_files


def downloads_of(working_folder: Path) -> Path:
    """The folder that holds a copy of each source that the unit has had, and nothing of any other unit."""
    return copy.parent if (copy := download_folder(working_folder)) else working_folder


@contextlib.contextmanager
def cleared_for_rehearsal(working_folder: Path, rendered: RenderedUnit) -> Iterator[None]:
    """Of what was generated for the plan, which comes back if the rehearsal fails."""
    folders = [
        working_folder,
        *(file.parent for file in files_beneath(downloads_of(working_folder)) if file.name == COPIED_FILE),
    ]
    generated = {file: file.read_bytes() for file in generated_files(working_folder, rendered)}
    for file in generated:
        file.unlink()
    if rendered.source:  # a generated file may have replaced one of the source's
        for file in downloads_of(working_folder).glob(f"*/{VERSION_FILE}"):
            file.write_text("")
    for marked in folders:
        (marked / INIT_DUE_FILE).touch()
    try:
        yield
    except BaseException:
        for file, content in generated.items():
            file.write_bytes(content)
        raise


def note_initialised(working_folder: Path) -> None:
    (working_folder / INIT_DUE_FILE).unlink(missing_ok=True)


def without_variables_of_init(
    env: Mapping[str, str], planned: Mapping[str, str], unit: UnitSpec, rendered: RenderedUnit, command: str
) -> dict[str, str]:
    """The environment of a rehearsal's `init` is that of the command, under the `env_vars` for `init`."""
    of_init, of_plan, of_command = (env_vars_for(unit, rendered, each) for each in ("init", "plan", command))
    hidden = {name for name in of_init if of_init[name] != of_command.get(name)}
    inputs = {
        f"TF_VAR_{name}": value if isinstance(value, str) else json.dumps(value)
        for name, value in rendered.inputs.items()
        if value is not None and f"TF_VAR_{name}" in of_plan
    }
    beneath = {name: value for name, value in planned.items() if name not in of_plan} | inputs | of_command
    return {name: value for name, value in env.items() if name not in hidden} | {
        name: beneath[name] for name in hidden & beneath.keys()
    }
