"""Places the workspace graph on the page: one band for each step of the order, wrapped to the page's width."""

from dataclasses import dataclass
from graphlib import TopologicalSorter

from planwave.report.causes import blockers
from planwave.report.model import Report, Row

WIDTH = 1080
_MOST_LABELLED = 80  # beyond this a workspace is a small tile, unless its band is sparse
_BOX, _TILE = (168, 40, 12), (14, 14, 4)  # width, height, gap
_BETWEEN_BANDS = 36
_MOST_ABREAST = 8  # up to this many boxes shrink to share one line


@dataclass(frozen=True)
class Node:
    row: Row
    x: int
    y: int
    width: int
    height: int
    is_labelled: bool

    @property
    def centre(self) -> int:
        return self.x + self.width // 2


@dataclass(frozen=True)
class Layout:
    nodes: dict[str, Node]
    edges: list[tuple[Node, Node]]  # in the order of running
    height: int


def lay_out(report: Report) -> Layout:
    rows = {row.name: row for row in report.workspaces}
    before = blockers(report)
    sorter = TopologicalSorter(before)
    sorter.prepare()
    nodes: dict[str, Node] = {}
    upstreams = {other for others in before.values() for other in others}

    def beneath_upstreams(name: str) -> tuple[float, bool, str]:
        """Among equals, those with dependents come last, so that their edges do not pass behind a wrapped band."""
        return sum(nodes[other].centre for other in before[name]) / max(len(before[name]), 1), name in upstreams, name

    top = bottom = 4
    while band := sorted(sorter.get_ready(), key=beneath_upstreams):
        sorter.done(*band)
        is_labelled = len(rows) <= _MOST_LABELLED or len(band) <= 12
        width, height, gap = _BOX if is_labelled else _TILE
        if is_labelled and len(band) <= _MOST_ABREAST:
            width = min(width, WIDTH // len(band) - gap)
        across = min(WIDTH // (width + gap), len(band))
        left = (WIDTH - across * (width + gap) + gap) // 2
        for index, name in enumerate(band):
            line, column = divmod(index, across)
            x, y = left + column * (width + gap), top + line * (height + gap)
            nodes[name] = Node(rows[name], x, y, width, height, is_labelled)
            bottom = y + height
        top = bottom + _BETWEEN_BANDS
    edges = [(nodes[other], nodes[name]) for name, others in before.items() for other in others]
    return Layout(nodes, edges, bottom + 4)
