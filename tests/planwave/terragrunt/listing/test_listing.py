"""Which units a tree has, and what evaluating them tells."""

import json

import psutil
import pytest

from flows.cli.fleet import show_list
from planwave.errors import BadInput
from planwave.fleet.resolve import resolve
from planwave.fleet_file.load import load_fleet
from planwave.options import Selection
from planwave.terragrunt.listing.units import paired_documents
from planwave.vocabulary import Operation
from planwave.workspace import Edge, Origin
from tests.support.modules import fleet_file, module
from tests.support.units import dependency, rolled, terragrunt_binary, unit

BASE, READER = "../../modules//base", "../../modules//reader"


async def resolved(fleet, **options):
    return await resolve(load_fleet(fleet), Selection(), None, **options)


def marking(path):
    return f'locals {{ ran = run_cmd("touch", "{path}") }}\n'


async def test_units_are_counted_from_their_text_alone(fleet):
    for name in ("modules/unused", "shared/app", "shared/db", "plain", "live/dev/inline"):
        module(fleet / name)
    (fleet / "live" / "terragrunt.hcl").write_text(marking(fleet / "ran"))
    parent = "include {\n  path = find_in_parent_folders()\n}"
    unit(fleet / "live/dev/app", "../../..//shared/app", parent)
    unit(fleet / "live/dev/db", "${get_repo_root()}/shared//db", parent)
    (fleet / "live/dev/inline/terragrunt.hcl").write_text(parent)
    unit(fleet / "live/dev/app/.terragrunt-cache/a/b", ".")

    found = await resolved(fleet, evaluates_units=False)

    assert found.selected == ["plain", "live/dev/app", "live/dev/db", "live/dev/inline"]
    assert not (fleet / "ran").exists()


async def test_a_tree_yields_its_units_and_not_their_sources(fleet, live, calls):
    module(fleet / "plain")
    module(fleet / "computed", extra='terraform {\n  backend "local" {}\n}')
    unit(live / "net", '${local.base}//${lower("COMPUTED")}', 'locals { base = "../.." }')
    unit(
        live / "app",
        READER,
        dependency("net") + "# dependency.net.outputs\ninputs = { up = dependency.net.outputs.id }",
    )
    unit(live / "last", BASE, 'dependencies { paths = ["../app"] }\nexclude {\nif = true\nactions = ["destroy"]\n}')

    found = await resolved(fleet)

    assert found.selected == ["plain", "live/net", "live/app", "live/last"]
    app, last = found.workspaces["live/app"], found.workspaces["live/last"]
    assert app.edges == (Edge("live/net", Origin.DEPENDENCY, frozenset({"id"})),)
    assert last.edges == (Edge("live/app", Origin.DEPENDENCIES),)
    assert last.unit.excluded_from == {Operation.DESTROY}
    assert app.state == f"local:{fleet}/states/app.tfstate"
    assert found.unresolved == []
    assert calls() == ["find live", "render live"]
    assert not list(fleet.rglob(".terragrunt-cache"))
    assert (await resolved(fleet, evaluates_units=False)).workspaces["live/app"].identity == app.identity


async def test_units_outside_the_entry_are_not_evaluated(fleet, live):
    for name in ("dev/a", "dev/b", "test/a"):
        unit(live / name, f"../{BASE}")
    unit(live / "test/b", f"../{BASE}", marking(fleet / "ran"))
    (live / ".terragrunt-excludes").write_text("dev/b\n")
    fleet_file(fleet, [{"terragrunt": "live/**", "exclude": ["live/test/b"]}])

    found = await resolved(fleet)

    assert {name: bool(each.unit.excluded_from) for name, each in found.workspaces.items()} == {
        "live/dev/a": False,
        "live/dev/b": True,
        "live/test/a": False,
    }
    assert all(each.unit.rendered for each in found.workspaces.values())
    assert not (fleet / "ran").exists()


async def test_what_is_not_supported_or_not_sound_is_named(fleet, live):
    unit(live / "broken", BASE, 'inputs = { password = "hunter2-hunter2", other = nothing() }')
    unit(live / "plugged", BASE, 'engine { source = "/nowhere" }')

    notes = {note.workspace: note.why for note in (await resolved(fleet)).unresolved}

    assert "`engine` blocks are not supported" in notes["live/plugged"]
    assert "nothing" in notes["live/broken"] and "hunter2" not in notes["live/broken"]


