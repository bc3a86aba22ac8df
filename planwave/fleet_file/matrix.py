"""Writes out each entry that has a `matrix`, once for each combination, before the file's keys are checked.

Every copy keeps the lines of the original, and has a matrix with one value for each key.
"""

import difflib
import glob
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from planwave.errors import BadInput
from planwave.fleet_file.field_types import check_name, is_null
from planwave.fleet_file.limits import MAX_VALUES, MAX_WORKSPACES
from planwave.fleet_file.placeholders import KEY, PATH, fill, keys_in
from planwave.fleet_file.problems import Problems
from planwave.fleet_file.yaml_reader import Items, Table, UnquotedText, line_of

_PATTERNS = ("discover", "terragrunt")
_FREE_TEXT = ("vars", "env", "env_command")  # where braces may well be meant for the module or for a program
_NEARLY = 0.75


class ExpandedEntries(Items):
    written_indexes: list[int]  # of each entry, its place in the file


def expand_matrices(document: Table, file: Path) -> None:
    """Replaces the document's `workspaces`. Raises `BadInput`."""
    entries = document.get("workspaces")
    if not isinstance(entries, Items) or not any(map(_has_matrix, entries)):
        return
    problems, expanded, size = Problems(), ExpandedEntries(), 0
    expanded.lines, expanded.written_indexes = [], []
    for index, entry in enumerate(entries):
        copies = [entry]
        if _has_matrix(entry):
            matrix = _Matrix(entry, file, problems)
            combinations = matrix.combinations(room=MAX_WORKSPACES - len(expanded))
            if (size := size + len(combinations) * sum(1 for _ in _nodes(matrix.body, 0))) > MAX_VALUES:
                raise BadInput(
                    f"{matrix.where()}: written out for each combination, this is over the limit of "
                    f"{MAX_VALUES:,} values; move what they share to `defaults` or a var file"
                )
            copies = [matrix.entry_for(values) for values in combinations]
        expanded += copies
        expanded.lines += [entries.lines[index]] * len(copies)
        expanded.written_indexes += [index] * len(copies)
    problems.raise_any()
    document["workspaces"] = expanded


def name_clash(name: str, first: Mapping[str, str], second: Mapping[str, str]) -> str:
    """What to say when two combinations of one matrix have the same name."""
    keys = [key for key in first if first[key] != second.get(key)]
    one, other = (", ".join(f"{key}={values.get(key)}" for key in keys) for values in (first, second))
    placeholders = " and ".join(f"{{{key}}}" for key in keys)
    return f"duplicate workspace name {name!r}, for both {one} and {other}; put {placeholders} in the name"


def _has_matrix(entry: object) -> bool:
    return isinstance(entry, Table) and "matrix" in entry


