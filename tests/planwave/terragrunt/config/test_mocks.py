"""A plan is deferred where Terragrunt would use a mock or a stale output, and a mock is never applied."""

import json
from pathlib import Path

import pytest

from planwave.terragrunt.config.files import outputs_read
from planwave.terragrunt.config.mocks import MockSettings, mock_in_use
from planwave.terragrunt.config.references import dependency_references
from planwave.terragrunt.config.scope import scopes_of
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
        ({"reads": []}, {}, None),
        ({"reads": [], "skips_outputs": True}, None, None),
        ({"reads": [("absent",)]}, {}, None),
        ({"skips_outputs": True}, None, "up.id"),
        ({"is_enabled": False}, None, None),
        ({"is_enabled": None}, None, None),
        ({"is_enabled": None}, {}, "up.id"),
        ({"commands": ["plan"]}, {}, None),
        ({"commands": ["plan", "apply"]}, {}, "up.id"),
        ({"mocks": None}, {}, "up.id"),
        ({"merge_strategy": "shallow"}, {"other": 1}, "up.id"),
        ({"merge_strategy": "shallow"}, {"id": 1}, None),
        ({"merge_strategy": "shallow", "mocks": None}, {"id": 1}, None),
        ({"merge_strategy": "shallow", "reads": [()]}, {"id": 1}, "up.map"),
        ({"merge_strategy": "shallow", "reads": [()]}, {"id": 1, "map": {}}, None),
        ({"merge_strategy": "deep_map_only", "reads": [()]}, {"id": 1, "map": {}}, "up.map.key"),
        ({"merge_strategy": "deep_map_only", "reads": [("map", "key", "inner")]}, {"map": {}}, "up.map.key"),
        ({"merge_strategy": "deep_map_only", "reads": [("map", "other")]}, {"map": {"other": 1}}, None),
    ],
)
def test_when_a_mock_is_in_use(settings, real, mocked):
    settings = {"reads": [("id",)], "mocks": {"id": "mock", "map": {"key": "mock"}}} | settings
    reads = settings.pop("reads")
    said = mock_in_use(MockSettings("a", Path(), **settings), real, reads, "apply", "up")
    assert (said and said.partition(" (")[0]) == mocked


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ('{ v = dependency.a.outputs.map["key"] }', {"map.key"}),
        ('{ v = lookup(dependency.a.outputs.map, "key", dependency.a.outputs.id) }', {"map.key", "id"}),
        ("{ v = dependency.a.outputs.map[local.key] }", {"map.key"}),
        ("{ v = dependency.a.outputs.map[uuid()] }", {"map"}),
        ("{ v = keys(dependency.a.outputs.map)[0] }", {"map"}),
        ("{ v = [for key in [1] : dependency.a.outputs.map[key]] }", {"map"}),
        ("{ v = try(dependency.a.outputs.real, dependency.a.outputs.id) }", {"real"}),
        ("{ v = try(dependency.a.outputs.id, dependency.a.outputs.real) }", {"id", "real"}),
        ("{ v = local.off ? dependency.a.outputs.id : 1 }", set()),
        ("{ v = dependency.a.outputs.id == 1 ? 1 : 2 }", {"id"}),
        ("{ undeclared = dependency.a.outputs.id }", set()),
        ("{ (uuid()) = dependency.a.outputs.id }", {"id"}),
        ("merge(dependency.a.outputs, { other = dependency.a.outputs.id })", {"v"}),
        ("{ v = local.read.map.key }", {"map.key"}),
        ("{ v = include.root.dependency.a.outputs }", {""}),
    ],
)
def test_which_parts_of_the_outputs_reach_the_engine(tmp_path, inputs, expected):
    file = tmp_path / "terragrunt.hcl"
    read = 'read = read_terragrunt_config("other.hcl").dependency.a.outputs'
    file.write_text(f'locals {{\nkey = "key"\noff = false\n{read}\n}}\ninputs = {inputs}\n')
    found = dependency_references(scopes_of([file], [], {}), ["v"], lambda keys: keys[-1] == "real")
    assert {".".join(keys) for keys in found} == {f"a.outputs.{each}".rstrip(".") for each in expected}


@pytest.mark.extended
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


