"""Asks a program which engine it is."""

import asyncio
import contextlib
import hashlib
import mmap
import os
import re
from collections.abc import Mapping
from pathlib import Path

from planwave.errors import BadInput
from planwave.system.commands import run_command
from planwave.system.files import cache_folder, read_or_empty, write_private
from planwave.tofu.engine.features import OLDEST, TITLES, EngineName, Version
from planwave.tofu.engine.program import Engine, EngineProgram

_ANSWER = re.compile(r"^(OpenTofu|Terraform) v([0-9]+)\.([0-9]+)\.([0-9]+).*", re.MULTILINE)
_PACKAGE_OF_BOTH_ENGINES = b"/internal/command/jsonplan"
_TIMEOUT = 300  # a version manager may install the engine first


async def identify(program: EngineProgram, folder: Path, env: Mapping[str, str]) -> Engine:
    """An engine's own binary is asked once, until the file changes. Raises `BadInput`.

    Anything else is asked at each call: what a wrapper or a version manager's shim runs may depend on the folder, on
    the environment and on settings of its own.
    """
    try:
        entry = _cache_entry(program.path)
        if (found := read_version(read_or_empty(entry).decode(errors="replace"))) is None:
            answer = await _ask(program.path, folder, env)
            if (found := read_version(answer)) is None:
                said = answer.strip().rpartition("\n")[2][:200] or "nothing"
                raise BadInput(
                    f"`{program.path} version` names neither OpenTofu nor Terraform in {folder}. It said: {said}. "
                    "Correct `binary`, or the version manager's settings."
                )
            with contextlib.suppress(OSError):
                if await asyncio.to_thread(_is_engine_itself, program.path):
                    write_private(entry, answer.encode())
    except OSError as error:
        cause = error.strerror or f"no answer within {_TIMEOUT} seconds"
        raise BadInput(f"Cannot run `{program.path} version` in {folder}: {cause}. Correct `binary`.") from error
    engine = Engine(program.path, program.origin, *found)
    if engine.version < OLDEST[engine.name]:
        oldest = ".".join(map(str, OLDEST[engine.name]))
        raise BadInput(f"{program.path} is {engine.title}. Use {TITLES[engine.name]} {oldest} or newer.")
    return engine


def read_version(answer: str) -> tuple[EngineName, Version] | None:
    """A pre-release counts as its release."""
    if match := _ANSWER.search(answer):
        return "tofu" if match[1] == "OpenTofu" else "terraform", tuple(map(int, match.groups()[1:]))
    return None


def platform_of(engine: Engine) -> str | None:
    """Such as "linux_amd64". None for a wrapper, which may run anything anywhere."""
    with contextlib.suppress(OSError):
        if found := re.search(rb"^on (\w+)$", _cache_entry(engine.path).read_bytes(), re.MULTILINE):
            return found[1].decode()
    return None


def _cache_entry(program: Path) -> Path:
    status = program.stat()
    key = os.fsencode(f"{program.resolve()} {status.st_size} {status.st_mtime_ns}")
    return cache_folder() / "versions" / hashlib.sha256(key).hexdigest()


def _is_engine_itself(program: Path) -> bool:
    """Shims can be compiled programs too. A Go program holds the names of its packages."""
    with program.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content[:2] != b"#!" and content.find(_PACKAGE_OF_BOTH_ENGINES) >= 0


async def _ask(program: Path, folder: Path, env: Mapping[str, str]) -> str:
    if (done := await run_command([program, "version"], folder, env, timeout=_TIMEOUT)).code is None:
        raise TimeoutError
    return done.out.decode(errors="replace")