class _Matrix:
    def __init__(self, entry: Table, file: Path, problems: Problems) -> None:
        self._entry, self._file, self._problems = entry, file, problems
        self._axes = entry["matrix"]
        self._is_pattern = any(kind in entry for kind in _PATTERNS)
        self.body = Table({key: value for key, value in entry.items() if key != "matrix"})
        self.body.lines = entry.lines

    def where(self, *path: str | int) -> str:
        return f"{self._file}:{line_of(self._entry, ('matrix', *path))}"

    def combinations(self, room: int) -> list[dict[str, str]]:
        """The last key changes fastest. Empty if the matrix has a problem."""
        if not isinstance(self._axes, Table) or not self._axes:
            self._problems.add(f"{self.where()}: `matrix` must map keys to values, such as {{env: [dev, prod]}}")
            return []
        self._check_placeholders()
        combinations: list[dict[str, str]] = [{}]
        for key, axis in self._axes.items():
            extended: list[dict[str, str]] = []
            try:
                self._check_key(key)
                listed = None if isinstance(axis, Table) else _listed_values(axis)
                for earlier in combinations:
                    extended += [earlier | {key: value} for value in listed or self._file_values(axis, earlier)]
                    if len(extended) > room:
                        raise ValueError(
                            f"the combinations up to this key take the fleet over the limit of {MAX_WORKSPACES:,} "
                            "workspaces; list fewer values, or split the fleet"
                        )
            except ValueError as error:
                self._problems.add(f"{self.where(key)}: matrix.{key}: {error}")
                return []
            combinations = extended
        return combinations

    def entry_for(self, values: Mapping[str, str]) -> Table:
        entry: Table = self._filled(self.body, values)
        entry["matrix"] = {key: [str(value)] for key, value in values.items()}
        return entry

    def _check_key(self, key: str) -> None:
        if not re.fullmatch(KEY, key):
            raise ValueError("a key may have only letters, digits, _ and -, and starts with a letter")
        if key == PATH and self._is_pattern:
            raise ValueError("{path} stands for each folder that is found; choose another key")

    def _file_values(self, axis: Table, earlier: Mapping[str, str]) -> list[str]:
        """What the `*` matches in each name."""
        written = axis.get("files")
        if axis.keys() != {"files"} or not isinstance(written, str) or "\0" in written:
            raise ValueError('must be a list, or values from file names such as {files: "envs/*.tfvars"}')
        if written.count("*") != 1:
            raise ValueError(f"{written!r} must have exactly one *, which stands for the value")
        if unknown := [key for key in keys_in(written) if key not in earlier]:
            raise ValueError(f"{{{unknown[0]}}} is not a key above this one")
        pattern = os.path.expanduser(written.replace("\\", "/"))  # noqa: PTH111 (Path.expanduser may raise)
        before, after = (fill(part, earlier) for part in re.sub("/+", "/", pattern).split("*"))
        found = glob.glob(f"{glob.escape(before)}*{glob.escape(after)}", root_dir=self._file.parent)  # noqa: PTH207
        if not (values := sorted(filter(None, (path.removeprefix(before).removesuffix(after) for path in found)))):
            raise ValueError(f"no file matches {f'{before}*{after}'!r}; paths are relative to the fleet file")
        return [_checked(value) for value in values]

    def _check_placeholders(self) -> None:
        known = [*self._axes, *[PATH] * self._is_pattern]
        for section, value in self.body.items():
            for node, line in _nodes(value, self.body.lines[section]):
                where = f"{self._file}:{line}"
                if key := _unquoted_placeholder(node, known):
                    self._problems.add(f'{where}: YAML reads {{{key}}} as a mapping; write "{{{key}}}", in quotes')
                for key in keys_in(node) if isinstance(node, str) else ():
                    nearest = difflib.get_close_matches(key.lower(), known, 1, _NEARLY)
                    if key not in known and (nearest or section not in _FREE_TEXT):
                        advice = f"did you mean {{{nearest[0]}}}?" if nearest else f"it has {', '.join(known)}"
                        self._problems.add(f"{where}: {{{key}}} is not a key of this entry's matrix; {advice}")

    def _filled(self, node: Any, values: Mapping[str, str]) -> Any:
        if isinstance(node, Items):
            items = Items(self._filled(item, values) for item in node)
            items.lines = node.lines
            return items
        if not isinstance(node, Table):
            return fill(node, values)
        table = Table()
        table.lines = {str(fill(key, values)): line for key, line in node.lines.items()}
        for key, item in node.items():
            if (filled := str(fill(key, values))) in table:
                self._problems.add(f"{self._file}:{node.lines[key]}: two keys both become {filled!r}; keep one")
            table[filled] = self._filled(item, values)
        return table


def _listed_values(axis: object) -> list[str]:
    values = list(axis) if isinstance(axis, Items) else [axis]
    if not values or any(is_null(value) for value in values):
        raise ValueError('needs values, such as [dev, prod]; put one that is called "null" in quotes')
    texts = [value for value in values if isinstance(value, str)]
    if len(texts) < len(values):
        raise ValueError("each value must be text or a number, not a list or a mapping")
    if repeated := [text for text, count in Counter(texts).items() if count > 1]:
        raise ValueError(f"lists {repeated[0]!r} twice; keep one")
    return [_checked(text) for text in texts]


def _checked(value: str) -> str:
    try:
        check_name(value)
    except ValueError as error:
        raise ValueError(f"the value {value[:40]!r} {error}") from None
    return value


def _unquoted_placeholder(node: object, known: Collection[str]) -> str | None:
    if isinstance(node, Table) and len(node) == 1:
        [(key, value)] = node.items()
        if key in known and isinstance(value, UnquotedText) and not value:
            return key
    return None


def _nodes(node: object, line: int) -> Iterator[tuple[object, int]]:
    """Keys too, each with its line."""
    yield node, line
    if isinstance(node, Table):
        for key, item in node.items():
            yield key, node.lines[key]
            yield from _nodes(item, node.lines[key])
    elif isinstance(node, Items):
        for item, item_line in zip(node, node.lines, strict=True):
            yield from _nodes(item, item_line)
