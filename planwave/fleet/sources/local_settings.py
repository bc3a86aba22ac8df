"""What an entry and the defaults say together about the engine, the backend and the environment of a workspace."""

import glob
import os
from dataclasses import replace
from pathlib import Path

from pydantic import JsonValue

from planwave.backend_settings import EngineSettings
from planwave.fleet.load import Fleet, beside
from planwave.fleet.problems import Problems
from planwave.fleet.schema import Defaults, FromEnv, ProcessSettings
from planwave.tofu.backend_files import read_backend_file
from planwave.workspace import EnvCommand, TofuSpec


def with_process_settings(spec: TofuSpec, fleet: Fleet, entry: ProcessSettings) -> TofuSpec:
    """Sets the spec's engine, environment, credentials and watched files."""
    defaults = fleet.defaults
    env = defaults.env | entry.env
    words = defaults.env_command if entry.env_command is None else entry.env_command
    timeout = entry.env_command_timeout or defaults.env_command_timeout or EnvCommand.timeout
    engine = None
    if own := entry.tofu or defaults.tofu:
        binary = str(beside(fleet.root, own.binary)) if own.binary and "/" in own.binary else own.binary
        engine = EngineSettings(binary=binary, version=own.version)
    return replace(
        spec,
        watch=_globs(fleet.root, (*defaults.watch, *entry.watch)),
        generates=_globs(fleet.root, (*defaults.generates, *entry.generates)),
        env={name: value for name, value in env.items() if isinstance(value, str)},
        from_env={name: value.from_env for name, value in env.items() if isinstance(value, FromEnv)},
        env_command=EnvCommand(words, fleet.root, timeout) if words else None,
        engine=engine,
    )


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
