"""`.opentofu-version` and `.terraform-version`, which choose a module's engine where no setting does."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from planwave.errors import BadInput
from planwave.modules.config_file import read_content
from planwave.modules.module_reader import parse
from planwave.tofu.engine.features import TITLES, EngineName
from planwave.tofu.engine.program import (
    PINNED_VERSION,
    EngineProgram,
    EngineRelease,
    find_program,
    lock_file_writer,
)
from planwave.tofu.engine.required_version import allows, lowest_allowed, specifiers_of
from planwave.tofu.engine.version import identify

_FILE_NAMES: dict[EngineName, str] = {"tofu": ".opentofu-version", "terraform": ".terraform-version"}
_EXACT = re.compile(r"v?([0-9]+(?:\.[0-9]+){1,2})(-[\w.]+)?")
_LATEST = re.compile(r"latest(-stable|-pre|-allowed|:.*)?")


@dataclass(frozen=True)
class VersionFile:
    path: Path
    engine: EngineName
    text: str  # its first line that is no comment


def version_file_of(module: Path) -> VersionFile | None:
    """The nearest one. A lock file keeps the module with the engine that wrote it, as a switch can rewrite a state."""
    writer = lock_file_writer(module)
    return next((file for file in _files_above(module) if writer in (None, file.engine)), None)


def version_file_notes(module: Path) -> Iterator[str]:
    """Where the engine may not be the one that a version file asks for."""
    nearest, used = next(_files_above(module), None), version_file_of(module)
    if nearest and not used:
        yield (
            f"{nearest.path} is ignored where the lock file was not written by {TITLES[nearest.engine]}. "
            "To switch engines, set `tofu` in the fleet file."
        )
    if used and _LATEST.fullmatch(used.text):
        yield (
            f"{used.path} says {used.text!r}, which only a version manager can look up, so planwave takes the "
            f"{TITLES[used.engine]} that is at hand. Write a version there to be sure which one runs."
        )


async def engine_named_by(file: VersionFile, module: Path) -> EngineProgram | EngineRelease:
    """The program on PATH if it fits, as a version manager's shim does. Raises `BadInput`."""
    title, wanted = TITLES[file.engine], file.text
    on_path = find_program(file.engine)
    program = EngineProgram(on_path, f"found on PATH, for {file.path}") if on_path else None
    if _LATEST.fullmatch(wanted):
        if program or file.engine == "tofu":
            return program or EngineRelease("tofu", PINNED_VERSION, file.path)
        raise _refusal(file, "but there is no `terraform` on PATH")
    if wanted == "min-required":
        if (lowest := lowest_allowed(parse(module), file.engine)) is None:
            raise _refusal(file, f"but no `required_version` in {module} names a lowest version")
        wanted = ".".join(map(str, lowest))
    if exact := _EXACT.fullmatch(wanted):
        constraint = f"= {exact[1]}" if exact[1].count(".") == 2 else f"~> {exact[1]}.0"
    elif specifiers_of(constraint := wanted) is None:
        raise _refusal(file, "which is not a version, a constraint, `latest` or `min-required`")
    if program:
        with contextlib.suppress(BadInput):  # a shim that lacks this version
            found = await identify(program, module, {"CHECKPOINT_DISABLE": "1", **os.environ})
            if found.name == file.engine and allows(constraint, found.version):
                return program
    if exact:
        return EngineRelease(file.engine, wanted.removeprefix("v"), file.path)
    if file.engine == "tofu" and allows(constraint, tuple(map(int, PINNED_VERSION.split(".")))):
        return EngineRelease("tofu", PINNED_VERSION, file.path)
    raise _refusal(file, f"but no {title} on PATH meets that")


def _refusal(file: VersionFile, why: str) -> BadInput:
    return BadInput(
        f"{file.path} asks for {TITLES[file.engine]} {file.text[:60]!r}, {why}. Write an exact version there, "
        "or choose the engine with `tofu` in the fleet file."
    )


def _files_above(module: Path) -> Iterator[VersionFile]:
    """As version managers search: the folder, each one above it, and then the home folder."""
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (Path.home may raise)
    for path, engine in (*_places_in_and_above(module), *_places_in_and_above(home)[: len(_FILE_NAMES)]):
        lines = (read_content(path) or b"").decode("utf-8-sig", errors="replace").splitlines()
        if text := next(filter(None, (line.partition("#")[0].strip() for line in lines)), None):
            yield VersionFile(path, engine, text)


@lru_cache(maxsize=1024)
def _places_in_and_above(folder: Path) -> tuple[tuple[Path, EngineName], ...]:
    """Remembered, since building these paths costs more than looking for the files."""
    here = tuple((folder / name, engine) for engine, name in _FILE_NAMES.items())
    return here if folder.parent == folder else here + _places_in_and_above(folder.parent)
