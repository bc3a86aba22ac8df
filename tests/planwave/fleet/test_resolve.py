import pytest

from planwave.errors import BadInput
from planwave.fleet.module_checks import check_modules
from planwave.workspace import Edge, Origin, OutputRef

CHAIN = """
workspaces:
  - {path: app, depends_on: db, tags: [prod, team=web]}
  - {path: lone, tags: prod}
  - {path: db, inputs: {id: net.v1.id}}
  - {path: net, name: net.v1}
"""
BACKEND = 'terraform {\n backend "local" {}\n}\n'


@pytest.mark.parametrize(
    ("flags", "selected"),
    [
        ({}, "lone net.v1 db app"),
        ({"select": ["a*", "./db/"]}, "db app"),
        ({"tag": ["prod", "team=web"]}, "app"),
        ({"exclude": ["*p"]}, "lone net.v1 db"),
        ({"select": ["app"], "with_upstream": True, "exclude": ["db"]}, "net.v1 app"),
        ({"select": ["db"], "with_downstream": True}, "db app"),
    ],
)
async def test_selection_and_order(resolved, flags, selected):
    result = await resolved(CHAIN, "app lone db net", **flags)
    assert result.selected == selected.split()
    assert result.workspaces["db"].inputs == {"id": OutputRef("net.v1", "id")}
    assert result.workspaces["db"].edges == (Edge("net.v1", Origin.INPUTS),)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"select": ["db", "apq"]}, "'apq' matches no workspace; did you mean 'app'"),
        ({"tag": ["prd"]}, "--tag prd; did you mean 'prod'"),
        ({"exclude": ["*"]}, "matches no workspace"),
        ({"project": "p"}, "matches no workspace"),
    ],
)
async def test_empty_selections(resolved, flags, message):
    with pytest.raises(BadInput, match=message):
        await resolved(CHAIN, "app lone db net", **flags)


async def test_a_list_of_names(resolved, tmp_path):
    async def select(text, fleet=CHAIN, **flags):
        flags["workspaces_from"] = tmp_path / "list"
        return (await resolved(fleet, "app lone db net", {"list": text}, **flags)).selected

    assert await select("app\nlone\ndb", tag=["prod"]) == ["lone", "app"]
    with pytest.raises(BadInput, match="list:2: no workspace is named 'LONE'; did you mean 'lone'"):
        await select("app\nLONE")
    with pytest.raises(BadInput, match="list:1: 'app' is a workspace, but"):
        await select("app\nname\ndb", CHAIN + "  - {path: app, name: name, workspace: x}")


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ("{path: app, depends_on: db}, {path: db, depends_on: app}", "cycle: (app -> db -> app|db -> app -> db)"),
        ("{path: app, depends_on: app}", "cycle: app -> app"),
        (
            "{path: app}, {path: db, inputs: {x: ap.id}}",
            ":1: inputs names an unknown workspace 'ap'; did you mean 'app'",
        ),
        ("{path: app}, {path: db, name: app}", "duplicate workspace name 'app'"),
        ("{path: apps}", "'apps' does not exist; did you mean 'app'"),
        ("{path: .}", "has no configuration"),
        ("{path: app, var_files: x.tfvars}", "var file 'x.tfvars' does not exist"),
        ("{discover: x/*}", "no root module matches"),
        ("{discover: '*'}, {discover: 'a*', tags: x}", "duplicate workspace name"),
    ],
)
async def test_bad_fleets(resolved, entries, message):
    with pytest.raises(BadInput, match=message):
        await resolved(f"workspaces: [{entries}]", "app db")


