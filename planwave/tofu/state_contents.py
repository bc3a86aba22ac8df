"""What a state holds, read from files that are on disk anyway, so that it costs no engine call."""

import json
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

from planwave.plan.states import NOT_A_STATE, StateContents, contents_of


def contents_before_plan(plan_file: Path) -> StateContents:
    """The state from which a saved plan was made."""
    try:
        with zipfile.ZipFile(plan_file) as archive:
            # Only `tfstate` has the lineage, but it lacks the resources that the refresh found to be gone.
            refreshed, stored = (contents_of(json.loads(archive.read(name))) for name in ("tfstate", "tfstate-prev"))
        return replace(refreshed, resources=stored.resources)
    except (*NOT_A_STATE, zipfile.BadZipFile, zlib.error):
        return StateContents()
