"""What a state holds, read from files that are on disk anyway, so that it costs no engine call."""

import json
import zipfile
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from planwave.redaction import Redactor
from planwave.tofu.run_dir import RunDirectory, ignore

_NOT_WHAT_WE_EXPECT = (OSError, LookupError, ValueError, TypeError, AttributeError, RecursionError)


@dataclass(frozen=True)
class StateContents:
    resources: int | None = None  # managed instances; None if we cannot tell, as under encryption
    lineage: str | None = None  # stays with a state for life, wherever it is copied
    serial: int = 0  # rises with each write
    modified_at: float | None = None  # of a local file


NO_STATE = StateContents(resources=0)


def contents_of_file(path: Path) -> StateContents:
    try:
        if not path.exists():
            return NO_STATE
        if not path.is_file():
            return StateContents()
        if not (text := path.read_bytes().strip()):  # a migration leaves an empty file behind
            return NO_STATE
        return replace(contents_of(json.loads(text)), modified_at=path.stat().st_mtime)
    except _NOT_WHAT_WE_EXPECT:
        return StateContents()


def contents_before_plan(run_folder: Path) -> StateContents:
    """The state from which the run's saved plan was made."""
    try:
        with zipfile.ZipFile(RunDirectory(run_folder, Redactor(), lambda name: ignore).plan_file) as archive:
            # Only `tfstate` has the lineage, but it lacks the resources that the refresh found to be gone.
            refreshed, stored = (contents_of(json.loads(archive.read(name))) for name in ("tfstate", "tfstate-prev"))
        return replace(refreshed, resources=stored.resources)
    except (*_NOT_WHAT_WE_EXPECT, zipfile.BadZipFile, zlib.error):
        return StateContents()


def contents_of(state: Any) -> StateContents:
    serial, resources = int(state.get("serial") or 0), None
    if state.get("version") == 4 and "encrypted_data" not in state:
        managed = (item for item in state.get("resources") or () if item.get("mode") == "managed")
        resources = sum(len(item.get("instances") or ()) for item in managed)
    return StateContents(resources, str(state["lineage"]) if serial and state.get("lineage") else None, serial)
