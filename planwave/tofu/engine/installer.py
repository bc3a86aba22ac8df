"""Installs one conda-forge package: `python installer.py SPEC PREFIX DOWNLOADS`.

A program of its own, because rattler's threads can crash an interpreter that shuts down soon after them.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def _install(spec: str, prefix: Path, downloads: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads, show_progress=False, execute_link_scripts=False)


if __name__ == "__main__":
    try:
        asyncio.run(_install(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])))
    except Exception as error:  # rattler's errors have no base class of their own
        print(error, flush=True)
        os._exit(1)
    os._exit(0)
