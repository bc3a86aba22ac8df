"""Stack files, on real Terragrunt."""

import hashlib
import json
import subprocess

import pytest
from pydantic import TypeAdapter

from planwave.errors import BadInput
from planwave.modules.parse import parse
from planwave.terragrunt.sources import unit_sources
from planwave.workspace import Edge, Origin, Workspace
from tests.planwave.prepare.test_since import selection
from tests.planwave.terragrunt.listing.test_listing import resolved
from tests.support.modules import fleet_file, module
from tests.support.repositories import commit_all
from tests.support.units import FleetRollout, dependency, rolled, terragrunt_binary, unit

STACK, MADE = "terragrunt.stack.hcl", ".terragrunt-stack"


def block(name, source="../units/base", *settings, kind="unit"):
    return "\n".join([f'{kind} "{name}" {{', f'source = "{source}"', f'path = "{name}"', *settings, "}\n"])


def stack(folder, *blocks):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / STACK).write_text("".join(blocks))


def generate_by_hand(folder):
    subprocess.run([terragrunt_binary(), "stack", "generate"], cwd=folder, check=True, capture_output=True)


def times_in(folder):
    return {path: (path.stat().st_ino, path.stat().st_ctime_ns) for path in folder.rglob("*")}


@pytest.fixture
def live(fleet, calls):
    """Beside the templates `base` and `reader`, whose states lie in the generated folders."""
    module(fleet / "modules" / "base")
    module(fleet / "modules" / "reader", inputs=["up"], extra='output "got" { value = var.up }')
    unit(fleet / "units" / "base", "${get_repo_root()}/modules/base")
    unit(fleet / "units" / "reader", "${get_repo_root()}/modules/reader", 'inputs = { up = try(values.up, "none") }')
    (fleet / ".gitignore").write_text(f"{MADE}\n.terragrunt-cache\n")
    commit_all(fleet)
    return fleet / "live"


async def test_a_stack_is_applied_as_it_now_is_and_keeps_its_states(fleet, live):
    stack(live, block("app", "../units/reader", 'values = { up = "one" }'), block("old"))
    assert (await rolled(live)).outcomes == {f"{MADE}/app": "applied", f"{MADE}/old": "applied"}

    stack(live, block("app", "../units/reader", 'values = { up = "two" }'))
    second = await rolled(live)

    assert second.outcomes == {f"{MADE}/app": "applied"}
    [app], [old] = (list((live / MADE / name).rglob("terraform.tfstate")) for name in ("app", "old"))
    assert json.loads(app.read_text())["outputs"]["got"]["value"] == "two"
    assert json.loads(app.read_text())["serial"] > 1 and json.loads(old.read_text())["resources"]
    assert [(each.workspace, "no stack file" in each.why) for each in second.prepared.unresolved] == [
        (f"{MADE}/old", True)
    ]


async def test_nested_stacks_give_the_files_that_terragrunt_gives_in_place(fleet, live):
    inner = block("app", "${get_repo_root()}/units/reader", "values = { up = values.up, at = get_terragrunt_dir() }")
    stack(fleet / "stacks" / "env", inner)
    stack(
        live,
        block("env", "../stacks/env", 'values = { up = ["$${x}", 12345678901234567890, 0.1] }', kind="stack"),
        block("beside", "../units/base", "no_dot_terragrunt_stack = true"),
    )

    found = await resolved(fleet)

    assert sorted(found.selected) == [f"live/{MADE}/env/{MADE}/app", "live/beside"]
    assert found.unresolved == []
    ours = {path: path.read_bytes() for path in live.rglob("*.hcl")}
    (fleet / "units" / "base" / "terragrunt.hcl").rename(fleet / "units" / "base" / "other.hcl")
    generate_by_hand(live)
    ours[live / "beside" / "other.hcl"] = ours.pop(live / "beside" / "terragrunt.hcl")
    assert {path: path.read_bytes() for path in live.rglob("*.hcl")} == ours


async def test_what_is_no_longer_generated_goes_and_all_else_stays(fleet, live):
    (fleet / "units" / "reader" / "extra.tf").touch()
    beside = block("beside", "../units/base", "no_dot_terragrunt_stack = true")
    stack(live, block("app", "../units/reader", 'values = { up = "one" }'), beside)
    generate_by_hand(live)
    app = live / MADE / "app"
    for name in ("terraform.tfstate", "my-own.state"):
        (app / name).write_text("mine")
    (fleet / "units" / "reader" / "terraform.tfstate").write_text("the template's")
    (fleet / "units" / "reader" / "extra.tf").unlink()
    stack(live, block("app", "../units/reader"))
    fleet_file(fleet, [{"terragrunt": f"live/{MADE}/**"}, {"terragrunt": "live/*"}])

    found = await resolved(fleet)

    assert found.selected == [f"live/{MADE}/app"]
    assert found.workspaces[f"live/{MADE}/app"].unit.rendered.inputs == {"up": "none"}
    assert sorted(path.name for path in app.glob("[!.]*")) == ["my-own.state", "terraform.tfstate", "terragrunt.hcl"]
    assert (app / "terraform.tfstate").read_text() == "mine"


