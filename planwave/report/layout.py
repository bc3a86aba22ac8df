"""Arranges the workspace graph as one column of boxes, wave by wave, with its edges in tracks to their left.

The browser gives each line of the column its height, so that no name has to be cut at any width.
"""

import heapq
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import count, groupby
from typing import NamedTuple

from planwave.model.report import Report, Row
from planwave.report.facts.causes import blockers

MOST_TRACKS = 16  # more could not be told apart


class GraphLine(NamedTuple):
    """One workspace that others wait for, or all those of a wave that share their upstreams and hold up nothing."""

    number: int  # from 1; each wave's heading takes a number too
    rows: list[Row]
    after: list[str]


class GraphWave(NamedTuple):
    number: int
    heading_line: int
    lines: list[GraphLine]

    @property
    def rows(self) -> list[Row]:
        return [row for line in self.lines for row in line.rows]


class GraphEdge(NamedTuple):
    source_line: int
    target_line: int
    track: int  # from 1, beside the boxes; edges overlap in a track only if they have one source
    is_critical: bool


@dataclass(frozen=True)
class Layout:
    waves: list[GraphWave]
    edges: list[GraphEdge]
    has_every_edge: bool  # or else only the critical path's

    @property
    def tracks(self) -> int:
        return max((edge.track for edge in self.edges), default=0)


def lay_out(report: Report, critical_edges: Collection[tuple[str, str]] = ()) -> Layout:
    before = blockers(report)
    waves = _waves({row.name: row for row in report.workspaces}, before)
    line_of = {row.name: line.number for wave in waves for line in wave.lines for row in line.rows}
    pairs = [(other, name) for name, others in before.items() for other in others]
    every = {(line_of[other], line_of[name]) for other, name in pairs}
    critical = {(line_of[other], line_of[name]) for other, name in set(pairs).intersection(critical_edges)}
    tracks = _tracks(every)
    if not (has_every_edge := max(tracks.values(), default=0) <= MOST_TRACKS):
        every, tracks = critical, _tracks(critical)
    edges = [GraphEdge(*ends, tracks[ends[0]], ends in critical) for ends in sorted(every)]
    return Layout(waves, edges, has_every_edge)


def _waves(rows: Mapping[str, Row], before: Mapping[str, Sequence[str]]) -> list[GraphWave]:
    upstreams = {other for others in before.values() for other in others}
    numbers, waves = count(1), []
    for wave, members in groupby(_in_order(rows, before, upstreams), key=lambda member: member[0]):
        sharing: dict[str | frozenset[str], list[Row]] = {}
        for _, name in members:
            sharing.setdefault(name if name in upstreams else frozenset(before[name]), []).append(rows[name])
        heading = next(numbers)
        lines = [GraphLine(next(numbers), alike, list(before[alike[0].name])) for alike in sharing.values()]
        waves.append(GraphWave(wave, heading, lines))
    return waves


def _in_order(
    rows: Mapping[str, Row], before: Mapping[str, Sequence[str]], upstreams: Collection[str]
) -> Iterator[tuple[int, str]]:
    """Wave and name. Within a wave each comes as soon after its upstreams as it can, which keeps edges short."""
    sorter = TopologicalSorter(before)
    sorter.prepare()
    wave_of: dict[str, int] = {}
    ready: list[tuple[int, int, bool, str]] = []
    while sorter.is_active():
        for name in sorter.get_ready():
            # One that never started still has its planned wave, which an upstream may have moved beyond.
            wave = max([rows[name].wave, *(wave_of[other] for other in before[name])])
            heapq.heappush(ready, (wave, -len(wave_of), name in upstreams, name))
        wave, *_, name = heapq.heappop(ready)
        wave_of[name] = wave
        sorter.done(name)
        yield wave, name


def _tracks(edges: Iterable[tuple[int, int]]) -> dict[int, int]:
    """By source line. The shortest lie innermost, so that few edges cross."""
    spans = {source: range(source, target) for source, target in sorted(edges)}
    taken: dict[int, set[int]] = {}
    tracks = {}
    for source, span in sorted(spans.items(), key=lambda item: len(item[1])):
        tracks[source] = next(track for track in count(1) if taken.setdefault(track, set()).isdisjoint(span))
        taken[tracks[source]].update(span)
    return tracks
