"""The benchmark fleets, written so that planwave and Terragrunt can each run them."""

import hashlib
import json
import random
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path

_CHAIN_LENGTHS = (6, 5, 4)
_SHARE_BELOW_HUB = 0.3


@dataclass(frozen=True)
class Module:
    reads: tuple[str, ...] = ()
    apply_seconds: int = 0


Graph = dict[str, Module]


def uneven(seed: int, size: int = 60) -> Graph:
    """Three chains of slow modules among many short ones, some of which read the head of the longest chain.

    The names are drawn at random, so their order gives no scheduler a hint.
    """
    dice = random.Random(seed)
    names = iter([f"m{number}" for number in dice.sample(range(100, 1000), size)])
    graph: Graph = {}
    for length in _CHAIN_LENGTHS:
        previous: tuple[str, ...] = ()
        for _ in range(length):
            name = next(names)
            graph[name], previous = Module(previous, dice.randint(6, 12)), (name,)
    hub = next(iter(graph))
    for name in names:
        reads = (hub,) if dice.random() < _SHARE_BELOW_HUB else ()
        graph[name] = Module(reads, dice.randint(3, 10))
    return {name: graph[name] for name in sorted(graph)}


def layered(layers: int = 5, width: int = 20) -> Graph:
    """Each module reads the one above it and that one's neighbour."""
    graph: Graph = {}
    for layer in range(layers):
        for column in range(width):
            above = (f"m{(layer - 1) * width + place % width}" for place in (column, column + 1))
            graph[f"m{layer * width + column}"] = Module(tuple(above) if layer else ())
    return graph


def lower_bound(graph: Graph, slots: int) -> float:
    """No schedule beats the longest chain, or all the work spread evenly. It counts the sleeps alone."""
    ends: dict[str, float] = {}
    for name in _in_order(graph):
        ends[name] = graph[name].apply_seconds + max((ends[other] for other in graph[name].reads), default=0)
    return max(*ends.values(), sum(module.apply_seconds for module in graph.values()) / slots)


def write_fleet(root: Path, graph: Graph, *, with_provider: bool = False) -> Path:
    for name, module in graph.items():
        (root / name).mkdir(parents=True)
        (root / name / "main.tf").write_text(_configuration(root, name, module, with_provider))
        (root / name / "terragrunt.hcl").write_text(_terragrunt_unit(module))
    entries = [
        {"name": name, "path": name, "inputs": {f"from_{other}": f"{other}.id" for other in module.reads}}
        for name, module in graph.items()
    ]
    (root / "planwave.yaml").write_text(json.dumps({"workspaces": entries}, indent=1))
    return root


def wrong_outputs(root: Path, graph: Graph) -> list[str]:
    """Each output is a hash of those that it reads, so it is right only if the values came down the graph."""
    expected: dict[str, str] = {}
    for name in _in_order(graph):
        text = name + "".join(expected[other] for other in graph[name].reads)
        expected[name] = hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()
    return [name for name in graph if _stored_output(_state_file(root, name)) != expected[name]]


def _stored_output(state: Path) -> str | None:
    return json.loads(state.read_bytes())["outputs"].get("id", {}).get("value") if state.exists() else None


def _in_order(graph: Graph) -> list[str]:
    return list(TopologicalSorter({name: module.reads for name, module in graph.items()}).static_order())


def _state_file(root: Path, name: str) -> Path:
    """Outside the module, because Terragrunt runs in a copy of it."""
    return root / "state" / f"{name}.tfstate"


def _configuration(root: Path, name: str, module: Module, with_provider: bool) -> str:
    hashed = name + "".join(f"${{var.from_{other}}}" for other in module.reads)
    lines = ["terraform {", f'  backend "local" {{ path = "{_state_file(root, name)}" }}', "}"]
    lines += [f'variable "from_{other}" {{ type = string }}' for other in module.reads]
    lines += ['resource "terraform_data" "r" {', f'  input = md5("{hashed}")']
    if module.apply_seconds:
        lines.append(f'  provisioner "local-exec" {{ command = "sleep {module.apply_seconds}" }}')
    lines += ["}", 'output "id" { value = terraform_data.r.output }']
    if with_provider:
        lines.append('resource "random_pet" "p" {}')
    return "\n".join([*lines, ""])


def _terragrunt_unit(module: Module) -> str:
    lines = [f'dependency "{other}" {{ config_path = "../{other}" }}' for other in module.reads]
    lines += ["inputs = {", *(f"  from_{other} = dependency.{other}.outputs.id" for other in module.reads), "}"]
    return "\n".join([*lines, ""])
