import pytest

from flows.runtime.advice import advice_for_ui
from planwave.vocabulary import Outcome
from tests.support.samples.reports import make_report, make_row


@pytest.mark.parametrize(
    ("operation", "outcome", "reason", "advice"),
    [
        ("apply", Outcome.FAILED, "quota", "continues this rollout"),
        ("plan", Outcome.FAILED, "quota", "plans every workspace afresh"),
        ("apply", Outcome.HELD, "pass --allow-deletes, or", "To change one, choose **Copy to new run**"),
        ("apply", Outcome.UNKNOWN, "lost", "`planwave release app` where the fleet is served"),
    ],
)
def test_the_advice_names_what_the_ui_has(operation, outcome, reason, advice):
    text = advice_for_ui(make_report(make_row("app", outcome, reason=reason), operation=operation))
    assert advice in text
    assert ("Copy to new run" in text) == ("--" in reason)
