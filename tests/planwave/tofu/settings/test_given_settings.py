"""A variable or an argument is honoured, harmless or refused: never dropped."""

import json
import re
from pathlib import Path

import pytest

from planwave.by_hand.arguments import EngineArguments
from planwave.environment.settings_table import TABLE, Treatment
from planwave.environment.variables import credentials_in, engine_environment, without_terragrunt_options
from planwave.errors import BadInput, RunEnded
from planwave.options import Options
from planwave.specs.module import ParsedModule, StateLocation
from planwave.specs.unit import RenderedUnit, UnitSpec
from planwave.tofu import operations
from planwave.tofu.settings.given_settings import Asked, GivenSettings
from planwave.tofu.settings.shell_values import refuse_other_values, shell_values
from planwave.vocabulary import Operation
from planwave.workspace import EnvCommand, TofuSpec, Workspace

APP = Path("/fleet/app")
S3 = StateLocation(backend="s3", config={"bucket": "states", "key": "app"})


def problems(operation="apply", *, flags=None, backend=S3, block=None, blocks=None, **spec):
    """With `blocks` of `extra_arguments`, even none, it is a unit."""
    if blocks is not None:
        document = {"terraform": {"extra_arguments": dict(enumerate(blocks))}}
        spec["unit"] = UnitSpec(rendered=RenderedUnit("", "", document=document))
    workspace = Workspace("app", "tofu", "s3:states/app", TofuSpec(APP, **spec), {"size": "small", "count": 2})
    parsed = ParsedModule(path=APP, backend=backend)
    given = GivenSettings(
        workspace, workspace.spec, parsed, {}, block or {}, {}, engine=Path("/bin/sh"), root=APP.parent
    )
    return " ".join(given.problems(Asked.of(Options(operation=operation, **flags or {}))))


@pytest.mark.parametrize(
    ("name", "value", "line"),
    [
        ("TF_WORKSPACE", "pr-123", "`workspace: pr-123`"),
        ("TF_CLI_ARGS_plan", "-var-file=prod.tfvars", "`var_files: [app/prod.tfvars]`"),
        ("TF_CLI_ARGS_apply", "-no-color --var 'size=hunter2'", "`--var size=...`"),
        ("TF_CLI_ARGS", "-target module.a", "`--target module.a`"),
        ("TF_CLI_ARGS_apply", "-replace=a.b", "`--replace a.b`"),
        ("TF_CLI_ARGS_plan", "-destroy", "`planwave destroy`"),
        ("TF_CLI_ARGS_apply", "-refresh-only", "`--refresh-only`"),
        ("TF_CLI_ARGS_plan", "-refresh=false", 'TF_CLI_ARGS_plan: "-refresh=false"'),
        ("TF_CLI_ARGS_init", "-upgrade", "`--upgrade`"),
        ("TF_CLI_ARGS_init", "-backend-config=key=other", "`backend_config: {key: other}`"),
        ("TF_CLI_ARGS_init", "-backend-config=missing.hcl", "`backend_config_files: [app/missing.hcl]`"),
        ("TF_CLI_ARGS_init", "-backend-config=path=other", "`backend_config: {path: other}`"),
        ("TF_CLI_ARGS_init", "-backend=false", "planwave exec"),
        ("TF_CLI_ARGS_plan", "-from-the-future=hunter2", "-from-the-future, which is no argument"),
        ("TF_CLI_ARGS_apply", "hunter2.tfplan", "no argument"),
        ("TF_CLI_ARGS", "-no-color 'hunter2", "open quote"),
        ("TG_SOURCE", "git::https://me:hunter2@example.com/x", "`source`"),
        ("TG_FILTER", "prod/**", "--select"),
        ("TERRAGRUNT_EXCLUDE_DIR", "prod", "--exclude"),
        ("TERRAGRUNT_TFPATH", "/bin/true", "`tofu: {binary: /bin/true}`"),
        ("TG_WORKING_DIR", "/fleet/other", "--select"),
        ("TG_FAIL_FAST", "true", "--max-failures 0"),
    ],
)
def test_what_would_change_a_run_is_refused_with_the_line_to_write(monkeypatch, name, value, line):
    blocks = None if name.startswith("TF_") else []
    if "-refresh=" not in value:
        assert name in (in_block := problems(block={name: value}, blocks=blocks)) and not re.search(
            r"hunter2|pr-123|prod|other", in_block
        )
        assert line in problems(env={name: value}, blocks=blocks)
    monkeypatch.setenv(name, value)
    assert line in (found := problems(blocks=blocks)) and "hunter2" not in found


