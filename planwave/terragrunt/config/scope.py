"""Evaluates the expressions of one Terragrunt file, as far as that takes no process. The rest is unknown."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from planwave.hcl.errors import EvaluationError, NotEvaluated
from planwave.hcl.evaluator import Budget, Evaluator, Function
from planwave.hcl.expressions import Expression, FunctionCall, parts_within
from planwave.hcl.functions import FUNCTIONS
from planwave.hcl.values import UNKNOWN, Value, from_json, to_string
from planwave.specs.unit import VALUES_FILE
from planwave.system.files import real_path
from planwave.system.git import top_of
from planwave.terragrunt.config.files import at, body_of, configurations_among, members


@dataclass(frozen=True, repr=False)
class ConfigScope:
    file: Path
    folder: (
        Path  # what get_terragrunt_dir() gives: the unit's for a file that is included, its own for one that is read
    )
    unit: Path
    env: Mapping[str, str] = field(default_factory=dict)
    known_locals: Mapping[str, object] = field(default_factory=dict)  # as Terragrunt has rendered them
    budget: Budget = field(default_factory=Budget)

    @cached_property
    def body(self) -> Expression | None:
        return body_of(self.file)

    @cached_property
    def locals(self) -> dict[str, Expression]:
        return {name: value for block in at(self.body, "locals") for name, value in members(block)}

    def evaluate(self, expression: Expression) -> Value:
        return self._evaluator.evaluate(expression)

    def path_to(self, expression: Expression) -> Path | None:
        value = self.evaluate(expression)
        return self.path_of(value) if isinstance(value, str) else None

    def path_of(self, written: str) -> Path:
        return real_path(self.folder / written.replace("\0", ""))

    @cached_property
    def includes(self) -> dict[str, Path | None]:
        """By label, which may be empty."""
        labels = {label for block in at(self.body, "include") for label, _ in members(block)}
        # In a scope with no body, since a path may itself ask for the includes.
        plain = replace(self, file=self.file / "none")
        found = {label: next(at(self.body, "include", label, "path"), None) for label in labels}
        found[""] = next(at(self.body, "include", "path"), None)
        return {label: plain.path_to(path) for label, path in found.items() if path}

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self._lookup, {**FUNCTIONS, **self._functions()}, self.budget)

    @cached_property
    def _local_values(self) -> dict[str, Value]:
        return {name: from_json(value) for name, value in self.known_locals.items() if value not in (None, "")}

    def _lookup(self, kind: str, name: str) -> Value:
        if kind == "local" and name in self.locals:
            if name not in self._local_values:
                self._local_values[name] = UNKNOWN  # for one that refers to itself
                self._local_values[name] = self.evaluate(self.locals[name])
            return self._local_values[name]
        if kind == "values":
            return next(map(Evaluator().evaluate, at(body_of(self.folder / VALUES_FILE), name)), UNKNOWN)
        if kind == "include" and (file := self.includes.get(name)):
            return replace(self, file=file, known_locals={})._as_value()
        return UNKNOWN

    def _as_value(self) -> Value:
        if self.body is None:
            return UNKNOWN
        others = dict.fromkeys(("inputs", "dependency", "terraform", "remote_state", "generate"), UNKNOWN)
        return {**others, "locals": {name: self._lookup("local", name) for name in self.locals}}

    def _functions(self) -> dict[str, Function]:
        return {
            "get_terragrunt_dir": lambda: str(self.folder),
            "get_original_terragrunt_dir": lambda: str(self.unit),
            "get_parent_terragrunt_dir": self._parent,
            "path_relative_to_include": lambda *label: os.path.relpath(self.folder, self._parent(*label)),
            "path_relative_from_include": lambda *label: os.path.relpath(self._parent(*label), self.folder),
            "get_repo_root": self._repository,
            "get_path_to_repo_root": lambda: os.path.relpath(self._repository(), self.folder),
            "get_path_from_repo_root": lambda: os.path.relpath(self.folder, self._repository()),
            "find_in_parent_folders": self._find_above,
            "read_terragrunt_config": self._read,
            "get_env": lambda name, default=UNKNOWN: self.env.get(to_string(name), default),
            "abspath": lambda path: os.path.normpath(self.folder / to_string(path)),
        }

    def _parent(self, label: Value = None) -> str:
        if not self.includes:
            return str(self.file.parent)
        file = next(iter(self.includes.values())) if label is None else self.includes.get(to_string(label))
        if file is None:
            raise NotEvaluated
        return str(file.parent)

    def _repository(self) -> str:
        if (top := top_of(self.folder)) is None:
            raise NotEvaluated
        return str(top)

    def _find_above(self, name: Value = "terragrunt.hcl", *fallback: Value) -> Value:
        paths = (os.path.normpath(parent / to_string(name)) for parent in self.folder.parents)
        for found in (*filter(os.path.exists, paths), *fallback):
            return found
        raise EvaluationError("no folder above has that file")

    def _read(self, path: Value, default: Value = UNKNOWN) -> Value:
        file = self.path_of(to_string(path))
        scope = replace(self, file=file, folder=file.parent, known_locals={})
        return scope._as_value() if os.path.lexists(file) else default


def scopes_of(
    config_files: Sequence[Path],
    read_files: Sequence[Path],
    env: Mapping[str, str],
    known_locals: Mapping[str, object] | None = None,
) -> list[ConfigScope]:
    """One for each file of a unit, in that order. Terragrunt reports only those read files that `locals` need."""
    unit = config_files[0].parent if config_files else Path()
    scopes = {file: ConfigScope(file, unit, unit, env) for file in config_files}
    scopes |= {own: replace(scopes[own], known_locals=known_locals or {}) for own in config_files[:1]}
    pending, tracked = list(scopes.values()), configurations_among(read_files)
    while pending or tracked:
        found = _files_used(pending.pop()) if pending else [(tracked[-1], tracked.pop().parent)]
        for file, folder in found:
            if file not in scopes and os.path.isfile(file):  # noqa: PTH113 (Path.is_file may raise)
                scopes[file] = ConfigScope(file, folder, unit, env)
                pending.append(scopes[file])
    return list(scopes.values())


def _files_used(scope: ConfigScope) -> list[tuple[Path, Path]]:
    """Each with the folder that it is evaluated for."""
    calls = [
        each
        for each in parts_within(scope.body)
        if isinstance(each, FunctionCall) and each.function == "read_terragrunt_config"
    ]
    read = filter(None, (scope.path_to(argument) for call in calls for argument in call.arguments[:1]))
    return [(file, scope.folder) for file in scope.includes.values() if file] + [(file, file.parent) for file in read]
