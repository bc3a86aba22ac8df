"""Where a secret ends up in an expression's value, and whether a search for its text would still find it."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum
from typing import NamedTuple

from planwave.hcl import expressions as forms


class Step(Enum):
    ITEM = "any element of a list or a set"
    VALUE = "any value of a map"
    KEY = "any key of a map or a set"


class Form(IntEnum):
    WHOLE = 0
    EMBEDDED = 1  # in a longer text, or in an encoding that the redactor undoes
    ALTERED = 2  # or never known to us


ValuePath = tuple[str | Step, ...]


class Trace(NamedTuple):
    path: ValuePath = ()
    form: Form = Form.EMBEDDED
    is_marked: bool = False  # so the engine knows that it is a secret


Traces = frozenset[Trace]
# Takes a reference's leading names. Gives the traces of what they name, and how many of them that took.
Lookup = Callable[[tuple[str, ...]], tuple[Traces, int]]

NONE: Traces = frozenset()
UNSEEN = Trace((), Form.ALTERED, is_marked=True)
_MOST_TRACES, _DEEPEST = 500, 16
# Every other function counts as altering its arguments.
_TELL_NOTHING = {"length", "can", "contains", "startswith", "endswith", "strcontains", "issensitive", "fileexists"}
_PASS_ON = {
    *("merge", "try", "coalesce", "coalescelist", "concat", "compact", "distinct", "reverse", "slice", "sort"),
    *("tolist", "tomap", "tostring", "trimspace", "chomp", "ephemeralasnull"),
}
_EMBED = {"jsonencode", "yamlencode", "urlencode", "base64encode", "base64gzip", "textencodebase64", "join", "indent"}
_PLAIN_FORMAT = re.compile(r"([^%]|%[svq%])*")


def under(step: str | Step, traces: Iterable[Trace]) -> Traces:
    return frozenset(each._replace(path=(step, *each.path)[:_DEEPEST]) for each in traces)


def at(key: object, traces: Iterable[Trace]) -> Traces:
    """Those of one element; of any, if the key is None."""
    found: set[Trace] = set()
    for each in traces:
        step, rest = each.path[0] if each.path else Step.VALUE, each._replace(path=each.path[1:])
        if step is Step.ITEM and not (key is None or str(key).isdigit()):  # a block that occurs once is no list
            found |= at(key, [rest])
        elif step is not Step.KEY and (key is None or step in (Step.ITEM, Step.VALUE, str(key))):
            found.add(rest)
    return frozenset(found)


def in_keys(traces: Iterable[Trace], *, may_be_set: bool = False) -> Traces:
    paths = [(Step.KEY,), *([(Step.ITEM,)] if may_be_set else [])]
    return _flat(each for each in traces if each.path in paths or (not each.path and each.form is Form.ALTERED))


def entry_of(collection: Traces) -> Traces:
    """Those of `each`, or of a dynamic block's iterator."""
    return under("key", in_keys(collection, may_be_set=True)) | under("value", at(None, collection))


def _flat(traces: Iterable[Trace], form: Form = Form.EMBEDDED) -> Traces:
    return frozenset(Trace((), max(each.form, form), each.is_marked) for each in traces)


