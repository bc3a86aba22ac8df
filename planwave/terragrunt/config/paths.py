"""The files that a unit's functions read and the commands that it runs, of which Terragrunt tracks only a few.

Both are glob patterns, with `*` for each part that is not known.
"""

import contextlib
import glob
import re
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path

from planwave.hcl import expressions as forms
from planwave.hcl.expressions import Expression, parts_of
from planwave.hcl.patterns import Patterns, texts_in
from planwave.hcl.syntax import parse_template
from planwave.hcl.values import is_known, walk
from planwave.modules.config_file import read_content
from planwave.specs.unit import HOOKS, RenderedUnit
from planwave.terragrunt.config.files import at
from planwave.terragrunt.config.scope import ConfigScope

_READING_FUNCTION = re.compile(r"file\w*|templatefile|read_\w+|sops_decrypt_file|mark_as_read")


@dataclass
class ConfigUses:
    reads: set[str] = field(default_factory=set)  # absolute
    may_read: set[str] = field(default_factory=set)  # from the top of the repository, for a path whose start is unknown
    commands: set[str] = field(default_factory=set)
    working_folders: set[str] = field(default_factory=set)  # of commands
    variables: set[str] = field(default_factory=set)  # of the environment
    unknown: list[str] = field(default_factory=list)  # the calls that may read any file at all

    def add_file(self, scope: ConfigScope) -> None:
        if scope.body is None:
            self.unknown.append(scope.file.name)
        patterns = patterns_in(scope)
        self._add(scope.body, scope, frozenset())
        for kind in HOOKS:
            for command in at(scope.body, "terraform", kind, "*", "execute"):
                self.commands |= patterns(command)
            for folder in at(scope.body, "terraform", kind, "*", "working_dir"):
                self.working_folders |= patterns(folder)

    def add_hooks(self, rendered: RenderedUnit) -> None:
        """As Terragrunt has rendered them, which may be more exact."""
        for kind in HOOKS:
            for hook in rendered.blocks(kind).values():
                self.commands.add(shlex.join(glob.escape(str(word)) for word in hook.get("execute") or ()))
                self.working_folders.add(glob.escape(hook.get("working_dir") or "."))

    def _add(self, expression: object, scope: ConfigScope, templates: frozenset[str]) -> None:
        pending = [(expression, patterns_in(scope))]
        while pending:
            item, patterns = pending.pop()
            if isinstance(item, forms.For):
                pending.append((item.collection, patterns))
                loop = dict.fromkeys(item.names, _items_of(item.collection, patterns))
                item, patterns = (
                    (item.key, item.value, item.condition),
                    replace(patterns, loops={**patterns.loops, **loop}),
                )
            elif isinstance(item, forms.FunctionCall) and item.arguments:
                self._add_call(item, scope, patterns, templates)
            pending += [(part, patterns) for part in parts_of(item)]

    def _add_call(
        self, call: forms.FunctionCall, scope: ConfigScope, patterns: Patterns, templates: frozenset[str]
    ) -> None:
        if call.function == "run_cmd":
            words = [each for each in call.arguments if not str(scope.evaluate(each)).startswith("--terragrunt-")]
            self.commands |= patterns(forms.TupleOf(tuple(words)))
            self.working_folders.add(glob.escape(str(scope.folder)))
        elif call.function == "get_env":
            self.variables |= patterns(call.arguments[0])
        elif call.function == "find_in_parent_folders":
            self.reads |= {each for each in patterns.of_call(patterns, call) if "*" not in each}
        elif _READING_FUNCTION.fullmatch(call.function):
            paths = patterns.read_by(call)
            if loose := {path for path in paths if path.startswith("*")}:
                self.unknown.append(f"{scope.file.name}, {call.function}()")
                self.may_read |= {"**/" + path.rpartition("/")[2] for path in loose}
            # What is not known may span folders.
            paths = {each for path in paths - loose for each in (path, _deeper(path))}
            paths = {str(Path(glob.escape(str(scope.folder)), path)) for path in paths if "\0" not in path}
            self.reads |= paths
            for path in paths if call.function == "templatefile" else ():
                for file in set(glob.glob(path, recursive=True)) - templates:  # noqa: PTH207 (it is absolute)
                    with contextlib.suppress(ValueError, RecursionError):  # Terragrunt fails on it too
                        template = parse_template((read_content(Path(file)) or b"").decode())
                        self._add(template, scope, templates | {file})


def patterns_in(scope: ConfigScope) -> Patterns:
    def above(patterns: Patterns, call: forms.FunctionCall) -> set[str]:
        """Wherever `find_in_parent_folders` looks, and its fallback."""
        if call.function != "find_in_parent_folders":
            return {"*"}
        names, *fallbacks = map(patterns, call.arguments)
        paths = {f"{glob.escape(str(parent)).rstrip('/')}/{name}" for parent in scope.folder.parents for name in names}
        return {"*"} if any(name.startswith("*") for name in names) else paths.union(*fallbacks)

    return Patterns(scope.evaluate, scope.locals, of_call=above)


def _items_of(collection: Expression, patterns: Patterns) -> set[str]:
    """Its keys and values, at any depth."""
    if isinstance(collection, forms.FunctionCall) and collection.function == "fileset" and collection.arguments:
        return {patterns.of_fileset(collection)}
    if not is_known(value := patterns.evaluate(collection)):
        return {"*"}
    keys = [key for item in walk(value) if isinstance(item, dict) for key in item]
    positions = range(len(value)) if isinstance(value, list) else ()
    return set(map(glob.escape, (*keys, *map(str, positions), *texts_in(value))))


def _deeper(pattern: str) -> str:
    return pattern if "**" in pattern else re.sub(r"(?<!\[)\*", "*/**/*", pattern, count=1)
