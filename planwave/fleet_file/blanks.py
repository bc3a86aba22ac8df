"""Refuses what a template or a hurried edit leaves in a fleet file: a blank, or a placeholder that nothing fills in."""

import re
from collections.abc import Iterator, Set
from typing import Any

from planwave.fleet_file.field_types import is_null
from planwave.fleet_file.placeholders import PATH, keys_in
from planwave.fleet_file.yaml_reader import Items, Table, UnquotedText
from planwave.states.backends import ADDRESS_VARIABLES, STATE_BACKENDS

_Path = tuple[str | int, ...]

_VALUES = ("vars", "env", "backend_config")
_COMMANDS = ("env_command", "check", "command")
_SELECTING = ("select", "tags", "tag")
_CHOOSE_THE_STATE = {"path", "workspace_dir", "hostname", "organization", "workspaces"}.union(
    *(backend.settings for backend in STATE_BACKENDS.values())
)
# Not any `$`: a password may have one, and a template has `${name}` within it.
_SHELL_VARIABLE = re.compile(
    r"(?:^\$\{(?=\w+\}$)|\$\{(?=[A-Z_][A-Z0-9_]*(?:[}-]|:(?!:)))|(?<![^\s:/=-])\$(?=[A-Z_][A-Z0-9_]+(?![^\s:/.-])))(\w+)"
)

# No state's name has one, whichever shell, CI service or template it was meant for.
_ANY_TEMPLATE = re.compile(r"\$?\{\{.*?\}\}|\$\{.*?\}|\$\(.*?\)|(?<![^/-])\$[A-Za-z_]\w*(?![^/.-])")


def blanks_in(node: Any, path: _Path, filled_later: Set[str] = frozenset()) -> Iterator[tuple[_Path, str]]:
    """Each with its path and what to do about it. Matrices have been written out."""
    if isinstance(node, Table | Items):
        if not node and path[-1] in _SELECTING and _is_a_selection(path):
            yield path, "is empty, which would select everything; fill it in or remove it"
        if len(path) == 2 and isinstance(node, Table) and "matrix" in node:
            filled_later = {PATH}
        for step, item in node.items() if isinstance(node, Table) else enumerate(node):
            yield from blanks_in(item, (*path, step), filled_later)
    elif isinstance(node, str) and (problem := _problem(node, _within_section(path), filled_later)):
        yield path, problem


def _within_section(path: _Path) -> _Path:
    return path[2:] if len(path) > 2 and isinstance(path[1], int) else path[1:] or path


def _is_a_selection(path: _Path) -> bool:
    return path[0] in ("schedules", "policies", "rollout") or path[2:3] == ("hcp",)


def _problem(text: str, path: _Path, filled_later: Set[str]) -> str | None:
    key, name = path[0], path[1] if len(path) > 1 else None
    chooses_state = key == "workspace" or (key == "backend_config" and name in _CHOOSE_THE_STATE)
    if not chooses_state and ((key in _VALUES and name is not None) or (key in _COMMANDS and name)):
        if isinstance(text, UnquotedText) and not text:
            on_purpose = 'null or ""' if key == "vars" else '""'
            return f"must not be empty; fill it in, remove it, or write {on_purpose} if you mean that"
    # A module may be called `null`.
    elif not text.strip() or (
        is_null(text) and not (text == "null" and (key in ("name", "path") or type(name) is int))
    ):
        return "must not be empty; fill it in or remove it"
    if key == "env" and (found := _SHELL_VARIABLE.search(text)):
        if text.strip("${}") != found[1]:
            return f"${found[1]} would not be expanded; write it out, or export the whole value and use `from_env`"
        return f"${found[1]} would not be expanded; write `{name}: {{from_env: {found[1]}}}`"
    if not (chooses_state or (key == "env" and name in ADDRESS_VARIABLES)):
        return None
    if found := _ANY_TEMPLATE.search(text) or _SHELL_VARIABLE.search(text):
        return f"{found[0]} would not be expanded; write it out, or use a `matrix` and its `{{key}}`"
    if left := set(keys_in(text)) - filled_later:
        return f"has {{{min(left)}}}, which only an entry's own `matrix` fills in; move it to such an entry"
    return None
