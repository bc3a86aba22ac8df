"""`simulate` and `demo`: planwave without an account."""

import os
import shlex
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import planwave
from flows.cli.arguments import options_from, overrides_from
from flows.cli.flags import Display
from flows.cli.output import print_report
from flows.cli.rollout import run_in_a_flow, verbosity_of
from flows.cli.run_flow import prefect_for_command, run_stoppable, tell
from flows.server import Api
from planwave.errors import BadInput
from planwave.exit_codes import EXIT_FAILED
from planwave.model.report import Report, Status
from planwave.prepare import load, prepare
from planwave.record.rollouts import Journal
from planwave.report.console import make_console
from planwave.report.exit_code import exit_code
from planwave.report.facts.summary import count_shown_states, describe_states
from planwave.report.files import check_report_paths, write_report
from planwave.report.live import Verbosity, watch
from planwave.report.terminal import print_summary
from planwave.rollout.hooks import Hooks
from planwave.rollout.stopping.stop import Stop, unless_stopped
from planwave.simulator import Script, Settings, Simulator, simulate
from planwave.system.checkout import ask_git
from planwave.vocabulary import Outcome
from planwave.wording.text import some

_SIMULATED = ("sim-billing", "sim-edge-eu", "sim-edge-us")
_IGNORED = "*.tfstate*\n.terraform/\n"


def serve_simulator(settings: Mapping[str, Any]) -> None:
    try:
        simulate(**settings)
    except ValueError as error:
        raise BadInput(str(error)) from None


def demo(values: Mapping[str, Any], display: Display) -> int:
    folder = Path(tempfile.mkdtemp(prefix="planwave-demo-")) / "fleet"
    shutil.copytree(_example(), folder, ignore=shutil.ignore_patterns(".planwave", ".terraform", "*.tfstate*"))
    with Simulator(Settings(organization="acme", plan_seconds=1.0, apply_seconds=2.0)) as simulator:
        for name in _SIMULATED:
            simulator.add_workspace(name, Script(outputs={"url": f"https://{name}.example.com"}))
        for name in [name for name in os.environ if name.startswith(("TFE_", "PLANWAVE_HOME", "PLANWAVE_RECORD"))]:
            del os.environ[name]
        os.environ.update(TFE_ADDRESS=simulator.address, TFE_TOKEN=simulator.token)
        tell(f"The example fleet is in {folder}. Its local workspaces are real: a real engine plans and applies them.")
        tell(f"{', '.join(_SIMULATED)} are simulated: they live in planwave's HCP Terraform simulator, on loopback.")
        demonstration = _Demonstration(folder, values, display)
        with prefect_for_command() as api:
            code = run_stoppable(lambda: demonstration.run(api), demonstration.stop)
    tell(f"Look around: cd {shlex.quote(str(folder))}")
    tell("Then try `planwave status`, `planwave logs cluster` or `planwave plan`.")
    return code


class _Demonstration:
    """Three rollouts on one Prefect server: a review, its apply, and a bad change."""

    def __init__(self, folder: Path, values: Mapping[str, Any], display: Display) -> None:
        self.stop = Stop()
        self._folder, self._display = folder, display
        self._values = {**values, "fleet": folder / "mixed.yaml"}

    async def run(self, api: Api) -> int:
        check_report_paths(self._display.report or ())
        (self._folder / ".gitignore").write_text(_IGNORED)
        if has_git := shutil.which("git") is not None:
            ask_git(self._folder, "init", "--quiet", "--template=")
            self._commit("Add the fleet")
        review = self._folder.parent / "review.json"
        _heading("1. One review for the whole chain: planwave plan --report review.json")
        report = await self._roll_out(api, operation="plan")
        if report.status is not Status.SUCCEEDED:
            return self._conclude(report)
        write_report(report, review)
        previews = sum(row.is_preview for row in report.workspaces)
        tell(f"{describe_states(count_shown_states(report))}. {previews} previews stand for plans that await an input.")
        _heading("2. Apply what was reviewed, in waves: planwave apply --approve-from review.json --auto-approve")
        tell("--auto-approve covers only the plans that could have no preview.")
        report = await self._roll_out(api, operation="apply", approve_from=review, auto_approve=True)
        if code := self._conclude(report):
            return code
        if not has_git:
            tell("With git installed, the demo goes on to roll a bad change back.")
            return 0
        return await self._ship_a_bad_change(api)

    async def _ship_a_bad_change(self, api: Api) -> int:
        """The demo succeeds if the rollout fails as it should."""
        _heading("3. Commit a broken release of the app: planwave apply --select 'app-*' --auto-approve")
        app = self._folder / "stacks" / "app" / "main.tf"
        app.write_text(app.read_text().replace('"1.4.2"', '"1.5.0"'))
        self._commit("Release 1.5.0")
        report = await self._roll_out(api, operation="apply", select=["app-*"], auto_approve=True)
        if not (report.rollback and report.rollback.status is Status.SUCCEEDED):
            print_summary(report, make_console(stderr=True))
            return exit_code(report) or EXIT_FAILED
        spared = [row.name for row in report.workspaces if row.outcome is Outcome.SKIPPED]
        tell(f"The check said: {' '.join(report.checks[-1].output)}")
        tell(f"The canary {some(list(report.rollback.workspaces))} was rolled back. {some(spared)} never got it.")
        tell("")
        return 0

    async def _roll_out(self, api: Api, **flags: object) -> Report:
        """Without a terminal, each workspace's lines would bury the story."""
        values, display = self._values | flags, self._display
        is_shown = display.verbose or make_console(stderr=True).is_terminal
        self.stop.reason = self.stop.reason if self.stop.cancelled else None
        with watch(verbosity_of(display) if is_shown else Verbosity.QUIET) as view:
            async with AsyncExitStack() as stack:
                preparing = prepare(load(options_from(values), overrides_from(values)))
                prepared = await unless_stopped(self.stop, stack.enter_async_context(preparing))
                self._home, hooks = prepared.spec.config.home, Hooks(observer=view, stop=self.stop)
                return await run_in_a_flow(prepared, None, hooks, api, self._conclude)

    def _conclude(self, report: Report) -> int:
        display = self._display
        print_report(report, Journal(self._home, report.rollout_id), display.report or (), as_json=display.json)
        return exit_code(report)

    def _commit(self, message: str) -> None:
        """As nobody, and with none of the user's hooks or signing."""
        env = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        identity = ("-c", "user.name=planwave demo", "-c", "user.email=demo@example.invalid")
        ask_git(self._folder, "add", "--all", env=env)
        ask_git(self._folder, *identity, "commit", "--quiet", "--message", message, env=env)


def _heading(text: str) -> None:
    tell("")
    tell(text)


def _example() -> Path:
    """A wheel carries the example; a checkout has it beside the package."""
    package = Path(planwave.__file__).parent
    bundled = package / "example_fleet"
    return bundled if bundled.is_dir() else package.parent / "examples" / "fleet"