@pytest.mark.extended
async def test_a_remote_template_is_fetched_again_beside_the_state(fleet, live):
    path = "values = { up = md5(get_terragrunt_dir()) }"
    stack(live, block("app", f"git::file://{fleet}//units/reader", path))
    fleet_file(fleet, [{"terragrunt": "live"}])
    await resolved(fleet)
    state = live / MADE / "app" / "terraform.tfstate"
    state.write_text("mine")
    (fleet / "units" / "reader" / "new.tf").touch()
    commit_all(fleet)

    [app] = (await resolved(fleet)).workspaces.values()

    assert state.read_text() == "mine" and state.with_name("new.tf").exists()
    assert app.unit.generation.moving == (f"module git::file://{fleet}",)
    assert app.unit.rendered.inputs == {"up": hashlib.md5(str(live).encode()).hexdigest()}


@pytest.mark.extended
async def test_a_running_rollout_keeps_its_files(fleet, live):
    stack(live, block("app", "../units/reader", 'values = { up = "one" }'))
    rollout = await FleetRollout(fleet, "plan").run()
    before = times_in(live / MADE)

    with rollout.journal.owned():
        await resolved(fleet)
        stack(live, block("app", "../units/reader", 'values = { up = "two" }'))
        with pytest.raises(BadInput, match=f"rollout {rollout.journal.id} is running there"):
            await resolved(fleet)

    assert times_in(live / MADE) == before


@pytest.mark.extended
async def test_a_dependency_on_a_stack_is_one_on_each_of_its_units(fleet, live):
    stack(live / "net", block("a", "../../units/base"), block("b", "../../units/base"))
    reads = dependency("net", 'mock_outputs = { a = { id = "" } }') + "inputs = { up = dependency.net.outputs.a.id }"
    unit(live / "app", "../../modules/reader", reads)
    fleet_file(fleet, [{"terragrunt": "live/*", "env": {"TG_EXPERIMENT": "stack-dependencies"}}])

    rollout = await rolled(fleet)

    assert set(rollout.prepared.resolved.workspaces["live/app"].edges) == {
        Edge(f"live/net/{MADE}/{each}", Origin.DEPENDENCY) for each in "ab"
    }
    assert set(rollout.outcomes.values()) == {"applied"}, rollout.rows["live/app"].reason


async def test_a_stack_that_cannot_be_generated_is_refused_and_is_not_evaluated_unasked(fleet, live):
    stack(live, block("app", "../units/nowhere"))
    [note] = [each for each in (await resolved(fleet, evaluates_units=False)).unresolved if each.workspace == "live"]
    assert "not evaluated" in note.why
    with pytest.raises(BadInput, match=rf"{live}/{STACK}: Terragrunt cannot generate it.*nowhere"):
        await resolved(fleet)
    unit(live, "../modules/base")
    with pytest.raises(BadInput, match="either a unit or a stack"):
        await resolved(fleet)
    assert not (live / MADE).exists()


async def test_since_selects_the_units_whose_values_or_template_differ(fleet, live):
    here = block("here", "../units/reader", "values = { up = get_terragrunt_dir() }")
    stack(live, block("app", "../units/reader", 'values = { up = "one" }'), here, block("net"))
    fleet_file(fleet, [{"terragrunt": "live"}])
    commit_all(fleet)

    stack(live, block("app", "../units/reader", 'values = { up = "two" }'), here, block("net"))
    (fleet / "units" / "base" / "data.json").touch()

    assert await selection(fleet) == ({f"live/{MADE}/app", f"live/{MADE}/net"}, [])


async def test_the_pin_sees_an_edit_of_the_stack_file_or_of_a_template(fleet, live):
    stack(live, block("app"))
    [app] = (await resolved(live)).workspaces.values()
    modules = [await parse(app.folder)]

    def digest():
        return unit_sources(app, modules, engine="", terragrunt=terragrunt_binary(), home=fleet).digest(live)

    assert TypeAdapter(Workspace).validate_json(TypeAdapter(Workspace).dump_json(app)) == app  # as a worker gets it
    seen = [digest()]
    for file in (live / STACK, fleet / "units/base/terragrunt.hcl", app.folder / "terragrunt.hcl"):
        file.write_text(file.read_text() + "# edited\n")
        seen.append(digest())
    assert len(set(seen)) == 4


async def test_a_stack_that_a_filter_or_the_entry_excludes_is_not_generated(fleet, live):
    for name in ("kept", "filtered", "excluded"):
        stack(live / name, block("app", "../../units/base"))
    (live / ".terragrunt-filters").write_text("!./filtered | type=stack\n")
    fleet_file(fleet, [{"terragrunt": "live/*", "exclude": ["live/excluded"]}])
    [app] = (await resolved(fleet)).workspaces.values()
    assert list(live.glob(f"*/{MADE}/*")) == [app.folder] == [live / "kept" / MADE / "app"]


async def test_a_template_that_was_itself_applied_is_a_unit(fleet, live):
    stack(live, block("app", "../units/reader"), block("net"))
    (cache := fleet / "units" / "base" / ".terragrunt-cache" / "a" / "b").mkdir(parents=True)
    (cache / "terraform.tfstate").write_text("{}")
    found = await resolved(fleet)
    assert sorted(found.selected) == [f"live/{MADE}/app", f"live/{MADE}/net", "units/base"]
    assert found.passed_over["units/reader"] == "a template of a Terragrunt stack"
