"""What the end of a command means."""

import pytest

from planwave.backend import Fate
from planwave.diagnosis import is_retryable, reason_for
from planwave.engine_log import Diagnostic
from planwave.redaction import Redactor
from planwave.tofu.failures import apply_fate
from planwave.tofu.process import Stage, Status

ERROR, UNSAVED = [Diagnostic("boom")], [Diagnostic("Failed to persist state to backend")]


@pytest.mark.parametrize(
    ("code", "errors", "facts", "fate"),
    [
        (0, [], "began interrupted errored_state", Fate.APPLIED),
        (1, ERROR, "began", Fate.PARTLY_APPLIED),
        (1, ERROR, "began errored_state", Fate.PARTLY_APPLIED),
        (1, ERROR, "", Fate.NOT_APPLIED),
        (1, UNSAVED, "began errored_state", Fate.STATE_UNSAVED),
        (1, UNSAVED, "began", Fate.UNKNOWN),
        (1, [Diagnostic("operation canceled")], "began", Fate.UNKNOWN),
        (1, [], "", Fate.UNKNOWN),
        (11, ERROR, "began", Fate.UNKNOWN),
        (126, ERROR, "", Fate.NOT_APPLIED),
        (130, [], "interrupted", Fate.NOT_APPLIED),
        (130, [], "began interrupted", Fate.UNKNOWN),
        (137, [], "interrupted", Fate.UNKNOWN),
        (None, [], "", Fate.UNKNOWN),
    ],
)
def test_apply_fate(code, errors, facts, fate):
    status = Status(Stage.VANISHED if code is None else Stage.EXITED, code)
    flags = {name: name in facts for name in ("began", "interrupted", "errored_state")}
    assert apply_fate(status, errors, **flags) is fate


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
