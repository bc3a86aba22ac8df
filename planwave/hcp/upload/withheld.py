"""What is never uploaded, whatever `.terraformignore` says: states, plans and what planwave itself writes."""

import os
import re
import zipfile
from contextlib import suppress
from pathlib import Path

from planwave.modules.config_file import TEMPORARY_OVERRIDE, configuration_files
from planwave.system.checkout_paths import in_working_tree

_BY_NAME = re.compile(r".*\.tfstate([.-].*)?|.*\.tfplan|\.planwave", re.DOTALL)
# The keys with which the engine begins a state, an encrypted state or plan, and the output of `show -json`.
_FIRST_KEYS = (
    (b'"serial"', b'"lineage"'),
    (b'{"meta":{"key_provider.',),
    (b'"format_version"', b'"terraform_version"'),
)
# Our reports as JSON, Markdown and HTML. One that is written between a review and its apply is no change of the code.
_REPORT = re.compile(
    rb'\{\s*"format": ?\d+,\s*"rollout_id"'
    rb"|## (Plan|Apply|Destroy|Drift|Rollback)[a-z ]+: ([\d,]+ of )?[\d,]+ workspaces?\b"
    rb"|<!doctype html>.* \xc2\xb7 planwave</title>",
    re.DOTALL,
)
_HEAD = 300
_REPORT_HEAD = 600


def is_withheld(path: Path) -> bool:
    """Also where a link leads. Raises `OSError`."""
    real, home = Path(os.path.realpath(path)), os.environ.get("PLANWAVE_HOME")
    meant = in_working_tree(real)
    if ".planwave" in meant.parts or (home and meant.is_relative_to(os.path.realpath(Path(home).expanduser()))):
        return True
    if configuration_files([real.name]):
        return False
    if any(_BY_NAME.fullmatch(name) or TEMPORARY_OVERRIDE.fullmatch(name) for name in (path.name, real.name)):
        return True
    return real.is_file() and _holds_a_state_plan_or_report(real)


def _holds_a_state_plan_or_report(file: Path) -> bool:
    """`-out`, `state pull` and a local backend's `path` take any name."""
    with file.open("rb") as content:
        start = content.read(_REPORT_HEAD)
    if _REPORT.match(start.lstrip()):
        return True
    head = start[:_HEAD]
    if head.startswith(b"PK"):
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
            return "tfplan" in archive.namelist()
    return head.lstrip().startswith(b"{") and any(all(key in head for key in keys) for keys in _FIRST_KEYS)
