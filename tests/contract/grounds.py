"""The same few workspaces on each backend, and a view of what really happened to them."""

from contextlib import AsyncExitStack

from planwave.local.backend import LocalBackend
from planwave.model.backend import StopLevel
from planwave.model.catalog import Query
from planwave.simulator import Output, Script, Simulator
from planwave.specs.backend_settings import EngineSettings
from planwave.vocabulary import Operation
from planwave.workspace import TofuSpec, Workspace
from tests.planwave.hcp.harness import opened, quick
from tests.support.modules import blocked_until, module
from tests.support.runs import MemoryRun
from tests.support.units import hook, resolved_unit, unit
from tests.support.waiting import eventually

SECRET = "hunter2-hunter2"
ERROR = "no-more-quota"


class Ground:
    """A workspace is `sound`, `gated` (its apply waits for `open_gate`), `bad_plan` or `bad_apply`.

    Each has one resource, the output `greeting`, and the sensitive output `password`.
    """

    def __init__(self, root):
        self.root, self.runs, self.stack = root, [], AsyncExitStack()

    def run(self, workspace, operation=Operation.APPLY):
        number = len(self.runs) + 1
        self.runs.append(MemoryRun(workspace, self.root / "runs" / str(number), operation, attempt=number))
        return self.runs[-1]

    async def close(self):
        async with self.stack:
            self.open_gate()
            for run in self.runs:
                await ended(await self.backend(), as_recorded(run, bare=True), StopLevel.INTERRUPT)


class TofuGround(Ground):
    def __init__(self, root, binary):
        super().__init__(root)
        self._binary, self._folder, self._gate = binary, root / "app", root / "gate"

    async def backend(self):
        return LocalBackend(self.root / "home", EngineSettings(binary=str(self._binary)))

    async def workspace(self, kind="sound"):
        then = {"gated": blocked_until(self._gate), "bad_apply": f"echo {ERROR}; false"}.get(kind, "true")
        extra = (
            f'output "greeting" {{ value = "hello" }}\noutput "password" {{\nvalue = "{SECRET}"\nsensitive = true\n}}\n'
        )
        if kind == "bad_plan":
            extra += f'output "bad" {{ value = file("{ERROR}") }}'
        module(self._folder, run=f"echo ran >> {self.root}/applies; {then}", extra=extra)
        return Workspace("app", "tofu", "state of app", TofuSpec(self._folder))

    @property
    def applies(self):
        path = self.root / "applies"
        return len(path.read_text().split()) if path.exists() else 0

    def open_gate(self):
        self._gate.touch()


class TerragruntGround(TofuGround):
    """The same module as a unit's source, with hooks around its plan and its apply."""

    async def backend(self):
        return LocalBackend(self.root / "home", EngineSettings(binary=str(self._binary)))

    async def workspace(self, kind="sound"):
        await super().workspace(kind)
        hooks = hook("before", ["plan", "apply"], "true") + hook("after", ["plan", "apply"], "true")
        return await resolved_unit(unit(self.root / "live" / "app", self._folder, terraform=hooks))


class HcpGround(Ground):
    def __init__(self, root):
        super().__init__(root)
        self._simulator = self.stack.enter_context(Simulator(quick()))

    async def backend(self):
        return await self.stack.enter_async_context(opened(self._simulator))

    async def workspace(self, kind="sound"):
        outputs = {"greeting": "hello", "password": Output(SECRET, sensitive=True)}
        script = Script(outputs=outputs, fail_plans=kind == "bad_plan", fail_applies=kind == "bad_apply", error=ERROR)
        self._simulator.add_workspace("app", script)
        if kind == "gated":
            self._simulator.hold("app", "applying")
        (workspace,) = await (await self.backend()).catalog.find(Query(names=("app",)))
        return workspace

    @property
    def applies(self):
        return self._simulator.applies("app")

    def open_gate(self):
        self._simulator.release("app")


def as_recorded(run, *, bare=False):
    """What a new process knows of the run. `cancel` and `cleanup` have it bare: without the workspace's settings."""
    workspace = run.workspace
    copy = MemoryRun(
        Workspace(workspace.name, workspace.backend, workspace.identity) if bare else workspace, run.directory
    )
    copy.request, copy.run_id, copy.url = run.request, run.run_id, run.url
    copy.notes, copy.logged, copy.lines = run.notes, run.logged, run.lines
    return copy


async def ended(backend, run, stop_level):
    async def is_over():
        return not (apply_status := await backend.stop(run, stop_level)).is_going and apply_status

    return await eventually(is_over, "the run to be over")
