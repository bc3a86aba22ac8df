"""What a preview costs beside an ordinary plan of the same code."""

import asyncio
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.figures import Figure, require, spread
from benchmarks.rig import Rig, terragrunt_binary
from tests.support.modules import fleet_file
from tests.support.samples.previews import reads, write
from tests.support.units import dependency, rolled

_NETWORK = """
variable "generation" { default = 1 }
variable "note" { default = 1 }
resource "terraform_data" "vpc" { triggers_replace = var.generation }
resource "terraform_data" "note" { input = var.note }
output "id" { value = terraform_data.vpc.id }
"""
_READER = """
variable "size" { default = 3 }
locals { tags = { team = "NAME", vpc = VPC } }
output "id" { value = terraform_data.r0.id }
""" + "".join(
    f'resource "terraform_data" "r{n}" {{\n  input = merge(local.tags, {{ name = "{n}-${{var.size}}" }})\n}}\n'
    for n in range(20)
)


def previews(rig: Rig) -> Iterator[Figure]:
    """CPU for a plan of 8 readers of 20 resources whose input is pending, and known. Without Prefect."""
    readers = 2 if rig.is_small else 8
    for way in ("inputs", "terraform_remote_state", "dependency"):
        root, pending, known = rig.folder / way, list[float](), list[float]()
        fleet = _write_fleet(root, way, readers)
        asyncio.run(rolled(fleet, select=("network",)))
        _plan(fleet, "note", readers)  # for `init`
        for _ in range(rig.repeats):
            pending.append(_plan(fleet, "generation", readers))
            known.append(_plan(fleet, "note", readers))
        detail = f"{spread(pending)} against {spread(known)}"
        yield Figure(f"Of an ordinary plan, by {way}", median(pending) / median(known), "", 1.3, detail)


def _write_fleet(root: Path, way: str, readers: int) -> Path:
    write(root / "network", _NETWORK)
    entries: list[dict[str, object]] = [{"terragrunt" if way == "dependency" else "path": "network"}]
    for name in (f"app-{number}" for number in range(readers)):
        code = _READER.replace("NAME", name)
        if way == "terraform_remote_state":
            write(root / name, reads("network") + code.replace("VPC", "data.terraform_remote_state.network.outputs.id"))
        else:
            write(root / name, 'variable "vpc" { type = string }' + code.replace("VPC", "var.vpc"))
        if way == "dependency":
            write(root / "network", "", "terragrunt.hcl")
            write(
                root / name,
                dependency("network") + "inputs = { vpc = dependency.network.outputs.id }",
                "terragrunt.hcl",
            )
            entries.append({"terragrunt": name})
        else:
            entries.append({"path": name, "inputs": {"vpc": "network.id"} if way == "inputs" else {}})
    return fleet_file(root, entries, terragrunt={"binary": str(terragrunt_binary())})


def _plan(fleet: Path, changed: str, readers: int) -> float:
    """The upstream has a change either way. Returns the CPU seconds of this process and its children."""
    write(fleet.parent / "network", f"{changed} = 2", "terraform.tfvars")
    before = sum(os.times()[:4])
    rows = asyncio.run(rolled(fleet, "plan")).rows
    seconds = sum(os.times()[:4]) - before
    found = Counter((row.is_preview, row.changes.add) for name, row in rows.items() if name != "network")
    require("readers, by whether they are previews and by their resources", found, {(changed != "note", 20): readers})
    return seconds