@dataclass(frozen=True)
class Tracer:
    lookup: Lookup
    names: Mapping[str, Traces] = field(default_factory=dict)
    seen: set[Trace] = field(default_factory=set)  # in any part of an expression, which an error may quote
    literals: set[str] = field(default_factory=set)

    def knowing(self, names: Mapping[str, Traces]) -> "Tracer":
        return replace(self, names={**self.names, **names})

    def __call__(self, expression: forms.Expression | None) -> Traces:
        traces = self._trace(expression)
        self.seen.update(traces)
        return traces if len(traces) <= _MOST_TRACES else _flat(traces, Form.ALTERED)

    def _all(self, expressions: Iterable[forms.Expression]) -> Traces:
        return NONE.union(*map(self, expressions))

    def _trace(self, expression: forms.Expression | None) -> Traces:
        match expression:
            case forms.Constant(value):
                self.literals.add(str(value))
            case forms.Name() | forms.Index():
                return self._reference(expression)
            case forms.Parenthesized(inner) | forms.Template((forms.Expression() as inner,)):
                return self(inner)
            case forms.Template(parts):
                self.literals.update(part for part in parts if isinstance(part, str))
                return _flat(self._all(part for part in parts if not isinstance(part, str)))
            case forms.Repetition(loop):
                return _flat(self(loop))
            case forms.TupleOf(items):
                return under(Step.ITEM, self._all(items))
            case forms.ObjectOf(items):
                return NONE.union(*(self._entry(key, value) for key, value in items))
            case forms.Splat(collection, each):
                traces = self(collection)  # a single object counts as a list of one
                return under(Step.ITEM, self.knowing({forms.SPLAT_ITEM.name: at(0, traces) | traces})(each))
            case forms.Conditional(condition, if_true, if_false):
                self(condition)
                return self(if_true) | self(if_false)
            case forms.Unary(operator, operand):
                traces = self(operand)
                return _flat(traces, Form.ALTERED) if operator == "-" else NONE
            case forms.Binary(operator, left, right):
                traces = self(left) | self(right)
                return _flat(traces, Form.ALTERED) if operator in "+-*/%" else NONE
            case forms.For(names, collection, value, key, condition, groups):
                traces = self(collection)
                in_loop = self.knowing(dict(zip(names[::-1], (at(None, traces), in_keys(traces)), strict=False)))
                in_loop(condition)
                made = under(Step.ITEM, in_loop(value)) if groups or key is None else in_loop(value)
                return made if key is None else under(Step.VALUE, made) | under(Step.KEY, _flat(in_loop(key)))
            case forms.FunctionCall():
                return self._call(expression)
        return NONE

    def _entry(self, key: forms.Expression, value: forms.Expression) -> Traces:
        if isinstance(key, forms.Constant):
            return under(str(key.value), self(value))
        return under(Step.KEY, _flat(self(key))) | under(Step.VALUE, self(value))

    def _reference(self, expression: forms.Expression) -> Traces:
        keys: list[object] = []
        while isinstance(expression, forms.Index):
            keys.insert(0, expression.key.value if isinstance(expression.key, forms.Constant) else None)
            self(expression.key)
            expression = expression.collection
        if not isinstance(expression, forms.Name):
            traces = self(expression)
        elif expression.name in self.names:
            traces = self.names[expression.name]
        else:
            traces, taken = self.lookup((expression.name, *map(str, keys[:2])))
            del keys[: taken - 1]
        for key in keys:
            traces = at(key, traces)
        return traces

    def _call(self, call: forms.FunctionCall) -> Traces:
        arguments = [self(argument) for argument in call.arguments] or [NONE]
        if call.expands_last:
            arguments[-1] = at(None, arguments[-1])
        first, every = arguments[0], NONE.union(*arguments)
        match call.function.removeprefix("core::"), *call.arguments:
            case name, *_ if name in _TELL_NOTHING:
                return NONE
            case name, *_ if name in _PASS_ON:
                return every
            case name, *_ if name in _EMBED:
                return _flat(every)
            case "format", forms.Constant(str(text)), *_ if _PLAIN_FORMAT.fullmatch(text):
                return _flat(every)
            case "sensitive", forms.Constant(None | ""):
                return NONE
            case "sensitive", *_:
                is_known = any(not each.path and each.form is Form.WHOLE for each in first)
                return frozenset(each._replace(is_marked=True) for each in first) | (NONE if is_known else {UNSEEN})
            case "nonsensitive", *_:  # the author vouches for what was made of a secret, but it is itself still masked
                return frozenset(each._replace(is_marked=False) for each in first if each.form is not Form.ALTERED)
            case "lookup" | "element" | "one", _, *rest:
                key = rest[0].value if rest and isinstance(rest[0], forms.Constant) else None
                return at(key, first).union(*arguments[2:])
            case "get_env", forms.Constant(str(name)), *_:  # Terragrunt's
                return self.lookup(("env", name))[0] | every
            case "keys", *_:
                return under(Step.ITEM, in_keys(first))
            case "values", *_:
                return under(Step.ITEM, at(None, first))
            case "toset" | "setunion", *_:
                return every | under(Step.KEY, in_keys(every, may_be_set=True))
            case "flatten", *_:
                while any(each.path[:2] == (Step.ITEM, Step.ITEM) for each in first):
                    first = frozenset(e._replace(path=e.path[e.path[:2] == (Step.ITEM, Step.ITEM) :]) for e in first)
                return first
            case "split" | "regexall", *_:  # the positions in their lists tell nothing
                return under(Step.ITEM, _flat(every, Form.ALTERED))
        return _flat(every, Form.ALTERED)
