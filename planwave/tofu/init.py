"""The init operation, which is skipped while nothing that it depends on has changed."""

import asyncio
import contextlib
import json
import time
from dataclasses import dataclass
from pathlib import Path

from planwave.environment.variables import PROVIDER_CACHE
from planwave.model.backend import LogStream
from planwave.modules import fetched, provider_cache
from planwave.secrets.hashes import keyed_hash
from planwave.system.files import write_private
from planwave.system.locks import locked
from planwave.tofu.engine.features import evaluates_variables_in_init, has_json_init
from planwave.tofu.remote_execution import SERVICE_BACKENDS
from planwave.tofu.running.run_dir import ignore
from planwave.tofu.schema_cache.commands import variables_for_init
from planwave.tofu.settings.variables import write_backend_config
from planwave.tofu.state.named_workspace import note_folder_of_preview, remove_folder_of_preview
from planwave.tofu.target import Target


@dataclass(frozen=True)
class InitResult:
    ran: bool  # False if the data directory was up to date
    seconds: float


async def init(
    target: Target, log: LogStream | None = None, *, force: bool = False, upgrade_for: str | None = None
) -> InitResult:
    """Set up the workspace's own data directory: backend, modules and providers. Raises `RunEnded`.

    `upgrade_for` is a rollout's id. It upgrades once for each, so that a retry or a resume keeps its versions.
    """
    started = time.monotonic()
    if target.spec.unit:  # Terragrunt has initialised it
        return InitResult(False, 0.0)
    if not force and _is_current(target) and not _owes_upgrade(target, upgrade_for):
        return InitResult(False, time.monotonic() - started)
    cache = Path(target.env[PROVIDER_CACHE])
    cache.mkdir(parents=True, exist_ok=True)
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(locked(target.data_dir / "init.lock"))
        if not force and _is_current(target) and not _owes_upgrade(target, upgrade_for):
            return InitResult(False, time.monotonic() - started)
        upgrades = _owes_upgrade(target, upgrade_for)
        if upgrades and provider_cache.read_lock_file(target.spec.path):
            # It may write the cache, and the lock file that the folder's other workspaces share.
            await stack.enter_async_context(locked(cache / ".planwave.lock"))
        elif provider_cache.may_write_cache(target.module, cache):
            turn = await stack.enter_async_context(contextlib.AsyncExitStack())
            await turn.enter_async_context(locked(cache / ".planwave.lock"))
            if not provider_cache.may_write_cache(target.module, cache):  # whoever went first has filled it
                await turn.aclose()
        _marker(target).unlink(missing_ok=True)
        with provider_cache.own_init(target.spec.path, target.data_dir.parent):
            await _initialise(target, log, "init-again" if force else "init", upgrades=upgrades, is_forced=force)
        if upgrades:
            write_private(_upgrade_marker(target), str(upgrade_for).encode())
        await asyncio.to_thread(fetched.note_installed_modules, target.spec.path, target.data_dir)
        await asyncio.to_thread(provider_cache.settle, target.data_dir, cache)
        write_private(_marker(target), _fingerprint(target).encode())
    return InitResult(True, time.monotonic() - started)


async def forget_moving_modules(target: Target) -> None:
    """Before a plan, which is to get what a fresh clone would. The engine never fetches a branch again by itself."""
    if target.module.module_sources and not target.run_dir.has("init"):
        async with locked(target.data_dir / "init.lock"):
            if await asyncio.to_thread(fetched.forget_moving_modules, target.module, target.data_dir):
                forget_init(target)