async def test_a_value_of_from_env_is_masked_in_reasons_and_addresses(fleet, live, monkeypatch):
    monkeypatch.setenv("PROD_ROLE", "hunter2-hunter2")
    (live / "root.hcl").write_text((live / "root.hcl").read_text().replace("states", '${get_env("ROLE")}'))
    unit(live / "broken", BASE, 'locals { ran = run_cmd("false", get_env("ROLE")) }')
    unit(live / "sound", BASE)
    fleet_file(fleet, [{"terragrunt": "live/*", "env": {"ROLE": {"from_env": "PROD_ROLE"}}}])

    found = await resolved(fleet)

    [note] = found.unresolved
    assert '"false (sensitive)"' in note.why and "hunter2" not in note.why
    assert found.workspaces["live/sound"].state == f"local:{fleet}/(sensitive)/sound.tfstate"


async def test_a_folder_that_terragrunt_does_not_find_is_left_out_by_name(fleet, live):
    unit(live / "sound", BASE)
    (live / "json").mkdir()
    (live / "json" / "terragrunt.hcl.json").write_text(json.dumps({"terraform": {"source": BASE}}))

    found = await resolved(fleet)

    assert found.selected == ["live/sound"]
    assert {note.workspace for note in found.unresolved if "left out" in note.why} == {"live/json"}
    fleet_file(fleet, [{"terragrunt": "live/json"}])
    with pytest.raises(BadInput, match=r"live/json.*not a terragrunt\.hcl\.json"):
        await resolved(fleet)


@pytest.mark.parametrize(("binary", "why"), [("./nowhere", "not an executable"), ("false", "too old")])
def test_list_names_and_counts_the_units_without_terragrunt(fleet, live, capsys, binary, why):
    unit(live / "a", BASE)
    unit(live / "b", BASE)
    fleet_file(fleet, [{"terragrunt": "live/*"}], terragrunt={"binary": binary})

    show_list({"fleet": fleet}, as_json=True)

    listing = json.loads(capsys.readouterr().out)
    assert [row["name"] for row in listing["workspaces"]] == ["live/a", "live/b"]
    [note] = listing["unresolved"]
    assert "2 units" in note["what"] and why in note["why"]
    with pytest.raises(BadInput, match=why):
        show_list({"fleet": fleet, "strict": True}, as_json=True)


def test_a_list_that_evaluates_nothing_says_that_it_has_no_order(fleet, live, capsys):
    unit(live / "a", BASE)
    show_list({"fleet": fleet, "no_infer": True}, as_json=False)
    assert "1 unit found by file name alone" in capsys.readouterr().out


async def test_two_units_with_one_state_collide(fleet, live):
    (live / "root.hcl").write_text((live / "root.hcl").read_text().replace("${path_relative_to_include()}", "same"))
    unit(live / "a", BASE)
    unit(live / "b", BASE)
    assert [each.workspaces for each in (await resolved(fleet)).collisions] == [("live/a", "live/b")]


async def test_a_terragrunt_that_is_too_old_or_missing_is_named(fleet, live):
    unit(live / "a", BASE)
    for binary, message in ((terragrunt_binary("0.85.1"), "too old"), ("./nowhere", "not an executable")):
        fleet_file(fleet, [{"terragrunt": "live/*"}], terragrunt={"binary": str(binary)})
        with pytest.raises(BadInput, match=message):
            await resolved(fleet)


async def test_a_command_that_hangs_is_stopped_and_its_unit_is_named(fleet, live):
    unit(live / "sound", BASE)
    script = f"setsid sleep 600 & echo $! $$ > {fleet}/pids; exec sleep 600"
    unit(live / "stuck", BASE, f'locals {{ ran = run_cmd("sh", "-c", "{script}") }}')
    fleet_file(fleet, [{"terragrunt": "live/*"}], terragrunt={"timeout": 1})

    with pytest.raises(BadInput, match=r"live/stuck: `sleep`.*timeout"):
        await resolved(fleet)

    pids = set(map(int, (fleet / "pids").read_text().split()))
    assert not [
        each for each in psutil.process_iter(["status"]) if each.pid in pids and each.info["status"] != "zombie"
    ]


