"""Divides workspaces into waves."""

import math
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
    # Canaries of a change whose check is owed. They come first, in waves of their own, with a gate after them.
    leading: Mapping[str, int] = field(default_factory=dict)
    # With selections, the wave of every workspace of the fleet, selected or not.
    whole_fleet: Mapping[str, int] = field(default_factory=dict)

    @cached_property
    def last(self) -> int:
        """The number of the last wave. With selections, that of the whole fleet."""
        return len(self.quotas) if self.by_size else max(self.whole_fleet.values(), default=len(self.quotas))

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
) -> Waves:
    """`reversible` lets a destroy take selections back to front, where the graph needs that."""
    names = tuple(workspace.name for workspace in order)
    selections = [wave for wave in waves if isinstance(wave, WaveSelection)]
    sizes = [wave for wave in waves if not isinstance(wave, WaveSelection)]
    if selections and sizes:
        raise BadInput("`waves` mixes sizes and selections. Use one kind: [1, 10%, 100%] or [{tags: [dev]}, ...].")
    if not selections:
        return Waves(names, _quotas(sizes, len(names)), by_size=True)
    index = {workspace.name: _first_match(workspace, selections) for workspace in order}
    if reversible and _contradictions(index, after):
        index = {name: len(selections) - wave for name, wave in index.items()}
    if problems := _contradictions(index, after):
        raise BadInput(*problems)
    counts = [sum(found == wave for found in index.values()) for wave in range(len(selections) + 1)]
    whole_fleet = {workspace.name: _first_match(workspace, selections) + 1 for workspace in fleet}
    whole_fleet |= {name: wave + 1 for name, wave in index.items()}
    return Waves(tuple(sorted(names, key=index.__getitem__)), tuple(accumulate(counts)), whole_fleet=whole_fleet)


def led_by(waves: Waves, after: Mapping[str, Set[str]], canaries: Mapping[str, int]) -> Waves:
    """Puts earlier canaries first, each in the wave that it had, and with those that it waits for.

    Waves by selection stay as they are, since a workspace's wave never varies there.
    """
    leading = {name: wave for name, wave in canaries.items() if name in after}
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