async def _initialise(target: Target, log: LogStream | None, name: str, *, upgrades: bool, is_forced: bool) -> None:
    env = dict(target.env)
    # A forced one is to find out what a plan has complained of.
    if target.spec.schema_cache and not (upgrades or is_forced):
        env |= await variables_for_init(target.engine, target.spec.path, env)
    if target.engine.is_terraform and (upgrades or not provider_cache.read_lock_file(target.spec.path)):
        # For a version that is not locked, Terraform rewrites cached programs, also under the plans that run them.
        del env[PROVIDER_CACHE]
    backend = target.module.backend
    if backend is None:
        note_folder_of_preview(target)
    elif backend.backend not in SERVICE_BACKENDS:
        env.pop("TF_WORKSPACE", None)  # it would refuse a workspace that does not exist yet, or create it
    arguments = ["-input=false", "-no-color", *target.variable_arguments("init")]
    if has_json_init(target.engine.name, target.engine.version):
        arguments.insert(0, "-json")
    if upgrades:
        arguments.append("-upgrade")
    arguments += backend_arguments(target)
    if not target.run_dir.has(name):
        (target.data_dir / "environment").unlink(missing_ok=True)
    if target.module.problems or (backend and backend.backend == "cloud"):
        # This does what -reconfigure does, which is refused with a `cloud` block. An unread file may hold one.
        if not target.run_dir.has(name):
            (target.data_dir / "terraform.tfstate").unlink(missing_ok=True)
    elif not _adopt_local_backend(target):
        arguments.append("-reconfigure")

    if backend and backend.backend == "remote" and "TF_WORKSPACE" in env:
        # Given a name that is missing, it fails if the prefix has several workspaces, and creates it if there is one.
        unselected = {key: value for key, value in env.items() if key != "TF_WORKSPACE"}
        probe = await target.start(f"{name}-unselected", ["init", *arguments], ignore, unselected)
        if (await probe.follow()).code == 0:
            return
    command = await target.start(name, ["init", *arguments], log, env)
    status = await command.follow()
    remove_folder_of_preview(target)
    if status.code != 0:
        raise target.failure(command, status)


def backend_arguments(target: Target) -> list[str]:
    config = target.spec.backend_config
    return [f"-backend-config={write_backend_config(config, target.run_dir.inputs)}"] if config else []


def forget_init(target: Target) -> None:
    """Somebody else's init may leave other settings behind, so ours must run again."""
    _marker(target).unlink(missing_ok=True)


def _adopt_local_backend(target: Target) -> bool:
    """Record an explicit local backend as already set up, where there can be nothing to migrate.

    Otherwise init takes the states of the folder's other named workspaces for old ones, and asks to move them.
    """
    backend = target.module.backend
    if backend is None or backend.backend != "local" or backend.computed:
        return False
    config = {"path": None, "workspace_dir": None, **backend.config, **target.spec.backend_config}
    if config["workspace_dir"] or (config["path"] and (target.spec.path / "terraform.tfstate").exists()):
        return False
    record = {"version": 3, "backend": {"type": "local", "config": config, "hash": 0}}
    write_private(target.data_dir / "terraform.tfstate", json.dumps(record).encode())
    return True


def _marker(target: Target) -> Path:
    return target.data_dir / "init.fingerprint"


def _upgrade_marker(target: Target) -> Path:
    return target.data_dir / "upgraded-by"


def _owes_upgrade(target: Target, rollout_id: str | None) -> bool:
    marker = _upgrade_marker(target)
    return rollout_id is not None and not (marker.exists() and marker.read_text() == rollout_id)


def _is_current(target: Target) -> bool:
    try:
        return _marker(target).read_text() == _fingerprint(target)
    except FileNotFoundError:
        return False


def _may_depend_on_variables(target: Target) -> bool:
    """What init leaves behind is the backend's settings and the child modules."""
    module = target.module
    is_fixed = not (module.problems or module.module_sources or (module.backend and module.backend.computed))
    return not is_fixed and evaluates_variables_in_init(target.engine.name, target.engine.version)


def _fingerprint(target: Target) -> str:
    """A plan notices most reasons for a new init by itself, but never changed backend settings."""
    spec, program = target.spec, target.engine.path.stat()
    parts = [
        [target.engine.path, program.st_size, program.st_mtime_ns, target.engine.title],
        [spec.path, spec.workspace, spec.backend_config, spec.env, target.env.get("TF_CLI_ARGS_init")],
        [target.module.init_fingerprint, provider_cache.read_lock_file(spec.path)],
    ]
    if _may_depend_on_variables(target):
        var_files = [*spec.var_files, *sorted(spec.path.glob("*.tfvars*"))]
        parts.append([target.variables.values, target.variables.expressions, target.variables.inputs])
        parts.append([path.read_bytes() for path in var_files if path.is_file()])
        names = sorted(target.env.keys() - target.credential_names)
        parts.append([(name, target.env[name]) for name in names if name.startswith("TF_VAR_")])
    return keyed_hash(parts)