async def test_units_under_a_hidden_folder_are_found(fleet, live, calls):
    unit(live / ".old" / "a", f"../{BASE}")
    unit(live / "b", BASE)
    assert (await resolved(fleet)).selected == ["live/.old/a", "live/b"]
    assert calls() == ["find live", "render live"]
    (unit(live / ".downloads" / "a" / "b" / "module", BASE).parent / ".terragrunt-source-version").touch()
    assert (await resolved(fleet)).selected == ["live/.old/a", "live/b"]


async def test_with_every_unit_excluded_there_is_nothing_to_do(fleet, live):
    unit(live / "a", BASE, 'exclude {\nif = true\nactions = ["all"]\n}')
    rollout = await rolled(fleet)
    assert rollout.outcomes == {}
    assert "Left out, as Terragrunt excludes them: live/a." in rollout.prepared.warnings


@pytest.mark.parametrize(
    ("lines", "paired"),
    [("aAbB", "ab"), ("bB-aA", "ab"), ("abBA", ""), ("abAB", ""), ("AaBb", ""), ("AB", ""), ("aAb", "")],
)
def test_a_document_counts_only_straight_after_the_name_of_its_unit(tmp_path, lines, paired):
    printed = {name: f"Debug: Rendering config ./{name}/terragrunt.hcl" for name in "ab"} | {"-": "what a command says"}
    printed |= {name.upper(): json.dumps({"dependencies": None, "of": name}) for name in "ab"}
    documents = paired_documents("\n".join(printed[each] for each in lines), tmp_path)
    assert {folder.name: each["of"] for folder, each in documents.items()} == {name: name for name in paired}


async def test_documents_that_come_in_another_order_go_to_their_own_units(fleet, live):
    program = fleet / "terragrunt"
    real = f'{terragrunt_binary()} "$@"'
    program.write_text(f'#!/bin/sh\ncase "$*" in *--all*) {real} | tac;; *) exec {real};; esac\n')
    program.chmod(0o700)
    for name in "ab":
        unit(live / name, BASE)
    fleet_file(fleet, [{"terragrunt": "live/*"}], terragrunt={"binary": str(program)})
    states = {name: each.state for name, each in (await resolved(fleet)).workspaces.items()}
    assert states == {f"live/{name}": f"local:{fleet}/states/{name}.tfstate" for name in "ab"}


async def test_a_dependency_in_a_read_file_or_an_autoinclude_gives_order(fleet, live):
    unit(live / "net", BASE)
    block = 'dependency "net" {\nconfig_path = %s\nmock_outputs = { id = "mock" }\n}\n'
    reads = "inputs = { up = dependency.net.outputs.id }"
    (live / "common.hcl").write_text(block % '"${get_original_terragrunt_dir()}/../net"' + reads)
    unit(live / "a", READER, 'inputs = read_terragrunt_config(find_in_parent_folders("common.hcl")).inputs')
    (unit(live / "b", READER) / "terragrunt.autoinclude.hcl").write_text(block % '"../net"' + reads)
    fleet_file(fleet, [{"terragrunt": "live/*", "env": {"TG_EXPERIMENT": "stack-dependencies"}}])

    found = (await resolved(fleet)).workspaces

    assert found["live/a"].edges == (Edge("live/net", Origin.DEPENDENCY),)
    assert found["live/b"].edges == (Edge("live/net", Origin.DEPENDENCY, frozenset({"id"})),)
    (live / "common.hcl").write_text(block % 'run_cmd("echo", "net")' + reads)
    with pytest.raises(BadInput, match=r"live/a: it reads live/common\.hcl.*depends_on"):
        await resolved(fleet)


async def test_each_workspace_of_a_unit_has_its_own_identity_and_upstream(fleet, live):
    unit(live / "net", BASE)
    unit(live / "app", READER, dependency("net") + "inputs = { up = dependency.net.outputs.id }")
    entry = {"terragrunt": "live/*", "name": "{path}-{w}", "workspace": "{w}", "matrix": {"w": ["default", "qa"]}}
    fleet_file(fleet, [entry])

    found = (await resolved(fleet)).workspaces

    assert [edge.upstream for edge in found["live/app-qa"].edges] == ["live/net-qa"]
    assert found["live/app-default"].identity == f"terragrunt:{live}/app"
    assert found["live/app-qa"].identity == f"terragrunt:{live}/app#qa"
    fleet_file(fleet, [{"terragrunt": "live/net"}], defaults={"workspace": "qa"})
    with pytest.raises(BadInput, match="write `workspace: qa` or `workspace: default`"):
        await resolved(fleet)
