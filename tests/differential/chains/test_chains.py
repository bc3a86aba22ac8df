"""A few seeds of `python -m benchmarks.preview_campaign`, and proof that its oracle can say no."""

import itertools

import pytest

from planwave.checks import auto_approval
from tests.differential.chains.cases import Link, Resource, Term, constants, make_case
from tests.differential.chains.oracle import unseen_changes
from tests.differential.chains.trial import try_case


def short_case(way, disturbance, *kinds):
    cases = map(make_case, itertools.count())
    wanted = {way, f"disturbance: {disturbance}", *kinds}
    return next(
        each for each in cases if len(each.links) == 2 and wanted <= each.kinds and "nested blocks" not in each.kinds
    )


@pytest.mark.extended
async def test_a_unit_is_approved_although_its_real_plan_masks_more_than_its_preview(tmp_path):
    finding = await try_case(
        short_case("dependency", None, "from nothing", "whole outputs", "id within a secret"), tmp_path
    )

    assert (finding.faults, finding.objections) == ([], [])
    assert finding.approved == finding.previews > 0


@pytest.mark.extended
@pytest.mark.parametrize(
    ("way", "disturbance", "kind", "reason"),
    [
        ("inputs", "order", "tofu", "data.terraform_remote_state.outside.order has changed since the preview"),
        ("remote state", "resource that is read", "terraform", "terraform_data.base.output has changed"),
        ("remote state", "upstream applied otherwise", "reader of known values", "its remote outputs changed"),
        ("dependency", "another workspace's output", "from nothing", "dependency.side.outputs.side has changed"),
        ("dependency", "environment", "from nothing", 'get_env("CHAIN_LABEL") has changed'),
    ],
)
async def test_what_hides_in_an_unknown_value_is_held_if_it_changes(tmp_path, way, disturbance, kind, reason):
    finding = await try_case(short_case(way, disturbance, kind), tmp_path)

    assert finding.faults == []
    assert reason in "".join(finding.objections)


@pytest.mark.extended
async def test_the_oracle_notices_a_planwave_that_compares_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(auto_approval, "differs_from_preview", lambda *_: None)

    finding = await try_case(short_case("inputs", "order", "from nothing"), tmp_path)

    assert finding.objections == []
    assert "reviewed: [" in "".join(finding.faults)


OLD, NEW = {"id": "1", "input": "old"}, {"id": "1", "input": "up-word", "triggers_replace": None}


@pytest.mark.parametrize(
    ("actions", "shown", "before", "after", "fault"),
    [
        (["update"], {}, OLD, NEW, None),
        (["delete", "create"], {}, OLD, NEW, None),
        (["update"], {}, OLD | {"input": "edited"}, OLD | {"input": "edited"}, None),
        (["no-op"], {}, OLD, NEW, "where the review had"),
        (["update"], {}, OLD, NEW | {"id": "2"}, "where the review had"),
        (["update"], {}, OLD, None, "where the review had"),
        (["update"], {}, OLD | {"input": "edited"}, NEW, "had changed since the review"),
        (["update"], {"input": "shown"}, OLD, NEW, "lacks what the review showed"),
        (["update"], {}, OLD, NEW | {"input": "up-other"}, "reviewed: 'up-word'"),
    ],
)
def test_the_oracle_allows_only_the_reviewed_change(actions, shown, before, after, fault):
    address, link = "terraform_data.a", Link("w1", "w0", False, {"a": Resource(Term("", "{id}-{word}".format_map))})
    plan = {"resource_changes": [{"address": address, "change": {"actions": actions, "after": shown}}]}
    states = {"at_review": {address: OLD}, "before": {address: before}, "after": {address: after} if after else {}}

    found = list(unseen_changes(link, plan, constants(2), {"output.id": {"value": "up"}}, **states))

    assert [fault in each for each in found] == ([True] if fault else [])
