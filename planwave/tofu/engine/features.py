"""What each engine accepts, by its name and version. No I/O."""

from typing import Literal

EngineName = Literal["tofu", "terraform"]
Version = tuple[int, ...]
_Since = dict[EngineName, Version]  # an engine that is not listed never does

TITLES: dict[EngineName, str] = {"tofu": "OpenTofu", "terraform": "Terraform"}
OLDEST: _Since = {"tofu": (1, 6), "terraform": (1, 5)}

_JSON_INIT: _Since = {"tofu": (1, 7), "terraform": (1, 9)}
_TOFU: _Since = {"tofu": (1, 8)}
_BOTH: _Since = {"tofu": (1, 8), "terraform": (1, 15)}
_VAR_FILES: dict[str, _Since] = {
    **dict.fromkeys(("init", "plan"), OLDEST),
    **dict.fromkeys(("show", "graph", "state pull"), _BOTH),
    **dict.fromkeys(("output", "workspace list"), _TOFU),
    "apply": {"tofu": (1, 11), "terraform": (1, 10)},  # of a saved plan
}
_VAR_FILES_BY_HAND: dict[str, _Since] = {
    **_VAR_FILES,
    **dict.fromkeys(("apply", "destroy", "refresh", "import", "console"), OLDEST),  # with no saved plan
    **dict.fromkeys(("validate", "get", "taint", "providers", "providers lock", "providers mirror"), _BOTH),
    **dict.fromkeys(("providers schema", "state mv", "state rm", "state push", "state replace-provider"), _BOTH),
    **dict.fromkeys(("untaint", "force-unlock", "state list", "state show"), _TOFU),
    "workspace delete": _TOFU,
    "test": {"tofu": (1, 6), "terraform": (1, 6)},
    "query": {"terraform": (1, 14)},
}


def has_json_init(name: EngineName, version: Version) -> bool:
    return _reached(_JSON_INIT, name, version)


def takes_var_files(name: EngineName, version: Version, command: str) -> bool:
    return _reached(_VAR_FILES[command], name, version)


def takes_var_files_by_hand(name: EngineName, version: Version, command: str) -> bool:
    """For any subcommand that a person may give. One that is not known takes none."""
    return _reached(_VAR_FILES_BY_HAND.get(command, {}), name, version)


def evaluates_variables_in_init(name: EngineName, version: Version) -> bool:
    """In a module's source, for instance. Older engines accept variables there and ignore them."""
    return _reached(_BOTH, name, version)


def _reached(since: _Since, name: EngineName, version: Version) -> bool:
    return name in since and version >= since[name]
