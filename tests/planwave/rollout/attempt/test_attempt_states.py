"""Every state of an attempt with every result, and every way in which its run can end."""

from itertools import product

import pytest

from planwave.checks.results import Continue, Deferred, Finished, Hold, PlanAgain, as_finished
from planwave.model.backend import ApplyStatus
from planwave.rollout.attempt.states import EndedRun, State, advance, is_leftover, result_after
from planwave.vocabulary import Outcome

FAILED = Finished(Outcome.FAILED, "why")
ENDINGS = (FAILED, Hold("why"), PlanAgain("why"), Deferred("why"))
TABLE = """
              Continue  Finished  Hold   PlanAgain  Deferred
    NEW       PLANNING  ENDED     ENDED  ENDED      ENDED
    PLANNING  PLANNED   ENDED     ENDED  ENDED      ENDED
    PLANNED   CHECKED   ENDED     ENDED  ENDED      ENDED
    CHECKED   APPROVED  ENDED     ENDED  ENDED      -
    APPROVED  APPLYING  ENDED     ENDED  ENDED      -
    APPLYING  APPLIED   ENDED     -      -          -
    APPLIED   -         ENDED     -      -          -
    ENDED     -         -         -      -          -
"""


def after(state, result):
    try:
        return advance(state, result).name
    except ValueError:
        return "-"


def test_the_whole_table():
    results = (Continue(), *ENDINGS)
    found = [[type(result).__name__ for result in results]]
    found += [[state.name, *(after(state, result) for result in results)] for state in State]
    assert found == [line.split() for line in TABLE.strip().splitlines()]


def test_only_a_run_that_is_over_is_planned_again_and_only_an_apply_is_reported_as_one():
    both = (False, True)
    for ending, status, interrupted, leftover, partly in product(ENDINGS, ApplyStatus, both, both, both):
        ended = EndedRun(as_finished(ending), status, interrupted)
        result = result_after(ending, ended, is_leftover=leftover, partly_applied=partly)
        assert (as_finished(result).outcome is Outcome.APPLIED) == (status is ApplyStatus.APPLIED)
        if isinstance(result, PlanAgain):
            assert status in (ApplyStatus.NOT_APPLIED, ApplyStatus.PARTLY_APPLIED)
            assert not interrupted
            assert leftover or isinstance(ending, PlanAgain)


def test_an_earlier_partial_apply_does_not_turn_planning_again_into_a_failure():
    ending = PlanAgain("it read a state too early", after_others=True)
    result = result_after(ending, EndedRun(as_finished(ending)), is_leftover=False, partly_applied=True)
    assert isinstance(result, PlanAgain)
    assert result.after_others


@pytest.mark.parametrize(
    ("state", "ending", "found", "expected"),
    [
        (State.PLANNING, FAILED, None, False),
        (State.PLANNING, FAILED, ApplyStatus.UNCONFIRMED, False),
        (State.PLANNING, FAILED, ApplyStatus.NOT_APPLIED, True),
        (State.PLANNED, Hold("a policy"), ApplyStatus.NOT_APPLIED, False),
        (State.APPLYING, FAILED, ApplyStatus.NOT_APPLIED, False),
        (State.APPLYING, FAILED, ApplyStatus.APPLYING, False),
        (State.APPLYING, FAILED, ApplyStatus.PARTLY_APPLIED, True),
    ],
)
def test_whose_ending_it_is(state, ending, found, expected):
    assert is_leftover(state, ending, found, confirmed_elsewhere=False) is expected
