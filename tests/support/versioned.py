"""A scripted fleet whose workspaces run versions of shared code, with a real command as its check."""

import json
from collections import defaultdict

from planwave.errors import RunEnded
from planwave.model.backend import ApplyStatus
from planwave.model.sources import Sources
from planwave.options import Gate
from planwave.plan import NO_CHANGES
from planwave.vocabulary import Operation, Output
from tests.support.rollouts import Rollout
from tests.support.scripted import CREATES, Script, ScriptedBackend

# Fails while any workspace runs a version called bad, or while there is an outage.
CHECK = """
echo "$PLANWAVE_WAVE" $PLANWAVE_WORKSPACES >> checked
if [ -e outage ] || grep -q bad live; then echo unhealthy; exit 1; fi
cat live >> passed
"""


class VersionedBackend(ScriptedBackend):
    """A plan has changes if the workspace's module differs from what it runs. An apply ends when it is confirmed."""

    def __init__(self, folder, fleet, modules=None):
        super().__init__()
        self.folder, self.fleet = folder, fleet
        self.module_of = defaultdict(lambda: "shared", modules or {})
        self.code = defaultdict(lambda: "v1")  # by module
        self.live = {}  # by workspace
        self.failing = set()  # workspaces whose plans fail
        self.on_event = lambda name, event: None
        self.gate = Gate(check=("sh", "-c", CHECK))
        self._planned = {}
        for name in ("live", "checked", "passed"):
            (folder / name).touch()

    def rollout(self, **flags):
        return Rollout(self.folder, self, self.fleet, **{"file": self.gate, "retries": 0} | flags)

    def holders(self, version):
        return sorted(name for name, held in self.live.items() if held == version)

    def checks(self):
        return (self.folder / "checked").read_text().splitlines()

    def passed(self):
        """What the workspaces ran, each time that the check passed."""
        return [json.loads(line) for line in (self.folder / "passed").read_text().splitlines()]

    def set_outage(self, is_on):
        (self.folder / "outage").touch() if is_on else (self.folder / "outage").unlink(missing_ok=True)

    async def create(self, run):
        name = run.workspace.name
        if run.directory not in self.fates:
            destroys = run.request.operation is Operation.DESTROY
            self._planned[run.directory] = version = None if destroys else self.code[self.module_of[name]]
            error = RunEnded("the plan failed") if name in self.failing else None
            self.scripts[name] = [Script(NO_CHANGES if self.live.get(name) == version else CREATES, error)]
        await super().create(run)

    async def confirm(self, run):
        if self.fates[run.directory] is ApplyStatus.UNCONFIRMED:
            self.live[run.workspace.name] = self._planned[run.directory]
            (self.folder / "live").write_text(json.dumps(self.live) + "\n")
            self._become(run, ApplyStatus.APPLIED, "applied")

    async def outputs(self, run, *, reveal):
        return {"version": Output(self.live.get(run.workspace.name)), "token": Output("made-up-token", sensitive=True)}

    async def sources(self, workspace):
        module = self.module_of[workspace.name]
        path = str(self.folder / module / "main.tf")
        return Sources({path: self.code[module]}, read=frozenset([path]))

    def _become(self, run, apply_status, event, *, working=False):
        super()._become(run, apply_status, event, working=working)
        self.on_event(run.workspace.name, event)
