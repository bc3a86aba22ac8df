"""Matches the blocks of one workspace's list with another's, so that an extra rule does not make the rest differ."""

from collections.abc import Iterator, Sequence

from planwave.grouping import grouped
from planwave.plan.values import Key, ValueChange

_MOST_PAIRS = 2500

_Groups = dict[Key, list[ValueChange]]


def blocks_in(paths: Sequence[tuple[Key, ...]]) -> frozenset[tuple[Key, ...]]:
    """The paths of the list elements that have values inside them."""
    return frozenset(path[: depth + 1] for path in paths for depth in range(len(path) - 1) if type(path[depth]) is int)


def renumbered(values: Sequence[ValueChange], typical: Sequence[ValueChange], depth: int = 0) -> Iterator[ValueChange]:
    """Each block gets the number of the typical one that it is most like. Lists of the same blocks keep their order."""
    yield from (value for value in values if len(value.path) <= depth + 1)
    own, theirs = _by_key(values, depth), _by_key(typical, depth)
    numbers = _match(own, theirs, depth)
    for key, group in own.items():
        number = numbers.get(key, key)
        moved = [value._replace(path=(*value.path[:depth], number, *value.path[depth + 1 :])) for value in group]
        yield from renumbered(moved, theirs.get(number, ()), depth + 1)


def _by_key(values: Sequence[ValueChange], depth: int) -> _Groups:
    return grouped((value.path[depth], value) for value in values if len(value.path) > depth + 1)


def _match(own: _Groups, theirs: _Groups, depth: int) -> dict[Key, int]:
    def contents(groups: _Groups) -> dict[int, set[object]]:
        return {
            key: {(value.path[depth + 1 :], value.before, value.after) for value in group}
            for key, group in groups.items()
            if isinstance(key, int)
        }

    mine, typical = contents(own), contents(theirs)
    if mine.keys() == typical.keys() or not 0 < len(mine) * len(typical) <= _MOST_PAIRS:
        return {}
    numbers: dict[Key, int] = {}
    for _, key, number in sorted((-len(mine[key] & typical[other]), key, other) for key in mine for other in typical):
        if key not in numbers and number not in numbers.values():
            numbers[key] = number
    extra = [key for key in mine if key not in numbers]
    return numbers | {key: number for number, key in enumerate(extra, max(typical) + 1)}
