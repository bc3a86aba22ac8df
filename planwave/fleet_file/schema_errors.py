"""Checks a document against the fleet file's keys, and words each mistake for the person who made it."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from planwave.fleet_file import schema
from planwave.fleet_file.blanks import blanks_in
from planwave.fleet_file.matrix import ExpandedEntries
from planwave.fleet_file.problems import Problems
from planwave.fleet_file.schedules import Schedule
from planwave.fleet_file.yaml_reader import line_of
from planwave.option_parsing import plain_message
from planwave.options import Approval, Settings, WaveSelection
from planwave.specs.backend_settings import EngineSettings, HcpSettings, TerragruntSettings

_SECTIONS: dict[str, type[Settings]] = {
    "": schema.FleetFile,
    "tofu": EngineSettings,
    "terragrunt": TerragruntSettings,
    "hcp": HcpSettings,
    "rollout": schema.RolloutSettings,
    "waves": WaveSelection,
    "defaults": schema.Defaults,
    "schedules": Schedule,
    "notify": schema.Notification,
    **{f"<{kind}>": entry for kind, entry in schema.ENTRY_KINDS.items()},
    "<selector>": schema.HcpSelector,
    "<from_env>": schema.FromEnv,
}
_KINDS_BESIDES_PATH = tuple(kind for kind in schema.ENTRY_KINDS if kind != schema.FolderEntry.kind)
_EXPECTED = {
    "tuple_type": "must be a list, such as [a, b]",
    "dict_type": "must be a mapping of key: value",
    "model_type": "must be a mapping of key: value",
    "string_type": "must be text; put it in quotes if it holds a colon or brackets",
    "int_parsing": "must be a whole number",
    "int_type": "must be a whole number",
    "bool_parsing": "must be true or false",
    "bool_type": "must be true or false",
    "missing": "is required",
}


def validate(document: Mapping[str, Any], source: str) -> schema.FleetFile:
    """Keys that start with `x-` are ignored at the top, as a place for anchors."""
    given = {key: value for key, value in document.items() if not key.startswith("x-")}
    problems = Problems()
    for path, why in (blank for key, value in given.items() for blank in blanks_in(value, (key,))):
        problems.add(f"{source}:{line_of(document, path)}: {_path_text(_as_written(path, document))}: {why}")
    problems.raise_any()
    try:
        return schema.FleetFile.model_validate(given)
    except ValidationError as failure:
        for error in sorted(failure.errors(), key=lambda error: line_of(document, error["loc"])):
            where = f"{source}:{line_of(document, error['loc'])}"
            _explain({**error, "loc": _as_written(error["loc"], document)}, where, problems)
        problems.raise_any()
        raise


def _as_written(steps: tuple[Any, ...], document: Mapping[str, Any]) -> tuple[Any, ...]:
    """The combinations of a matrix are one entry in the file, and get one message."""
    if len(steps) > 1 and isinstance(entries := document.get(steps[0]), ExpandedEntries):
        return (steps[0], entries.written_indexes[steps[1]], *steps[2:])
    return steps


def _path_text(steps: tuple[Any, ...]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps if str(step)[:1] != "<")[1:]


def _explain(error: Mapping[str, Any], where: str, problems: Problems) -> None:
    steps = error["loc"]
    if error["type"] == "extra_forbidden":
        section = next((step for step in reversed(steps[:-1]) if step in _SECTIONS), "")
        _explain_unknown_key(steps[-1], section, where, problems)
        return
    path = _path_text(steps)
    message = _EXPECTED.get(error["type"]) or plain_message(error["msg"])
    if steps[-2:] == ("<path>", "path") and error["type"] == "missing":
        *others, last = (f"`{kind}`" for kind in schema.ENTRY_KINDS)
        path, message = path.removesuffix(".path"), f"needs one of {', '.join(others)} or {last}"
    problems.add(f"{where}: {path}: {message}")


def _explain_unknown_key(key: str, section: str, where: str, problems: Problems) -> None:
    valid = list(_SECTIONS[section].model_fields)
    if key in Approval.model_fields:
        problems.add(f"{where}: {key!r} cannot be set here; pass --{key.replace('_', '-')} to the command")
    elif section[1:-1] in _KINDS_BESIDES_PATH and key in schema.FolderEntry.model_fields:
        problems.add(
            f"{where}: {key!r} does not go with `{section[1:-1]}`; remove it, or start a new entry with a dash"
        )
    else:
        nearby = [*valid, *_KINDS_BESIDES_PATH] if section == "<path>" else valid
        listed = f"valid here: {', '.join(sorted(valid))}"
        problems.add_unknown(f"{where}: unknown key {key!r}", key, nearby, otherwise=listed)
