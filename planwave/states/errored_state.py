"""The state file that an apply leaves in its module's folder when the backend refuses it."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from planwave.system.files import read_or_empty

ERRORED_STATE = "errored.tfstate"
KEPT_STATES = "errored-states"  # in planwave's home, where nothing is ever removed

StateDocument = dict[str, Any]


def find_errored_state(module: Path) -> Path | None:
    """Whole or not: either way, an apply's work is missing from a state."""
    path = module / ERRORED_STATE
    return path if path.exists() else None


def parse_state(content: bytes) -> StateDocument | None:
    """None unless it is a whole state, encrypted or not."""
    try:
        document = json.loads(content)
    except (ValueError, RecursionError):
        return None
    return document if isinstance(document, dict) and {"version", "encrypted_data"} & document.keys() else None


def read_state(path: Path) -> StateDocument | None:
    return parse_state(read_or_empty(path))


def set_aside_errored_state(module: Path) -> Path | None:
    """Rename it, so that it blocks no more runs and cannot be overwritten. Gives the new path, if there was one."""
    if (path := find_errored_state(module)) is None:
        return None
    stamp = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{os.urandom(2).hex()}"
    return path.rename(path.with_name(f"{ERRORED_STATE}.{stamp}.{'backup' if read_state(path) else 'incomplete'}"))
