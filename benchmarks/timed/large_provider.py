"""The AWS provider against moto, under planwave with its private server and under Terragrunt, four modules at once.

Terragrunt has its best settings: a shared provider cache, and `remote_state` blocks, with which it reads a dependency's
outputs without its providers. Both tools have lock files, and find the machine's caches filled unless a row says not.
"""

import json
import os
import shutil
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from benchmarks.aws_on_moto import AWS_PROVIDER, PROVIDER, moto_server
from benchmarks.figures import Figure, require
from benchmarks.rig import Rig, Timed, terragrunt_binary, time_command
from planwave.specs.module import LOCK_FILE
from planwave.system.files import cache_folder
from tests.support.engines import mirror_config, tofu_binary

_AT_ONCE = 4
_MODULE = """
terraform {
  backend "local" {}
}
variable "name" { type = string }
variable "upstream" { default = "none" }
resource "aws_sns_topic" "main" { name = var.name }
resource "aws_ssm_parameter" "main" {
  count = %d
  name  = "/${var.name}/${count.index}"
  type  = "String"
  value = var.upstream
}
output "arn" { value = aws_sns_topic.main.arn }
"""
_UNIT = """
remote_state {
  backend = "local"
  config  = { path = "%s" }
}
inputs = { name = "%s", upstream = %s }
"""


@dataclass(frozen=True)
class _Run:
    timed: Timed
    megabytes: float  # the peak of all its processes together, with shared pages counted once


@dataclass(frozen=True)
class _Estate:
    """Chains of modules, in which each reads an output of the one before."""

    rig: Rig
    env: Mapping[str, str]
    modules: int
    resources: int
    chains: int
    owner: str = "planwave"  # names its states and resources

    def clone(self, name: str, *, as_units: bool = False) -> Path:
        """As git would give it. All clones have the same states."""
        root, entries = self.rig.folder / f"{self.owner}-{name}", []
        for number in range(self.modules):
            folder, state = root / f"m{number}", str(self.rig.folder / "states" / self.owner / f"m{number}.tfstate")
            upstream, own = f"m{number - self.chains}" if number >= self.chains else None, f"{self.owner}-{number}"
            folder.mkdir(parents=True)
            (folder / "main.tf").write_text(PROVIDER + _MODULE % (self.resources - 1))
            with suppress(FileNotFoundError):
                shutil.copy(self.rig.folder / LOCK_FILE, folder)
            if as_units:
                unit = _UNIT % (state, own, "dependency.upstream.outputs.arn" if upstream else '"none"')
                dependency = f'dependency "upstream" {{ config_path = "../{upstream}" }}\n' if upstream else ""
                (folder / "terragrunt.hcl").write_text(unit + dependency)
            inputs = {"upstream": f"{upstream}.arn"} if upstream else {}
            entry = {"path": folder.name, "backend_config": {"path": state}, "vars": {"name": own}, "inputs": inputs}
            entries.append(entry)
        units = {"terragrunt": {"binary": str(terragrunt_binary())}, "workspaces": [{"terragrunt": "m*"}]}
        (root / "planwave.yaml").write_text(json.dumps(units if as_units else {"workspaces": entries}))
        return root

    def planwave(self, fleet: Path, command: str, outcome: str, **env: str) -> _Run:
        flags = ["--json", "--concurrency", _AT_ONCE, *(["--auto-approve"] if command == "apply" else [])]
        run = _measured(lambda: self.rig.planwave(fleet, command, *flags, env={**self.env, **env}))
        require("outcomes", dict(run.timed.outcomes), {outcome: self.modules})
        return run

    def terragrunt(self, fleet: Path, command: str, says: str) -> _Run:
        flags = ["--non-interactive", "--no-color", "--parallelism", str(_AT_ONCE)]
        argv = [str(terragrunt_binary()), "run", "--all", *flags, "--", command, "-no-color"]
        own = {
            "TG_TF_PATH": str(tofu_binary()),
            "TF_PLUGIN_CACHE_DIR": str(cache_folder() / "providers"),
            "TG_NO_AUTO_PROVIDER_CACHE_DIR": "true",  # that would be a second one, and empty
        }
        run = _measured(lambda: time_command(argv, fleet, {**self.env, **own}))
        require(f"modules of which Terragrunt said {says!r}", run.timed.stdout.count(says), self.modules)
        return run


def aws(rig: Rig) -> Iterator[Figure]:
    """16 modules of 2 AWS resources: the first apply, nothing to change, a fresh clone, and the same as units."""
    yield from _rows(rig, "apply", "unchanged", "fresh", "units")


def aws_apply(rig: Rig) -> Iterator[Figure]:
    """The first apply of `aws` alone."""
    yield from _rows(rig, "apply")


