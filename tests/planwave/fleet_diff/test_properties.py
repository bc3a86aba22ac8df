import json
import random

import pytest

from planwave.fleet_diff.changes import WorkspaceChanges
from planwave.fleet_diff.comparison import differences
from planwave.fleet_diff.lines import outlier_lines, shape_lines
from planwave.fleet_diff.merge import merge
from planwave.fleet_diff.outliers import in_values
from planwave.fleet_diff.patterns import labels_of
from tests.support.rollouts import workspace
from tests.support.samples.fleet_diffs import plan_with, resource

NAMES = ("a", "1", "null", "x/a", "prod", "{tag}", "create", "a b", "fw")


def random_value(dice, name, depth=3):
    kind = dice.randrange(8 if depth else 4)
    if kind < 4:
        return dice.choice((None, 1, True, "", "a", name, f"fw-{name}", f"{name}\nb\n", "{0}", "\0", [], {}))
    if kind == 4:
        return [random_value(dice, name, depth - 1) for _ in range(dice.randrange(4))]
    members = {dice.choice(("k", "a", name, "x[]")): random_value(dice, name, depth - 1) for _ in range(3)}
    return json.dumps(members) if kind == 5 else members


def random_plan(seed, name, **extra):
    dice = random.Random(seed)
    before, after = ({"v": random_value(dice, name), "w": random_value(dice, name)} for _ in range(2))
    plan = plan_with(resource(after | extra, before, address=f'fw.main["{dice.choice((name, "a"))}"]'))
    return WorkspaceChanges(labels_of(workspace(name, tags=("a", f"t={name}", name))), plan.resource_diffs)


@pytest.mark.parametrize("seed", range(5))
def test_any_plans_merge_and_a_value_that_none_had_is_never_covered(seed):
    dice = random.Random(seed)
    for _ in range(60):
        kinds = [dice.random() for _ in range(dice.choice((1, 2, 9)))]
        seeds = {name: dice.choice(kinds) for name in dice.sample(NAMES, dice.randint(1, len(NAMES)))}
        plans = {name: random_plan(own, name) for name, own in seeds.items()}
        diff = merge(plans, guess_patterns=True)
        assert "\0" not in "".join(shape_lines(diff) + outlier_lines(list(in_values(diff))))
        for name, own in seeds.items():
            changed = random_plan(own, name, **{dice.choice("vwz"): "never seen"})
            assert any("never seen" in each.text for each in differences(changed, diff))
        if len(plans) == 1:
            assert [list(differences(plan, diff)) for plan in plans.values()] == [[]]
