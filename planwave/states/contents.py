"""What a state holds, read from files that are on disk anyway, so that it costs no engine call."""

import json
import zipfile
import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from planwave.plan.states import NOT_A_STATE, StateContents, contents_of


def state_in_plan(plan_file: Path, *, is_refreshed: bool = True) -> bytes:
    """Empty if the file is gone or encrypted. A refreshed state already holds the planned value of each output."""
    with suppress(OSError, LookupError, zipfile.BadZipFile, zlib.error), zipfile.ZipFile(plan_file) as archive:
        return archive.read("tfstate" if is_refreshed else "tfstate-prev")
    return b""


def contents_before_plan(plan_file: Path) -> StateContents:
    """The state from which a saved plan was made."""
    with suppress(*NOT_A_STATE):
        # Only the refreshed one has the lineage, but it lacks the resources that the refresh found to be gone.
        stored = contents_of(json.loads(state_in_plan(plan_file, is_refreshed=False)))
        return replace(contents_of(json.loads(state_in_plan(plan_file))), resources=stored.resources)
    return StateContents()