@pytest.mark.extended
async def test_only_the_units_that_would_get_a_mock_are_refused(fleet, live):
    unit(live / "net", BASE)
    reader(live, "one-lacking", "extra", MOCKS, SHALLOW)
    reader(live, "key-lacking", "tags", MOCKS, DEEP)
    reader(live, "skipping", "id", MOCKS, "skip_outputs = true")
    reader(live, "merging", "id", MOCKS, SHALLOW)
    reader(live, "blank-value", "tags", 'mock_outputs = { tags = { team = "MOCK" } }', DEEP)
    unit(live / "order-only", BASE, dependency("net", MOCKS, "skip_outputs = true"))

    done = await rolled(fleet)

    refused = {name.removeprefix("live/") for name, outcome in done.outcomes.items() if outcome == "failed"}
    assert refused == {"one-lacking", "key-lacking", "skipping"}
    assert all("never applies" in done.rows[f"live/{name}"].reason for name in refused)
    assert set(states(fleet)) == {"net", "merging", "blank-value", "order-only"}
    assert "MOCK" not in "".join(states(fleet).values())


def got(fleet, name):
    return json.loads(states(fleet)[name])["outputs"]["got"]["value"]


@pytest.mark.extended
async def test_what_terragrunt_applies_without_a_mock_is_applied(fleet, live):
    def falling_back(name, *settings, upstream="net"):
        inputs = f'inputs = {{ up = try(dependency.{upstream}.outputs.extra, "fallback") }}'
        unit(live / name, READER, dependency(upstream, *settings) + inputs)

    unit(live / "net", BASE)
    reader(live, "other-key", "tags.size", MOCKS, DEEP)
    reader(live, "default", "id", 'mock_outputs = { id = "default" }', "enabled = false")
    falling_back("plan-only", MOCKS, SHALLOW, 'mock_outputs_allowed_terraform_commands = ["plan"]')
    falling_back("skipped", "skip_outputs = true")
    falling_back("mocked", MOCKS, SHALLOW)

    done = await rolled(fleet)

    assert [name for name, outcome in done.outcomes.items() if outcome != "applied"] == ["live/mocked"]
    values = [got(fleet, name) for name in ("other-key", "default", "plan-only", "skipped")]
    assert values == ["1", "default", "fallback", "fallback"]
    assert "MOCK" not in "".join(states(fleet).values())


async def test_the_mock_of_an_autoinclude_file_is_never_applied(fleet, live, monkeypatch):
    monkeypatch.setenv("TG_EXPERIMENT", "stack-dependencies")
    unit(live / "net", BASE)
    added = dependency("net", MOCKS) + "inputs = { up = dependency.net.outputs.id }"
    (unit(live / "app", READER) / "terragrunt.autoinclude.hcl").write_text(added)

    refused = await rolled(fleet, select=["live/app"])

    assert refused.outcomes == {"live/app": "failed"} and "live/net.id" in refused.rows["live/app"].reason
    assert "app" not in states(fleet)


@pytest.mark.extended
async def test_a_dependency_in_a_file_that_is_read_is_judged_like_any_other(fleet, live):
    assert by_hand(unit(live / "net", BASE), "--", "apply", "-auto-approve").returncode == 0
    path = 'config_path = "${get_original_terragrunt_dir()}/../net"'
    (live / "shared.hcl").write_text(f'dependency "net" {{\n{path}\n{MOCKS}\n{SHALLOW}\n}}')
    for output in ("id", "extra"):
        value = f'read_terragrunt_config("../shared.hcl").dependency.net.outputs.{output}'
        unit(live / output, READER, f"inputs = {{ up = {value} }}")

    done = await rolled(fleet, select=["live/id", "live/extra"])

    assert done.outcomes == {"live/id": "applied", "live/extra": "failed"}
    assert "live/net.extra" in done.rows["live/extra"].reason and "MOCK" not in "".join(states(fleet).values())


@pytest.mark.extended
async def test_a_unit_with_resources_is_not_destroyed_with_a_mock(fleet, live):
    unit(live / "net", BASE)
    assert by_hand(reader(live, "app", "id", MOCKS), "--", "apply", "-auto-approve").returncode == 0

    refused = await rolled(fleet, "destroy", select=["live/app"])

    assert refused.outcomes == {"live/app": "failed"} and "never applies" in refused.rows["live/app"].reason
    assert "terraform_data" in states(fleet)["app"]
