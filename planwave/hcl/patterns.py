"""The texts that an expression may come to, as globs with `*` for each part that is not known."""

import glob
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from planwave.hcl import expressions as forms
from planwave.hcl.expressions import Expression
from planwave.hcl.values import Value, is_known, to_string

_MOST_TEXTS = 256  # that one expression may stand for


@dataclass(frozen=True)
class Patterns:
    evaluate: Callable[[Expression], Value]
    locals: Mapping[str, Expression]
    loops: Mapping[str, set[str]] = field(default_factory=dict)  # what each variable of the loops around it may be
    of_call: Callable[["Patterns", forms.FunctionCall], set[str]] = lambda patterns, call: {"*"}

    def __call__(self, expression: Expression) -> set[str]:
        """A list is a command line."""
        if is_known(value := self.evaluate(expression)):
            texts = list(map(glob.escape, texts_in(value)))
            return {shlex.join(texts)} if isinstance(value, list) else set(texts)
        match expression:
            case forms.Name(name) if name in self.loops:
                return self.loops[name]
            case forms.Index(forms.Name("local"), forms.Constant(str(name))) if name in self.locals:
                others = {key: each for key, each in self.locals.items() if key != name}  # it may refer to itself
                return replace(self, locals=others, loops={})(self.locals[name])
            case forms.Index(inner, _) if (forms.dotted_name(inner) or "").partition(".")[0] in self.loops:
                return self(inner)
            case forms.Parenthesized(inner) | forms.FunctionCall("abspath" | "pathexpand", (inner,)):
                return self(inner)
            case forms.FunctionCall(_, (_, *_)):
                return self.of_call(self, expression)
            case forms.Conditional(_, if_true, if_false):
                return self(if_true) | self(if_false)
            case forms.TupleOf(words):
                return _joined({f"{shlex.quote(text)} " for text in self(word)} for word in words)
            case forms.Template(parts):
                return _joined({glob.escape(part)} if isinstance(part, str) else self(part) for part in parts)
        return {"*"}

    def of_fileset(self, call: forms.FunctionCall) -> str:
        """Its second argument, which is a glob already."""
        pattern = self.evaluate(call.arguments[-1])
        return re.sub(r"\{[^}]*\}", "*", pattern) if isinstance(pattern, str) else "**"

    def read_by(self, call: forms.FunctionCall) -> set[str]:
        """The paths of a function that takes one first."""
        paths = self(call.arguments[0])
        is_fileset = call.function.removeprefix("core::") == "fileset"
        return {f"{path}/{self.of_fileset(call)}" for path in paths} if is_fileset else paths


def texts_in(value: Value) -> Iterator[str]:
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from texts_in(item)
    if value is not None and not isinstance(value, dict | list):
        yield to_string(value)


def _joined(choices: Iterable[set[str]]) -> set[str]:
    texts = {""}
    for endings in choices:
        are_few = len(texts) * len(endings) <= _MOST_TEXTS
        texts = {text + ending for text in texts for ending in (endings if are_few else {"*"})}
    return texts