@pytest.mark.parametrize(
    "shell",
    [
        {"TF_CLI_ARGS": "-no-color -input=false", "TF_LOG": "debug", "TF_IN_AUTOMATION": "1", "TF_BUILD": "True"},
        {"TF_CLI_ARGS_plan": "-lock-timeout 5m -parallelism=2 -lock=false -out=tfplan -refresh=true -destroy=0"},
        {"TF_CLI_ARGS_apply": "-auto-approve -compact-warnings", "TF_PLUGIN_CACHE_DIR": "/cache", "TF_DATA_DIR": "x"},
        {"TF_CLI_ARGS_init": "-reconfigure -lockfile=readonly -upgrade=false -backend-config=region=eu-west-1"},
        {"TF_CLI_ARGS_destroy": "-target=a.b", "TF_CLI_ARGS_fmt": "-recursive", "TF_CLI_ARGS_import": "-x"},
        {"TF_WORKSPACE": "", "TG_SOURCE": "", "TG_NON_INTERACTIVE": "true", "TG_FILTER_AFFECTED": "false"},
        {"TG_TF_PATH": "sh", "TG_WORKING_DIR": "/fleet", "TG_PROVIDER_CACHE": "1", "TG_VERSION": "1.0.6"},
        {"TF_WORKSPACE": "staging", "TF_CLI_ARGS_plan": "-var-file=../app/a.tfvars -var size=small -var=count=2"},
        {"TF_CLI_ARGS_init": "-upgrade -backend-config=key=app", "TF_CLI_ARGS_apply": "-target=a.b"},
    ],
)
def test_ordinary_habits_and_what_agrees_with_the_fleet_are_not_refused(monkeypatch, shell):
    for name, value in shell.items():
        monkeypatch.setenv(name, value)
    entry = {"workspace": "staging", "var_files": (APP / "a.tfvars",), "flags": {"upgrade": True, "target": ["a.b"]}}
    assert problems(**entry, blocks=None if "TF_CLI_ARGS_init" in shell else []) == ""


def test_only_what_the_run_would_read_by_hand_counts(monkeypatch):
    monkeypatch.setenv("TG_FILTER", "prod")
    monkeypatch.setenv("TF_CLI_ARGS_destroy", "-target=a.b")
    assert [bool(problems(operation)) for operation in ("plan", "apply", "drift", "destroy")] == [0, 0, 0, 1]


def test_a_workspace_in_the_shell_must_be_the_entrys(monkeypatch):
    monkeypatch.setenv("TF_WORKSPACE", "staging")
    assert all(problems(workspace=name, blocks=blocks) for name in (None, "default", "prod") for blocks in (None, []))
    cloud = StateLocation(backend="cloud", config={"organization": "acme", "workspaces": {"name": "staging"}})
    assert problems(backend=cloud) == ""


def test_a_units_extra_arguments():
    def of(*arguments, commands=("plan", "apply"), **block):
        return problems(blocks=[{"commands": commands, "arguments": arguments, **block}])

    assert of("-var-file=a", "-var", "a=b", "-lock-timeout=1m", "-target=a.b", "-refresh=false", "") == ""
    assert of("-state=x", commands=["import"]) == of(env_vars={"TF_WORKSPACE": "x", "TF_CLI_ARGS": "-no-color"}) == ""
    assert "-destroy" in of("-destroy") and "-state" in of("-state", "x") and "-novel" in of("-novel")
    assert "TF_CLI_ARGS_apply" in of(env_vars={"TF_CLI_ARGS_apply": "-var-file=a"})


