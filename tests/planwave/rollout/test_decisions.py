import random

import pytest

from planwave.checks.auto_approval import objection
from planwave.errors import BadInput
from planwave.model.binding import CODE
from planwave.model.report import Row
from planwave.options import Limits, Options, Pacing
from planwave.plan import Change, Counts, Detail, OutputChange, Plan
from planwave.rollout.deferral import awaited_outputs
from planwave.rollout.order.scheduler import chain_lengths
from planwave.rollout.stopping.watchdog import backoff
from planwave.rollout.waves import divide
from planwave.vocabulary import Output
from planwave.workspace import Edge, Origin
from tests.support.rollouts import workspace
from tests.support.scripted import plan_of


def row(*changes, **fields):
    plan = plan_of(*changes)
    planned = {"changes": plan.counts, "resources": plan.changes, "digest": "d1", "outcome": "planned"}
    return Row(name="w", backend="tofu", binding={CODE: "c1"}, **(planned | fields))


TAINTED = (Change(address="a.b", action="replace", tainted=True),)


@pytest.mark.parametrize(
    ("plan", "flags", "tainted", "held_for"),
    [
        (row(("create", "a.b"), ("update", "a.c")), {}, [], None),
        (row(("forget", "a.b")), {}, [], None),
        (row(("delete", "output.x"), changes=Counts(add=0, change=0, destroy=0)), {}, [], None),
        (row(("delete", "a.b")), {}, [], "delete a.b"),
        (row(("replace", "a.b")), {}, [], "replace a.b"),
        (row(changes=Counts(add=0, change=0, destroy=2)), {}, [], "destroy 2"),
        (row(changes=Counts()), {}, [], "not known"),
        (row(("delete", "a.b")), {"allow_deletes": True}, [], None),
        (row(("delete", "a.b")), {"operation": "destroy"}, [], None),
        (row(("replace", "a.b"), resources=TAINTED), {}, ["a.b"], None),
        (row(("replace", "a.b"), resources=TAINTED), {}, [], "replace a.b"),
        (row(("replace", "a.b")), {}, ["a.b"], "replace a.b"),
        (row(("delete", "a.b")), {}, ["a.b"], "delete a.b"),
    ],
)
def test_the_guard(plan, flags, tainted, held_for):
    found = objection(plan, Options(**{"operation": "apply", "auto_approve": True} | flags), None, tainted)
    assert held_for in found if held_for else found is None


@pytest.mark.parametrize(
    ("now", "reviewed", "flags", "held_for"),
    [
        (row(("delete", "a.b")), row(), {}, None),
        (row(digest="d2"), row(), {}, "differs"),
        (row(digest="d2"), row(), {"auto_approve": True, "allow_deletes": True}, "differs"),
        (row(digest=None), row(digest=None), {}, "could not be read"),
        (row(), row(outcome="no_changes"), {"auto_approve": True}, "was no_changes"),
        (row(), row(outcome="failed"), {}, "was failed"),
        (row(), None, {"auto_approve": True}, "no plan for this workspace"),
        (row(), row(outcome="deferred"), {}, "deferred"),
        (row(("create", "a.b")), row(outcome="deferred"), {"auto_approve": True}, None),
        (row(("delete", "a.b")), row(outcome="deferred"), {"auto_approve": True}, "delete a.b"),
    ],
)
def test_approval_from_a_report(now, reviewed, flags, held_for):
    found = objection(now, Options(operation="apply", **flags), {"w": reviewed} if reviewed else {}, [])
    assert held_for in found if held_for else found is None


def test_a_shape_is_actions_addresses_and_attribute_names():
    tags = plan_of(("update", "role.ci", "tags"), ("create", "role.new"))
    assert tags.shape == plan_of(("create", "role.new"), ("update", "role.ci", "tags"), digest="other").shape
    others = [
        plan_of(("update", "role.ci", "name"), ("create", "role.new")),
        plan_of(("replace", "role.ci", "tags"), ("create", "role.new")),
        plan_of(("update", "role.cd", "tags"), ("create", "role.new")),
        Plan(True, tags.counts, Detail.COUNTS),
    ]
    assert len({plan.shape for plan in (tags, *others)}) == 5


