"""Installs programs from conda-forge into the user's cache."""

import logging
import re
import shutil
import sys
from pathlib import Path

from planwave.errors import BadInput
from planwave.system.commands import run_command
from planwave.system.files import cache_folder
from planwave.system.locks import locked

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
                # A warning, because no rollout's log exists yet, and Python shows nothing milder by default.
                logging.getLogger(__name__).warning("Installing %s %s from conda-forge into %s", name, version, prefix)
                shutil.rmtree(prefix, ignore_errors=True)
                await _install(f"{name} {version}.*", prefix, packages / ".downloads")
                complete.touch()
    except OSError as error:
        cause = " ".join(str(error).split())
        setting = "`binary` under `terragrunt`" if name == "terragrunt" else "--binary"
        raise BadInput(
            f"Could not install {name} {version} from conda-forge: {cause} "
            f"Check the version and the network, or install it yourself and name it with {setting}."
        ) from error
    return prefix


async def _install(spec: str, prefix: Path, downloads: Path) -> None:
    program = Path(__file__).with_name("installer.py")
    done = await run_command([sys.executable, "-P", program, spec, prefix, downloads])
    if done.code:
        raise OSError(done.out.decode(errors="replace") or f"The installer exited with {done.code}.")
