import json

import pytest

from planwave.states.names import state_name
from tests.planwave.fleet.test_inference import reading, with_backend
from tests.planwave.tofu.state_server import BACKEND, state_server
from tests.support.modules import fleet_file
from tests.support.units import rolled

URL = "http://127.0.0.1:1/states/net"
AZURE = {"storage_account_name": "a", "container_name": "c", "key": "k"}
OCI = {"namespace": "n", "bucket": "b"}
S3 = {"bucket": "b", "key": "k"}
SUFFIX = {"secret_suffix": "s"}


@pytest.fixture
def pair(resolved):
    """`app` reads a state, and comes before `net` in the file."""

    async def resolve(backend, written, read, net=None, app=None, **more):
        entries = [{"path": "app", **(app or {})}, {"path": "net", **(net or {})}]
        files = {"net/main.tf.json": with_backend(backend, written), "app/main.tf.json": reading(backend, read, **more)}
        return await resolved(json.dumps({"workspaces": entries}), files=files)

    return resolve


@pytest.mark.parametrize("given", ["env", "from_env", "shell"])
@pytest.mark.parametrize("side", ["net", "app"])
@pytest.mark.parametrize(
    ("backend", "rest", "key", "variable", "value", "other"),
    [
        ("http", {}, "address", "TF_HTTP_ADDRESS", URL, URL + "2"),
        ("pg", {}, "conn_str", "PG_CONN_STR", "postgres://h/d", "postgres://h/e"),
        ("pg", {"conn_str": "postgres://h/d"}, "schema_name", "PG_SCHEMA_NAME", "net", "db"),
        ("pg", {"conn_str": "postgres://h/d"}, "table_name", "PG_TABLE_NAME", "net", "db"),
        ("kubernetes", SUFFIX, "namespace", "KUBE_NAMESPACE", "net", "db"),
        ("kubernetes", SUFFIX, "host", "KUBE_HOST", "https://a", "https://b"),
        ("s3", S3, "endpoint", "AWS_ENDPOINT_URL_S3", "https://a", "https://b"),
        ("gcs", {"bucket": "b"}, "storage_custom_endpoint", "GOOGLE_STORAGE_CUSTOM_ENDPOINT", "http://a", "http://b"),
        ("azurerm", AZURE, "environment", "ARM_ENVIRONMENT", "china", "public"),
        ("oci", OCI, "key", "OCI_key", "net", "db"),
    ],
)
async def test_a_variable_stands_for_its_setting(
    pair, monkeypatch, given, side, backend, rest, key, variable, value, other
):
    monkeypatch.setenv(variable if given == "shell" else "SOURCE", value)
    entry = {} if given == "shell" else {"env": {variable: value if given == "env" else {"from_env": "SOURCE"}}}
    for spelled, upstreams in ((value, ["net"]), (other, [])):
        configs = (rest, rest | {key: spelled}) if side == "net" else (rest | {key: spelled}, rest)
        assert (await pair(backend, *configs, **{side: entry})).workspaces["app"].upstreams == upstreams


