"""What the engine would go by if a person ran it: a data directory's records."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from planwave.specs.module import StateLocation

BACKEND_RECORD = "terraform.tfstate"
_PLAIN_WORD = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null)$)[A-Za-z_][\w./-]*")


def selected_workspace(data_dir: Path) -> str | None:
    return (_text_of(data_dir / "environment") or "").strip() or None


def recorded_backend(data_dir: Path) -> StateLocation | None:
    """What the last `init` there was given, credentials included. None without a backend block."""
    try:
        backend = json.loads(_text_of(data_dir / BACKEND_RECORD) or "")["backend"]
        return StateLocation(backend=backend["type"], config=backend["config"] or {}) if backend["type"] else None
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


def as_yaml(value: object) -> str:
    """For the line of the fleet file that says the same."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{as_yaml(key)}: {as_yaml(item)}" for key, item in value.items()) + "}"
    return value if isinstance(value, str) and _PLAIN_WORD.fullmatch(value) else json.dumps(value, ensure_ascii=False)


def _text_of(path: Path) -> str | None:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else None
    except (OSError, ValueError):
        return None
