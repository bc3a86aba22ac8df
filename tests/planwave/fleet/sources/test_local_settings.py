import pytest

from flows.cli.fleet import validate
from planwave.errors import BadInput
from planwave.local.backend import LocalBackend
from planwave.modules.backend_files import read_backend_file
from planwave.specs.backend_settings import EngineSettings
from planwave.tofu.settings.variables import write_backend_config
from planwave.workspace import EnvCommand
from tests.support.rollouts import Rollout

S3 = 'terraform {\n  backend "s3" {}\n}\n'
READER = """
data "terraform_remote_state" "net" {
  backend = "s3"
  config  = { bucket = "b", key = "prod" }
}
"""


async def test_backend_files_are_layered_and_decide_the_state_and_its_readers(resolved):
    files = {
        "net/main.tf": S3,
        "app/main.tf": READER,
        "all.tfbackend": 'bucket = "b"\nkey = "all"\nregion = "all"\nsecret_key = "first-secret"',
        "dev.json": '{"key": "dev", "profile": "file"}',
        "prod.tfbackend": 'key = "prod" # a comment',
    }
    text = """
        defaults: {backend_config_files: all.tfbackend, backend_config: {key: default, region: default}}
        workspaces:
          - {name: dev, path: net, backend_config_files: [dev.json], backend_config: {profile: entry}}
          - {name: prod, path: net, backend_config_files: [prod.tfbackend]}
          - path: app
    """
    fleet = (await resolved(text, files=files)).workspaces
    expected = {"bucket": "b", "key": "dev", "region": "default", "profile": "entry", "secret_key": "first-secret"}
    assert fleet["dev"].spec.backend_config == expected
    assert (fleet["prod"].identity, fleet["prod"].state) == ("s3:b/prod", "s3:bucket=b key=prod")
    assert fleet["app"].upstreams == ["prod"]


async def test_an_edited_backend_file_reaches_init(tofu, resolved, tmp_path):
    code = 'terraform {\n  backend "local" {}\n}\nresource "terraform_data" "a" {}'
    for state in ("one", "two"):
        files = {"app/main.tf": code, "x.tfbackend": f'path = "{state}.tfstate"'}
        fleet = await resolved("workspaces: [{path: app, backend_config_files: x.tfbackend}]", files=files)
        backend = LocalBackend(tmp_path / "home", EngineSettings(binary=str(tofu)))
        await Rollout(tmp_path / "home", backend, list(fleet.workspaces.values()), allow_new_state=True).run()
        assert "terraform_data" in (tmp_path / f"app/{state}.tfstate").read_text()


def test_a_block_in_a_backend_file_is_passed_on_as_a_block(tmp_path):
    (tmp_path / "given").write_text(text := 'organization = "a$${b}"\nworkspaces {\nname = "app"\n}\n')
    assert write_backend_config(read_backend_file(tmp_path / "given"), tmp_path).read_text() == text


async def test_an_entry_beats_the_defaults_and_no_credential_is_in_the_workspace(resolved, tmp_path, monkeypatch):
    monkeypatch.setenv("DEPLOY_ROLE", "role-of-the-day")
    text = """
        defaults:
          tofu: {binary: bin/tofu}
          env: {ROLE: {from_env: DEPLOY_ROLE}, PORT: 007}
          env_command: [./login, 1.10]
        workspaces:
          - {path: a, env_command_timeout: 5m}
          - {path: b, tofu: {version: 1.10}, env: {ROLE: fixed}, env_command: []}
    """
    a, b = (each.spec for each in (await resolved(text, "a b")).workspaces.values())
    assert (a.env, a.from_env, a.engine.binary) == ({"PORT": "007"}, {"ROLE": "DEPLOY_ROLE"}, f"{tmp_path}/bin/tofu")
    assert a.env_command == EnvCommand(("./login", "1.10"), tmp_path, 300)
    assert (b.env["ROLE"], b.from_env, b.env_command, b.engine) == ("fixed", {}, None, EngineSettings(version="1.10"))


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("backend_config_files: [none]", "backend file 'none' does not exist"),
        ("backend_config_files: [broken]", "backend file 'broken' cannot be used"),
        ("backend_config_files: [wrapped]", "no block around them"),
        ("tofu: {binary: terraform, version: 1.9.8}", "terraform-1.9.8"),
        ("env: {A: {from_env: $B}}", "env.A.from_env: must be the name of an environment variable"),
        ("env: {A: {form_env: B}}", "did you mean 'from_env'"),
        ("env_command: ./login prod", "must be a program and its arguments"),
        ("env_command_timeout: 0", "greater than 0"),
    ],
)
async def test_a_mistake_is_named_with_its_line(resolved, key, expected):
    with pytest.raises(BadInput) as refusal:
        await resolved(f"workspaces:\n  - path: a\n    {key}", "a", {"broken": "password = kq7z(", "wrapped": S3})
    assert any("planwave.yaml:3: " in problem and expected in problem for problem in refusal.value.problems)
    assert "kq7z" not in str(refusal.value)


@pytest.mark.parametrize(
    ("keys", "files", "expected"),
    [
        ("tofu: {version: 1.9.1}", {}, "which OpenTofu 1.9.1 does not meet"),
        ("tags: a", {".terraform-version": "1.5.1"}, "which Terraform 1.5.1 does not meet"),
        ("tofu: {version: 1.11.5}, env: {A: {from_env: NOT_SET_HERE}}", {}, "NOT_SET_HERE, which is not set"),
    ],
)
def test_validate_refuses_what_a_rollout_would(write, keys, files, expected):
    code = 'terraform {\n  required_version = ">= 1.10"\n}'
    root = write({"a/main.tf": code, "planwave.yaml": f"workspaces: [{{path: a, {keys}}}]", **files})
    with pytest.raises(BadInput, match=expected):
        validate({"fleet": root}, as_json=True)