@pytest.mark.parametrize(
    ("backend", "written", "net", "read"),
    [
        ("azurerm", AZURE, {"workspace": "e"}, AZURE | {"key": "kenv:e"}),
        ("consul", {"path": "p"}, {"workspace": "e"}, {"path": "p-env:e"}),
        ("oss", {"bucket": "b"}, {"workspace": "e"}, {"bucket": "b", "prefix": "./env:/e"}),
        ("cos", {"bucket": "b"}, {"workspace": "e"}, {"bucket": "b", "key": "e/terraform.tfstate"}),
        ("oci", OCI, {}, OCI | {"key": "terraform.tfstate"}),
        ("oci", OCI, {"workspace": "e"}, OCI | {"key": "tf-state-env/e/terraform.tfstate"}),
        ("s3", S3 | {"workspace_key_prefix": ""}, {"workspace": "e"}, S3 | {"key": "e/k"}),
        ("s3", S3 | {"endpoint": "http://localhost:1/"}, {}, S3 | {"endpoints": {"s3": "http://127.0.0.1:1"}}),
        ("http", {"address": "https://ci:pw@Host:443/net?token=a"}, {}, {"address": "https://host/net?token=b"}),
        ("pg", {"conn_str": "postgres://rw:pw@h/d?sslmode=disable"}, {}, {"conn_str": "host=h port=5432 dbname=d"}),
        ("pg", {}, {"env": {"PGHOST": "h", "PGDATABASE": "d"}}, {"conn_str": "postgresql://ro@h/d"}),
        ("kubernetes", SUFFIX | {"config_path": "a"}, {}, SUFFIX | {"config_path": "b"}),
    ],
)
async def test_two_spellings_of_one_state_are_matched(pair, backend, written, net, read):
    result = await pair(backend, written, read, net)
    assert (result.selected, result.unresolved) == (["net", "app"], [])


@pytest.mark.parametrize(
    ("backend", "written", "read", "upstreams"),
    [
        ("http", {}, {"address": URL}, ["net"]),
        ("http", {"address": URL + "2"}, {"address": URL}, []),
        ("pg", {"schema_name": "net"}, {"conn_str": "postgres://h/d", "schema_name": "net"}, ["net"]),
        ("pg", {"schema_name": "net"}, {"conn_str": "postgres://h/d", "schema_name": "subnet"}, []),
        ("kubernetes", SUFFIX, SUFFIX | {"namespace": "n"}, ["net"]),
        ("s3", S3 | {"key": "${var.secret}"}, S3, ["net"]),
        ("s3", S3 | {"key": "${var.secret}"}, S3 | {"bucket": "b2"}, []),
        ("s3", {}, S3, []),
    ],
)
async def test_a_reader_follows_a_workspace_whose_address_may_be_the_one(pair, backend, written, read, upstreams):
    result = await pair(backend, written, read, {"env_command": ["./credentials.sh"]})
    assert result.workspaces["app"].upstreams == upstreams


async def test_depends_on_chooses_among_possible_owners(resolved):
    files = {f"{name}/main.tf.json": with_backend("http", {}) for name in "ab"}
    files["app/main.tf.json"] = reading("http", {"address": URL})
    for chosen, upstreams in (("", ["a", "b"]), (", depends_on: b", ["b"])):
        text = f"defaults: {{env_command: [./x]}}\nworkspaces: [{{path: app{chosen}}}, {{path: a}}, {{path: b}}]"
        assert (await resolved(text, files=files)).workspaces["app"].upstreams == upstreams


async def test_the_environment_can_make_two_states_one_and_one_folder_two(resolved, monkeypatch):
    files = {f"{name}/main.tf.json": with_backend("http", {}) for name in "ab"}
    monkeypatch.setenv("TF_HTTP_ADDRESS", URL)
    assert [each.workspaces for each in (await resolved(files=files)).collisions] == [("a", "b")]
    text = "workspaces: [{path: a, name: '{e}', matrix: {e: [A, B]}, env: {TF_HTTP_ADDRESS: {from_env: 'URL_{e}'}}}]"
    monkeypatch.setenv("URL_A", URL)
    for value, collisions in (("", 0), (URL + "2", 0), (URL, 1)):
        monkeypatch.setenv("URL_B", value)
        result = await resolved(text)
        assert len(result.collisions) == collisions
        assert result.workspaces["A"].identity != result.workspaces["B"].identity


