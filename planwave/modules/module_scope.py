"""What names mean in one instance of a module. Each variable and local is evaluated once, when it is first needed."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self

from planwave.hcl.evaluator import Budget, Evaluator
from planwave.hcl.expressions import Name
from planwave.hcl.functions import FUNCTIONS
from planwave.hcl.string_functions import clean_path
from planwave.hcl.type_constraints import convert
from planwave.hcl.values import UNKNOWN, SetValue, Value, entries, to_string
from planwave.modules.config_file import Arguments, ConfigFolder, read_definitions
from planwave.system.files import real_path

MAX_INSTANCES = 1000  # of one block; with more, their keys count as unknown

_Repetition = Mapping[tuple[str, str], Value]  # count.index, or each.key and each.value


@dataclass(repr=False)
class ModuleScope:
    root: Path  # a real path, as is `folder`
    folder: Path
    workspace: Value
    definitions: ConfigFolder
    given: Mapping[str, Callable[[], Value]]  # the variables that the caller sets
    budget: Budget
    _values: dict[tuple[str, str], Value] = field(default_factory=dict)

    @classmethod
    def of_root(cls, root: Path, workspace: str | None, values: Mapping[str, Value]) -> Self:
        given = {name: partial(values.__getitem__, name) for name in values}
        return cls(root, root, workspace or "default", read_definitions(root), given, Budget())

    def child(self, folder: Path, definitions: ConfigFolder, call: Arguments, instance: Evaluator) -> "ModuleScope":
        given = {name: partial(instance.evaluate, expression) for name, expression in call.items()}
        return ModuleScope(self.root, folder, self.workspace, definitions, given, self.budget)

    def source_of(self, call: Arguments) -> str | None:
        """None if it is not known."""
        source = self.evaluator().evaluate(call["source"]) if "source" in call else None
        return source if isinstance(source, str) and "\0" not in source else None

    def local_folder(self, source: str) -> Path | None:
        return real_path(self.folder / source) if source.startswith(("./", "../")) else None

    def evaluator(self, repetition: _Repetition | None = None) -> Evaluator:
        own = repetition or {}
        functions = FUNCTIONS | {"abspath": lambda path: clean_path(f"{self.root / to_string(path)}")}
        return Evaluator(lambda *name: own[name] if name in own else self._lookup(*name), functions, self.budget)

    def instances(self, block: Arguments) -> Iterator[tuple[str, Evaluator]]:
        """Each instance's key as it stands in an address. If they are not known, one instance with `[*]`."""
        evaluator = self.evaluator()
        if "count" in block:
            count = convert(evaluator.evaluate(block["count"]), Name("number"), evaluator)
            if isinstance(count, int) and 0 <= count <= MAX_INSTANCES:
                yield from ((f"[{index}]", self.evaluator({("count", "index"): index})) for index in range(count))
                return
        elif "for_each" in block:
            items = evaluator.evaluate(block["for_each"])
            if isinstance(items, dict | SetValue) and len(items) <= MAX_INSTANCES:
                for key, item in entries(items):
                    each = {("each", "key"): key, ("each", "value"): item}
                    yield f"[{json.dumps(str(key), ensure_ascii=False)}]", self.evaluator(each)
                return
        yield "[*]" if block.keys() & {"count", "for_each"} else "", evaluator

    def _lookup(self, kind: str, name: str) -> Value:
        if (kind, name) not in self._values:
            self._values[kind, name] = UNKNOWN  # for a local that refers to itself
            self._values[kind, name] = self._compute(kind, name)
        return self._values[kind, name]

    def _compute(self, kind: str, name: str) -> Value:
        match kind, name:
            case "terraform" | "tofu", "workspace":
                return self.workspace
            case "path", "module":
                return os.path.relpath(self.folder, self.root)
            case "path", "root":
                return "."
            case "path", "cwd":
                return str(self.root)
            case _ if not self.definitions.is_complete:
                return UNKNOWN
            case "local", _ if name in self.definitions.locals:
                return self.evaluator().evaluate(self.definitions.locals[name])
            case "var", _ if name in self.definitions.variables:
                return self._variable(name, self.definitions.variables[name])
        return UNKNOWN

    def _variable(self, name: str, declared: Arguments) -> Value:
        constants = Evaluator(budget=self.budget)
        flags = {
            flag: constants.evaluate(declared[flag]) not in (False, "false")
            for flag in ("sensitive", "ephemeral", "nullable")
            if flag in declared
        }
        if flags.get("sensitive") or flags.get("ephemeral"):
            return UNKNOWN  # addresses are printed and stored
        value = self.given[name]() if name in self.given else None
        if value is None and not (name in self.given and flags.get("nullable", True)):
            value = constants.evaluate(declared["default"]) if "default" in declared else UNKNOWN
        return convert(value, declared["type"], constants) if "type" in declared else value
