"""A plan is deferred where Terragrunt would use a mock or a stale output, and a mock is never applied."""

from pathlib import Path

import pytest

from planwave.terragrunt.config_files import outputs_read
from planwave.terragrunt.mocks import mock_in_use
from planwave.terragrunt.unit import DependencyBlock
from tests.support.modules import fleet_file, module
from tests.support.units import by_hand, dependency, rolled, unit

BASE, READER = "../../modules//base", "../../modules//reader"
MOCKS = 'mock_outputs = { id = "MOCK", extra = "MOCK", tags = { team = "MOCK", zone = "MOCK" } }'
SHALLOW, DEEP = (f'mock_outputs_merge_strategy_with_state = "{name}"' for name in ("shallow", "deep_map_only"))


def reader(live, name, output, *settings, upstream="net"):
    inputs = f"inputs = {{ up = dependency.{upstream}.outputs.{output} }}"
    return unit(live / name, READER, dependency(upstream, *settings) + inputs)


def states(fleet):
    return {path.stem: path.read_text() for path in (fleet / "states").glob("*.tfstate")}


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ('dependency "a" {\n}', set()),
        ("dependency a {\n}\nx = dependency.b.outputs.id", set()),
        ('x = [dependency.a.outputs.id, "${dependency["a"].outputs["arn"]}"]', {"id", "arn"}),
        ("x = include.root.dependency.a.outputs.ids[0]", {"ids"}),
        ('x = [10-dependency.a.outputs.used, 10/dependency["a"].outputs.zones]', {"used", "zones"}),
        ("x = -dependency[local.name].outputs.id", {"id"}),
        ('x = ["../dependency.a", "common/dependency", local.my-dependency]', set()),
        ("x = dependency.a.inputs.name", set()),
        ("x = merge(dependency.a.outputs, {})", None),
        ("x = dependency.a.outputs[local.key]", None),
        ("x = dependency[local.name].outputs.id", {"id"}),
        ("x = [for each in dependency : each.outputs]", None),
    ],
)
def test_which_outputs_the_text_reads(tmp_path, code, expected):
    (tmp_path / "terragrunt.hcl").write_text(code)
    assert outputs_read([tmp_path / "terragrunt.hcl"], "a") == expected


@pytest.mark.parametrize(
    ("settings", "real", "mocked"),
    [
        ({}, {}, "up.id"),
        ({}, None, "up.id"),
        ({}, {"id": 1}, None),
        ({}, {"other": 1}, None),
        ({"reads": frozenset()}, {}, None),
        ({"reads": frozenset(), "skips_outputs": True}, None, None),
        ({"skips_outputs": True}, None, "up.id"),
        ({"is_enabled": False}, None, "up.id"),
        ({"is_enabled": False, "mocks": {"id": None}}, None, None),
        ({"merge_strategy": "shallow"}, {"other": 1}, "up.id"),
        ({"merge_strategy": "shallow"}, {"id": 1}, None),
        ({"merge_strategy": "shallow", "reads": None}, {"id": 1}, "up.map"),
        ({"merge_strategy": "shallow", "reads": None}, {"id": 1, "map": {}}, None),
        ({"merge_strategy": "deep_map_only", "reads": None}, {"id": 1, "map": {}}, "up.map.key"),
    ],
)
def test_when_a_mock_is_in_use(settings, real, mocked):
    defaults = {"reads": frozenset({"id"}), "mocks": {"id": "mock", "map": {"key": "mock"}}}
    said = mock_in_use(DependencyBlock("a", Path(), **(defaults | settings)), real, "up")
    assert (said and said.partition(" (")[0]) == mocked


async def test_a_new_tree_is_deferred_then_applied_in_order_then_destroyed_twice(fleet, live):
    unit(live / "net", BASE)
    reader(live, "app", "id", MOCKS)
    reader(live, "web", "id", upstream="app")

    planned = await rolled(fleet, "plan")
    assert planned.outcomes == {"live/net": "planned", "live/app": "deferred", "live/web": "deferred"}
    alone = await rolled(fleet, "plan", select=["live/web"])
    assert alone.outcomes == {"live/web": "deferred"} and "live/app.id" in alone.rows["live/web"].reason

    assert set((await rolled(fleet)).outcomes.values()) == {"applied"}
    assert "MOCK" not in "".join(states(fleet).values())

    module(fleet / "modules" / "base", value="v2")
    stale = await rolled(fleet, "plan", select=["live/net", "live/app"])
    assert stale.outcomes == {"live/net": "planned", "live/app": "deferred"}

    destroyed = await rolled(fleet, "destroy")
    assert list(destroyed.outcomes.items()) == [(f"live/{name}", "applied") for name in ("web", "app", "net")]
    assert set((await rolled(fleet, "destroy")).outcomes.values()) == {"no_changes"}


@pytest.mark.parametrize("how", ["unselected", "excluded", "outside the glob", "shared download folder"])
async def test_the_mock_of_an_upstream_that_does_not_run_is_never_applied(fleet, live, how, monkeypatch):
    unit(live / "net", BASE, 'exclude {\nif = true\nactions = ["all"]\n}' if how == "excluded" else "")
    reader(live, "app", "id", MOCKS)
    flags = {} if how in ("excluded", "outside the glob") else {"select": ["live/app"]}
    if how == "outside the glob":
        fleet_file(fleet, [{"terragrunt": "live/app"}])
    if how == "shared download folder":
        monkeypatch.setenv("TG_DOWNLOAD_DIR", str(fleet.parent / "downloads"))

    refused = await rolled(fleet, **flags)

    assert refused.outcomes == {"live/app": "failed"}
    assert "live/net.id" in refused.rows["live/app"].reason and "mock" in refused.rows["live/app"].reason
    assert "app" not in states(fleet)


async def test_only_the_units_that_would_get_a_mock_are_refused(fleet, live):
    unit(live / "net", BASE)
    reader(live, "one-lacking", "extra", MOCKS, SHALLOW)
    reader(live, "key-lacking", "tags", MOCKS, DEEP)
    reader(live, "skipping", "id", MOCKS, "skip_outputs = true")
    reader(live, "disabled", "id", MOCKS, "enabled = false")
    reader(live, "merging", "id", MOCKS, SHALLOW)
    reader(live, "blank-value", "tags", 'mock_outputs = { tags = { team = "MOCK" } }', DEEP)
    unit(live / "order-only", BASE, dependency("net", MOCKS, "skip_outputs = true"))

    done = await rolled(fleet)

    refused = {name.removeprefix("live/") for name, outcome in done.outcomes.items() if outcome == "failed"}
    assert refused == {"one-lacking", "key-lacking", "skipping", "disabled"}
    assert all("never applies" in done.rows[f"live/{name}"].reason for name in refused)
    assert set(states(fleet)) == {"net", "merging", "blank-value", "order-only"}
    assert "MOCK" not in "".join(states(fleet).values())


async def test_a_unit_with_resources_is_not_destroyed_with_a_mock(fleet, live):
    unit(live / "net", BASE)
    assert by_hand(reader(live, "app", "id", MOCKS), "--", "apply", "-auto-approve").returncode == 0

    refused = await rolled(fleet, "destroy", select=["live/app"])

    assert refused.outcomes == {"live/app": "failed"} and "never applies" in refused.rows["live/app"].reason
    assert "terraform_data" in states(fleet)["app"]
