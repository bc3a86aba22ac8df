"""The rules behind pins, gates and the choice of a rollout."""

import pytest

from planwave.model.report import Report, Row
from planwave.record.meant_rollout import to_cancel, to_resume
from planwave.rollout.order.gates import checks_due, nothing_was_approved, untried_files
from planwave.rollout.waves import Waves, led_by
from planwave.vocabulary import Outcome


def by_size(names):
    return Waves(tuple(names), (1, len(names)), by_size=True)


def by_stage(names):
    return Waves(tuple(names), (), whole_fleet={"a": 1, "b": 2, "c": 3, "d": 3})


@pytest.mark.parametrize(
    ("waves", "ended", "starting", "more", "expected"),
    [
        (by_size("abc"), [], 1, {}, {}),
        (by_size("abc"), [(1, "a")], 2, {}, {1: "a"}),
        (by_size("abc"), [(1, "a"), (2, "b")], 3, {}, {2: "b"}),
        (by_size("abc"), [(1, "a"), (2, "b")], 3, {"owed": {"a": 1}}, {1: "a", 2: "b"}),
        (by_size("bc"), [], 1, {"owed": {"a": 1}}, {1: "a"}),
        (by_size("abc"), [(1, "a")], 2, {"owed": {"b": 2}, "is_leading": True}, {1: "a"}),
        (by_stage("cd"), [], 3, {}, {1: "a", 2: "b"}),
        (by_stage("bc"), [(2, "b")], 3, {"passed": [1]}, {2: "b"}),
        (by_stage("abc"), [], 1, {"owed": {"b": 2}}, {}),
        (by_stage("b"), [], 2, {"owed": {"b": 2}}, {}),
        (by_stage("abd"), [(2, "b")], 3, {"owed": {"c": 1}}, {2: "b", 3: "c"}),
    ],
)
def test_which_checks_are_due(waves, ended, starting, more, expected):
    due = checks_due(waves, ended, starting=starting, **{"owed": {}, "is_leading": False} | more)
    assert {wave: "".join(names) for wave, names in due.items()} == expected


def test_earlier_canaries_lead_with_their_upstreams():
    waves = led_by(by_size("abcd"), {"a": set(), "b": set(), "c": set(), "d": {"b"}}, {"d": 1, "c": 2, "gone": 1})
    assert (waves.order, waves.leading) == (tuple("bdca"), {"b": 1, "d": 1, "c": 2})


@pytest.mark.parametrize(
    ("other", "is_closed", "untried"),
    [(Outcome.APPLIED, False, {"own"}), (Outcome.NO_CHANGES, True, {"own"}), (Outcome.FAILED, True, {"own", "shared"})],
)
def test_what_a_refusal_holds_back(other, is_closed, untried):
    outcomes = {"a": Outcome.HELD, "b": other}
    assert nothing_was_approved(outcomes, {"a"}, "ab") is is_closed
    assert untried_files({"a": {"own", "shared"}, "b": {"shared"}}, outcomes, {"a"}).keys() == untried


@pytest.mark.parametrize(
    ("newest_first", "resumed", "cancelled"),
    [
        ("drift succeeded ab, apply running ab", [], [1]),
        ("drift running ab, apply running ab", [], [0, 1]),
        ("drift succeeded ab, apply failed ab", [1], []),
        ("drift succeeded ab, apply crashed ab", [1], [1]),
        ("apply succeeded ab, apply crashed ab", [], []),
        ("apply failed ab, apply failed ab", [0], []),
        ("apply failed a, apply cancelled b", [0, 1], []),
        ("apply succeeded a, apply failed ab", [1], []),
        ("apply succeeded a, destroy failed ab", [], []),
        ("apply succeeded c, plan failed ab", [], []),
        ("plan crashed ab", [0], [0]),
    ],
)
def test_which_rollout_is_meant(newest_first, resumed, cancelled):
    reports = [
        Report(
            rollout_id=str(place),
            operation=operation,
            status=status,
            workspaces=[Row(name=name, backend="tofu") for name in names],
        )
        for place, (operation, status, names) in enumerate(map(str.split, newest_first.split(", ")))
    ]
    assert [int(report.rollout_id) for report in to_resume(reports)] == resumed
    assert [int(report.rollout_id) for report in to_cancel(reports)] == cancelled
