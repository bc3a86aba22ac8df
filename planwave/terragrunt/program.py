"""Which `terragrunt` runs, in what environment, and what its errors say."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from planwave.environment.variables import engine_environment, without_terragrunt_options
from planwave.errors import BadInput
from planwave.specs.backend_settings import TerragruntSettings
from planwave.tofu.engine.conda_forge import install_package
from planwave.tofu.engine.program import find_program

PINNED_TERRAGRUNT = "1.0.6"
COMMON_FLAGS = ("--non-interactive", "--no-color", "--log-custom-format", "%level(case=capitalize): %msg")

_LEVEL = re.compile(r"(Error|Warn|Info|Debug|Trace|Stdout|Stderr): ?")
_QUOTED_SOURCE = re.compile(r"(Error|Warn): +\d+: ")


async def choose_terragrunt(settings: TerragruntSettings) -> Path:
    """Installed if need be. Starts no process."""
    if (settings.binary or not settings.version) and (found := find_program(settings.binary or "terragrunt")):
        return found
    if settings.binary:
        raise BadInput(
            f"{settings.binary!r} is not an executable file or on PATH. Correct `binary` under `terragrunt`."
        )
    version = (settings.version or PINNED_TERRAGRUNT).removeprefix("v")
    return await install_package("terragrunt", version) / "bin" / "terragrunt"


def too_old(program: Path) -> str:
    return (
        f"{program} is too old: planwave needs Terragrunt 1.0 or later. Upgrade it, or write "
        f"`terragrunt: {{version: {PINNED_TERRAGRUNT}}}` in the fleet file to have that release installed."
    )


def terragrunt_environment(own: Mapping[str, str]) -> dict[str, str]:
    env = engine_environment(os.environ, own, Path())
    # Terragrunt would pass it on to the engine in each dependency's folder, which would then read this unit's state.
    del env["TF_DATA_DIR"]
    # A configuration may read it, and a rollout refuses one that is not the unit's.
    named = {name: value for name, value in os.environ.items() if name == "TF_WORKSPACE"}
    return without_terragrunt_options(env) | named


def quotes_source(line: str) -> bool:
    """Terragrunt prints the line at fault, which may hold a secret that nobody could evaluate."""
    return bool(_QUOTED_SOURCE.match(line))


def last_error(lines: Iterable[str]) -> str:
    """Terragrunt ends with a summary of what went wrong, which may take many lines."""
    last: list[str] = []
    is_error = False
    for line in lines:
        if level := _LEVEL.match(line):
            is_error = level[1] == "Error" and not quotes_source(line) and "Unable to determine underlying" not in line
            last = [line[level.end() :]] if is_error else last
        elif is_error:
            last.append(line)
    text = " ".join(filter(None, (line.strip(" *│╷╵\t") for line in last)))
    return re.sub(r"^((\d+ )?errors? occurred: )+", "", text)
