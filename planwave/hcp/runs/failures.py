"""Why a run ended badly, and whether a new one could do better."""

from collections.abc import Callable

from planwave.engine_output.diagnosis import is_retryable, reason_for
from planwave.engine_output.engine_log import EngineLog
from planwave.errors import RunEnded
from planwave.hcp.api.snapshot import Snapshot
from planwave.hcp.runs.policies import FailedChecks
from planwave.model.backend import ApplyStatus
from planwave.vocabulary import Outcome

_COMPARE_FIRST = "Compare the state with what exists before running this workspace again"


def failure_of(
    run: Snapshot,
    apply_status: ApplyStatus,
    log: EngineLog,
    checks: FailedChecks,
    redact: Callable[[str], str],
    *,
    stopped_by_us: bool,
    log_is_whole: bool = True,
) -> RunEnded:
    """Reasons name neither workspace nor run, so that failures can be grouped by cause."""
    errors = log.errors or log.plain_errors
    cause = reason_for(errors, redact) if errors else ""
    job = "plan" if apply_status is ApplyStatus.NOT_APPLIED else "apply"
    if apply_status is ApplyStatus.STATE_UNSAVED:
        return RunEnded(
            "the apply could not save its state. Download the errored state from the run's page and push it with "
            "`terraform state push` before running this workspace again" + (f". {cause}" if cause else "")
        )
    if apply_status is ApplyStatus.UNKNOWN:
        return RunEnded("the apply was force-cancelled, so its state may be lost", outcome=Outcome.UNKNOWN)
    if run.status == "planned_and_finished":
        return RunEnded("the service ended the run without applying it")
    if stopped_by_us and run.status != "errored":
        return RunEnded("planwave had stopped the run", retryable=True)
    if run.status == "discarded":
        return RunEnded("somebody else discarded the run", outcome=Outcome.HELD)
    if run.status in ("canceled", "force_canceled"):
        return RunEnded(f"somebody else cancelled the run{' during its apply' if job == 'apply' else ''}")
    if checks.policies or run.status == "policy_soft_failed":
        return RunEnded(f"{checks} failed", outcome=Outcome.HELD)
    if checks:
        return RunEnded(f"{checks} failed")
    if job == "plan" and run.plan and run.plan.status == "finished":
        return RunEnded("the run errored after its plan, before any change; its page says why", retryable=True)
    if job == "apply" and not log_is_whole:
        return RunEnded(
            f"the apply errored and its log cannot be read, so it may not have saved its state. {_COMPARE_FIRST}"
            + (f". {cause}" if cause else "")
        )
    if job == "apply" and log.was_working_last:
        return RunEnded(
            "the apply broke off without an error, as when its agent is lost, and may not have saved its state. "
            + _COMPARE_FIRST
        )
    last_words = f": {log.last_text}" if log.last_text else ", and its log does not say why"
    return RunEnded(cause or f"the {job} errored{last_words}", retryable=is_retryable(errors, applying=job == "apply"))
