"""A worker's engine has the worker's environment, so what the rollout's shell decides must be the same there."""

import os
from collections.abc import Mapping

from planwave.errors import RunEnded
from planwave.model.sources import hash_of
from planwave.modules.parse import parse
from planwave.tofu.settings.variables import declares
from planwave.workspace import TofuSpec

_VARIABLE = "TF_VAR_"
_OF_ANY = ("TF_HTTP_ADDRESS", "TF_CLOUD_")
_OF_UNITS = (
    _VARIABLE,
    *(f"{start}_{end}" for start in ("TG", "TERRAGRUNT") for end in ("FEATURE", "SOURCE_MAP", "NO_HOOKS")),
)


async def shell_values(spec: TofuSpec) -> dict[str, str]:
    """A digest of each variable that chooses the workspace's state or values, and that its entry does not set."""
    module = None if spec.unit else await parse(spec.path)

    def decides(name: str) -> bool:
        if module is None or not name.startswith(_VARIABLE):
            return name.startswith(_OF_ANY + _OF_UNITS * (module is None))
        return declares(module, name.removeprefix(_VARIABLE))

    own = spec.env.keys() | spec.from_env.keys()
    return {name: hash_of(value) for name, value in os.environ.items() if name not in own and decides(name)}


def refuse_other_values(of_rollout: Mapping[str, str]) -> None:
    if names := sorted(name for name, digest in of_rollout.items() if digest != hash_of(os.environ.get(name))):
        raise RunEnded(
            f"The rollout's environment sets {', '.join(names)}, which this worker lacks or sets otherwise. "
            f"Write `env: {{{names[0]}: ...}}` in its entry, or unset that where the rollout starts."
        )
