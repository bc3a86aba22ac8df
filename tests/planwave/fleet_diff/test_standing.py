import pytest

from planwave.ui import Answer
from tests.support.rollouts import Person
from tests.support.samples.fleet_diffs import resource, roll_out


def always(question):
    return Answer(frozenset(row.name for row in question.rows), frozenset(row.shape for row in question.rows))


def firewall(name, key=None, **changed):
    after = {"name": f"fw-{name}", "cidrs": ["10.1.0.0/16"], "tags": {"team": "net"}} | changed
    return resource(after, address=f'fw.main["{key or name}"]')


async def asked_about(tmp_path, plans, waves):
    person = Person(always)
    rollout = await roll_out(tmp_path, plans, operation="apply", person=person, waves=waves)
    assert set(rollout.outcomes.values()) == {"applied"}
    return [[row.name for row in question.rows] for question in person.questions][1:]


@pytest.mark.parametrize("waves", ["1,100%", "2,100%"])
@pytest.mark.parametrize(
    "odd",
    [
        {"cidrs": ["0.0.0.0/0"]},
        {"cidrs": ["10.1.0.0/16", "0.0.0.0/0"]},
        {"cidrs": None},
        {"tags": {}},
        {"tags": {"team": "net", "public": "yes"}},
        {"name": "fw-{workspace}"},
        {"key": "app-3"},
    ],
)
async def test_it_covers_the_values_and_patterns_shown_and_nothing_else(tmp_path, waves, odd):
    plans = {name: firewall(name) for name in ("app-1", "app-2", "app-3")}
    plans["prod"] = firewall("prod", odd.get("key"))
    plans["prod"]["change"]["after"] |= {name: value for name, value in odd.items() if name != "key"}
    assert await asked_about(tmp_path, plans, waves) == [["prod"]]


async def test_where_every_value_differs_a_new_one_is_asked_about_but_an_old_one_is_not(tmp_path):
    names = {"app-1": "p", "app-2": "q", "app-3": "r"}
    assert await asked_about(tmp_path, {name: resource({"id": own}) for name, own in names.items()}, "2,100%") == [
        ["app-3"]
    ]
    updates = {name: resource({"image": "new"}, {"image": own}) for name, own in names.items()}
    assert await asked_about(tmp_path, updates, "2,100%") == []


async def test_a_value_that_is_the_canarys_name_by_accident_is_covered_too(tmp_path):
    plans = {name: resource({"role": "api"}) for name in ("api", "web")}
    assert await asked_about(tmp_path, plans, "1,100%") == []


async def test_a_plan_whose_values_were_not_recorded_is_asked_about(tmp_path, monkeypatch):
    monkeypatch.setattr("planwave.record.rollouts.read_changes", lambda path: None)
    assert await asked_about(tmp_path, {name: firewall(name) for name in ("api", "web")}, "1,100%") == [["web"]]
