"""What the approval dialog says, and what it leaves to the artifact."""

import re
from dataclasses import replace

import pytest
from rich.cells import cell_len

from flows.runtime.approval_text import describe, render_diffs
from planwave.fleet_diff.outliers import Outlier
from planwave.fleet_diff.review import FleetDiff
from planwave.plan import Counts, Detail
from planwave.ui import Question
from planwave.vocabulary import Operation
from planwave.wording.text import count
from tests.support.samples.questions import crowded_question
from tests.support.samples.reports import DROP_DATABASE, NEW_QUEUE, RETAG, make_row


def asking_about(*rows):
    return Question(Operation.APPLY, rows, lambda name: f"+ {name}", "plans", 60)


def lines_of(question, notice=None):
    return re.sub(r"\*\*|`", "", describe(question, None, notice)).split("  \n")


def test_deletes_come_first_and_then_the_commonest_change():
    changes = {"a": NEW_QUEUE, "b": RETAG, "c": RETAG, "d": DROP_DATABASE}
    assert lines_of(asking_about(*(make_row(name, None, change) for name, change in changes.items())))[:-1] == [
        "Apply 4 plans in 3 shapes? 1 plan will delete.",
        *("Deletes in d", "delete aws_db_instance.main"),
        *("Change in 2: b, c", "update aws_iam_role.ci (tags)"),
        *("Change in a", "create aws_sqs_queue.jobs"),
    ]


def test_an_odd_value_comes_before_a_rare_shape_and_a_delete_is_told_once():
    changes = {"a": NEW_QUEUE, "b": RETAG, "c": RETAG, "d": DROP_DATABASE}
    texts = {"d": "- aws_db_instance.main (delete)", "a": "+ aws_sqs_queue.jobs (create)", "c": "tags = {x = 1}"}
    diff = FleetDiff(tuple(Outlier((name,), "", text, "") for name, text in texts.items()))
    question = asking_about(*(make_row(name, None, change) for name, change in changes.items()))
    labels = lines_of(replace(question, fleet_diff=diff))[1:-2:2]
    assert labels == ["Deletes in d", "Outlier in c", "Outlier in a", "Change in 2: b, c"]


def test_a_destroy_says_so():
    question = replace(asking_about(make_row("db", None, DROP_DATABASE)), operation=Operation.DESTROY)
    assert lines_of(question)[0] == "Apply 1 destroy plan in 1 shape? 1 plan will delete."


def test_a_plan_that_could_not_be_read_is_not_said_to_be_harmless():
    unread = make_row("a", shape="unread", plan_detail=Detail.COUNTS, changes=Counts(add=None, change=0, destroy=None))
    assert lines_of(asking_about(unread))[:2] == ["Apply 1 plan in 1 shape? 1 plan may delete.", "May delete in a"]


@pytest.mark.parametrize(
    ("pattern", "shown"),
    [("app-{}-prod", "app-*-prod"), ("teams/{}", "teams/*"), ("{}-db", "*-db"), ("w{}", "w0, …")],
)
def test_many_names_are_told_by_what_they_share(pattern, shown):
    rows = [make_row(pattern.format(number), None, RETAG) for number in range(30)]
    assert lines_of(asking_about(*rows))[1] == f"Change in 30: {shown}"


def test_a_pattern_does_not_take_in_plans_that_do_something_else():
    rows = [make_row(f"app-{number}", None, DROP_DATABASE if number < 20 else RETAG) for number in range(40)]
    assert lines_of(asking_about(*rows))[1:-1:2] == ["Deletes in 20: app-0, …", "Change in 20: app-20, …"]


@pytest.mark.parametrize(
    ("notice", "labels"), [(None, "Deletes Outlier Warning Change"), ("no.", "Deletes Outlier Warning")]
)
def test_a_crowded_dialog_has_one_of_each_kind_and_counts_the_rest(notice, labels):
    headline, *points, more, _ = lines_of(crowded_question(), notice)[bool(notice) :]
    assert headline == "Apply 1,000 plans in 100 shapes? 400 plans will delete."
    assert [line.split()[0] for line in points[::2]] == labels.split()
    assert max(map(cell_len, points)) < 60
    others = count(60 if notice else 59, "other shape")
    assert more == f"Not shown: 39 deleting shapes, 142 outliers, 99 warnings, {others}."


def test_the_artifact_has_the_shapes_that_the_dialog_leaves_out():
    text = render_diffs(question := crowded_question())
    assert all(row.shape in text for row in question.rows)


@pytest.mark.parametrize("no_diffs", [False, True])
def test_no_diffs_leaves_out_every_value(no_diffs):
    question = replace(crowded_question(), no_diffs=no_diffs)
    dialog, artifact = describe(question, None), render_diffs(question)
    assert ("odd" in dialog, "odd" in artifact, f"+ {question.rows[0].name}" in artifact) == (not no_diffs,) * 3
    assert "aws_db_instance.n0" in artifact


def test_long_diffs_keep_one_of_each_shape():
    rows = (*(make_row(f"a{number}", None, RETAG) for number in range(500)), make_row("c", None, NEW_QUEUE))
    text = render_diffs(replace(asking_about(*rows), diff=lambda name: "+ x\n" * 10_000))
    assert ("### `c`" in text, "### `a0`" in text, "more plans" in text, len(text) < 400_000) == (True,) * 4
