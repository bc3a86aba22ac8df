"""The graph's geometry, in lines and tracks."""

import random
from itertools import combinations

import pytest

from planwave.report.facts.causes import blockers
from planwave.report.layout import MOST_TRACKS, lay_out
from planwave.vocabulary import Operation
from tests.support.samples.reports import make_report, make_row


def names_by_wave(layout):
    return {wave.number: [[row.name for row in line.rows] for line in wave.lines] for wave in layout.waves}


def test_waves_come_in_order_and_those_that_hold_up_nothing_share_a_line():
    rows = [make_row(name, after=["network"], wave=3) for name in ("api", "web", "db")]
    rows += [make_row("network", wave=2), make_row("canary"), make_row("backup", after=["db"], wave=3)]
    assert list(names_by_wave(lay_out(make_report(*rows))).items()) == [
        (1, [["canary"]]),
        (2, [["network"]]),
        (3, [["api", "web"], ["db"], ["backup"]]),
    ]


@pytest.mark.parametrize("operation", [Operation.APPLY, Operation.DESTROY])
@pytest.mark.parametrize("seed", range(10))
def test_every_edge_runs_down_beside_the_boxes_in_a_track_of_its_source(seed, operation):
    chance = random.Random(seed)
    rows = [
        make_row(f"w{n}", after=[f"w{other}" for other in range(n) if chance.random() < 0.1], wave=chance.randint(1, 4))
        for n in range(24)
    ]
    report = make_report(*rows, operation=operation)
    layout = lay_out(report)
    line_of = {row.name: line.number for wave in layout.waves for line in wave.lines for row in line.rows}

    assert sorted(row.name for wave in layout.waves for row in wave.rows) == sorted(row.name for row in rows)
    wanted = {(line_of[other], line_of[name]) for name, others in blockers(report).items() for other in others}
    assert {(edge.source_line, edge.target_line) for edge in layout.edges} == wanted
    for edge in layout.edges:
        assert edge.source_line < edge.target_line and edge.track >= 1
        assert list(line_of.values()).count(edge.source_line) == 1
    for upper, lower in combinations(layout.edges, 2):
        if upper.track == lower.track and upper.source_line != lower.source_line:
            assert upper.target_line <= lower.source_line


def test_with_too_many_tracks_only_the_critical_path_is_drawn():
    upstreams = [make_row(f"up-{n}") for n in range(MOST_TRACKS + 1)]
    report = make_report(*upstreams, make_row("app", after=[row.name for row in upstreams]))
    layout = lay_out(report, {("up-3", "app"), ("up-1", "up-3")})  # the second is a wait for a wave, and no edge
    assert (layout.has_every_edge, layout.tracks, [edge.is_critical for edge in layout.edges]) == (False, 1, [True])
    assert len(layout.waves[0].lines[-1].after) == len(upstreams)
