from planwave.report.html import render_html
from planwave.vocabulary import Outcome
from tests.support.samples.reports import make_report, make_row


def test_each_workspace_has_its_state_and_a_hold_claims_no_plan():
    row = make_row("app", Outcome.HELD).model_copy(update={"state": "s3://<bucket>/app", "reason": "it has moved"})
    html = render_html(make_report(row, make_row("of an earlier release", Outcome.APPLIED)))
    assert "<code>s3://&lt;bucket&gt;/app</code>" in html and "None" not in html
    assert "Stopped before its apply" in html
