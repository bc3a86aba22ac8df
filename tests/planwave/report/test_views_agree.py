"""What one view of a report says, the others say too."""

import io
import re

import pytest

from planwave.report.console import console_for
from planwave.report.html import render_html
from planwave.report.markdown import render_markdown
from planwave.report.rollout_page import RolloutPage, Surroundings
from planwave.report.terminal import print_rollouts, print_status
from planwave.vocabulary import Operation, Outcome
from tests.support.samples.reports import DROP_DATABASE, RETAG, make_report, make_row


def terminal(report):
    stream = io.StringIO()
    print_rollouts([report], console_for(stream))
    print_status(report, console_for(stream))
    return stream.getvalue()


def html(report):
    return re.sub(r"<style>.*</style>|<[^>]*>", "", render_html(report), flags=re.DOTALL)


def overview(report):
    return RolloutPage(report, Surroundings(logs_of=lambda name: {})).page()


@pytest.mark.parametrize("view", [terminal, render_markdown, html, overview])
def test_drift_is_not_called_a_plan_and_deletes_nothing(view):
    rows = (make_row("a", Outcome.PLANNED, DROP_DATABASE), make_row("b", Outcome.PLANNED, RETAG))
    text = view(make_report(*rows, operation=Operation.DRIFT))
    assert "2 drifted" in text
    assert not re.findall("planned|deletes", text, re.IGNORECASE)


@pytest.mark.parametrize(
    ("view", "words"),
    [(terminal, "a, b (1 failed): update"), (render_markdown, "| 2 (1 failed) |"), (overview, "(1 failed) of shape")],
)
def test_a_shape_says_which_of_its_plans_were_not_applied(view, words):
    rows = (make_row("a", Outcome.APPLIED, RETAG), make_row("b", Outcome.FAILED, RETAG, reason="denied"))
    assert words in view(make_report(*rows, make_row("c", Outcome.APPLIED, DROP_DATABASE)))
