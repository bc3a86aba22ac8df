"""Decides how an engine command runs. Whatever is in doubt runs as it would by hand, and an apply always does."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from planwave.modules.provider_packages import Package, installed_packages, share_cached_packages, unattached
from planwave.system.process import Process
from planwave.tofu.engine.program import Engine
from planwave.tofu.engine.version import platform_of
from planwave.tofu.schema_cache import needs
from planwave.tofu.schema_cache.schemas import proxy_command, schema_of

_START_NO_PROVIDER = ("output", "state pull", "workspace list")
# These run the user's programs during a plan. An engine among those would inherit the way to our providers.
_RUN_PROGRAMS = {"external", "local_command", "shell_script"}
_WARNS_IN_INIT = (1, 16)  # from this version on, Terraform's `init` warns of reattached providers
# A lazier collector for the engine and its providers. It costs memory in proportion to the state.
_LAZY_COLLECTOR = {"GOGC": "400"}
_SPARE_MEMORY, _LARGEST_STATE = 4 * 2**30, 2 * 2**20
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Call:
    engine: Engine
    arguments: Sequence[str]
    cwd: Path
    env: Mapping[str, str]

    @property
    def argv(self) -> list[str]:
        return [str(self.engine.path), *self.arguments]

    @property
    def folder(self) -> Path:
        """Where the engine works, and so where it would start its providers."""
        flag, _, folder = self.arguments[0].partition("=")
        return self.cwd / folder if flag == "-chdir" else self.cwd

    @property
    def data_dir(self) -> Path:
        return self.folder / (self.env.get("TF_DATA_DIR") or ".terraform")

    def is_a(self, command: str) -> bool:
        words = [each for each in self.arguments if not each.startswith("-")]
        return words[: len(command.split())] == command.split()


def shares_providers_in_init(engine: Engine) -> bool:
    return not engine.is_terraform or engine.version < _WARNS_IN_INIT


async def variables_for_init(engine: Engine, folder: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Installs the large providers that were verified before, and has this `init` pass over them."""
    if not shares_providers_in_init(engine) or (platform := platform_of(engine)) is None:
        return {}
    return unattached(await asyncio.to_thread(share_cached_packages, folder, env, platform)) | tuning(env, 0)


async def quickest(
    call: Call, command: Process, scratch: Path, pull_state: Callable[[Call], Awaitable[bytes | None]]
) -> tuple[list[str], Mapping[str, str]]:
    """The command line and the environment with which to start it. `scratch` is a private folder for it alone."""
    is_known = any(map(call.is_a, ("plan", "show", *_START_NO_PROVIDER)))
    # A wrapper may give the engine other credentials, which providers that we start would lack.
    if is_known and (platform := platform_of(call.engine)):
        packages = await asyncio.to_thread(installed_packages, call.folder, call.env, platform)
        if any(map(call.is_a, _START_NO_PROVIDER)):
            return call.argv, {**call.env, **unattached(packages)}
        with contextlib.suppress(OSError):  # such as a cache that cannot be written
            if not packages:
                state = await asyncio.to_thread(needs.local_state, call.folder, call.data_dir, call.env)
                return call.argv, {**call.env, **tuning(call.env, _LARGEST_STATE if state is None else len(state))}
            if served := await _through_proxy(call, packages, command, scratch, pull_state):
                return served
    return call.argv, call.env


async def _through_proxy(
    call: Call,
    packages: list[Package],
    command: Process,
    scratch: Path,
    pull_state: Callable[[Call], Awaitable[bytes | None]],
) -> tuple[list[str], Mapping[str, str]] | None:
    folders, tofu_files = needs.module_folders(call.folder, call.data_dir), not call.engine.is_terraform
    schemas = {}
    for package in packages:
        is_allowed = await asyncio.to_thread(needs.is_allowed, package, folders, tofu_files=tofu_files)
        if is_allowed and (schema := await schema_of(package, call.folder, call.env)):
            schemas[package] = schema
    if not schemas:
        return None
    if call.is_a("show"):
        plan_file = call.folder / call.arguments[-1]
        types, size = await asyncio.to_thread(needs.types_in_plan, plan_file), _LARGEST_STATE
    else:
        state = await asyncio.to_thread(needs.local_state, call.folder, call.data_dir, call.env)
        if state is None and (state := await pull_state(call)) is None:
            return None
        code = await asyncio.to_thread(needs.code_in, folders, tofu_files=tofu_files)
        types, size = await asyncio.to_thread(needs.types_in, code, state), len(state)
        if types.declared & _RUN_PROGRAMS:
            return None

    providers: list[dict[str, object]] = []
    kept = set[str]()
    for number, (package, schema) in enumerate(schemas.items()):
        kept |= await asyncio.to_thread(schema.cut_to, types.possible if types else None, scratch / str(number))
        providers.append({"address": package.address, "protocol": schema.protocol, "program": str(package.program)})
    prefixes = tuple(f"{package.address.rpartition('/')[2]}_" for package in schemas)
    if types and any(name.startswith(prefixes) for name in types.declared - kept):
        return None  # a slip, for which the engine suggests a name from the whole schema
    command.sweep_afterwards()
    settings = {"providers": providers, "cwd": str(call.folder), "command": str(command.folder)}
    return [*proxy_command(scratch, call.env, "serve", **settings), *call.argv], {**call.env, **tuning(call.env, size)}


def tuning(env: Mapping[str, str], state_size: int) -> dict[str, str]:
    spare = [psutil.virtual_memory().available]
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            spare.append(int(Path(path).read_text()))
    has_room = state_size < _LARGEST_STATE and min(spare) >= _SPARE_MEMORY
    return _LAZY_COLLECTOR if has_room and not env.keys() & {"GOGC", "GOMEMLIMIT"} else {}
