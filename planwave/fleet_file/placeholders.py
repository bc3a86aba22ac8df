"""The `{key}` placeholders of an entry that has a matrix."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel

KEY = r"[A-Za-z_][A-Za-z0-9_-]*"
PATH = "path"  # stands for each folder that a pattern finds

# `${name}` and `{{name}}` belong to shells and templates.
_PLACEHOLDER = re.compile(rf"\$\{{{KEY}\}}|\{{\{{{KEY}\}}\}}|\{{({KEY})\}}")

ModelT = TypeVar("ModelT", bound=BaseModel)


def keys_in(text: str) -> Iterator[str]:
    return (match[1] for match in _PLACEHOLDER.finditer(text) if match[1])


def fill(text: str, values: Mapping[str, str]) -> str:
    """A placeholder that stands alone becomes the value itself, and so is a number if that was written as one."""
    if (whole := _PLACEHOLDER.fullmatch(text)) and whole[1] in values:
        return values[whole[1]]
    filled = _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), text)
    return text if filled == text else filled


def with_path(settings: ModelT, path: str) -> ModelT:
    """The settings for one of the folders that a pattern has found."""
    given = {name: getattr(settings, name) for name in settings.model_fields_set - {"matrix"}}
    return settings.model_copy(update=_with_path(given, path))


def _with_path(value: Any, path: str) -> Any:
    if isinstance(value, BaseModel):
        return with_path(value, path)
    if isinstance(value, dict):
        return {key: _with_path(item, path) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_with_path(item, path) for item in value)
    return fill(value, {PATH: path}) if isinstance(value, str) else value
