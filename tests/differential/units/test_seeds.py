"""A few seeds of `python -m benchmarks.differential_campaign --units`, and proof that the judge can say no."""

import pytest

from tests.differential.through_planwave import Ending
from tests.differential.trial import Verdict
from tests.differential.units.cases import make_case
from tests.differential.units.tree import MOCK
from tests.differential.units.trial import ByHand, judge, try_seed

# A missing output under autoinclude; a named workspace destroyed; nested stacks; a stand-in under a hidden folder.
SEEDS = (39, 5, 642, 1279)


@pytest.mark.extended
@pytest.mark.parametrize("seed", SEEDS)
def test_units_end_as_they_do_by_hand(seed, tmp_path):
    finding = try_seed(seed, tmp_path)
    assert finding.passes, f"{finding.verdict}: {finding.detail}"


def test_a_seed_decides_its_tree():
    assert make_case(7) == make_case(7) != make_case(12)


def states(network, database):
    return {"network: a": network, "database: a": database}


OLD, HALF, NEW, MOCKED = states("1", "1"), states("2", "1"), states("2", "2"), states("2", MOCK)
SUCCEEDED, REFUSED = Ending("succeeded"), Ending("refused", "TG_FILTER is set")
STOPPED = Ending("failed", "live/database failed: it needs an output")


@pytest.mark.parametrize(
    ("ending", "expected", "found", "word", "verdict"),
    [
        (SUCCEEDED, ByHand(NEW), NEW, None, Verdict.EQUAL),
        (SUCCEEDED, ByHand(NEW), HALF, "TG_FILTER", Verdict.DIFFERENT),
        (SUCCEEDED, ByHand(MOCKED), MOCKED, None, Verdict.DIFFERENT),
        (SUCCEEDED, ByHand(HALF, "exit 1"), HALF, None, Verdict.DIFFERENT),
        (REFUSED, ByHand(NEW), OLD, "TG_FILTER", Verdict.REFUSED),
        (REFUSED, ByHand(NEW), OLD, "TF_WORKSPACE", Verdict.NEEDLESSLY_REFUSED),
        (REFUSED, ByHand(NEW), HALF, "TG_FILTER", Verdict.DIFFERENT),
        (STOPPED, ByHand(MOCKED), HALF, None, Verdict.REFUSED),
        (STOPPED, ByHand(MOCKED), NEW, None, Verdict.DIFFERENT),
        (STOPPED, ByHand(MOCKED), states("3", "1"), None, Verdict.DIFFERENT),
        (STOPPED, ByHand(NEW), HALF, None, Verdict.FAILED),
    ],
)
def test_only_equal_states_or_a_needed_refusal_pass(ending, expected, found, word, verdict):
    assert judge(ending, OLD, expected, found, {"a cause": word} if word else {}).verdict is verdict
