"""Divides workspaces into waves."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise

from planwave.errors import BadInput
from planwave.model.matching import matches
from planwave.options import WaveSelection, share_of
from planwave.workspace import Workspace


@dataclass(frozen=True)
class Waves:
    order: tuple[str, ...]  # wave by wave, each name after those it waits for
    quotas: tuple[int, ...]  # cumulative; the last covers everything
    by_size: bool = False  # then a workspace with nothing to change gives its place to the next
    # Canaries of a change whose check has not passed. They come first, in waves of their own, with a gate after them.
    leading: Mapping[str, int] = field(default_factory=dict)
    # With selections, the wave of every workspace of the fleet, selected or not.
    whole_fleet: Mapping[str, int] = field(default_factory=dict)
    is_reversed: bool = False  # the selections are taken back to front

    @cached_property
    def last(self) -> int:
        """The number of the last wave. With selections, that of the whole fleet."""
        return len(self.quotas) if self.by_size else max(self.whole_fleet.values(), default=len(self.quotas))

    def as_written(self, wave: int) -> int:
        """Its place among the fleet file's selections."""
        return len(self.quotas) + 1 - wave if self.is_reversed else wave

    def numbers(self) -> dict[str, int]:
        spans = enumerate(pairwise((0, *self.quotas)), 1)
        return {name: number for number, (start, end) in spans for name in self.order[start:end]}


def divide(
    order: Sequence[Workspace],
    after: Mapping[str, Set[str]],
    waves: Sequence[int | str | WaveSelection],
    *,
    reversible: bool = False,
    fleet: Iterable[Workspace] = (),
    stages: Sequence[WaveSelection] = (),
) -> Waves:
    """`reversible` lets a destroy take selections back to front, where the graph needs that.

    `stages` are the fleet file's selections. Sizes from a flag divide them further, and are no way round them.
    """
    names = tuple(workspace.name for workspace in order)
    selections = [wave for wave in waves if isinstance(wave, WaveSelection)]
    sizes = [wave for wave in waves if not isinstance(wave, WaveSelection)]
    if selections and sizes:
        raise BadInput("`waves` mixes sizes and selections. Use one kind: [1, 10%, 100%] or [{tags: [dev]}, ...].")
    if not selections:
        staged = divide(order, after, stages, fleet=fleet) if stages else Waves(names, ())
        return replace(staged, quotas=_quotas(sizes, len(names)), by_size=True)
    index = {workspace.name: _first_match(workspace, selections) for workspace in order}
    if is_reversed := reversible and bool(_contradictions(index, after)):
        index = {name: len(selections) - wave for name, wave in index.items()}
    if problems := _contradictions(index, after):
        raise BadInput(*problems)
    counts = [sum(found == wave for found in index.values()) for wave in range(len(selections) + 1)]
    whole_fleet = {workspace.name: _first_match(workspace, selections) + 1 for workspace in fleet}
    whole_fleet |= {name: wave + 1 for name, wave in index.items()}
    in_order = tuple(sorted(names, key=index.__getitem__))
    return Waves(in_order, tuple(accumulate(counts)), whole_fleet=whole_fleet, is_reversed=is_reversed)


def led_by(waves: Waves, after: Mapping[str, Set[str]], canaries: Mapping[str, int]) -> Waves:
    """Puts earlier canaries first, by the wave that each had and within the sizes, with those that they wait for.

    Waves by selection stay as they are, since a workspace's wave never varies there.
    """
    chosen = sorted((name for name in waves.order if name in canaries), key=canaries.__getitem__)
    leading = {name: bisect_right(waves.quotas, place) + 1 for place, name in enumerate(chosen)}
    if not (leading and waves.by_size):
        return waves
    for name in reversed(waves.order):
        for other in after[name] if name in leading else ():
            leading[other] = min(leading.get(other, leading[name]), leading[name])
    order = sorted(waves.order, key=lambda name: leading.get(name, math.inf))
    return replace(waves, order=tuple(order), leading=leading)


def _quotas(sizes: Sequence[int | str], total: int) -> tuple[int, ...]:
    for earlier, later in pairwise(sizes):
        if type(earlier) is type(later) and share_of(later, 10**6) <= share_of(earlier, 10**6):
            raise BadInput(f"Wave sizes are cumulative, so {later} cannot follow {earlier}. Write them as 1,10%,100%.")
    rising = accumulate((min(share_of(size, total), total) for size in sizes), max)
    return tuple(dict.fromkeys([*rising, total]))


def _first_match(workspace: Workspace, selections: Sequence[WaveSelection]) -> int:
    for wave, selection in enumerate(selections):
        if matches(workspace, select=selection.select, exclude=selection.exclude, tags=selection.tags):
            return wave
    return len(selections)


def _contradictions(index: Mapping[str, int], after: Mapping[str, Set[str]]) -> list[str]:
    return [
        f"The waves contradict the graph: {name} is in wave {wave + 1}, but waits for {other} in wave "
        f"{index[other] + 1}. Move {other} to wave {wave + 1} or earlier."
        for name, wave in index.items()
        for other in sorted(after[name])
        if index[other] > wave
    ]