async def test_defaults_are_merged(resolved, tmp_path):
    text = """
    defaults: {vars: {a: 1, b: 1, c: 1}, env: {A: x}, var_files: one, tags: t, retries: 1, lock_timeout: 1m}
    workspaces:
      - {path: app, vars: {b: 2}, inputs: {c: db.c}, env: {B: y}, var_files: two, tags: {k: v}, plan_timeout: 5s}
      - {path: db, lock_timeout: 0}
    """
    app, db = (await resolved(text, "app db", {"one": "", "two": ""})).workspaces.values()
    assert (app.vars, app.spec.env, app.tags) == ({"a": 1, "b": 2}, {"A": "x", "B": "y"}, ("t", "k=v"))
    assert app.spec.var_files == (tmp_path / "one", tmp_path / "two")
    assert app.limits.given() == {"retries": 1, "plan_timeout": 5}
    assert (app.spec.lock_timeout, db.spec.lock_timeout) == (60, 0)


async def test_discovery_finds_root_modules_once(resolved, write):
    root = write({"app/main.tofu": 'module "m" { source = "../lib" }', "сеть 1/x.tf": "", "modules/r/x.tf": BACKEND})
    (root / "a-link").symlink_to(root / "app")
    (root / "app/loop").symlink_to(root)
    result = await resolved(modules="lib modules/unused .hidden app/.terraform/modules/x app/nested")
    assert result.selected == ["app", "app/nested", "modules/r", "сеть 1"]


async def test_an_entry_takes_over_from_a_pattern(resolved):
    text = """
    workspaces:
      - {discover: s/*, exclude: s/old, depends_on: s/base, tags: found}
      - {path: s/api, tags: own}
    """
    result = await resolved(text, "s/api s/base s/old s/web s/web/deep")
    found = {name: (workspace.tags, workspace.upstreams) for name, workspace in result.workspaces.items()}
    assert found == {"s/base": (("found",), []), "s/web": (("found",), ["s/base"]), "s/api": (("own",), [])}


async def test_an_empty_folder_is_bad_input(resolved):
    with pytest.raises(BadInput, match=r"no planwave\.yaml and no root module"):
        await resolved()


async def test_a_chain_longer_than_the_recursion_limit(resolved):
    lines = [f"- {{name: w{n}, path: a, workspace: w{n}, depends_on: w{n + 1}}}" for n in range(1200)]
    text = "\n".join(["workspaces:", *lines, "- {name: w1200, path: a}"])
    result = await resolved(text, "a", select=["w0"], with_upstream=True)
    assert result.selected == [f"w{n}" for n in range(1200, -1, -1)]


async def test_check_modules(resolved, monkeypatch):
    monkeypatch.setenv("TF_VAR_shell", "1")
    required = ("region", "id", "shell", "env", "auto", "file", "flag")
    files = {
        "app/main.tf": "".join(f'variable "{name}" {{}}\n' for name in required),
        "app/x.auto.tfvars.json": '{"auto": 1}',
        "app.tfvars": "file = 1",
        "net/main.tf": 'output "vpc_id" { value = 1 }',
        "broken/main.tf": "{",
    }
    text = """
    defaults: {vars: {owner: x}}
    workspaces:
      - {path: app, vars: {regoin: x}, inputs: {id: net.vpcid}, env: {TF_VAR_env: x}, var_files: app.tfvars}
      - {discover: "*"}
    """
    findings = check_modules(await resolved(text, files=files), given=["flag"])
    assert findings.errors == [
        "broken: main.tf: syntax not understood at line 1",
        "app: input 'id' reads the output 'vpcid', which net does not declare; did you mean 'vpc_id'?",
    ]
    (missing,) = findings.warnings
    assert "required variable 'region'" in missing


async def test_mending_a_syntax_error_does_not_move_a_local_state(resolved):
    broken = await resolved("workspaces: [{path: app}]", files={"app/main.tf": "{"})
    mended = await resolved("workspaces: [{path: app}]", files={"app/main.tf": "locals {}"})
    assert broken.modules["app"].problems and not mended.modules["app"].problems
    assert broken.workspaces["app"].identity == mended.workspaces["app"].identity


async def test_applied_in_says_when_a_workspace_has_left_the_fleet(resolved):
    with pytest.raises(BadInput, match="that rollout applied 'old', which this fleet no longer has"):
        await resolved(modules="new", select=("old",), applied_in="20260101-100000-abcdef")
