import io
from pathlib import Path

from planwave.model.report import Report, Row, Status
from planwave.report.console import console_for
from planwave.report.terminal import print_summary
from planwave.vocabulary import Outcome, Phase
from tests.support.reports import sample_report

PAGE = (Path(__file__).parents[3] / "docs" / "reports.md").read_text("utf-8")


def test_every_field_and_state_is_described():
    words = [*Report.model_fields, *Row.model_fields, *Outcome, *Phase, *Status]
    assert [word for word in words if f"`{word}`" not in PAGE] == []


def test_the_example_summary_is_what_is_printed():
    stream = io.StringIO()
    print_summary(sample_report(12), console_for(stream))
    assert stream.getvalue() in PAGE
