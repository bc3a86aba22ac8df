"""Real OpenTofu under both tools, in turns, each on its own copy of the fleet."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks import graphs
from benchmarks.figures import Figure, require, spread
from benchmarks.rig import Rig

_UNEVEN_AT_ONCE, _LAYERED_AT_ONCE = 8, 4
_EDITED = "m0"  # in the top layer, so that as much as possible lies downstream


def uneven(rig: Rig) -> Iterator[Figure]:
    """The first apply of an uneven graph of 60 modules, 8 at once."""
    for seed in rig.seeds:
        graph = graphs.layered(2, 2) if rig.is_small else graphs.uneven(seed)
        ours, theirs = (graphs.write_fleet(rig.folder / f"{tool}-{seed}", graph) for tool in ("planwave", "terragrunt"))
        rollout = rig.apply(ours, "--concurrency", _UNEVEN_AT_ONCE)
        rig.verify(rollout, applied=len(graph))
        peer = rig.terragrunt(theirs, _UNEVEN_AT_ONCE)
        _require_outputs(graph, ours, theirs)
        bound = graphs.lower_bound(graph, _UNEVEN_AT_ONCE)
        detail = f"{rollout.seconds:.1f} s against {peer.seconds:.1f} s; the bound is {bound:.1f} s"
        yield Figure(f"Seed {seed}, of Terragrunt's time", rollout.seconds / peer.seconds, "", 0.85, detail)


def unchanged(rig: Rig) -> Iterator[Figure]:
    """100 applied modules with a real provider, 4 at once: as they are, then with one edited and --changed."""
    graph = graphs.layered(2, 2) if rig.is_small else graphs.layered()
    ours, theirs = (
        graphs.write_fleet(rig.folder / tool, graph, with_provider=True) for tool in ("planwave", "terragrunt")
    )
    pace = ("--concurrency", _LAYERED_AT_ONCE)
    rig.verify(first := rig.apply(ours, *pace), applied=len(graph))
    peer = rig.terragrunt(theirs, _LAYERED_AT_ONCE)
    _require_outputs(graph, ours, theirs)
    yield _ratio("First apply", [first.seconds], [peer.seconds], None)

    own_times, peer_times = [], []
    for _ in range(rig.repeats):
        rig.verify(rollout := rig.apply(ours, *pace), no_changes=len(graph))
        peer = rig.terragrunt(theirs, _LAYERED_AT_ONCE)
        require("modules that Terragrunt found unchanged", peer.stdout.count("No changes."), len(graph))
        own_times.append(rollout.seconds)
        peer_times.append(peer.seconds)
    yield _ratio("Nothing changed", own_times, peer_times, 1.25)

    source, own_times = ours / _EDITED / "main.tf", []
    for number in range(rig.repeats):
        source.write_text(f'{source.read_text()}resource "random_pet" "added_{number}" {{}}\n')
        rig.verify(rollout := rig.apply(ours, *pace, "--changed"), applied=1)
        own_times.append(rollout.seconds)
    yield _ratio("One edited, --changed", own_times, peer_times, 0.4)

    source.write_text(source.read_text().replace('md5("', 'md5("edited'))
    reached = {_EDITED}
    for name, module in graph.items():
        reached |= {name} if reached.intersection(module.reads) else set()
    rig.verify(rollout := rig.apply(ours, *pace, "--changed"), applied=len(reached))
    yield _ratio(f"Its output too, so {len(reached)} apply", [rollout.seconds], peer_times, None)


def _ratio(label: str, ours: list[float], theirs: list[float], at_most: float | None) -> Figure:
    detail = f"{spread(ours)} against {spread(theirs)}"
    return Figure(f"{label}, of Terragrunt's time", median(ours) / median(theirs), "", at_most, detail)


def _require_outputs(graph: graphs.Graph, *fleets: Path) -> None:
    for fleet in fleets:
        require(f"modules with a wrong output in {fleet.name}", graphs.wrong_outputs(fleet, graph), [])
