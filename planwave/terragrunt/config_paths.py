"""The files that a unit's functions read and the commands that it runs, of which Terragrunt tracks only a few.

Both are glob patterns, with `*` for each part that is not known.
"""

import contextlib
import glob
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from planwave.hcl import expressions as forms
from planwave.hcl.expressions import Expression
from planwave.hcl.syntax import parse_template
from planwave.hcl.values import Value, is_known, to_string, walk
from planwave.terragrunt.config_files import at, parts_of
from planwave.terragrunt.config_scope import ConfigScope
from planwave.tofu.module_reader import read_content

_READING_FUNCTION = re.compile(r"file\w*|templatefile|read_\w+|sops_decrypt_file|mark_as_read")
_HOOKS = ("before_hook", "after_hook", "error_hook")
_MOST_TEXTS = 256  # that one expression may stand for

_Loops = Mapping[str, set[str]]  # what each variable of the loops around an expression may be


@dataclass
class ConfigUses:
    reads: set[str] = field(default_factory=set)  # absolute
    commands: set[str] = field(default_factory=set)
    working_folders: set[str] = field(default_factory=set)  # of commands
    variables: set[str] = field(default_factory=set)  # of the environment
    unknown: list[str] = field(default_factory=list)  # the calls that may read any file at all

    def add_file(self, scope: ConfigScope) -> None:
        if scope.body is None:
            self.unknown.append(scope.file.name)
        self._add(scope.body, scope, {}, frozenset())
        for kind in _HOOKS:
            for command in at(scope.body, "terraform", kind, "*", "execute"):
                self.commands |= patterns_of(command, scope)
            for folder in at(scope.body, "terraform", kind, "*", "working_dir"):
                self.working_folders |= patterns_of(folder, scope)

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
            self.commands |= patterns_of(forms.TupleOf(call.arguments), scope, loops)
            self.working_folders.add(glob.escape(str(scope.folder)))
        elif call.function == "get_env":
            self.variables |= patterns_of(call.arguments[0], scope, loops)
        elif _READING_FUNCTION.fullmatch(call.function):
            paths = patterns_of(call.arguments[0], scope, loops)
            if any(path.startswith("*") for path in paths):
                self.unknown.append(f"{scope.file.name}, {call.function}()")
            # What is not known may span folders.
            paths = {each for path in paths if not path.startswith("*") for each in (path, _deeper(path))}
            if call.function == "fileset":
                paths = {f"{path}/{names}" for path in paths for names in _items_of(call, scope, loops)}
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
        return {" ".join(map(glob.escape, _texts_in(value)))}
    match expression:
        case forms.Name(name) if name in loops:
            return loops[name]
        case forms.Index(forms.Name("local"), forms.Constant(str(name))) if name in scope.locals.keys() - within:
            return patterns_of(scope.locals[name], scope, {}, within | {name})
        case forms.Index(inner, _) if (forms.dotted_name(inner) or "").partition(".")[0] in loops:
            return patterns_of(inner, scope, loops, within)
        case forms.Parenthesized(inner) | forms.FunctionCall("abspath" | "pathexpand", (inner,)):
            return patterns_of(inner, scope, loops, within)
        case forms.Conditional(_, if_true, if_false):
            return patterns_of(if_true, scope, loops, within) | patterns_of(if_false, scope, loops, within)
        case forms.TupleOf(words):
            line = forms.Template(tuple(part for word in words for part in (word, " ")))
            return patterns_of(line, scope, loops, within)
        case forms.Template(parts):
            texts = {""}
            for part in parts:
                endings = {glob.escape(part)} if isinstance(part, str) else patterns_of(part, scope, loops, within)
                endings = endings if len(texts) * len(endings) <= _MOST_TEXTS else {"*"}
                texts = {text + ending for text in texts for ending in endings}
            return texts
    return {"*"}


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
    return re.sub(r"(?<!\[)\*+", "*/**/*", pattern, count=1)
