"""What a command's end means. No I/O."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from planwave.backend import Fate
from planwave.engine_log import Diagnostic
from planwave.tofu.process import CANNOT_START, Stage, Status

ERRORED_STATE = "errored.tfstate"
_KILLED_BY_SIGINT = 130
_LONGEST_ERROR = 400
_MOST_ERRORS = 3

_PREAMBLE = re.compile(r"encountered problems during initiali[sz]ation|^There are some problems with the CLI")
_CONFIGURATION = re.compile(
    r"(Invalid (?!response)|Unsupported |Missing |Reference to |Duplicate |Incorrect |Unknown |Cycle"
    r"|No value for required|Value for undeclared|No configuration files|Instance cannot be destroyed"
    r"|Unable to find remote state|Variables not allowed|Error in function call|Unreadable module"
    r"|Output refers to sensitive|Failed to read variables|Error asking for state migration|Mismatch between"
    r"|Can't ask approval for state migration|Backend configuration changed|\w+ (\w+ \w+ )?(pre|post)condition failed)"
)
_PASSING = re.compile(r"Failed to (download|install|query|retrieve|resolve|load plugin)|Error accessing remote")
_NEEDS_INIT = re.compile(
    r"Backend initialization required|Module not installed|Module (source|version requirements) ha(s|ve) changed"
    r"|Inconsistent dependency lock file|Required plugins are not installed|(HCP Terraform|Cloud backend) .*initiali"
)
# The last is how the engine gives up after a second interrupt, which somebody else may have sent.
_STATE_NOT_SAVED = re.compile(
    r"Failed to (save|persist|serialize|write) .*state|Error saving state|^operation canceled"
)
_LOCK_FIELD = re.compile(r"^\s*(ID|Who|Created):[ \t]*(\S.*)$", re.MULTILINE)


def needs_init(errors: Sequence[Diagnostic]) -> bool:
    return any(_NEEDS_INIT.search(error.summary) for error in errors)


def is_retryable(errors: Sequence[Diagnostic], *, applying: bool) -> bool:
    """Not if the configuration is at fault: then a diagnostic points into the code, and at no resource."""
    for error in errors:
        points_at_code = error.place and not error.address and not applying and not _PASSING.match(error.summary)
        if points_at_code or _CONFIGURATION.match(error.summary):
            return False
    return True


def lost_state(errors: Sequence[Diagnostic]) -> bool:
    return any(_STATE_NOT_SAVED.search(error.summary) for error in errors)


def reason_for(errors: Sequence[Diagnostic], redact: Callable[[str], str]) -> str:
    causes = [error for error in errors if not _PREAMBLE.search(error.summary)] or errors
    # Many resources often fail for one cause.
    texts = list(dict.fromkeys(redact(str(error)) for error in causes))
    more = f" (and {len(texts) - _MOST_ERRORS} more)" if len(texts) > _MOST_ERRORS else ""
    return "; ".join(map(_shorten, texts[:_MOST_ERRORS])) + more


def held_lock_reason(errors: Sequence[Diagnostic], engine_command: str) -> str | None:
    for error in errors:
        fields = dict(_LOCK_FIELD.findall(error.detail))
        if "acquiring the state lock" in error.summary and "ID" in fields:
            return (
                f"Error acquiring the state lock: held by {fields.get('Who', 'somebody')} "
                f"since {fields.get('Created', 'an unknown time')}. "
                f"If that run is dead, unlock with: {engine_command} force-unlock {fields['ID']}"
            )
    return None


def errored_state_reason(module: Path, engine_command: str) -> str:
    return (
        f"Failed to save state: an apply left it in {module / ERRORED_STATE}. With the settings of the workspace that "
        f"wrote it, push it: {engine_command} state push {ERRORED_STATE}. "
        "Then remove the file, or run `planwave release`."
    )


def apply_fate(
    status: Status, errors: Sequence[Diagnostic], *, began: bool, interrupted: bool, errored_state: bool
) -> Fate:
    """`began`: the log shows a resource operation. The log may be cut short by a full disk, so it proves no absence."""
    if status.stage is Stage.RUNNING:
        return Fate.APPLYING
    if status.code == 0:
        return Fate.APPLIED
    # Another workspace in the same folder may have left the file.
    if errored_state and (lost_state(errors) or not errors):
        return Fate.STATE_UNSAVED
    # The engine catches SIGINT before it does anything else.
    if not began and (status.code in CANNOT_START or (interrupted and status.code == _KILLED_BY_SIGINT)):
        return Fate.NOT_APPLIED
    if status.code != 1 or not errors or lost_state(errors):
        return Fate.UNKNOWN
    return Fate.PARTLY_APPLIED if began else Fate.NOT_APPLIED


def _shorten(text: str) -> str:
    """A provisioner's error begins with its command and ends with its output: keep both ends."""
    half = _LONGEST_ERROR // 2
    return text if len(text) <= _LONGEST_ERROR else f"{text[:half]} ... {text[-half:]}"
