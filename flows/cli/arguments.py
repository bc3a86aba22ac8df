"""From the flags' text to settings."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from planwave.errors import BadInput
from planwave.option_parsing import flag_for, settings_from
from planwave.options import Options, Overrides
from planwave.vocabulary import Operation


def options_from(values: Mapping[str, Any]) -> Options:
    """Paths become absolute, as `resume` may be run from elsewhere."""
    paths = {name: value.absolute() for name, value in values.items() if isinstance(value, Path)}
    return settings_from(Options, {"operation": Operation.PLAN, **values, **paths})


def overrides_from(values: Mapping[str, Any]) -> Overrides:
    pairs = {
        name: _pairs(name, values.get(name) or ())
        for name, field in Overrides.model_fields.items()
        if field.annotation == dict[str, str]
    }
    binary = values.get("binary")
    if binary and os.sep in binary:
        binary = str(Path(binary).expanduser().absolute())
    return settings_from(Overrides, {**values, **pairs, "binary": binary})


def _pairs(option: str, given: Iterable[str]) -> dict[str, str]:
    pairs, flag = [pair.partition("=") for pair in given], flag_for(option)
    if not all(name and equals for name, equals, _ in pairs):
        raise BadInput(f"{flag} takes NAME=VALUE, such as {flag} region=eu-west-1.")
    return {name: text for name, _, text in pairs}
