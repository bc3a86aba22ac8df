"""What an entry and the defaults say together about the engine, the backend and the environment of a workspace."""

import glob
import os
from dataclasses import replace
from pathlib import Path

from pydantic import JsonValue

from planwave.fleet_file.load import Fleet, beside
from planwave.fleet_file.problems import Problems
from planwave.fleet_file.schema import Defaults, FromEnv, LocalSettings
from planwave.modules.backend_files import read_backend_file
from planwave.specs.backend_settings import EngineSettings
from planwave.system.files import USE_UTF8, locale_can_spell
from planwave.workspace import EnvCommand, TofuSpec


def local_spec(folder: Path, fleet: Fleet, index: int, entry: LocalSettings, problems: Problems) -> TofuSpec:
    """All that a root module and a unit have in common."""
    defaults = fleet.defaults
    env = defaults.env | entry.env
    words = defaults.env_command if entry.env_command is None else entry.env_command
    timeout = entry.env_command_timeout or defaults.env_command_timeout or EnvCommand.timeout
    engine = None
    if own := entry.tofu or defaults.tofu:
        binary = str(beside(fleet.root, own.binary)) if own.binary and "/" in own.binary else own.binary
        engine = EngineSettings(binary=binary, version=own.version)
    return TofuSpec(
        path=folder,
        var_files=_var_files(fleet, index, entry, problems),
        parallelism=entry.parallelism or defaults.parallelism,
        lock_timeout=defaults.lock_timeout if entry.lock_timeout is None else entry.lock_timeout,
        watch=_globs(fleet.root, (*defaults.watch, *entry.watch)),
        generates=_globs(fleet.root, (*defaults.generates, *entry.generates)),
        env={name: value for name, value in env.items() if isinstance(value, str)},
        from_env={name: value.from_env for name, value in env.items() if isinstance(value, FromEnv)},
        env_command=EnvCommand(words, fleet.root, timeout) if words else None,
        engine=engine,
        schema_cache=fleet.tofu.schema_cache,
    )


def _var_files(fleet: Fleet, index: int, entry: LocalSettings, problems: Problems) -> tuple[Path, ...]:
    files = []
    for owner, path in ((fleet.defaults, ("defaults",)), (entry, ("workspaces", index))):
        for position, written in enumerate(owner.var_files):
            files.append(beside(fleet.root, written))
            if not os.path.isfile(files[-1]):  # noqa: PTH113 (Path.is_file may raise)
                where = fleet.where(*path, "var_files", position)
                if locale_can_spell(written):
                    problems.add(f"{where}: var file {written!r} does not exist; paths are relative to the fleet file")
                else:
                    problems.add(f"{where}: this locale cannot spell the var file {written!r}. {USE_UTF8}")
    return tuple(files)


def _globs(folder: Path, patterns: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(str(beside(Path(glob.escape(str(folder))), each)) for each in patterns)


def with_backend_settings(spec: TofuSpec, fleet: Fleet, index: int, entry: Defaults, problems: Problems) -> TofuSpec:
    """The files are read here and only here, so that `init` gets the very settings that the state's identity has."""
    files: list[Path] = []
    settings: dict[str, JsonValue] = {}
    for owner, path in ((fleet.defaults, ("defaults",)), (entry, ("workspaces", index))):
        for position, written in enumerate(owner.backend_config_files):
            files.append(beside(fleet.root, written))
            try:
                settings |= read_backend_file(files[-1])
            except ValueError as error:
                is_there = os.path.lexists(files[-1])
                why = f"cannot be used: {error}" if is_there else "does not exist; paths are relative to the fleet file"
                problems.add(f"{fleet.where(*path, 'backend_config_files', position)}: backend file {written!r} {why}")
        settings |= owner.backend_config
    return replace(spec, backend_config=settings, backend_config_files=tuple(files))
