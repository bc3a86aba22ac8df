"""Which parts of a unit's configuration depend on an upstream's output that is not known yet. In doubt, a part does."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from planwave.hcl import expressions as forms
from planwave.modules.pending_flow import NONE, Dependence, Dependences, PendingFlow, at, under, whole
from planwave.terragrunt.config.files import members
from planwave.terragrunt.config.scope import ConfigScope

ENVIRONMENT, COMMAND = "get_env({})", "run_cmd"
_HAVE_NO_EFFECT = ("locals", "dependency")  # unless something else refers to them


def pending_settings(
    scopes: Sequence[ConfigScope], count: int, dependencies: Dependences, *, follows_calls: bool = False
) -> Iterator[tuple[str, Dependences]]:
    """Each attribute and block of the first `count` files, which are merged. Raises ValueError or RecursionError."""
    if any(scope.body is None for scope in scopes):
        raise ValueError("a file cannot be read")
    by_file = {str(scope.file): scope for scope in scopes}
    flow = _UnitFlow({}, {}, scopes=by_file, dependencies=dependencies, follows_calls=follows_calls)
    for scope in scopes[:count]:
        for name, value in members(scope.body):
            if name not in _HAVE_NO_EFFECT:
                yield name, flow.trace(value, str(scope.file))


@dataclass(kw_only=True)
class _UnitFlow(PendingFlow):
    """A file's path stands where a module's prefix would."""

    scopes: Mapping[str, ConfigScope]
    dependencies: Dependences  # in the value of `dependency`
    follows_calls: bool  # those of `get_env` and `run_cmd`, each as if it were an upstream
    _files: dict[str, Dependences] = field(default_factory=dict)

    def trace(self, item: object, prefix: str = "", names: Mapping[str, Dependences] | None = None) -> Dependences:
        if isinstance(item, forms.FunctionCall) and item.function == "read_terragrunt_config" and item.arguments:
            in_arguments = whole(super().trace(item.arguments, prefix, names))
            return in_arguments | self._in_file(str(self.scopes[prefix].path_to(item.arguments[0])))
        found = super().trace(item, prefix, names)
        if self.follows_calls and isinstance(item, forms.FunctionCall) and item.arguments:
            if item.function == COMMAND:
                return found | {Dependence((), COMMAND)}
            if item.function == "get_env" and isinstance(name := self.scopes[prefix].evaluate(item.arguments[0]), str):
                return found | {Dependence((), ENVIRONMENT.format(json.dumps(name)))}
        return found

    def _value_of(self, prefix: str, name: str, keys: list[object]) -> Dependences:
        scope, (kind, _, key) = self.scopes[prefix], name.partition(".")
        if kind == "local" and key in scope.locals:
            return self.trace(scope.locals[key], prefix)
        found = NONE
        if kind == "dependency":
            found = self.dependencies
        elif kind == "include":
            for label, file in scope.includes.items():
                found |= under(label, self._in_file(str(file))) if label else self._in_file(str(file))
        return at(None if key == "None" else key, found) if key else found

    def _in_file(self, file: str) -> Dependences:
        """In the value that reading it gives. One that was not found may have any inputs."""
        if file not in self._files:
            self._files[file] = found = under("dependency", self.dependencies)
            if scope := self.scopes.get(file):
                parts = (under(name, self.trace(value, file)) for name, value in members(scope.body))
                self._files[file] = found.union(*parts)
            else:
                self._files[file] = found | under("inputs", whole(self.dependencies))
        return self._files[file]
