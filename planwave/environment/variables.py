"""The environment that the engine runs in."""

import re
from collections.abc import Mapping
from pathlib import Path

from pydantic import JsonValue

from planwave.environment.arguments import CLI_ARGS, arguments_in, passed_on
from planwave.environment.settings_table import Treatment, row_of_variable
from planwave.secrets.declared import SECRET_VARIABLES
from planwave.system.files import cache_folder

PROVIDER_CACHE = "TF_PLUGIN_CACHE_DIR"
OWNED = {"TF_WORKSPACE": "workspace", "TF_DATA_DIR": "PLANWAVE_HOME"}  # each with the setting to use instead
_OURS = ("PREFECT_", "PLANWAVE_")
_CREDENTIAL = re.compile(
    r"(password|passphrase|secret|token|conn_str|credentials|(access|api|secret|private|encryption)_?key)$|^TF_TOKEN_",
    re.I,
)


def engine_environment(inherited: Mapping[str, str], own: Mapping[str, str], data_dir: Path) -> dict[str, str]:
    """Of TF_CLI_ARGS it has only what `init` gets. `GivenSettings` refuses what must not be left out."""
    kept = {name: value for name, value in inherited.items() if not name.startswith(_OURS) and _is_passed_on(name)}
    given = {"CHECKPOINT_DISABLE": "1", **kept, **own}
    env = {name: value for name, value in given.items() if name not in OWNED and not name.startswith(CLI_ARGS)}
    env |= passed_on(given, "init", ["init"])
    # The engine would resolve a relative path from each module's folder.
    cache = Path(env.get(PROVIDER_CACHE) or cache_folder() / "providers").expanduser().absolute()
    return env | {PROVIDER_CACHE: str(cache), "TF_DATA_DIR": str(data_dir), "TF_INPUT": "0", "TF_IN_AUTOMATION": "1"}


def is_terragrunt_variable(name: str) -> bool:
    return name.startswith(("TG_", "TERRAGRUNT_"))


def without_terragrunt_options(env: Mapping[str, str]) -> dict[str, str]:
    """Those that are not honoured could make one call run other units, empty the cache, or bypass the engine."""
    kept = {name: value for name, value in env.items() if not is_terragrunt_variable(name) or _is_honoured(name)}
    switches = ("TG_NO_AUTO_PROVIDER_CACHE_DIR", "TG_NO_TIPS", "TG_NO_DEPENDENCY_FETCH_OUTPUT_FROM_STATE")
    return kept | dict.fromkeys(switches, "true")


def _is_passed_on(name: str) -> bool:
    return is_terragrunt_variable(name) or _is_honoured(name)


def _is_honoured(name: str) -> bool:
    return (row := row_of_variable(name)) is None or row.treatment is Treatment.HONOURED


def credentials_in(settings: Mapping[str, JsonValue]) -> list[JsonValue]:
    """Nothing marks these as sensitive, so their names must do. A short value is a switch rather than a secret."""
    nested = [each for value in settings.values() if isinstance(value, dict) for each in credentials_in(value)]
    for text in (str(value) for name, value in settings.items() if name.startswith(CLI_ARGS)):
        nested += [each for argument in arguments_in(text) for each in credentials_in(argument.backend_access)]
    named = (value for name, value in settings.items() if _CREDENTIAL.search(name) or name in SECRET_VARIABLES)
    return nested + [value for value in named if len(str(value)) >= 8]
