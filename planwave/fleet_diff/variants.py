"""The values that workspaces have in one place, grouped, and which of the groups stand out."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import isqrt
from typing import NamedTuple

from planwave.fleet_diff.patterns import Labels, fold
from planwave.grouping import grouped
from planwave.plan.values import is_pending

MOST_LISTED = 8
# What each workspace tends to have its own of: a UUID, a private address, a generated id or a serial number.
_IDENTIFIER = re.compile(
    r"\b[0-9a-f-]{36}\b|\b(10\.\d+|172\.(1[6-9]|2\d|3[01])|192\.168)\.\d+\.\d+|\b(?=[^\W\d]*\d)\w{6,40}\b|(?<=\w-)[0-9a-f]+\b"
)
_WORD = re.compile(r"[^\W_]+")

Items = tuple[str, ...]  # one value, or the elements of a list, or the lines of a text; empty if nothing changes
_Holders = Mapping[Items, Sequence[str]]  # the workspaces that have each


class Variant(NamedTuple):
    items: Items
    names: tuple[str, ...]
    is_outlier: bool = False
    whole: Items = ()  # with the common items in their places


@dataclass(frozen=True, slots=True)
class Spread:
    common: Items  # what every workspace has
    variants: tuple[Variant, ...] = ()  # what they have besides, rarest first; empty if they all agree

    @property
    def all_differ(self) -> bool:
        return bool(self.variants) and len(self.variants[-1].names) == 1

    @property
    def listed(self) -> tuple[Variant, ...]:
        """Those that a diff shows, and so those that a standing approval covers."""
        if len(self.variants) <= MOST_LISTED:
            return self.variants
        if self.all_differ:
            return tuple(variant for variant in self.variants if variant.is_outlier)[:MOST_LISTED]
        return (*self.variants[: MOST_LISTED - 2], *self.variants[-2:])


def spread_of(names: Sequence[str], values: Sequence[Items], labels: Sequence[Labels]) -> Spread:
    if values.count(values[0]) == len(values):
        return Spread(values[0])
    folded = _in_one_order(fold(values, labels), values)
    if len(distinct := set(folded)) == 1:
        return Spread(folded[0])
    common = _common(distinct)
    own = {items: tuple(item for item in items if item not in common) for items in distinct}
    if len(set(own.values())) < len(own):  # two have the same items, in different places
        common, own = {}, {items: items for items in distinct}
    wholes = {rest: items for items, rest in own.items()}
    holders = grouped((own[items], name) for name, items in zip(names, folded, strict=True))
    odd = _odd_among(judged := _with_a_say(holders))
    variants = [Variant(items, tuple(each), items in odd, wholes[items]) for items, each in holders.items()]
    variants.sort(key=lambda each: (not each.is_outlier, each.items in judged, len(each.names)))
    return Spread(tuple(common), tuple(variants))


def only_waits(items: Items) -> bool:
    return bool(items) and all(map(is_pending, items))


def _with_a_say(holders: _Holders) -> _Holders:
    """A preview's pending value may turn out like any other. Only where most wait is waiting what is usual."""
    known = {items: names for items, names in holders.items() if not only_waits(items)}
    return known if 2 * _size(known) >= _size(holders) else holders


def _odd_among(holders: _Holders) -> set[Items]:
    # Where each has an id of its own, the one with none, or with two, still stands out.
    lengths: Counter[int] = Counter()
    for items, names in holders.items():
        lengths[len(items)] += len(names)
    rare_length = largest_rare(list(lengths.values()))
    odd = {items for items in holders if lengths[len(items)] <= rare_length}
    if _size(holders) == 3 and _are_identifiers(list(holders), [name for each in holders.values() for name in each]):
        return odd  # if two of three share an id, they may be the ones that are wrong
    rare = largest_rare([len(names) for names in holders.values()])
    odd |= {items for items, names in holders.items() if len(names) <= rare} | _lacking_a_usual_part(holders, set)
    if len(holders) > MOST_LISTED:
        odd |= _lacking_a_usual_part({items: names for items, names in holders.items() if items}, _words_in)
    return odd


def _size(holders: _Holders) -> int:
    return sum(map(len, holders.values()))


def _words_in(items: Iterable[str]) -> set[str]:
    return {word for item in items for word in _WORD.findall(item)}


def most_rare(total: int) -> int:
    """How many workspaces can be called a few: 1 of 3, 3 of 12, 22 of 500."""
    return max(1, min(total // 4, isqrt(total)))


def largest_rare(sizes: Sequence[int]) -> int:
    """Groups up to this size stand out from the rest; 0 if none does.

    They must be few in all, the others must be few in kind, and there must be a gap between the two.
    """
    sizes, total = sorted(sizes), sum(sizes)
    largest = rare = 0
    for index, size in enumerate(sizes[:-1]):
        rare += size
        if rare > most_rare(total) or 2 * rare > sizes[-1]:
            break
        if sizes[index + 1] >= 2 * size and len(sizes) - index - 1 <= isqrt(total):
            largest = size
    return largest


def _are_identifiers(values: Sequence[Items], names: Sequence[str]) -> bool:
    """Whether the values differ only in ids, or in the words by which the workspaces' names differ."""
    words = [set(_WORD.findall(name)) for name in names]
    telling = set.union(*words) - set.intersection(*words)

    def form(item: str) -> str:
        return _WORD.sub(lambda word: "#" if word[0] in telling else word[0], _IDENTIFIER.sub("#", item))

    forms = {tuple(map(form, items)) for items in values}
    return len(forms) == 1 and len({tuple(sorted(items)) for items in values}) > 1


def _lacking_a_usual_part(holders: _Holders, parts_of: Callable[[Items], set[str]]) -> set[Items]:
    """Values that all differ in one element or word, such as an id, may yet agree on another, except for a few."""
    total, having, parts = _size(holders), Counter[str](), {items: parts_of(items) for items in holders}
    for items, names in holders.items():
        having.update(dict.fromkeys(parts[items], len(names)))
    fewest = total - most_rare(total)
    usual = {part for part, number in having.items() if fewest <= number < total}
    lacking = {items for items in holders if not usual <= parts[items]}
    number = sum(len(holders[items]) for items in lacking)
    return lacking if number and largest_rare([number, total - number]) == number else set()


def _in_one_order(folded: Sequence[Items], values: Sequence[Items]) -> Sequence[Items]:
    """A plan sorts a set, so the place of an element that holds the workspace's name is no difference."""
    if max(map(len, values)) < 2 or any(list(items) != sorted(items) for items in values):
        return folded
    commonest = {tuple(sorted(items)): items for items, _ in reversed(Counter(folded).most_common())}
    return [commonest[tuple(sorted(items))] for items in folded]


def _common(distinct: set[Items]) -> dict[str, None]:
    """The items that all have once, in the same order. Another order is a difference, and must stay in sight."""
    if not (shared := set(next(iter(distinct))).intersection(*distinct)):
        return {}
    orders = {tuple(item for item in items if item in shared) for items in distinct}
    if len(orders) > 1:
        return {}
    return {item: None for item, times in Counter(orders.pop()).items() if times == 1}
