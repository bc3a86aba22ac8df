import pytest

from benchmarks.promotion_month import Month


@pytest.mark.extended
@pytest.mark.parametrize("seed", [0, 1])  # without `on_failure: rollback`, and with it
def test_production_runs_only_what_staging_soaked_and_passed_and_is_not_starved(tmp_path, seed):
    tally = Month(tmp_path, seed, soak_hours=4).run(days=7)

    assert tally.faults == []
    assert tally.failed_checks and tally.kills and bool(tally.rollbacks) == bool(seed)
    assert tally.longest_wait <= 24
