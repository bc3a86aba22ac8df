"""Real OpenTofu under both tools, in turns, each on its own copy of the fleet."""

import json
import shutil
from collections.abc import Generator, Iterator
from pathlib import Path
from statistics import median

from benchmarks import graphs
from benchmarks.figures import Figure, require, spread
from benchmarks.rig import Rig, Timed, terragrunt_binary

_UNEVEN_AT_ONCE, _LAYERED_AT_ONCE = 8, 4
_PACE = ("--concurrency", _LAYERED_AT_ONCE)
_TIMINGS = ".planwave/record/workspaces"  # all that a rollout knows of how long the last one took
_EDITED = "m0"  # in the top layer, so that as much as possible lies downstream


def uneven(rig: Rig) -> Iterator[Figure]:
    """The first apply of an uneven graph of 60 modules, 8 at once: without recorded timings, and with them."""
    for seed in rig.seeds:
        graph = graphs.layered(2, 2) if rig.is_small else graphs.uneven(seed)
        ours, theirs = (graphs.write_fleet(rig.folder / f"{tool}-{seed}", graph) for tool in ("planwave", "terragrunt"))
        rollout = rig.apply(ours, "--concurrency", _UNEVEN_AT_ONCE)
        rig.verify(rollout, applied=len(graph))
        peer = rig.terragrunt(theirs, _UNEVEN_AT_ONCE)
        _require_outputs(graph, ours, theirs)
        timings = shutil.move(ours / _TIMINGS, rig.folder / f"timings-{seed}")
        shutil.rmtree(ours)
        shutil.copytree(timings, graphs.write_fleet(ours, graph) / _TIMINGS)
        informed = rig.apply(ours, "--concurrency", _UNEVEN_AT_ONCE, "--allow-new-state")
        rig.verify(informed, applied=len(graph))
        _require_outputs(graph, ours)
        bound = graphs.lower_bound(graph, _UNEVEN_AT_ONCE)
        for label, run, at_most in ((f"Seed {seed}", rollout, 0.78), (f"Seed {seed} with timings", informed, 0.75)):
            detail = f"{run.seconds:.1f} s against {peer.seconds:.1f} s; the bound is {bound:.1f} s"
            yield Figure(f"{label}, of Terragrunt's time", run.seconds / peer.seconds, "", at_most, detail)


def unchanged(rig: Rig) -> Iterator[Figure]:
    """100 applied modules with a real provider, 4 at once: as they are, then with one edited and --changed."""
    graph = graphs.layered(2, 2) if rig.is_small else graphs.layered()
    ours, theirs = (
        graphs.write_fleet(rig.folder / tool, graph, with_provider=True) for tool in ("planwave", "terragrunt")
    )
    rig.verify(first := rig.apply(ours, *_PACE), applied=len(graph))
    peer = rig.terragrunt(theirs, _LAYERED_AT_ONCE)
    _require_outputs(graph, ours, theirs)
    yield _ratio("First apply", [first], [peer], 1.5)

    peers = yield from _with_nothing_changed(rig, graph, ours, theirs, 1.05)
    yield _with_one_edited(rig, ours, peers)

    source = ours / _EDITED / "main.tf"
    source.write_text(source.read_text().replace('md5("', 'md5("edited'))
    reached = {_EDITED}
    for name, module in graph.items():
        reached |= {name} if reached.intersection(module.reads) else set()
    rig.verify(rollout := rig.apply(ours, *_PACE, "--changed"), applied=len(reached))
    yield _ratio(f"Its output too, so {len(reached)} apply", [rollout], peers, None)


def units(rig: Rig) -> Iterator[Figure]:
    """The same 100 modules as Terragrunt units, which planwave runs through Terragrunt."""
    graph = graphs.layered(2, 2) if rig.is_small else graphs.layered()
    fleet = graphs.write_fleet(rig.folder / "units", graph, with_provider=True)
    settings = {"terragrunt": {"binary": str(terragrunt_binary())}, "workspaces": [{"terragrunt": "m*"}]}
    (fleet / "planwave.yaml").write_text(json.dumps(settings))
    # Terragrunt applies them, and planwave takes the estate over. Its first rollout records what --changed compares.
    rig.terragrunt(fleet, _LAYERED_AT_ONCE)
    _require_outputs(graph, fleet)
    rig.verify(rig.apply(fleet, *_PACE), no_changes=len(graph))
    peers = yield from _with_nothing_changed(rig, graph, fleet, fleet, 2.0)
    yield _with_one_edited(rig, fleet, peers)


def _with_nothing_changed(
    rig: Rig, graph: graphs.Graph, ours: Path, theirs: Path, at_most: float
) -> Generator[Figure, None, list[Timed]]:
    """Returns Terragrunt's runs."""
    rollouts, peers = [], []
    for _ in range(rig.repeats):
        rollouts.append(rig.apply(ours, *_PACE))
        rig.verify(rollouts[-1], no_changes=len(graph))
        peers.append(rig.terragrunt(theirs, _LAYERED_AT_ONCE))
        require("modules that Terragrunt found unchanged", peers[-1].stdout.count("No changes."), len(graph))
    yield _ratio("Nothing changed", rollouts, peers, at_most)
    return peers


def _with_one_edited(rig: Rig, fleet: Path, peers: list[Timed]) -> Figure:
    source, rollouts = fleet / _EDITED / "main.tf", []
    for number in range(rig.repeats):
        source.write_text(f'{source.read_text()}resource "random_pet" "added_{number}" {{}}\n')
        rollouts.append(rig.apply(fleet, *_PACE, "--changed"))
        rig.verify(rollouts[-1], applied=1)
    return _ratio("One edited, --changed", rollouts, peers, 0.4)


def _ratio(label: str, ours: list[Timed], theirs: list[Timed], at_most: float | None) -> Figure:
    own, peer = ([run.seconds for run in runs] for runs in (ours, theirs))
    own_cpu, peer_cpu = (median(run.cpu_seconds for run in runs) for runs in (ours, theirs))
    detail = f"{spread(own)} against {spread(peer)}; CPU with children {own_cpu:.0f} s against {peer_cpu:.0f} s"
    return Figure(f"{label}, of Terragrunt's time", median(own) / median(peer), "", at_most, detail)


def _require_outputs(graph: graphs.Graph, *fleets: Path) -> None:
    for fleet in fleets:
        require(f"modules with a wrong output in {fleet.name}", graphs.wrong_outputs(fleet, graph), [])
