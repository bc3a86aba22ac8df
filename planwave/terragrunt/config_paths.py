"""The files that a unit's functions read and the commands that it runs, of which Terragrunt tracks only a few.

Both are glob patterns, with `*` for each part that is not known.
"""

import contextlib
import glob
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from planwave.hcl import expressions as forms
from planwave.hcl.expressions import Expression, parts_of
from planwave.hcl.syntax import parse_template
from planwave.hcl.values import Value, is_known, to_string, walk
from planwave.terragrunt.config_files import at
from planwave.terragrunt.config_scope import ConfigScope
from planwave.terragrunt.unit import HOOKS, RenderedUnit
from planwave.tofu.config_file import read_content

_READING_FUNCTION = re.compile(r"file\w*|templatefile|read_\w+|sops_decrypt_file|mark_as_read")
_MOST_TEXTS = 256  # that one expression may stand for

_Loops = Mapping[str, set[str]]  # what each variable of the loops around an expression may be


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
        self._add(scope.body, scope, {}, frozenset())
        for kind in HOOKS:
            for command in at(scope.body, "terraform", kind, "*", "execute"):
                self.commands |= patterns_of(command, scope)
            for folder in at(scope.body, "terraform", kind, "*", "working_dir"):
                self.working_folders |= patterns_of(folder, scope)

    def add_hooks(self, rendered: RenderedUnit) -> None:
        """As Terragrunt has rendered them, which may be more exact."""
        for kind in HOOKS:
            for hook in rendered.blocks(kind).values():
                self.commands.add(shlex.join(glob.escape(str(word)) for word in hook.get("execute") or ()))
                self.working_folders.add(glob.escape(hook.get("working_dir") or "."))

    def _add(self, expression: object, scope: ConfigScope, loops: _Loops, templates: frozenset[str]) -> None:
        pending = [(expression, loops)]
        while pending:
            item, loops = pending.pop()
            if isinstance(item, forms.For):
                pending.append((item.collection, loops))
                loops = {**loops, **dict.fromkeys(item.names, _items_of(item.collection, scope, loops))}
                item = (item.key, item.value, item.condition)
            elif isinstance(item, forms.FunctionCall) and item.arguments:
                self._add_call(item, scope, loops, templates)
            pending += [(part, loops) for part in parts_of(item)]

    def _add_call(self, call: forms.FunctionCall, scope: ConfigScope, loops: _Loops, templates: frozenset[str]) -> None:
        if call.function == "run_cmd":
            words = [each for each in call.arguments if not str(scope.evaluate(each)).startswith("--terragrunt-")]
            self.commands |= patterns_of(forms.TupleOf(tuple(words)), scope, loops)
            self.working_folders.add(glob.escape(str(scope.folder)))
        elif call.function == "get_env":
            self.variables |= patterns_of(call.arguments[0], scope, loops)
        elif call.function == "find_in_parent_folders":
            self.reads |= {each for each in _above(call, scope, loops) if "*" not in each}
        elif _READING_FUNCTION.fullmatch(call.function):
            paths = patterns_of(call.arguments[0], scope, loops)
            if call.function == "fileset":
                paths = {f"{path}/{names}" for path in paths for names in _items_of(call, scope, loops)}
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
                        self._add(template, scope, {}, templates | {file})


def patterns_of(
    expression: Expression, scope: ConfigScope, loops: _Loops | None = None, within: frozenset[str] = frozenset()
) -> set[str]:
    """Each text that the expression may come to. A list is a command line."""
    loops, value = loops or {}, scope.evaluate(expression)
    if is_known(value):
        texts = list(map(glob.escape, _texts_in(value)))
        return {shlex.join(texts)} if isinstance(value, list) else set(texts)
    match expression:
        case forms.Name(name) if name in loops:
            return loops[name]
        case forms.Index(forms.Name("local"), forms.Constant(str(name))) if name in scope.locals.keys() - within:
            return patterns_of(scope.locals[name], scope, {}, within | {name})
        case forms.Index(inner, _) if (forms.dotted_name(inner) or "").partition(".")[0] in loops:
            return patterns_of(inner, scope, loops, within)
        case forms.Parenthesized(inner) | forms.FunctionCall("abspath" | "pathexpand", (inner,)):
            return patterns_of(inner, scope, loops, within)
        case forms.FunctionCall("find_in_parent_folders", (_, *_)):
            return _above(expression, scope, loops)
        case forms.Conditional(_, if_true, if_false):
            return patterns_of(if_true, scope, loops, within) | patterns_of(if_false, scope, loops, within)
        case forms.TupleOf(words):
            quoted = [{f"{shlex.quote(text)} " for text in patterns_of(each, scope, loops, within)} for each in words]
            return _joined(quoted)
        case forms.Template(parts):
            return _joined(
                {glob.escape(part)} if isinstance(part, str) else patterns_of(part, scope, loops, within)
                for part in parts
            )
    return {"*"}


def _joined(choices: Iterable[set[str]]) -> set[str]:
    texts = {""}
    for endings in choices:
        are_few = len(texts) * len(endings) <= _MOST_TEXTS
        texts = {text + ending for text in texts for ending in (endings if are_few else {"*"})}
    return texts


def _above(call: forms.FunctionCall, scope: ConfigScope, loops: _Loops) -> set[str]:
    """Wherever `find_in_parent_folders` looks, and its fallback."""
    names, *fallbacks = (patterns_of(argument, scope, loops) for argument in call.arguments)
    paths = {f"{glob.escape(str(parent)).rstrip('/')}/{name}" for parent in scope.folder.parents for name in names}
    if any(name.startswith("*") for name in names):
        return {"*"}
    return paths.union(*fallbacks)


def _items_of(collection: Expression, scope: ConfigScope, loops: _Loops) -> set[str]:
    """Its keys and values, at any depth."""
    if isinstance(collection, forms.FunctionCall) and collection.function == "fileset" and collection.arguments:
        pattern = scope.evaluate(collection.arguments[-1])
        return {re.sub(r"\{[^}]*\}", "*", pattern) if isinstance(pattern, str) else "**"}
    if not is_known(value := scope.evaluate(collection)):
        return {"*"}
    keys = [key for item in walk(value) if isinstance(item, dict) for key in item]
    positions = range(len(value)) if isinstance(value, list) else ()
    return set(map(glob.escape, (*keys, *map(str, positions), *_texts_in(value))))


def _texts_in(value: Value) -> Iterator[str]:
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _texts_in(item)
    if value is not None and not isinstance(value, dict | list):
        yield to_string(value)


def _deeper(pattern: str) -> str:
    return pattern if "**" in pattern else re.sub(r"(?<!\[)\*", "*/**/*", pattern, count=1)
