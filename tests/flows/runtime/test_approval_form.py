"""What the approval dialog offers, and what each reply means."""

from dataclasses import replace

import pytest
from prefect.utilities.schema_tools import validate

from flows.runtime.approval_form import ContradictoryReply, DialogReply, answer_from, schema_for
from planwave.fleet_diff.outliers import Outlier
from planwave.fleet_diff.review import FleetDiff
from planwave.model.report import Row
from planwave.plan import Counts
from planwave.ui import Question
from planwave.vocabulary import Operation
from tests.support.samples.reports import DROP_DATABASE, RETAG, make_row

ROWS = tuple(
    Row(name=name, backend="tofu", shape=shape, changes=Counts(add=1, change=0, destroy=int(shape == "deletes")))
    for name, shape in {"a": "adds", "b": "adds", "c": "deletes"}.items()
)
QUESTION = Question(Operation.APPLY, ROWS, lambda name: f"+ {name}", "plans", 60)


@pytest.mark.parametrize(
    ("reply", "approved", "standing"),
    [
        ({"approve": "none"}, "", ()),
        ({"approve": "all"}, "abc", ()),
        ({"approve": "all", "standing": ["adds"]}, "abc", ["adds"]),
        ({"approve": "selected", "shapes": ["adds"], "workspaces": None}, "ab", ()),
        ({"approve": "selected", "shapes": ["deletes"], "workspaces": ["a", "stranger"]}, "ac", ()),
        ({"approve": "selected", "standing": ["adds"]}, "ab", ["adds"]),
        ({"approve": "selected", "workspaces": ["a"], "standing": ["adds"]}, "a", ["adds"]),
        ({"approve": "except", "workspaces": ["a"], "standing": ["adds"]}, "bc", ["adds"]),
        ({"approve": "except", "workspaces": ["a"]}, "bc", ()),
        ({"approve": "except", "shapes": ["deletes"], "workspaces": ["b"]}, "a", ()),
        ({"approve": "except", "shapes": ["deletes"], "standing": ["adds"]}, "ab", ["adds"]),
    ],
)
def test_replies(reply, approved, standing):
    answer = answer_from(DialogReply(question="key", **reply), QUESTION, "key")
    assert (answer.approved, answer.standing) == (set(approved), set(standing))


@pytest.mark.parametrize(
    "reply",
    [
        {"approve": "all", "question": "an earlier key"},
        {"approve": "none", "shapes": ["adds"]},
        {"approve": "selected"},
        {"approve": "all", "workspaces": ["a"]},
        {},
        {"shapes": ["adds"]},
        {"approve": "except"},
        {"approve": "except", "workspaces": ["stranger"]},
        {"approve": "except", "standing": ["adds"]},
        {"approve": "except", "shapes": ["adds"], "standing": ["adds"]},
        {"approve": "usual", "workspaces": ["a"]},
    ],
)
def test_a_reply_that_is_stale_or_contradicts_itself_approves_nothing(reply):
    with pytest.raises(ContradictoryReply):
        answer_from(DialogReply(**{"question": "key", **reply}), QUESTION, "key")


def test_a_shape_that_deletes_is_not_offered_for_the_rest_of_the_rollout():
    assert schema_for(QUESTION, "key")["properties"]["standing"]["items"]["enum"] == ["adds"]


@pytest.mark.parametrize(
    ("reply", "is_accepted"),
    [
        ({"approve": "none"}, True),
        ({"approve": "all", "shapes": None, "workspaces": [], "standing": ["adds"]}, True),
        ({"approve": "selected", "shapes": ["deletes"], "workspaces": ["a"]}, True),
        ({}, False),
        ({"approve": "selected", "shapes": ["unknown"]}, False),
    ],
)
def test_the_server_takes_what_scripts_send_and_refuses_a_form_left_as_it_opened(reply, is_accepted):
    schema = schema_for(QUESTION, "key")
    defaults = {name: field["default"] for name, field in schema["properties"].items() if "default" in field}
    assert defaults == {"question": "key"}
    assert (not validate(defaults | reply, schema)) is is_accepted


def test_choices_are_labelled_in_words():
    rows = (make_row("a", None, RETAG), make_row("b", None, RETAG), make_row("db", None, DROP_DATABASE))
    diff = FleetDiff((Outlier(("b",), "aws_iam_role.ci", "tags = {}", "1 other"),))
    fields = schema_for(replace(QUESTION, rows=rows, fleet_diff=diff), "key")["properties"]

    def labels(name):
        choices = fields[name].get("items", fields[name])
        return dict(zip(choices["enum"], choices["x-enum-varnames"], strict=True))

    assert labels("approve")["none"] == "Nothing: discard 3 plans"
    assert labels("workspaces") == {"a": "a", "b": "b (outlier)", "db": "db (may delete)"}
    assert labels("shapes") == {
        rows[2].shape: f"db: delete aws_db_instance.main (shape {rows[2].shape})",
        rows[0].shape: f"2 plans: update aws_iam_role.ci (tags) (shape {rows[0].shape})",
    }
