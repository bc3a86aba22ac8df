"""The kinds of value in a fleet file, and how written text becomes each."""

import re
import unicodedata
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, WithJsonSchema

from planwave.fleet_file.limits import MAX_NAME_LENGTH
from planwave.fleet_file.yaml_reader import UnquotedText

_NULLS = ("", "~", "null", "Null", "NULL")
_BOOLEANS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}
_TEXT = {"type": ["string", "number", "boolean"]}


def is_null(value: object) -> bool:
    return isinstance(value, UnquotedText) and value in _NULLS


def typed(value: Any) -> Any:
    """A bare scalar becomes a number only if the engine would print that number just as it was written.

    So 007, 1.10 and 1.0 stay text, which the engine converts wherever a variable is declared as a number.
    """
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item) for item in value]
    if not isinstance(value, UnquotedText):
        return value
    if is_null(value):
        return None
    if re.fullmatch(r"0|-?[1-9][0-9]{0,99}", value):
        return int(value)
    if re.fullmatch(r"-?[0-9]+\.[0-9]*[1-9]", value) and repr(float(value)) == value:
        return float(value)
    return _BOOLEANS.get(value, str(value))


def check_name(text: str) -> str:
    name = text.strip()
    if not name:
        raise ValueError("must not be empty")
    if len(name) > MAX_NAME_LENGTH:
        raise ValueError(f"is longer than the limit of {MAX_NAME_LENGTH} characters")
    if any(unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") for character in name):
        raise ValueError("must be one line of text with no control characters")
    return name


def _check_pattern_name(text: str) -> str:
    if "{path}" not in text:
        raise ValueError("must have {path} in it, which stands for each folder that is found")
    return text


def _check_path(text: str) -> str:
    if not text.strip() or "\0" in text:
        raise ValueError("must be a path")
    return text.strip().replace("\\", "/")


def _check_output(text: str) -> str:
    workspace, _, output = text.strip().rpartition(".")
    if not (workspace and output):
        raise ValueError("must be WORKSPACE.OUTPUT, such as network.vpc_id")
    return text.strip()


def check_environment(variables: dict[str, Any]) -> dict[str, Any]:
    for name, value in variables.items():
        if not name or "=" in name or "\0" in f"{name}{value}":
            raise ValueError("holds a name or value that an environment cannot; write NAME: value")
    return variables


def _check_variable_name(name: str) -> str:
    if not re.fullmatch(r"[^\s=$\0]+", name):
        raise ValueError("must be the name of an environment variable, with no $")
    return name


def _check_command(words: object) -> object:
    if isinstance(words, str) or (isinstance(words, list) and (words[:1] == [""] or "\0" in "".join(map(str, words)))):
        raise ValueError("must be a program and its arguments, such as [./assume-role.sh, prod]")
    return words


def _one_or_many(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _tags(value: object) -> object:
    if isinstance(value, dict) and all(isinstance(item, str) for item in value.values()):
        return [f"{key}={item}" for key, item in value.items()]
    return _one_or_many(value)


_LIST = [_TEXT, {"type": "array", "items": _TEXT}]
_MAPPING = {"type": "object", "additionalProperties": _TEXT}

Name = Annotated[str, AfterValidator(check_name), WithJsonSchema(_TEXT)]
PatternName = Annotated[Name, AfterValidator(_check_pattern_name)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_one_or_many), WithJsonSchema({"anyOf": _LIST})]
Tags = Annotated[tuple[Name, ...], BeforeValidator(_tags), WithJsonSchema({"anyOf": [*_LIST, _MAPPING]})]
PathText = Annotated[str, AfterValidator(_check_path), WithJsonSchema(_TEXT)]
PathTexts = Annotated[tuple[PathText, ...], BeforeValidator(_one_or_many), WithJsonSchema({"anyOf": _LIST})]
OutputText = Annotated[str, AfterValidator(_check_output)]
EnvironmentText = Annotated[str, WithJsonSchema(_TEXT)]
VariableName = Annotated[str, AfterValidator(_check_variable_name)]
CommandWords = Annotated[tuple[EnvironmentText, ...], BeforeValidator(_check_command)]
Values = Annotated[dict[str, Any], BeforeValidator(typed)]

_FROM_FILES = {"type": "object", "properties": {"files": _TEXT}, "required": ["files"], "additionalProperties": False}
# As `expand_matrices` leaves it, with one value for each key. The JSON Schema describes what is written.
Matrix = Annotated[
    dict[str, tuple[str]], WithJsonSchema({"type": "object", "additionalProperties": {"anyOf": [*_LIST, _FROM_FILES]}})
]
