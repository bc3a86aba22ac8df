"""Compares one plan with a merged diff: for a standing approval, and for a plan in a shape of its own."""

from collections.abc import Iterator, Set
from typing import NamedTuple

from planwave.fleet_diff.alignment import renumbered
from planwave.fleet_diff.changes import WorkspaceChanges
from planwave.fleet_diff.merge import NO_SIDES, NULL, OTHER_KEYS, MergedResource, ShapeDiff, kind_of, sides_by_name
from planwave.fleet_diff.patterns import Labels, is_pattern, readable
from planwave.fleet_diff.variants import Items, Spread, only_waits
from planwave.grouping import grouped
from planwave.plan.spelling import NARROW, abridged, from_difference
from planwave.plan.values import ResourceDiff, value_line


class Difference(NamedTuple):
    address: str
    text: str
    is_unlisted: bool = False  # the diff does not list every value in this place, so this may be nothing unusual
    is_omission: bool = False  # the plan leaves alone a resource that the diff changes
    telling: str = ""  # the end of the text, from where its value first differs
    is_pending: bool = False  # a preview does not know the value yet


def differences(plan: WorkspaceChanges, diff: ShapeDiff, among: Set[str] | None = None) -> Iterator[Difference]:
    """Whatever the plan does that the diff does not show, and the other way round. Only the values of `among` count."""
    among = frozenset(diff.names) if among is None else among
    labels = Labels([*plan.labels, *(diff.guessed_from.pairs if diff.guessed_from else ())])
    unpaired = grouped((merged.kind, merged) for merged in diff.resources)
    for resource in plan.resources:
        alike = unpaired.get(kind_of(resource), [])
        at = next(
            (at for at, each in enumerate(alike) if _shows(each.heading, (resource.heading,), labels, among)), None
        )
        if at is not None:
            yield from _in_values(resource, alike.pop(at), labels, among)
            continue
        yield Difference("", resource.heading)
        if resource.action != "delete":
            for value in resource.values:
                yield _difference(resource.address, value.name, (value.before or NULL,), (value.after or NULL,))
    for (action, address), left in unpaired.items():
        if left:
            yield Difference("", f"does not {action} {address}", is_omission=True)


def _in_values(resource: ResourceDiff, merged: MergedResource, labels: Labels, among: Set[str]) -> Iterator[Difference]:
    own = sides_by_name(list(renumbered(resource.values, merged.typical)))
    for value in merged.values:
        if value.name == OTHER_KEYS:
            continue
        name = next((name for name in labels.fill_in(value.name) if name in own), readable(value.name))
        before, after = own.pop(name, NO_SIDES)
        # Old values that were shown only as "differs in each" are no part of what is being written.
        sizes = {len(variant.whole) for variant in value.before.variants if not among.isdisjoint(variant.names)}
        knows_before = (value.before.all_differ and len(before) in sizes) or not (before or value.is_collection)
        odd = [] if knows_before or _shows(value.before, before, labels, among) else [value.before]
        odd += [] if _shows(value.after, after, labels, among) else [value.after]
        if odd:
            is_unlisted = all(each.all_differ or len(each.listed) < len(each.variants) for each in odd)
            usual = value.after.variants[-1].whole if value.after.variants else value.after.common
            yield _difference(resource.address, name, before, after, usual)._replace(is_unlisted=is_unlisted)
    is_unlisted = any(value.name == OTHER_KEYS for value in merged.values)
    for name, (before, after) in own.items():
        yield _difference(resource.address, name, before, after)._replace(is_unlisted=is_unlisted)


def _shows(spread: Spread, items: Items, labels: Labels, among: Set[str]) -> bool:
    rest, matched = [], 0
    for item in items:
        if matched < len(spread.common) and item in labels.fill_in(spread.common[matched]):
            matched += 1
        else:
            rest.append(item)
    # Where an element holds the workspace's name, its place in a sorted list varies.
    listed = (each for each in spread.listed if not among.isdisjoint(each.names))
    seen = [each.items for each in listed if each.whole == items or any(map(is_pattern, each.whole))]
    options = seen if spread.variants else [()]
    return matched == len(spread.common) and any(
        len(option) == len(rest) and all(item in labels.fill_in(each) for item, each in zip(rest, option, strict=True))
        for option in options
    )


def _difference(address: str, name: str, before: Items, after: Items, usual: Items = ()) -> Difference:
    was, now, theirs = ("" if side == (NULL,) else readable(", ".join(side)) for side in (before, after, usual))
    if not (was or now):
        return Difference(address, f"does not change {name}")
    old, new = (abridged(text, (was, now, theirs), NARROW) or None for text in (was, now))
    telling = from_difference(new or "", abridged(theirs or was, (was, now), NARROW))
    return Difference(address, value_line(name, old, new), telling=telling, is_pending=only_waits(after))