@pytest.mark.parametrize(
    ("backend", "variable", "text"),
    [
        ("http", "TF_HTTP_ADDRESS", "https://u:{}@h/net?token={}"),
        ("pg", "PG_CONN_STR", "postgres://u:{}@h/d?sslpassword={}"),
        ("pg", "PG_CONN_STR", "host=h password='{} {}'"),
    ],
)
async def test_no_credential_is_in_an_address_or_decides_it(pair, monkeypatch, backend, variable, text):
    seen = set()
    for secret in ("hunter2", "hunter3"):
        monkeypatch.setenv(variable, text.format(secret, secret))
        net = (await pair(backend, {}, {})).workspaces["net"]
        assert net.place
        seen.add(repr((net.identity, net.place, net.server, state_name(net))))
    (only,) = seen
    assert "hunter" not in only


async def test_a_review_tells_apart_the_addresses_of_two_shells(pair, monkeypatch):
    names = set()
    for url in (URL, URL + "2"):
        monkeypatch.setenv("TF_HTTP_ADDRESS", url)
        names.add(state_name((await pair("http", {}, {})).workspaces["net"]))
    assert len(names) == 2
    assert "states/net" not in str(names)  # the path may be a token


RELEASED = [
    ("http", {}, {"env": {"TF_HTTP_ADDRESS": URL}}, "module:/net#default@e40962a5091f"),
    ("http", {"address": "https://u:p@h/a?token=t"}, {}, "http:930ffa89ca70af58"),
    (
        "pg",
        {"conn_str": "postgres://u:p@h/d"},
        {"env": {"PG_SCHEMA_NAME": "s"}, "workspace": "e"},
        "pg:feaf53027e81811b#e@50a3e860cd4c",
    ),
    (
        "kubernetes",
        SUFFIX | {"config_path": "a"},
        {"env": {"KUBE_NAMESPACE": "n"}},
        "kubernetes:s/default@fc5fb58a271e",
    ),
    ("azurerm", AZURE | {"metadata_host": "m"}, {"workspace": "e"}, "azurerm:a/c/k#e"),
    ("consul", {"path": "p", "address": "a"}, {"workspace": "e"}, "consul:p#e@4f7962099342"),
    ("cos", {"bucket": "b"}, {"workspace": "e"}, "cos:b//terraform.tfstate#e"),
    ("s3", S3 | {"endpoints": {"s3": "x"}}, {"workspace": "e"}, "s3:b/env:/e/k@e89c73c05051"),
    ("oci", OCI, {}, "module:/net#default@dee36ace772e"),
    ("cloud", {"workspaces": {"name": "n"}}, {}, "remote:n"),
]


@pytest.mark.parametrize(("backend", "written", "net", "identity"), RELEASED)
async def test_an_identity_is_what_records_already_hold(pair, monkeypatch, tmp_path, backend, written, net, identity):
    for variable in ("AWS_ENDPOINT_URL", "KUBE_HOST", "PGHOST", "TF_CLOUD_ORGANIZATION", "ARM_ENVIRONMENT"):
        monkeypatch.setenv(variable, "from-the-shell")
    found = (await pair(backend, written, {}, net)).workspaces["net"].identity
    assert found.replace(str(tmp_path), "") == identity


async def test_a_reader_gets_the_new_value_of_a_state_that_the_environment_names(write, tofu):
    def sources(value):
        return {"net/main.tf": f'{BACKEND}output "id" {{ value = "{value}" }}'}

    with state_server() as server:
        url = server.config("net")["address"]
        reader = json.loads(reading("http", {})) | {"output": {"got": {"value": "${local.x}"}}}
        entries = [
            {"path": "app", "env_command": ["echo", json.dumps({"TF_HTTP_ADDRESS": url})]},  # only its plan tells
            {"path": "net", "env": {"TF_HTTP_ADDRESS": url}},
        ]
        root = write({"app/main.tf.json": json.dumps(reader)})
        fleet_file(root, entries, tofu={"binary": str(tofu)})
        await rolled(write(sources("old")), select=["net"])
        assert (await rolled(write(sources("new")))).outcomes == {"net": "applied", "app": "applied"}
    assert json.loads((root / "app/terraform.tfstate").read_text())["outputs"]["got"]["value"] == "new"
