"""A merged diff as lines of text, the same in every view. They are not yet escaped."""

from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum

from planwave.fleet_diff.merge import NULL, MergedResource, MergedValue, ShapeDiff
from planwave.fleet_diff.outliers import Outlier
from planwave.fleet_diff.patterns import is_pattern, readable
from planwave.fleet_diff.variants import Items, Spread, Variant
from planwave.plan.spelling import NARROW, WIDE, abridged
from planwave.plan.values import UNKNOWN, value_line
from planwave.wording.text import count, some

_INDENT = "    "
_DELETING = ("delete", "replace")
_NO_CHANGE = "no change"
_EXAMPLE = 100  # characters
_SCREEN_COLUMNS = 100

_Write = Callable[[Items], str]


class _Rank(IntEnum):
    """What a diff that must be cut keeps first."""

    DELETE = 0
    VARYING = 1
    HEADING = 2
    SAME = 3
    DELETED_VALUE = 4


def outlier_lines(outliers: Sequence[Outlier], most: int | None = None) -> list[str]:
    lines = [f"! {outlier.line}" for outlier in outliers[:most]]
    if left_out := outliers[len(lines) :]:
        names = list(dict.fromkeys(name for outlier in left_out for name in outlier.names))
        lines.append(f"… and {len(left_out):,} more, in {some(names, 10)}")
    return lines


