"""What a command's end means."""

import re
from collections.abc import Sequence
from pathlib import Path

from planwave.engine_output.diagnosis import lost_state
from planwave.engine_output.engine_log import Diagnostic
from planwave.model.backend import ApplyStatus
from planwave.states.errored_state import ERRORED_STATE, KEPT_STATES, read_state
from planwave.system.process import CANNOT_START, ProcessStage, ProcessStatus

_KILLED_BY_SIGINT = 130
# OpenTofu 1.12 adds this error only to a destroy in which nothing else went wrong, and then saves the state as usual.
_ONLY_FORGOT = "Destroy was successful but left behind forgotten instances"
_SECOND_INTERRUPT = "operation canceled"
# A SIGTERM to every process kills the providers, and what one was creating may exist without a record.
_PROVIDER_DIED = "Plugin did not respond"

_NEEDS_INIT = re.compile(
    r"Backend initialization required|Module not installed|Module (source|version requirements) ha(s|ve) changed"
    r"|Inconsistent dependency lock file|Required plugins are not installed|(HCP Terraform|Cloud backend) .*initiali"
    # Another apply added a type after the schema was cut. The second plan cuts it anew.
    r"|no schema available for .* while reading state"
)
_LOCK_FIELD = re.compile(r"^\s*(ID|Who|Created):[ \t]*(\S.*)$", re.MULTILINE)


def needs_init(errors: Sequence[Diagnostic]) -> bool:
    return any(_NEEDS_INIT.search(error.summary) for error in errors)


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
    if read_state(module / ERRORED_STATE) is None:
        return (
            f"An apply failed to save its state, and {module / ERRORED_STATE} is empty or incomplete: do not use it. "
            f"That apply's log names the whole copy, if there is one, in {KEPT_STATES}/ of planwave's journal. "
            "Repair the state, then run `planwave release`."
        )
    return (
        f"Failed to save state: an apply left it in {module / ERRORED_STATE}. With the settings of the workspace that "
        f"wrote it, push it: {engine_command} state push {ERRORED_STATE}. "
        "Then run `planwave release`."
    )


def classify_apply(
    status: ProcessStatus, errors: Sequence[Diagnostic], *, began: bool, interrupted: bool, errored_state: bool
) -> ApplyStatus:
    """`began`: the log shows a resource operation. The log may be cut short by a full disk, so it proves no absence."""
    if status.stage is ProcessStage.RUNNING:
        return ApplyStatus.APPLYING
    if status.code == 0:
        return ApplyStatus.APPLIED
    if status.code == 1 and [error.summary for error in errors] == [_ONLY_FORGOT]:
        return ApplyStatus.APPLIED
    # Another workspace in the same folder may have left the file.
    if errored_state and (lost_state(errors) or not errors):
        return ApplyStatus.STATE_UNSAVED
    # The engine catches SIGINT before it does anything else.
    if not began and (status.code in CANNOT_START or (interrupted and status.code == _KILLED_BY_SIGINT)):
        return ApplyStatus.NOT_APPLIED
    summaries = {error.summary for error in errors}
    if not began and status.code == 1 and _SECOND_INTERRUPT in summaries:  # it reports a signal late while it starts
        return ApplyStatus.NOT_APPLIED
    if status.code != 1 or not errors or lost_state(errors) or (began and interrupted and _PROVIDER_DIED in summaries):
        return ApplyStatus.UNKNOWN
    return ApplyStatus.PARTLY_APPLIED if began else ApplyStatus.NOT_APPLIED
