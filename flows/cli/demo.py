"""`simulate` and `demo`: planwave without an account."""

import os
import shlex
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import planwave
from flows.cli import rollout
from flows.cli.flags import Display
from flows.cli.run_flow import tell
from planwave.errors import BadInput
from planwave.simulator import Script, Settings, Simulator, simulate

_SIMULATED = ("sim-billing", "sim-edge-eu", "sim-edge-us")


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
        flags = {**values, "operation": "apply", "fleet": folder / "mixed.yaml", "auto_approve": True}
        code = rollout.start(flags, display)
    tell(f"Look around: cd {shlex.quote(str(folder))}")
    tell("Then try `planwave status`, `planwave logs cluster` or `planwave plan`.")
    return code


def _example() -> Path:
    """A wheel carries the example; a checkout has it beside the package."""
    package = Path(planwave.__file__).parent
    bundled = package / "example_fleet"
    return bundled if bundled.is_dir() else package.parent / "examples" / "fleet"