def aws_unchanged(rig: Rig) -> Iterator[Figure]:
    """Its row with nothing to change."""
    yield from _rows(rig, "unchanged")


def aws_fresh(rig: Rig) -> Iterator[Figure]:
    """Its plan from a fresh clone."""
    yield from _rows(rig, "fresh")


def aws_units(rig: Rig) -> Iterator[Figure]:
    """Its row of Terragrunt units."""
    yield from _rows(rig, "units")


def aws_large(rig: Rig) -> Iterator[Figure]:
    """4 modules of 200 AWS resources: the first apply, and nothing to change. moto takes much of the time."""
    for figure in _rows(rig, "apply", "unchanged", modules=4, resources=200):
        yield replace(figure, at_most=None)


def _rows(rig: Rig, *rows: str, modules: int = 16, resources: int = 2) -> Iterator[Figure]:
    with _estate(rig, modules, resources) as estate:
        ours = estate.planwave(fleet := estate.clone("modules"), "apply", "applied")
        if "apply" in rows:
            peers = replace(estate, owner="terragrunt")
            theirs = peers.terragrunt(units := peers.clone("units", as_units=True), "apply", "Apply complete!")
            yield from _figures("First apply", ours, theirs, 0.85)
        elif {"unchanged", "units"} & set(rows):
            estate.terragrunt(units := estate.clone("units", as_units=True), "init", "successfully initialized")
        if {"unchanged", "units"} & set(rows):
            unchanged = estate.terragrunt(units, "apply", "No changes.")
        if "unchanged" in rows:
            yield from _figures("Nothing to change", estate.planwave(fleet, "apply", "no_changes"), unchanged, 0.30)
        if "fresh" in rows:
            theirs = estate.terragrunt(estate.clone("fresh-units", as_units=True), "plan", "No changes.")
            ours = estate.planwave(estate.clone("fresh"), "plan", "no_changes")
            yield from _figures("Fresh clone", ours, theirs, 0.35)
            cold = estate.planwave(estate.clone("cold"), "plan", "no_changes", XDG_CACHE_HOME=str(rig.folder / "cold"))
            yield from _figures("Our caches empty too", cold, theirs, None)
        if "units" in rows:
            estate.planwave(units, "apply", "no_changes")  # it takes the estate over
            yield from _figures("As units", estate.planwave(units, "apply", "no_changes"), unchanged, 0.50)


@contextmanager
def _estate(rig: Rig, modules: int, resources: int) -> Iterator[_Estate]:
    with moto_server() as address:
        env = dict.fromkeys((name for name in os.environ if name.startswith("AWS_")), "") | {
            "AWS_ENDPOINT_URL": address,
            "AWS_EC2_METADATA_DISABLED": "true",
            "PREFECT_API_URL": "",
            "PREFECT_HOME": str(rig.folder / "private-prefect"),
            "TF_CLI_CONFIG_FILE": str(mirror_config({"aws": AWS_PROVIDER})),
        }
        # One plan fills the caches, and writes the lock file that the others get.
        first = _Estate(rig, env, 1, 2, 1, "first")
        first.planwave(fleet := first.clone("modules"), "plan", "planned")
        shutil.copy(fleet / "m0" / LOCK_FILE, rig.folder)
        yield _Estate(rig, env, 2, 2, 1) if rig.is_small else _Estate(rig, env, modules, resources, _AT_ONCE)


def _figures(label: str, ours: _Run, theirs: _Run, at_most: float | None) -> Iterator[Figure]:
    own, peer = ours.timed, theirs.timed
    detail = f"{own.seconds:.1f} s against {peer.seconds:.1f} s; "
    detail += f"CPU with children {own.cpu_seconds:.0f} s against {peer.cpu_seconds:.0f} s"
    yield Figure(f"{label}, of Terragrunt's time", own.seconds / peer.seconds, "", at_most, detail)
    detail = f"{ours.megabytes:.0f} MB against {theirs.megabytes:.0f} MB"
    yield Figure(f"{label}, of its peak memory", ours.megabytes / theirs.megabytes, "", at_most and 1.0, detail)


def _measured(run: Callable[[], Timed]) -> _Run:
    bystanders, totals, over = set(psutil.Process().children(recursive=True)), [1], threading.Event()

    def sample() -> None:
        while not over.wait(0.5):
            totals.append(sum(map(_memory_of, set(psutil.Process().children(recursive=True)) - bystanders)))

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        return _Run(run(), max(totals) / 1e6)
    finally:
        over.set()
        thread.join()


def _memory_of(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        memory = process.memory_full_info()
        return int(getattr(memory, "pss", memory.rss))
    return 0