def lines_to_approve(diff: ShapeDiff, most: int) -> list[str]:
    """Every new value if that fits, even where each workspace has its own. A long line counts as several."""
    if not any(len(value.after.variants) > most for resource in diff.resources for value in resource.values):
        whole = shape_lines(diff, wide=True, every_value=True)
        if sum(len(line) // _SCREEN_COLUMNS + 1 for line in whole) <= most:
            return whole
    return shape_lines(diff, most)


def shape_lines(
    diff: ShapeDiff, most: int | None = None, *, wide: bool = False, every_value: bool = False
) -> list[str]:
    """A view must not cut these lines: the change may be at their end."""
    resources = sorted(diff.resources, key=lambda resource: resource.kind[0] not in _DELETING)
    width = WIDE if wide else NARROW
    blocks = [block for resource in resources for block in _resource_blocks(resource, width, every_value)]
    total = sum(len(lines) for _, lines in blocks)
    kept, room = set(), total if most is None else most
    for index in sorted(range(len(blocks)), key=lambda index: blocks[index][0]):
        if (room := room - len(blocks[index][1])) < 0:
            break
        kept.add(index)
    shown = [_spelled_out(line, diff) for index in sorted(kept) for line in blocks[index][1]]
    return shown + ([f"… {count(total - len(shown), 'more line')} not shown"] if len(shown) < total else [])


def _spelled_out(line: str, diff: ShapeDiff) -> str:
    if diff.guessed_from is None or not is_pattern(line):
        return readable(line)
    patterns = dict.fromkeys(readable(word) for word in line.split(" ") if is_pattern(word))
    return f"{diff.guessed_from.fill_in(line)[0]}  # read as {', '.join(patterns)}"


def _resource_blocks(resource: MergedResource, room: int, every_value: bool) -> Iterator[tuple[_Rank, list[str]]]:
    action, address = resource.kind
    heading = resource.heading
    varies = bool(heading.variants) or any(value.varies for value in resource.values)
    rank = _Rank.DELETE if action in _DELETING else _Rank.VARYING if varies else _Rank.HEADING
    if heading.variants:
        symbol = heading.variants[0].items[0].partition(" ")[0]
        summary = _summary(heading, listed := _listed(heading, every_value))
        yield rank, [f"{symbol} {address} ({action}) {summary}", *_variant_lines(heading, listed, ", ".join)]
    else:
        yield rank, list(heading.common)
    same = _Rank.DELETED_VALUE if action == "delete" else _Rank.SAME
    computed = []
    for value in resource.values:
        if not value.varies and (value.before.common, value.after.common) == ((NULL,), (UNKNOWN,)):
            computed.append(value.name)
            continue
        yield from ((same, [_INDENT + line]) for line in _common_lines(value, room))
        if value.varies:
            lines = list(_varying_lines(value, room, _listed(value.after, every_value)))
            yield same if action == "delete" else _Rank.VARYING, lines
    if computed:
        yield same, [_INDENT + value_line(", ".join(computed), None, UNKNOWN)]


def _common_lines(value: MergedValue, room: int) -> Iterator[str]:
    before, after = value.before.common, value.after.common
    if not value.varies and len(before) == len(after) == 1:
        write = _writer([before, after], room)
        yield value_line(value.name, _unless_null(write(before)), _unless_null(write(after)))
    elif value.is_collection or not value.varies:
        yield from (value_line(value.name, abridged(item, _nearest(item, after), room), None) for item in before)
        yield from (value_line(value.name, None, abridged(item, _nearest(item, before), room)) for item in after)


def _nearest(item: str, others: Items) -> list[str]:
    """Those that share the longest start with it."""
    if len(item) <= _EXAMPLE:
        return []
    below, above = (each for each in others if each < item), (each for each in others if each > item)
    return [max(below, default=""), min(above, default="")]


def _writer(shown: Sequence[Items], room: int) -> _Write:
    """For values that are shown together."""
    texts = [", ".join(items) for items in shown if items != (NULL,)]
    return lambda items: abridged(", ".join(items), texts, room)


def _listed(spread: Spread, every_value: bool) -> Sequence[Variant]:
    return spread.variants if every_value else spread.listed


def _varying_lines(value: MergedValue, room: int, new_values: Sequence[Variant]) -> Iterator[str]:
    def side(spread: Spread, listed: Sequence[Variant], other: Spread) -> str | None:
        if spread.variants:
            return _summary(spread, listed, _example(other))
        return None if value.is_collection else _unless_null(write(spread.common))

    spreads = (value.before, value.after)
    write = _writer([*map(_example, spreads), *(each.items for spread in spreads for each in spread.listed)], room)
    if line := _only_in_some(value, write):
        yield line
        return
    old, new = side(value.before, value.before.listed, value.after), side(value.after, new_values, value.before)
    yield _INDENT + value_line(value.name, old, new)
    yield from _variant_lines(value.before, value.before.listed, write, "was " if new else "")
    yield from _variant_lines(value.after, new_values, write)


def _only_in_some(value: MergedValue, write: _Write) -> str | None:
    """One line for a change that some workspaces make alike, and the others do not make."""
    having = [variant for variant in value.after.variants if variant.items]
    if len(having) != 1 or value.before.variants:
        return None
    (variant,) = having
    before = None if value.is_collection else _unless_null(write(value.before.common))
    line = value_line(value.name, before, _unless_null(write(variant.items)))
    return f"{'!' if variant.is_outlier else ' ':<4}{line}  (only in {_holders(variant.names)})"


def _holders(names: Sequence[str]) -> str:
    return f"{len(names):,}: {some(names)}" if len(names) > 1 else names[0]


def _example(spread: Spread) -> Items:
    return spread.variants[-1].items if spread.variants else spread.common


def _summary(spread: Spread, listed: Sequence[Variant], other_side: Items = ()) -> str:
    if not spread.all_differ:
        return f"({len(spread.variants):,} variants)"
    example = readable(_writer([other_side], _EXAMPLE)(_example(spread))) or _NO_CHANGE
    is_listed = len(listed) == len(spread.variants)
    return f"(differs in each of the {len(spread.variants):,}{'' if is_listed else f', such as {example}'})"


def _variant_lines(spread: Spread, listed: Sequence[Variant], write: _Write, prefix: str = "") -> Iterator[str]:
    for variant in listed:
        text = prefix + write(variant.items) if variant.items else _NO_CHANGE
        yield f"{'!' if variant.is_outlier else ' ':<8}{text} in {_holders(variant.names)}"
    if (more := len(spread.variants) - len(listed)) and not spread.all_differ:
        yield f"{2 * _INDENT}and {count(more, 'other variant')}"


def _unless_null(text: str) -> str | None:
    return None if text == NULL else text
