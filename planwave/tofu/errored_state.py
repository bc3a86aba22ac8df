"""The state file that an apply leaves in its module's folder when the backend refuses it."""

import os
from datetime import UTC, datetime
from pathlib import Path

from planwave.tofu.failures import ERRORED_STATE


def find_errored_state(module: Path) -> Path | None:
    path = module / ERRORED_STATE
    return path if path.exists() else None


def set_aside_errored_state(module: Path) -> Path | None:
    """Rename it, so that it blocks no more runs and cannot be overwritten. Gives the new path, if there was one."""
    if (path := find_errored_state(module)) is None:
        return None
    stamp = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{os.urandom(2).hex()}"
    return path.rename(path.with_name(f"{ERRORED_STATE}.{stamp}.backup"))
