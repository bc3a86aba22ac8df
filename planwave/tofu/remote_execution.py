"""Keeps a module with a `cloud` block or a `remote` backend from starting a run on the service. No I/O.

Only the engine can say where such a workspace executes: it alone knows every source of its settings and credentials.
It refuses a custom parallelism for a remote plan before it uploads or creates anything, and accepts it for a local one.
"""

from collections.abc import Sequence

from planwave.engine_output.engine_log import Diagnostic
from planwave.specs.module import ParsedModule
from planwave.workspace import TofuSpec

SERVICE_BACKENDS = ("cloud", "remote")
_DEFAULT_PARALLELISM = 10


def local_only_arguments(module: ParsedModule, spec: TofuSpec) -> list[str]:
    """To follow a plan's other arguments."""
    may_be_remote = module.problems or (module.backend and module.backend.backend in SERVICE_BACKENDS)
    if may_be_remote and spec.parallelism in (None, _DEFAULT_PARALLELISM):
        return [f"-parallelism={_DEFAULT_PARALLELISM - 1}"]
    return []


def remote_execution_reason(errors: Sequence[Diagnostic], module: ParsedModule, spec: TofuSpec) -> str | None:
    if not any(error.summary.startswith("Custom parallelism values are currently not supported") for error in errors):
        return None
    return (
        "This module's workspace executes remotely, so it cannot be run from a `path`. No run was created. "
        f"In the fleet file, replace its entry with `- hcp: {_name_on_service(module, spec)}`, "
        "or set the workspace's execution mode to local."
    )


def _name_on_service(module: ParsedModule, spec: TofuSpec) -> str:
    settings = {**(module.backend.config if module.backend else {}), **spec.backend_config}.get("workspaces")
    match settings[0] if isinstance(settings, list) and settings else settings:
        case {"name": str(name)}:
            return name
        case {"prefix": str(prefix)}:
            return prefix + (spec.workspace or "NAME")
    return spec.workspace or "NAME"
