"""What a state holds, read from files that are on disk anyway, so that it costs no engine call."""

import json
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from planwave.plan.states import NO_STATE, StateContents

_NOT_WHAT_WE_EXPECT = (OSError, LookupError, ValueError, TypeError, AttributeError, RecursionError)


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


def contents_before_plan(plan_file: Path) -> StateContents:
    """The state from which a saved plan was made."""
    try:
        with zipfile.ZipFile(plan_file) as archive:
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
