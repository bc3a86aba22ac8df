"""Finds where `.tofu` files mislead planwave about a module that Terraform runs, as Terraform ignores them.

States and dependencies are worked out before any engine is chosen, from the files that OpenTofu reads.
"""

import asyncio
from pathlib import Path

from planwave.modules.config_file import read_definitions
from planwave.modules.module_reader import parse
from planwave.specs.module import ParsedModule
from planwave.tofu.engine.program import Engine


async def as_terraform_reads(module: ParsedModule) -> ParsedModule:
    if not module.has_tofu_files:
        return module
    without = await asyncio.to_thread(parse, module.path, tofu_files=False)
    return without.model_copy(update={"has_tofu_files": True})


async def terraform_problem(module: ParsedModule, engine: Engine) -> str | None:
    """Why this engine must not run the module, if the two engines read it differently in a way that matters."""
    return await asyncio.to_thread(_problem, module.path) if engine.is_terraform and module.has_tofu_files else None


def _problem(folder: Path) -> str | None:
    with_them, without = (
        _facts(parse(folder), tofu_files=True),
        _facts(parse(folder, tofu_files=False), tofu_files=False),
    )
    if not (differing := [what for what in with_them if with_them[what] != without[what]]):
        return None
    return (
        f"Terraform ignores the .tofu files of {folder} and its child modules, but planwave reads them, and they "
        f"change the module's {' and '.join(differing)}. Run it with OpenTofu (`binary` or --binary), or make the "
        ".tf files say the same."
    )


def _facts(module: ParsedModule, *, tofu_files: bool) -> dict[str, object]:
    locations = [module.backend, *(reference.location for reference in module.references)]
    is_computed = module.has_computed_sources or any(each and each.computed for each in locations)
    secrets = [name for name, variable in module.variables.items() if variable.sensitive or variable.ephemeral]
    folders = [read_definitions(path, tofu_files=tofu_files) for path in (module.path, *module.local_modules)]
    return {
        "backend": module.backend,
        "variables": (module.variables, [folders[0].variables.get(name, {}).get("default") for name in secrets]),
        "outputs": module.outputs,
        "remote states": {reference.address: reference for reference in module.references},
        "child modules": module.local_modules,
        "computed settings": [
            (each.variables, each.locals, each.calls, each.state_sources, each.backend)
            for each in folders
            if is_computed
        ],
    }
