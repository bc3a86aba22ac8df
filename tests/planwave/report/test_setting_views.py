"""Every view shows the old and the new value of a setting."""

import html
import io

import pytest
from rich.console import Console

from flows.runtime.approval_text import describe, render_diffs
from planwave.fleet_diff.review import NO_DIFF, FleetDiff
from planwave.fleet_diff.shapes import group_by_shape
from planwave.model.setting_changes import SettingChange
from planwave.report.html import render_html
from planwave.report.markdown import render_markdown
from planwave.report.prompt import _overview
from planwave.report.rollout_page import RolloutPage, Surroundings
from planwave.report.terminal import print_lines, print_summary
from planwave.ui import Question
from planwave.vocabulary import Operation, Outcome
from tests.support.samples.reports import RETAG, make_report, make_row

SETTINGS = (
    SettingChange(kind="terraform_version", name="terraform-version", old="1.5.7", new="1.9.8"),
    SettingChange(kind="variable", name="size", old="small", new="large"),
    SettingChange(kind="variable", name="zones", old=None, new='["a"]', new_is_hcl=True),
)
REPORT = make_report(make_row("app", Outcome.PLANNED, RETAG, settings=SETTINGS))
VERSION = "Terraform version: 1.5.7 -> 1.9.8"


def question(diff):
    return Question(
        Operation.APPLY, tuple(REPORT.workspaces), lambda name: "", "key", 60, no_diffs=diff is NO_DIFF, fleet_diff=diff
    )


def printed(show):
    show(Console(file=(file := io.StringIO()), width=200))
    return file.getvalue()


PUBLISHED = {
    "markdown": lambda diff: render_markdown(REPORT, diff),
    "html": lambda diff: html.unescape(render_html(REPORT, diff)),
    "artifact": lambda diff: RolloutPage(REPORT, Surroundings(lambda name: {}), diff).page(),
    "dialog": lambda diff: describe(question(diff), None),
    "diffs to approve": lambda diff: render_diffs(question(diff)),
}
VIEWS = PUBLISHED | {
    "summary": lambda diff: printed(lambda console: print_summary(REPORT, console, diff)),
    "prompt": lambda diff: printed(
        lambda console: print_lines(_overview(question(diff), group_by_shape(REPORT.workspaces)), console)
    ),
}


@pytest.mark.parametrize("view", VIEWS)
def test_old_and_new_values_are_shown(view):
    text = VIEWS[view](FleetDiff())
    assert VERSION in text and 'variable size: "small" -> "large"' in text and 'zones: (not set) -> ["a"]' in text


@pytest.mark.parametrize("view", PUBLISHED)
def test_no_diffs_leaves_the_values_of_variables_out(view):
    text = PUBLISHED[view](NO_DIFF)
    assert VERSION in text and "variable size" in text and '"small"' not in text and '"large"' not in text
