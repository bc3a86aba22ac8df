"""Installs programs from conda-forge into the user's cache."""

import re
import shutil
from pathlib import Path

from planwave.errors import BadInput
from planwave.files import cache_folder
from planwave.tofu.locks import locked

_VERSION = re.compile(r"[0-9]+(\.[0-9A-Za-z_]+)*")


async def install_package(name: str, version: str, cache: Path | None = None) -> Path:
    """The prefix that holds the package, with its programs in `bin`. "1.9" is the newest 1.9.x at first use.

    Many processes may ask at once: one installs, and the others wait for it.
    """
    if not _VERSION.fullmatch(version):
        raise BadInput(f"{version!r} is not a version of {name}. Give one such as 1.11.5.")
    packages = (cache or cache_folder()) / "packages"
    prefix = packages / f"{name}-{version}"
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    try:
        async with locked(packages / ".lock"):
            if not complete.exists():
                shutil.rmtree(prefix, ignore_errors=True)
                await _install(f"{name} {version}.*", prefix, packages / ".downloads")
                complete.touch()
    except Exception as error:  # rattler's errors have no base class of their own
        cause = " ".join(str(error).split())
        raise BadInput(
            f"Could not install {name} {version} from conda-forge: {cause} "
            "Check the version and the network, or install it yourself and name it with --binary."
        ) from error
    return prefix


async def _install(spec: str, prefix: Path, downloads: Path) -> None:
    import rattler  # slow to import, and seldom needed

    records = await rattler.solve(
        ["conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads, show_progress=False, execute_link_scripts=False)