def test_nothing_that_is_not_honoured_reaches_a_program():
    variables = {name.replace("*", "X"): row for name, row in TABLE.items() if not name.startswith("-")}
    shell = dict.fromkeys([*variables, "TF_BUILD", "TG_OF_OUR_OWN"], "from the shell")
    env = without_terragrunt_options(engine_environment(shell, {}, Path()))
    honoured = {name for name, row in variables.items() if row.treatment is Treatment.HONOURED}
    assert {name for name in shell if env.get(name) == "from the shell"} == honoured | {"TF_BUILD", "TG_OF_OUR_OWN"}
    assert all(row.instead for row in TABLE.values() if row.treatment is Treatment.REFUSED)


def test_backend_settings_that_choose_no_state_are_passed_on_and_masked():
    shell = {"TF_CLI_ARGS_init": "-backend-config=key=app -backend-config 'password=long enough' -no-color"}
    assert engine_environment(shell, {}, Path())["TF_CLI_ARGS_init"] == "'-backend-config=password=long enough'"
    assert credentials_in(shell) == ["long enough"]


async def test_each_command_gets_the_arguments_that_it_accepts(bench, tofu, monkeypatch):
    bench.use(tofu, before=f'eval echo "$1:" \\$TF_CLI_ARGS \\$TF_CLI_ARGS_$1 >> {bench.root}/given')
    monkeypatch.setenv("TF_CLI_ARGS", "-no-color -parallelism=3")
    monkeypatch.setenv("TF_CLI_ARGS_destroy", "-lock-timeout=7s")
    code = 'resource "terraform_data" "a" {}\nresource "terraform_data" "b" {}'
    workspace = bench.workspace(code, env={"TF_CLI_ARGS_apply": "-exclude=terraform_data.b"})
    assert (await bench.apply(bench.run(workspace))).counts.add == 1
    await bench.apply(bench.run(workspace, Operation.DESTROY))
    given = [line for line in (bench.root / "given").read_text().splitlines() if not line.endswith(":")]
    assert given == [
        "plan: -exclude=terraform_data.b -parallelism=3",
        "apply: -parallelism=3",
        "plan: -exclude=terraform_data.b -lock-timeout=7s -parallelism=3",
        "apply: -lock-timeout=7s -parallelism=3",
    ]


async def test_every_way_in_checks(bench, monkeypatch):
    """A worker calls `create` with no preflight, and only then does an `env_command` run."""
    workspace, arguments = bench.workspace(), {"TF_CLI_ARGS_plan": "-var text=other"}
    printing = bench.workspace(name="printing", env_command=EnvCommand(("echo", json.dumps(arguments)), bench.root))
    with pytest.raises(RunEnded, match="`env_command` has -var"):
        await bench.plan(bench.run(printing))
    [problem] = await bench.new_backend(secret_env=arguments).preflight([workspace], Options(operation="plan"))
    assert "block's `env` has -var" in problem

    monkeypatch.setenv("TF_WORKSPACE", "staging")
    with pytest.raises(RunEnded, match="workspace: staging"):
        await bench.plan(bench.run(workspace))
    async with bench.backend.open(workspace) as target:
        for operation in (operations.init, operations.plan):
            with pytest.raises(RunEnded, match="workspace: staging"):
                await operation(target)
    assert "plan" not in bench.take_calls()


async def test_a_worker_must_have_the_values_of_the_rollouts_shell(bench, monkeypatch):
    monkeypatch.setenv("TF_VAR_text", "mine")
    monkeypatch.setenv("TF_VAR_undeclared", "mine")
    assert not await shell_values(bench.workspace(env={"TF_VAR_text": "the entry's"}).spec)
    sent = await shell_values(bench.workspace().spec)
    monkeypatch.delenv("TF_VAR_undeclared")
    refuse_other_values(sent)
    monkeypatch.delenv("TF_VAR_text")
    with pytest.raises(RunEnded, match="sets TF_VAR_text, which this worker lacks"):
        refuse_other_values(sent)


def test_exec_takes_only_arguments_that_are_known():
    assert EngineArguments(("state", "mv", "-dry-run", "-state-out", "-x", "a", "-b")).flags == [
        "-dry-run",
        "-state-out",
    ]
    with pytest.raises(BadInput, match="-novel"):
        EngineArguments(("apply", "-novel"))
