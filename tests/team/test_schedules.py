"""A few schedules of the campaign, and that its oracle can fail."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.schedules.oracle import Oracle


def campaign(folder, *arguments):
    argv = [sys.executable, "-m", "benchmarks.schedules", "--lanes=4", *arguments]
    root, env = Path(__file__).parents[2], os.environ | {"TMPDIR": str(folder)}
    done = subprocess.run(argv, cwd=root, env=env, capture_output=True, text=True, check=False)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


@pytest.mark.extended
def test_a_few_schedules_keep_every_promise(tmp_path):
    found = campaign(tmp_path, "--schedules=4")
    assert found["problems"] == []
    assert found["applies"] >= 4 * 3


@pytest.mark.extended
@pytest.mark.parametrize(("safeguard", "problem"), [("lease", "two at once"), ("rule", "unchecked code")])
def test_the_campaign_notices_a_safeguard_that_is_taken_out(tmp_path, safeguard, problem):
    assert any(problem in each for each in campaign(tmp_path, f"--break={safeguard}")["problems"])


def apply(oracle, name, rollout, commit):
    oracle.apply_begins(name, rollout, commit, oracle.states[name].serial)
    oracle.apply_ends(name, rollout, commit, succeeded=True)


@pytest.mark.parametrize(
    ("problem", "event"),
    [
        ("two at once", lambda oracle: oracle.apply_begins("a", "two", 2, planned_at_serial=0)),
        ("applied twice", lambda oracle: apply(oracle, "a", "one", 1)),
        ("unchecked code", lambda oracle: apply(oracle, "b", "one", 1)),
        ("older commit", lambda oracle: apply(oracle, "a", "two", 0)),
        ("false success", lambda oracle: oracle.exits_with_0("one", 1, "ab", set())),
        ("false record", lambda oracle: oracle.record_says("a", 0)),
        ("no convergence", lambda oracle: oracle.expect_all_to_run(1)),
    ],
)
def test_the_oracle_names_each_broken_promise(problem, event):
    oracle = Oracle(("a", "bc"))
    oracle.rollout_begins("one")
    apply(oracle, "a", "one", 1)
    event(oracle)
    assert [each.partition(":")[0] for each in oracle.problems] == [problem]
