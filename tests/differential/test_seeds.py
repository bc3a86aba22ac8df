"""A few seeds of `python -m benchmarks.differential_campaign`, and proof that the judge can say no."""

import json

import pytest

from tests.differential import trial
from tests.differential.cases import make_case
from tests.differential.through_planwave import Ending
from tests.differential.trial import Verdict, judge, try_seed

SEEDS = (1, 3, 9, 25, 26, 28, 30, 39, 43, 46, 56, 59, 70, 116, 122, 156, 157, 264)


@pytest.mark.extended
@pytest.mark.parametrize("seed", SEEDS)
def test_planwave_does_what_the_engine_does_by_hand(seed, tmp_path):
    finding = try_seed(seed, tmp_path)
    assert finding.passes, f"{finding.verdict}: {finding.detail}"


def test_the_seeds_cover_every_kind_of_case():
    def kinds(seeds):
        return {kind for seed in seeds for kind in make_case(seed).kinds}

    assert kinds(SEEDS) == kinds(range(500))


def test_a_seed_decides_its_case():
    assert make_case(7) == make_case(7) != make_case(12)


@pytest.mark.extended
def test_an_output_of_another_type_is_noticed(tmp_path, monkeypatch):
    take = trial.take_through_planwave

    def take_and_spoil(case, number, folder, command):
        ending = take(case, number, folder, command)
        state = json.loads((path := folder / "app" / "terraform.tfstate").read_text())
        next(iter(state["outputs"].values()))["type"] = "spoiled"
        path.write_text(json.dumps(state))
        return ending

    monkeypatch.setattr(trial, "take_through_planwave", take_and_spoil)
    plain = {"backend: none", "history: none", "opentofu-1.11.5"}
    unwanted = {"named workspace", "ephemeral", "source: inputs", "env: -exclude"}
    cases = map(make_case, range(5000))
    case = next(each for each in cases if plain <= each.kinds and not (unwanted & each.kinds or each.cause))
    finding = try_seed(case.seed, tmp_path)
    assert finding.verdict is Verdict.DIFFERENT and "app/terraform.tfstate: output." in finding.detail


OLD, NEW = {"app: a": "1"}, {"app: a": "2"}


@pytest.mark.parametrize(
    ("how", "expected", "found", "may_refuse", "verdict"),
    [
        ("succeeded", NEW, NEW, False, Verdict.EQUAL),
        ("succeeded", NEW, OLD, True, Verdict.DIFFERENT),
        ("succeeded", NEW, NEW | {"elsewhere: a": "2"}, True, Verdict.DIFFERENT),
        ("succeeded", None, OLD, True, Verdict.DIFFERENT),
        ("refused", NEW, OLD, True, Verdict.REFUSED),
        ("refused", NEW, OLD, False, Verdict.NEEDLESSLY_REFUSED),
        ("refused", NEW, NEW, True, Verdict.DIFFERENT),
        ("failed", NEW, OLD, True, Verdict.FAILED),
    ],
)
def test_only_equal_states_or_a_needed_refusal_pass(how, expected, found, may_refuse, verdict):
    assert judge(Ending(how), OLD, expected, found, may_refuse=may_refuse).verdict is verdict
