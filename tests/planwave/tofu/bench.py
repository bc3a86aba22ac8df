"""Modules in a scratch folder, and a backend whose engine notes each call before it becomes the real one."""

import shlex

from planwave.local.backend import LocalBackend
from planwave.model.backend import StopLevel
from planwave.specs.backend_settings import EngineSettings
from planwave.vocabulary import Operation
from planwave.workspace import TofuSpec, Workspace
from tests.support.runs import MemoryRun
from tests.support.waiting import eventually

SIMPLE = """
variable "text" { default = "hello" }
resource "terraform_data" "a" { input = var.text }
output "text" { value = var.text }
"""

# `first` finishes; `second` then notes that it ran, and waits until the file `go` appears.
GATED = """
resource "terraform_data" "first" {}
resource "terraform_data" "second" {
  depends_on = [terraform_data.first]
  provisioner "local-exec" {
    command = "echo ran >> applies; echo waiting-now; while [ ! -e go ]; do sleep 0.05; done"
  }
}
"""


class Bench:
    def __init__(self, root, engine):
        self.root, self.home, self.runs = root, root / "home", []
        self.use(engine)

    def use(self, engine, before=""):
        self.binary = self.root / f"noting-{engine.name}"
        calls = shlex.quote(str(self.root / "calls"))
        note = f'[ "$1" = version ] || echo "$*" >> {calls}'
        self.binary.write_text(f'#!/bin/sh\n{note}\n{before}\nexec {shlex.quote(str(engine))} "$@"\n')
        self.binary.chmod(0o755)
        self.backend = self.new_backend()

    def new_backend(self, **arguments):
        return LocalBackend(self.home, EngineSettings(binary=str(self.binary)), **arguments)

    @property
    def command_lines(self):
        path = self.root / "calls"
        return path.read_text().splitlines() if path.exists() else []

    def take_calls(self):
        calls = [line.split()[0] for line in self.command_lines]
        (self.root / "calls").unlink(missing_ok=True)
        return calls

    def workspace(self, code=SIMPLE, name="app", folder=None, vars=None, inputs=None, **spec):
        path = self.root / (folder or name)
        path.mkdir(exist_ok=True)
        (path / "main.tf").write_text(code)
        return Workspace(name, "tofu", f"state of {name}", TofuSpec(path, **spec), vars or {}, inputs or {})

    def run(self, workspace, operation=Operation.APPLY, **fields):
        self.runs.append(MemoryRun(workspace, self.home / "runs" / str(len(self.runs)), operation, **fields))
        return self.runs[-1]

    def from_record(self, run):
        """As `cancel` sees a run: no spec, no secrets."""
        return MemoryRun(Workspace(run.workspace.name, "tofu", run.workspace.identity), run.directory)

    async def plan(self, run):
        await self.backend.create(run)
        return await self.backend.await_plan(run)

    async def apply(self, run):
        plan = await self.plan(run)
        await self.backend.confirm(run)
        await self.backend.await_apply(run)
        return plan

    async def start_gated(self, workspace=None):
        run = self.run(workspace or self.workspace(GATED))
        await self.plan(run)
        await self.backend.confirm(run)
        await eventually((run.workspace.spec.path / "applies").exists, "the provisioner")
        return run

    async def stopped(self, run, stop_level, backend=None):
        async def ended():
            apply_status = await (backend or self.backend).stop(run, stop_level)
            return None if apply_status.is_going else apply_status

        return await eventually(ended, "the run to end")

    async def end_leftovers(self):
        for run in self.runs:
            await self.stopped(self.from_record(run), StopLevel.KILL, self.new_backend())
