"""Where a fleet keeps its records."""

import os
from pathlib import Path

from planwave.system.files import real_path


def root_of(location: Path) -> Path:
    """The folder that a fleet's paths are relative to."""
    return real_path(location.parent if location.is_file() else location)


def home_of(location: Path) -> Path:
    if home := os.environ.get("PLANWAVE_HOME"):
        return Path(home).expanduser().absolute()
    return root_of(location) / ".planwave"
