import json

import pytest

from planwave.fleet.resolve import resolve
from planwave.fleet_file.load import load_fleet
from planwave.options import Selection
from planwave.workspace import Edge, Origin

S3 = {"bucket": "b", "key": "k"}
CLOUD = {"organization": "o", "workspaces": {"name": "n"}}


def with_backend(kind, config):
    backend = {"cloud": config} if kind == "cloud" else {"backend": {kind: config}}
    return json.dumps({"terraform": backend} if kind else {})


def reading(backend, config, **more):
    source = {"terraform_remote_state": {"s": {"backend": backend, "config": config, **more}}}
    return json.dumps({"data": source, "locals": {"x": "${data.terraform_remote_state.s.outputs.id}"}})


@pytest.mark.parametrize(
    ("owner", "settings", "reader"),
    [
        (with_backend(None, {}), "", reading("local", {"path": "${path.module}/../net/terraform.tfstate"})),
        (
            with_backend(None, {}),
            "workspace: e",
            reading("local", {"path": "../net/terraform.tfstate.d/e/terraform.tfstate"}),
        ),
        (with_backend("s3", {"bucket": "b"}), "backend_config: {key: k}", reading("s3", S3 | {"region": "${var.r}"})),
        (with_backend("s3", S3), "workspace: e", reading("s3", S3, workspace="${terraform.workspace}")),
        (with_backend("s3", S3), "workspace: e", reading("s3", S3 | {"key": "env:/e/k"})),
        (with_backend("gcs", {"bucket": "b", "prefix": "p/"}), "", reading("gcs", {"bucket": "b", "prefix": "p"})),
        (with_backend("cloud", CLOUD), "", reading("remote", CLOUD)),
    ],
    ids=["local", "local named", "backend_config", "same workspace", "s3 named", "gcs", "cloud"],
)
async def test_a_reader_follows_the_owner_of_the_state(resolved, owner, settings, reader):
    text = f"workspaces: [{{path: app, workspace: e}}, {{path: net, {settings}}}]"
    files = {"net/main.tf.json": owner, "app/main.tf.json": reader}
    result = await resolved(text, files=files)
    assert result.workspaces["app"].edges == (Edge("net", Origin.REMOTE_STATE, frozenset({"id"})),)
    assert (result.selected, result.unresolved) == (["net", "app"], [])
    assert (await resolved(no_infer=True)).selected == ["app", "net"]


@pytest.mark.parametrize(
    ("reader", "why"),
    [
        (reading("s3", S3 | {"key": "${var.k}"}), "cannot be evaluated before a plan: key"),
        (reading("s3", "${local.c}"), "cannot be evaluated before a plan: config"),
        (reading("s3", S3, workspace="${var.w}"), "cannot be evaluated before a plan: workspace"),
        (
            reading("s3", S3, workspace="other"),
            "outside the fleet: no workspace is known to keep its state at s3:b/env:/other/k",
        ),
        ("{", "syntax not understood"),
    ],
    ids=["key", "config", "workspace", "no owner", "broken"],
)
async def test_what_cannot_be_resolved_is_reported_and_blocks_nothing(resolved, reader, why):
    result = await resolved(files={"net/main.tf.json": with_backend("s3", S3), "app/main.tf.json": reader})
    (unresolved,) = result.unresolved
    assert unresolved.workspace == "app" and why in unresolved.why
    assert result.selected == ["app", "net"]


async def test_a_declared_order_decides_a_cycle_with_a_read(resolved):
    files = {"b/main.tf.json": reading("local", {"path": "../a/terraform.tfstate"})}
    result = await resolved("workspaces: [{path: a, depends_on: b}, {path: b}]", "a", files)
    assert result.selected == ["b", "a"] and result.workspaces["b"].upstreams == ["a"]


@pytest.mark.parametrize(
    ("kind", "config", "difference", "is_shared"),
    [
        (None, {}, "vars: {a: 1}", True),
        (None, {}, "workspace: default", True),
        (None, {}, "backend_config: {path: x}", True),
        (None, {}, "workspace: eu", False),
        ("local", {}, "backend_config: {path: x}", False),
        ("s3", S3, "backend_config: {secret_key: hunter2}, env: {AWS_PROFILE: x}", True),
        ("s3", S3, "backend_config: {key: x}", False),
        ("s3", S3, "env: {AWS_ENDPOINT_URL: x}", False),
        ("s3", S3 | {"key": "${var.a}"}, "vars: {a: 1}", False),
        ("s3", S3 | {"key": "${var.a}"}, "env: {AWS_SECRET_ACCESS_KEY: hunter2}", True),
        ("http", {}, "env: {TF_HTTP_ADDRESS: x}", False),
        ("pg", {"conn_str": "postgres://u:hunter2@h/d"}, "backend_config: {conn_str: 'postgres://u:new@h/d'}", True),
        ("pg", {"conn_str": "postgres://u:hunter2@h/d"}, "backend_config: {schema_name: x}", False),
    ],
)
async def test_one_state_twice_is_a_collision(resolved, kind, config, difference, is_shared):
    text = f"workspaces: [{{path: m, name: a}}, {{path: m, name: b, {difference}}}]"
    files = {"m/main.tf.json": with_backend(kind, config)}
    if is_shared:
        (collision,) = (await resolved(text, files=files)).collisions
        assert "'a' and 'b' resolve to the same state" in str(collision) and "hunter2" not in str(collision)
    else:
        a, b = (await resolved(text, files=files)).workspaces.values()
        assert a.identity != b.identity


def by_env(document):
    return json.dumps(json.loads(document) | {"variable": {"env": {}, "size": {"default": 1}}})


async def test_backends_and_references_are_evaluated_for_each_workspace(resolved, tmp_path):
    config = S3 | {"key": "${var.env}/net.tfstate"}
    files = {"net/main.tf.json": by_env(with_backend("s3", config)), "app/main.tf.json": by_env(reading("s3", config))}
    text = """
        workspaces:
          - {name: app, path: app, vars: {env: prod}}
          - {name: net-dev, path: net, vars: {env: dev}}
          - {name: net-prod, path: net, vars: {env: prod}}
    """
    result = await resolved(text, files=files)
    assert (result.workspaces["app"].upstreams, result.unresolved, result.collisions) == (["net-prod"], [], [])
    assert result.workspaces["net-dev"].identity.startswith("module:")
    overridden = await resolve(load_fleet(tmp_path), Selection(), None, {"env": "dev"})
    assert [each.workspaces for each in overridden.collisions] == [("net-dev", "net-prod")]
    assert [each.kind for each in overridden.unresolved] == ["ambiguous"]


async def test_readers_follow_a_module_that_has_yet_to_declare_its_backend(resolved):
    text = "workspaces: [{path: app}, {path: seed, backend_config: {bucket: b, key: k}}]"
    result = await resolved(text, "seed", {"app/main.tf.json": reading("s3", S3)})
    assert result.selected == ["seed", "app"] and "stays local" in result.warnings["seed"]
