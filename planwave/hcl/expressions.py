"""The forms that an expression can have."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction


class Expression:
    pass


@dataclass(frozen=True)
class Constant(Expression):
    value: str | int | Fraction | bool | None


@dataclass(frozen=True)
class Name(Expression):
    name: str


@dataclass(frozen=True)
class Parenthesized(Expression):
    inner: Expression


@dataclass(frozen=True)
class TupleOf(Expression):
    items: tuple[Expression, ...]


@dataclass(frozen=True)
class ObjectOf(Expression):
    items: tuple[tuple[Expression, Expression], ...]


@dataclass(frozen=True)
class Template(Expression):
    """Also the body of a directive, which is a `Conditional` or a `Repetition` among the parts."""

    parts: tuple[str | Expression, ...]
    is_heredoc: bool = False


@dataclass(frozen=True)
class Index(Expression):
    """`a.b` as well as `a["b"]`."""

    collection: Expression
    key: Expression


@dataclass(frozen=True)
class Splat(Expression):
    collection: Expression
    each: Expression  # in terms of SPLAT_ITEM


@dataclass(frozen=True)
class FunctionCall(Expression):
    function: str
    arguments: tuple[Expression, ...]
    expands_last: bool = False


@dataclass(frozen=True)
class Unary(Expression):
    operator: str
    operand: Expression


@dataclass(frozen=True)
class Binary(Expression):
    operator: str
    left: Expression
    right: Expression


@dataclass(frozen=True)
class Conditional(Expression):
    condition: Expression
    if_true: Expression
    if_false: Expression


@dataclass(frozen=True)
class For(Expression):
    names: tuple[str, ...]  # of the value, or of the key and the value
    collection: Expression
    value: Expression
    key: Expression | None = None
    condition: Expression | None = None
    groups: bool = False


@dataclass(frozen=True)
class Repetition(Expression):
    """A `for` directive: the texts that the loop gives, joined."""

    loop: For


SPLAT_ITEM = Name("*")


def dotted_name(expression: Expression) -> str | None:
    """Such as "path.module", if the expression is no more than that."""
    match expression:
        case Name(name):
            return name
        case Index(collection, Constant(str(key))) if start := dotted_name(collection):
            return f"{start}.{key}"
    return None


def parts_of(item: object) -> list[object]:
    """Of an expression, or of a tuple of them."""
    if isinstance(item, tuple):
        return list(item)
    return list(vars(item).values()) if isinstance(item, Expression) else []


def parts_within(item: object) -> Iterator[object]:
    """Itself, and its parts at any depth."""
    pending = [item]
    while pending:
        yield (item := pending.pop())
        pending += parts_of(item)
