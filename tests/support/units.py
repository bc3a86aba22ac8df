"""Small real Terragrunt trees, and rollouts of them in the test's own process."""

import itertools
import json
import subprocess

from planwave.fleet.resolve import resolve
from planwave.fleet_file.load import load_fleet
from planwave.options import Options, Selection
from planwave.prepare import load, prepare
from planwave.record.rollouts import Journal
from planwave.rollout.hooks import Hooks
from planwave.rollout.start import roll_out
from planwave.terragrunt.program import PINNED_TERRAGRUNT
from planwave.ui import Observer
from tests.support.engines import install

_numbers = itertools.count(1)

LOCAL_STATES = """
remote_state {
  backend  = "local"
  generate = { path = "backend.tf", if_exists = "overwrite" }
  config   = { path = "${get_parent_terragrunt_dir()}/../states/${path_relative_to_include()}.tfstate" }
}
"""


def terragrunt_binary(version=PINNED_TERRAGRUNT):
    return install("terragrunt", version) / "bin" / "terragrunt"


def unit(folder, source, body="", *, terraform=""):
    """It includes the nearest root.hcl, if there is one."""
    folder.mkdir(parents=True, exist_ok=True)
    has_root = any((parent / "root.hcl").exists() for parent in folder.parents)
    include = 'include "root" { path = find_in_parent_folders("root.hcl") }\n' if has_root else ""
    (folder / "terragrunt.hcl").write_text(f'{include}terraform {{\n  source = "{source}"\n{terraform}}}\n{body}\n')
    return folder


def hook(kind, commands, script, extra=""):
    execute = json.dumps(["sh", "-c", script])
    return f'{kind}_hook "{kind}" {{\ncommands = {json.dumps(commands)}\nexecute = {execute}\n{extra}\n}}\n'


def dependency(name, *settings):
    return f'dependency "{name}" {{\nconfig_path = "../{name}"\n' + "".join(f"{each}\n" for each in settings) + "}\n"


def by_hand(folder, *arguments):
    command = [terragrunt_binary(), "run", "--non-interactive", "--no-color", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


async def resolved_unit(folder):
    file = folder.parent / "planwave.yaml"
    settings = {"binary": str(terragrunt_binary())}
    file.write_text(json.dumps({"terragrunt": settings, "workspaces": [{"terragrunt": folder.name}]}))
    return (await resolve(load_fleet(file), Selection(), None)).workspaces[folder.name]


class FleetRollout:
    """From the fleet's files, as the command does it. `apply` and `destroy` are approved, and nothing is retried."""

    def __init__(self, fleet, operation="apply", **flags):
        approval = {"auto_approve": True, "allow_deletes": True} if operation in ("apply", "destroy") else {}
        self._loaded = load(Options(fleet=fleet, operation=operation, **{"retries": 0, **approval, **flags}))
        self.journal = Journal(self._loaded.config.home, f"20260101-100000-{next(_numbers):06x}")
        self.hooks = Hooks(approver=None, observer=Observer())

    async def run(self):
        async with prepare(self._loaded) as self.prepared:
            report = await roll_out(self.prepared.spec, self.prepared.backends, self.journal, self.hooks)
        self.rows = {row.name: row for row in report.workspaces}
        self.outcomes = {name: str(row.outcome) for name, row in self.rows.items()}
        return self

    def log(self, name):
        file = self.journal.files(name).folder / "log"
        return file.read_text() if file.exists() else ""


async def rolled(fleet, operation="apply", **flags):
    return await FleetRollout(fleet, operation, **flags).run()
