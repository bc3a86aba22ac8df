"""What the end of a command means."""

import pytest

from planwave.engine_output.diagnosis import is_retryable, reason_for
from planwave.engine_output.engine_log import Diagnostic
from planwave.model.backend import ApplyStatus
from planwave.secrets.redaction import Redactor
from planwave.system.process import ProcessStage, ProcessStatus
from planwave.tofu.running.failures import classify_apply

ERROR, UNSAVED = [Diagnostic("boom")], [Diagnostic("Failed to persist state to backend")]
# From the source of OpenTofu 1.12 (internal/tofu/context_apply.go), which the tests cannot install.
FORGOT = [Diagnostic("Destroy was successful but left behind forgotten instances")]


@pytest.mark.parametrize(
    ("code", "errors", "facts", "apply_status"),
    [
        (0, [], "began interrupted errored_state", ApplyStatus.APPLIED),
        (1, ERROR, "began", ApplyStatus.PARTLY_APPLIED),
        (1, ERROR, "began errored_state", ApplyStatus.PARTLY_APPLIED),
        (1, FORGOT, "", ApplyStatus.APPLIED),
        (1, FORGOT + ERROR, "began", ApplyStatus.PARTLY_APPLIED),
        (1, FORGOT + UNSAVED, "began errored_state", ApplyStatus.STATE_UNSAVED),
        (137, FORGOT, "began", ApplyStatus.UNKNOWN),
        (1, ERROR, "", ApplyStatus.NOT_APPLIED),
        (1, UNSAVED, "began errored_state", ApplyStatus.STATE_UNSAVED),
        (1, UNSAVED, "began", ApplyStatus.UNKNOWN),
        (1, [Diagnostic("operation canceled")], "began", ApplyStatus.UNKNOWN),
        (1, [Diagnostic("operation canceled")], "interrupted", ApplyStatus.NOT_APPLIED),
        (1, [Diagnostic("Plugin did not respond")], "began interrupted", ApplyStatus.UNKNOWN),
        (1, [], "", ApplyStatus.UNKNOWN),
        (11, ERROR, "began", ApplyStatus.UNKNOWN),
        (126, ERROR, "", ApplyStatus.NOT_APPLIED),
        (130, [], "interrupted", ApplyStatus.NOT_APPLIED),
        (130, [], "began interrupted", ApplyStatus.UNKNOWN),
        (137, [], "interrupted", ApplyStatus.UNKNOWN),
        (None, [], "", ApplyStatus.UNKNOWN),
    ],
)
def test_apply_fate(code, errors, facts, apply_status):
    status = ProcessStatus(ProcessStage.VANISHED if code is None else ProcessStage.EXITED, code)
    flags = {name: name in facts for name in ("began", "interrupted", "errored_state")}
    assert classify_apply(status, errors, **flags) is apply_status


@pytest.mark.parametrize(
    ("error", "retryable"),
    [
        (Diagnostic("Some new complaint", place="main.tf line 1"), False),
        (Diagnostic("Invalid value for variable"), False),
        (Diagnostic("Invalid Attribute Value", place="main.tf line 1", address="a.b"), False),
        (Diagnostic("Module output value precondition failed"), False),
        (Diagnostic("Failed to download module", place="main.tf line 1"), True),
        (Diagnostic("reading bucket: timeout", place="main.tf line 1", address="a.b"), True),
        (Diagnostic("Saved plan is stale"), True),
    ],
)
def test_is_retryable(error, retryable):
    assert is_retryable([error], applying=False) is retryable


def test_a_provider_that_died_is_retried_in_a_plan_but_not_in_an_apply():
    errors = [Diagnostic("Plugin did not respond", place="main.tf line 1", address="a.b")]
    assert [is_retryable(errors, applying=applying) for applying in (False, True)] == [True, False]


def test_a_long_reason_is_redacted_before_it_is_cut():
    (redactor := Redactor()).add(secret := "S3CRET" * 100)
    errors = [Diagnostic("start", f"{secret} {'x' * 5000} end"), *(Diagnostic(f"e{number}") for number in range(4))]
    reason = reason_for(errors, redactor)
    assert reason.startswith("start: (sensitive) x")
    assert reason.endswith("x end; e0; e1 (and 2 more)")
    assert len(reason) < 500
