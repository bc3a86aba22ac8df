"""Merges the plans of one shape."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from planwave.fleet_diff.alignment import blocks_in, renumbered
from planwave.fleet_diff.changes import WorkspaceChanges
from planwave.fleet_diff.patterns import Labels, fold
from planwave.fleet_diff.variants import Items, Spread, most_rare, spread_of
from planwave.grouping import grouped
from planwave.plan.values import ANY_KEY, INSTANCE_KEY, Key, ResourceDiff, ValueChange, path_text

NULL = "null"
_ELEMENTS, _LINES = "[]", " (lines)"
OTHER_KEYS = f"(other keys){_ELEMENTS}"

Kind = tuple[str, str]  # an action, and an address without its keys


class Sides(NamedTuple):
    """Of a list or a text: what is removed, and what is added."""

    before: Items
    after: Items


NO_SIDES = Sides((), ())


@dataclass(frozen=True, slots=True)
class MergedValue:
    name: str
    before: Spread
    after: Spread

    @property
    def is_collection(self) -> bool:
        return is_collection(self.name)

    @property
    def varies(self) -> bool:
        return bool(self.before.variants or self.after.variants)


@dataclass(frozen=True, slots=True)
class MergedResource:
    kind: Kind
    heading: Spread
    values: tuple[MergedValue, ...]
    typical: tuple[ValueChange, ...]  # one workspace's own values, whose lists the others are aligned with


@dataclass(frozen=True, slots=True)
class ShapeDiff:
    names: tuple[str, ...]
    resources: tuple[MergedResource, ...]
    guessed_from: Labels | None = None  # if its patterns rest on one workspace


class _Member(NamedTuple):
    name: str
    labels: Labels
    resource: ResourceDiff


def merge(plans: Mapping[str, WorkspaceChanges], *, guess_patterns: bool = False) -> ShapeDiff:
    """`guess_patterns` finds patterns in a single plan too, so that the approval of a canary can cover others."""
    # A label that all share explains no difference, and its value says more than its placeholder.
    shared = set.intersection(*(set(plan.labels) for plan in plans.values())) if len(plans) > 1 else set()
    labels = {name: Labels(label for label in plan.labels if label not in shared) for name, plan in plans.items()}
    instances: dict[Kind, dict[str, list[ResourceDiff]]] = {}
    for name, plan in plans.items():
        for resource in plan.resources:
            instances.setdefault(kind_of(resource), {}).setdefault(name, []).append(resource)
    resources = [_merge(kind, members) for kind, found in instances.items() for members in _pair(found, labels)]
    if not (guess_patterns and len(plans) == 1):
        return ShapeDiff(tuple(plans), tuple(resources))
    (own,) = labels.values()
    return ShapeDiff(tuple(plans), tuple(_with_likely_patterns(resource, own) for resource in resources), own)


def is_collection(name: str) -> bool:
    return name.endswith((_ELEMENTS, _LINES))


def kind_of(resource: ResourceDiff) -> Kind:
    return resource.action, INSTANCE_KEY.sub(ANY_KEY, resource.address)


def sides_by_name(values: Sequence[ValueChange]) -> dict[str, Sides]:
    """The elements of a list, and the lines of a text, come under one name: their positions vary by workspace."""
    found: dict[str, Sides] = {}
    for value in values:
        name, sides = _named(value)
        earlier = found.get(name)
        found[name] = Sides(earlier.before + sides.before, earlier.after + sides.after) if earlier else sides
    return found


@lru_cache(maxsize=8192)
def _named(value: ValueChange) -> tuple[str, Sides]:
    path, before, after, is_line, place = value
    if place:
        before, after = (before, f"{after} ({place})") if after else (f"{before} ({place})", None)
    if path and isinstance(path[-1], int):
        name = _path_text(path[:-1]) + (_LINES if is_line else _ELEMENTS)
        return name, Sides((before,) if before else (), (after,) if after else ())
    return _path_text(path), Sides((before or NULL,), (after or NULL,))


@lru_cache(maxsize=8192)
def _path_text(path: tuple[Key, ...]) -> str:
    return path_text(path)


def _pair(instances: Mapping[str, Sequence[ResourceDiff]], labels: Mapping[str, Labels]) -> Iterator[list[_Member]]:
    """Instances that answer to each other: those with the same key or pattern, and then what is left over."""
    ordered = list(instances.values())
    addresses = [tuple(resource.address for resource in own) for own in ordered]
    if max(map(len, ordered)) > 1 and len(set(addresses)) > 1:
        folded = fold(addresses, [labels[name] for name in instances])
        holders = Counter(address for own in folded for address in own)
        ordered = [
            [each for _, each in sorted(zip(keys, own, strict=True), key=lambda pair: (-holders[pair[0]], pair[0]))]
            for keys, own in zip(folded, ordered, strict=True)
        ]
    for index in range(max(map(len, ordered))):
        yield [
            _Member(name, labels[name], own[index])
            for name, own in zip(instances, ordered, strict=True)
            if index < len(own)
        ]


def _merge(kind: Kind, members: Sequence[_Member]) -> MergedResource:
    names, labels = [member.name for member in members], [member.labels for member in members]
    typical, plans = _aligned([member.resource.values for member in members])
    value_names = [tuple(plan) for plan in plans]
    if len(set(value_names)) > 1:  # a map's key may hold a workspace's name
        renamed = (
            dict(zip(keys, plan.values(), strict=True))
            for keys, plan in zip(fold(value_names, labels), plans, strict=True)
        )
        plans = [new if len(new) == len(old) else old for new, old in zip(renamed, plans, strict=True)]
        plans = _gather_scattered(plans)
    holders = grouped((name, index) for index, plan in enumerate(plans) for name in plan)
    values = tuple(_merge_value(name, having, names, labels, plans) for name, having in holders.items())
    heading = spread_of(names, [(member.resource.heading,) for member in members], labels)
    return MergedResource(kind, heading, values, typical)


def _gather_scattered(plans: list[dict[str, Sides]]) -> list[dict[str, Sides]]:
    """Where many workspaces each have a name of their own, as in a map keyed by ids, none of them is odd for that."""
    holders = Counter(name for plan in plans for name in plan)
    scattered = {name for name, number in holders.items() if number <= most_rare(len(plans))}
    if len(plans) < 3 or sum(not scattered.isdisjoint(plan) for plan in plans) <= max(len(plans) // 2, 2):
        return plans

    def gathered(plan: dict[str, Sides]) -> dict[str, Sides]:
        own = {name: sides for name, sides in plan.items() if name in scattered}
        before, after = (
            tuple(f"{name}: {item}" for name, sides in own.items() for item in sides[side] if item != NULL)
            for side in (0, 1)
        )
        return {name: sides for name, sides in plan.items() if name not in own} | {OTHER_KEYS: Sides(before, after)}

    return list(map(gathered, plans))


def _aligned(plans: Sequence[tuple[ValueChange, ...]]) -> tuple[tuple[ValueChange, ...], list[dict[str, Sides]]]:
    paths = [tuple([value.path for value in values]) for values in plans]
    blocks_by_paths = {each: blocks_in(each) for each in set(paths)}
    blocks = [blocks_by_paths[each] for each in paths]
    usual = Counter(blocks).most_common(1)[0][0]
    typical = plans[blocks.index(usual)]
    return typical, [
        sides_by_name(values if own == usual else list(renumbered(values, typical)))
        for values, own in zip(plans, blocks, strict=True)
    ]


def _merge_value(
    name: str, having: Sequence[int], names: Sequence[str], labels: Sequence[Labels], plans: Sequence[dict[str, Sides]]
) -> MergedValue:
    """The two sides are judged apart: an odd new value must stand out although every old one differs."""

    def spread(side: int, among: Sequence[int]) -> Spread:
        values = [plans[index].get(name, NO_SIDES)[side] for index in among]
        if len(among) == len(plans):
            return spread_of(names, values, labels)
        return spread_of([names[index] for index in among], values, [labels[index] for index in among])

    everyone = range(len(plans))
    return MergedValue(name, spread(0, everyone if is_collection(name) else having), spread(1, everyone))


def _with_likely_patterns(resource: MergedResource, labels: Labels) -> MergedResource:
    def guessed(spread: Spread) -> Spread:
        return Spread(tuple(map(labels.likely_pattern, spread.common)))

    def in_keys(text: str) -> str:
        return INSTANCE_KEY.sub(lambda key: labels.likely_pattern(key[0]), text)

    values = (MergedValue(in_keys(each.name), guessed(each.before), guessed(each.after)) for each in resource.values)
    heading = Spread(tuple(map(in_keys, resource.heading.common)))
    return MergedResource(resource.kind, heading, tuple(values), resource.typical)