def waves_of(fleet, waves, *, reverse=False):
    after = {each.name: set(each.upstreams) for each in fleet}
    if reverse:
        fleet, after = fleet[::-1], {name: {o for o in after if name in after[o]} for name in after}
    return list(divide(fleet, after, Pacing(waves=waves).waves, reversible=reverse).numbers().items())


@pytest.mark.parametrize(
    ("sizes", "count", "expected"),
    [
        ("1,10%,100%", 25, [1, 2, 22]),
        ("1,10%,100%", 5, [1, 4]),
        ("2", 5, [2, 3]),
        ("10", 5, [5]),
        ("7%", 100, [7, 93]),
        ((), 3, [3]),
    ],
)
def test_wave_sizes_are_cumulative_and_round_up(sizes, count, expected):
    numbers = [wave for _, wave in waves_of([workspace(f"w{index}") for index in range(count)], sizes)]
    assert [numbers.count(wave) for wave in sorted(set(numbers))] == expected


STAGED = [workspace("other"), workspace("net", tags=("dev",)), workspace("app", "net", tags=("prod",))]
DEV, PROD = {"tags": ["dev"]}, {"tags": ["prod"]}


def test_waves_by_selection_leave_the_rest_for_last():
    assert waves_of(STAGED, [DEV, PROD]) == [("net", 1), ("app", 2), ("other", 3)]


def test_a_destroy_takes_the_waves_backwards_where_the_graph_needs_it():
    assert [name for name, _ in waves_of(STAGED, [DEV, PROD], reverse=True)] == ["other", "app", "net"]


@pytest.mark.parametrize(
    ("waves", "message"),
    [([PROD, DEV], "app is in wave 1, but waits for net"), ([1, DEV], "mixes"), ("5,2", "cumulative")],
)
def test_impossible_waves_are_bad_input(waves, message):
    with pytest.raises(BadInput, match=message):
        waves_of(STAGED, waves)


def test_the_longest_chain_goes_by_timings_else_by_depth():
    after = {"a": set(), "b": {"a"}, "slow": set()}
    assert chain_lengths(list(after), after, {}) == {"a": 2, "b": 1, "slow": 1}
    assert chain_lengths(list(after), after, {"a": 1, "b": 2, "slow": 9}) == {"a": 3, "b": 2, "slow": 9}


def test_backoff_doubles_with_jitter_within_its_bounds():
    limits, chance = Limits(backoff_min=1, backoff_max=30), random.Random(1)
    for retry, (least, most) in enumerate([(1, 2), (2, 4), (4, 8), (8, 16), (15, 30), (15, 30)], 1):
        waits = {backoff(retry, limits, chance) for _ in range(50)}
        assert len(waits) == 50
        assert least <= min(waits) < max(waits) <= most


BY_INPUT = workspace("app", inputs={"vpc": "net.id"})
BY_STATE = workspace("app", edges=[Edge("net", Origin.REMOTE_STATE, frozenset({"id"}))])
BY_WHOLE_STATE = workspace("app", edges=[Edge("net", Origin.TFE_OUTPUTS)])
KNOWN, UNKNOWN = OutputChange(Output("new")), OutputChange()


@pytest.mark.parametrize(
    ("reader", "changes", "awaited"),
    [
        (BY_INPUT, {"id": UNKNOWN}, ["net.id"]),
        (BY_INPUT, {"id": KNOWN}, []),
        (BY_INPUT, {"id": OutputChange(Output(None, sensitive=True, withheld=True))}, ["net.id"]),
        (BY_INPUT, {"other": UNKNOWN}, []),
        (BY_INPUT, None, ["net.id"]),
        (BY_STATE, {"id": KNOWN}, ["net.id"]),
        (BY_STATE, {"other": UNKNOWN}, []),
        (BY_STATE, None, ["net.id"]),
        (BY_WHOLE_STATE, {"other": KNOWN}, ["net.other"]),
        (BY_WHOLE_STATE, {}, []),
        (BY_WHOLE_STATE, None, ["net.*"]),
        (workspace("app", "net"), None, []),
    ],
)
def test_what_a_plan_waits_on(reader, changes, awaited):
    assert awaited_outputs(reader, {"net": changes}) == awaited
