"""A root module's backend, references and local children, evaluated for one workspace. It starts no process."""

import contextlib
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from pydantic import JsonValue

from planwave.hcl.evaluator import Evaluator
from planwave.hcl.values import UNKNOWN, Value, is_known, to_json
from planwave.modules.config_file import Arguments, read_definitions, state_named_by
from planwave.modules.module_reader import outputs_read, parse
from planwave.modules.module_scope import ModuleScope
from planwave.specs.module import EvaluatedModule, ParsedModule, StateLocation, StateReference
from planwave.system.files import real_path

MAX_TOTAL_INSTANCES = 10_000  # of child modules and references together


def evaluate_module(module: ParsedModule, workspace: str | None, values: Mapping[str, Value]) -> EvaluatedModule:
    """`workspace` is the engine's, None for the default one. A variable that `values` lacks has its default.

    What cannot be known is named in each location's `computed`, or in `gaps`. Nothing is raised.
    """
    if not needs_evaluation(module):
        return EvaluatedModule(backend=module.backend, local_modules=module.local_modules, gaps=module.problems)
    root = real_path(module.path)
    scope = ModuleScope.of_root(root, workspace, values)
    backend = module.backend
    if backend and backend.computed and scope.definitions.backend:
        kind, arguments = scope.definitions.backend
        settings = _evaluate(arguments, scope.evaluator())
        evaluated = _location(kind, {name: settings.get(name, UNKNOWN) for name in backend.computed})
        backend = evaluated.model_copy(update={"config": backend.config | evaluated.config})
    walk = _ModuleWalk(set(module.local_modules), dict.fromkeys(module.problems))
    walk.run(_ModuleInstance(scope, "", (root,)))
    return EvaluatedModule(
        backend=backend,
        references=tuple(walk.references),
        local_modules=tuple(sorted(walk.local_modules - {root})),
        gaps=tuple(walk.gaps),
    )


def needs_evaluation(module: ParsedModule) -> bool:
    """If not, `evaluate_module` does not look at the values, so they need not be read."""
    return bool(module.references or module.has_computed_sources or (module.backend and module.backend.computed))


@dataclass(frozen=True)
class _ModuleInstance:
    scope: ModuleScope
    prefix: str  # of addresses, such as 'module.app["eu"].'
    callers: tuple[Path, ...]  # itself included
    exists: bool = True  # with `count = 0` a module reads nothing, but init still loads its children


@dataclass
class _ModuleWalk:
    local_modules: set[Path]
    gaps: dict[str, None]
    references: list[StateReference] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._parse, self._definitions = cache(parse), cache(read_definitions)
        self._pending: deque[_ModuleInstance] = deque()
        self._instances = 0

    def run(self, root: _ModuleInstance) -> None:
        self._pending.append(root)
        while self._pending and self._instances <= MAX_TOTAL_INSTANCES:
            instance = self._pending.popleft()
            definitions = instance.scope.definitions
            if not definitions.is_complete:
                self._gap(instance.prefix.removesuffix(".") or "the root module", "a file of it was not read")
            for address, block in definitions.state_sources.items() if instance.exists else ():
                self._add_references(instance, address, block)
            for name, block in definitions.calls.items():
                self._add_children(instance, f"{instance.prefix}module.{name}", block)

    def _gap(self, what: str, why: str) -> None:
        self.gaps[f"{what}: {why}"] = None

    def _has_room(self) -> bool:
        self._instances += 1
        if self._instances > MAX_TOTAL_INSTANCES:
            self._gap("the root module", f"more than {MAX_TOTAL_INSTANCES:,} instances; the rest were not evaluated")
        return self._instances <= MAX_TOTAL_INSTANCES

    def _add_references(self, instance: _ModuleInstance, address: str, block: Arguments) -> None:
        wanted: Arguments = {
            name: block[name] for name in ("backend", "config", "workspace", "organization") if name in block
        }
        for key, evaluator in instance.scope.instances(block):
            if not self._has_room():
                return
            location, workspace = _state_read_by(address, _evaluate(wanted, evaluator))
            outputs = outputs_read(instance.scope.definitions, address)
            full = f"{instance.prefix}{address}{key}"
            self.references.append(
                StateReference(address=full, location=location, workspace=workspace, outputs=outputs)
            )

    def _add_children(self, caller: _ModuleInstance, address: str, block: Arguments) -> None:
        scope = caller.scope
        if (source := scope.source_of(block)) is None:
            return self._gap(address, "its source is not known")
        if (folder := scope.local_folder(source)) is None:
            return None
        if folder in caller.callers:
            return self._gap(address, "it calls itself")
        child = self._parse(folder)
        if folder not in self.local_modules and child.problems:
            self._gap(address, "a file of it was not read")
        self.local_modules |= {folder, *child.local_modules}
        if not (child.references or child.has_computed_sources):
            return None
        instances = list(scope.instances(block))
        for key, evaluator in instances or [("", scope.evaluator())]:
            if not self._has_room():
                break
            inner = scope.child(folder, self._definitions(folder), block, evaluator)
            exists = caller.exists and bool(instances)
            self._pending.append(_ModuleInstance(inner, f"{address}{key}.", (*caller.callers, folder), exists))
        return None


def _evaluate(arguments: Arguments, evaluator: Evaluator) -> dict[str, Value]:
    return {name: evaluator.evaluate(expression) for name, expression in arguments.items()}


def _location(backend: str, settings: Mapping[str, Value], *unknown: str) -> StateLocation:
    config: dict[str, JsonValue] = {}
    for name, value in settings.items():
        with contextlib.suppress(ValueError, RecursionError):  # nested more deeply than the model takes
            if is_known(value):
                config |= StateLocation(backend=backend, config={name: to_json(value)}).config
    computed = (*(name for name in settings if name not in config), *unknown)
    return StateLocation(backend=backend, config=config, computed=computed)


def _state_read_by(address: str, arguments: dict[str, Value]) -> tuple[StateLocation, str | None]:
    backend, config, workspace = state_named_by(address, arguments)
    known = {
        "backend": isinstance(backend, str),
        "config": isinstance(config, dict | None),
        "workspace": isinstance(workspace, str | None),
    }
    location = _location(
        backend if isinstance(backend, str) else "",
        config if isinstance(config, dict) else {},
        *(name for name, is_told in known.items() if not is_told),
    )
    return location, workspace if isinstance(workspace, str) else None
