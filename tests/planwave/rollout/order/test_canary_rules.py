"""The rules behind pins, gates and the choice of a rollout."""

import pytest

from planwave.model.report import Report, Row
from planwave.record.meant_rollout import to_cancel, to_resume
from planwave.rollout.waves import Waves, led_by


def by_size(names):
    return Waves(tuple(names), (1, len(names)), by_size=True)


def test_earlier_canaries_lead_with_their_upstreams():
    waves = led_by(by_size("abcd"), {"a": set(), "b": set(), "c": set(), "d": {"b"}}, {"d": 1, "c": 2, "gone": 1})
    assert (waves.order, waves.leading) == (tuple("bdca"), {"b": 1, "d": 1, "c": 2})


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
