"""The provider cache that all workspaces share, and how inits keep out of each other's way in it."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from planwave.modules.config_file import read_definitions
from planwave.specs.module import LOCK_FILE, ParsedModule
from planwave.system.files import file_name_for, write_private

_BEING_WRITTEN = "being written"
_LOCKED_PROVIDER = re.compile(r'^provider\s+"([^"]+)"\s*\{\s*version\s*=\s*"([^"]+)"', re.MULTILINE)
_CONSTRAINED_PROVIDER = re.compile(_LOCKED_PROVIDER.pattern + r'(?:\s*constraints\s*=\s*"([^"]*)")?', re.MULTILINE)


def read_lock_file(module: Path) -> str:
    try:
        return (module / LOCK_FILE).read_text(errors="replace")
    except FileNotFoundError:
        return ""


@contextlib.contextmanager
def own_init(module: Path, data: Path) -> Iterator[None]:
    """Notes what an init makes of the lock file. `data` holds the data directories."""
    chosen, note = chosen_providers(module, data), _own_lock_file(module, data)
    # The folder's other workspaces read their sources meanwhile.
    write_private(note, f"{_BEING_WRITTEN}\0{chosen}".encode())
    try:
        yield
    finally:
        write_private(note, f"{read_lock_file(module)}\0{chosen}".encode())


def chosen_providers(module: Path, data: Path) -> str:
    """The lock file as a person last left it: what our own init has written since is nobody's edit."""
    text, note = read_lock_file(module), _own_lock_file(module, data)
    written, _, before = (note.read_text() if note.exists() else "").partition("\0")
    return before if written in (_BEING_WRITTEN, text) else text


def locked_providers(lock_file: str) -> dict[str, str]:
    """Each version, under a name that is the same for all who ask for the same range."""
    return {
        f"provider {address}" + (f" ({constraints})" if constraints else ""): version
        for address, version, constraints in _CONSTRAINED_PROVIDER.findall(lock_file)
    }


def locked_versions(lock_file: str) -> list[tuple[str, str]]:
    """Leaves out the checksums, to which an init adds."""
    return _LOCKED_PROVIDER.findall(lock_file)


def _own_lock_file(module: Path, data: Path) -> Path:
    return data / "first-lock-files" / file_name_for(str(module))


def may_write_cache(module: ParsedModule, cache: Path) -> bool:
    """Inits that only read the cache and the lock file can run side by side."""
    if locked := _LOCKED_PROVIDER.findall(read_lock_file(module.path)):
        return not all((cache / address / version).is_dir() for address, version in locked)
    calls_remote = any(not source.startswith(".") for source in module.module_sources.values())
    uses_providers = any(read_definitions(folder).providers for folder in (module.path, *module.local_modules))
    return calls_remote or bool(module.problems) or uses_providers


def settle(data_dir: Path, cache: Path) -> None:
    """Move what init installed privately into the cache, and link to each provider by its real path.

    OpenTofu replaces a cache entry that is itself a link on every init without a lock file, and a plan that goes
    through that entry at that instant fails.
    """
    installed = data_dir / "providers"
    for package in installed.glob("*/*/*/*/*"):
        if package.is_symlink():
            real = package.resolve()
            if real != package.readlink():
                package.unlink()
                package.symlink_to(real)
        elif package.is_dir():
            shared = cache / package.relative_to(installed)
            with contextlib.suppress(OSError):  # then the private copy serves
                _share(package, shared)


def _share(package: Path, shared: Path) -> None:
    if not shared.is_dir():
        shared.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=shared.parent) as draft:
            shutil.copytree(package, Path(draft) / "package").rename(shared)
    shutil.rmtree(package)
    package.symlink_to(os.path.realpath(shared))
