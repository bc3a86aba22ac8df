"""Files in a unit's `.terragrunt-cache`, where the engine runs."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from planwave.terragrunt.unit import CACHE_FOLDER
from planwave.tofu.errored_state import ERRORED_STATE, read_state


def cached_files(unit: Path, name: str) -> Iterator[Path]:
    return (file for file in _files_in(unit / CACHE_FOLDER) if file.name == name)


def engine_folder(folder: Path) -> Path:
    """Where an apply of the unit has left its errored state. A root module's own folder."""
    return next((path.parent for path in cached_files(folder, ERRORED_STATE)), folder)


@contextlib.contextmanager
def keeping_states(unit: Path, caches: Iterable[Path]) -> Iterator[None]:
    """Terragrunt may empty a folder to fetch a source into it, or copy an older state over the one that it holds."""
    states = sorted({file for cache in caches for file in _files_in(cache) if file.suffix == ".tfstate"})
    if not states:
        yield
        return
    (unit / CACHE_FOLDER).mkdir(exist_ok=True)
    kept = Path(tempfile.mkdtemp(prefix=".kept-states-", dir=unit / CACHE_FOLDER))
    copies = {}
    for number, state in enumerate(states):
        with contextlib.suppress(FileNotFoundError):
            copies[state] = shutil.copy(state, kept / f"{number}-{state.name}")
    try:
        yield
    finally:
        for state, copy in copies.items():
            if not state.exists() or _is_older(state, Path(copy)):
                state.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(copy, state)
        shutil.rmtree(kept, ignore_errors=True)


def _is_older(state: Path, other: Path) -> bool:
    one, two = read_state(state), read_state(other)
    return bool(
        one and two and one.get("lineage") == two.get("lineage") and one.get("serial", 0) < two.get("serial", 0)
    )


def _files_in(cache: Path) -> Iterator[Path]:
    for folder, subfolders, files in os.walk(cache):
        subfolders[:] = [each for each in subfolders if not each.startswith(".")]
        yield from (Path(folder, name) for name in files)
