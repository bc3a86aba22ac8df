"""Variables, the environment and secrets, with real engines."""

import pytest

from planwave.environment.variables import credentials_in
from planwave.errors import RunEnded
from planwave.model.backend import StopLevel
from planwave.options import Overrides
from planwave.vocabulary import Output
from tests.support.engines import engine_binary


def echoing(**declarations):
    return "".join(
        f'variable "{name}" {{\n{body}\n}}\noutput "{name}" {{ value = var.{name} }}\n'
        for name, body in declarations.items()
    )


async def planned_outputs(bench, run):
    return {name: change.after.value for name, change in (await bench.plan(run)).outputs.items()}


async def test_text_is_read_by_the_declared_type_and_is_in_no_command_line(either):
    code = echoing(plain="", word="type = string", n="type = number", m="type = map(number)", free="type = any")
    text = {"plain": "[1]", "word": "${x}", "n": "4242", "m": "{a = 1}", "free": '["x", 2]', "other": "ignored"}
    outputs = await planned_outputs(either, either.run(either.workspace(code), text_vars=text))
    assert outputs == {"plain": "[1]", "word": "${x}", "n": 4242, "m": {"a": 1}, "free": ["x", 2]}
    assert not any("a = 1" in line or "${x}" in line for line in either.command_lines)


async def test_precedence(bench, tofu, monkeypatch):
    bench.backend = bench.new_backend(overrides=Overrides(binary=str(tofu)))  # the noting script would drop a name
    for name in ("a", "b", "c", "d", "e", "with-dash"):
        monkeypatch.setenv(f"TF_VAR_{name}", "environment")
    (var_file := bench.root / "x.tfvars").write_text("".join(f'{name} = "file"\n' for name in "bcde"))
    code = echoing(**dict.fromkeys([*"abcde", "with-dash"], ""))
    workspace = bench.workspace(code, vars=dict.fromkeys([*"cde", "owner"], "vars"), var_files=(var_file,))
    run = bench.run(workspace, inputs=dict.fromkeys("de", Output([1])), text_vars={"e": "flag"})
    expected = {"a": "environment", "b": "file", "c": "vars", "d": [1], "e": "flag", "with-dash": "environment"}
    assert await planned_outputs(bench, run) == expected
    assert "does not declare them: owner" in run.log


@pytest.mark.parametrize(
    ("inputs", "reason"),
    [({"nope": Output(1)}, "declares no variable 'nope'"), ({"text": Output(None, True, True)}, "could not be read")],
)
async def test_an_input_that_cannot_be_passed_fails(bench, inputs, reason):
    with pytest.raises(RunEnded, match=reason):
        await bench.plan(bench.run(bench.workspace(), inputs=inputs))


async def test_the_environment_is_the_callers_less_what_would_change_the_run(bench, monkeypatch):
    dropped = {
        "TF_CLI_ARGS": "-no-color",
        "TF_WORKSPACE": "default",
        "TF_LOG": "trace",
        "PREFECT_X": "1",
        "PLANWAVE_X": "1",
    }
    for name, value in (dropped | {"KEPT": "caller", "OWN": "caller", "TF_DATA_DIR": "elsewhere"}).items():
        monkeypatch.setenv(name, value)
    code = 'resource "terraform_data" "a" {\n  provisioner "local-exec" { command = "env > env; echo $KEY" }\n}'
    bench.backend = bench.new_backend(secret_env={"KEY": "from-the-block"})
    run = bench.run(bench.workspace(code, env={"OWN": "workspace"}))
    await bench.apply(run)
    env = dict(line.partition("=")[::2] for line in (run.workspace.spec.path / "env").read_text().splitlines())
    assert not dropped.keys() & env.keys()
    assert (env["KEPT"], env["OWN"], env["KEY"]) == ("caller", "workspace", "from-the-block")
    assert env["TF_DATA_DIR"].startswith(str(bench.home))
    assert "(local-exec): (sensitive)" in run.log


async def test_no_secret_reaches_a_log_a_diff_a_reason_or_a_command_line(bench, monkeypatch):
    marked = ("from_vars", "from_flag", "from_env", "from_file", "from_auto", "from_default")
    code = "".join(f'variable "{name}" {{\nsensitive = true\ndefault = "SECRET-default"\n}}\n' for name in marked)
    code += f"""
    variable "unmarked" {{}}
    variable "complex" {{
      type = map(string)
      sensitive = true
    }}
    resource "terraform_data" "a" {{
      input = var.unmarked
      provisioner "local-exec" {{
        command = "echo ${{nonsensitive(join(" ", [{", ".join(f"var.{name}" for name in marked)}]))}} ${{var.unmarked}} ${{nonsensitive(var.complex.k)}}; false"
      }}
    }}
    """  # noqa: E501
    monkeypatch.setenv("TF_VAR_from_env", "SECRET-env")
    (var_file := bench.root / "x.tfvars").write_text('from_file = "SECRET-file"')
    workspace = bench.workspace(code, vars={"from_vars": "SECRET-vars"}, var_files=(var_file,))
    (workspace.spec.path / "a.auto.tfvars.json").write_text('{"from_auto": "SECRET-auto"}')
    text_vars = {"from_flag": "SECRET-flag", "complex": '{k = "SECRET-complex"}'}
    run = bench.run(workspace, inputs={"unmarked": Output("SECRET-input", True)}, text_vars=text_vars)

    await bench.backend.create(run)
    for source in ("vars", "flag", "env", "file", "auto", "input", "complex", "default"):
        assert run.redactor(f"SECRET-{source}") == "(sensitive)"
    plan = await bench.backend.await_plan(run)
    await bench.backend.confirm(run)
    with pytest.raises(RunEnded) as failure:
        await bench.backend.await_apply(run)
    stranger = bench.from_record(run)
    await bench.new_backend().stop(stranger, StopLevel.LOOK)
    for text in (run.log, stranger.log, failure.value.reason, "\n".join(plan.diff)):
        assert "SECRET" not in text
        assert "(sensitive)" in text
    assert "SECRET" not in "".join(bench.command_lines)


async def test_the_default_of_an_ephemeral_variable_is_masked(bench):
    run = bench.run(bench.workspace('variable "key" {\nephemeral = true\ndefault = {a = "SECRET-default"}\n}'))
    await bench.plan(run)
    assert run.redactor("SECRET-default") == "(sensitive)"


async def test_no_text_is_passed_to_a_variable_whose_declaration_was_not_read(bench, monkeypatch):
    monkeypatch.setattr("planwave.modules.config_file.MAX_FILE_BYTES", 10)
    workspace = bench.workspace(echoing(z="type = any"))
    with pytest.raises(RunEnded, match=r"'z' decides how --var is read.*main\.tf"):
        await bench.plan(bench.run(workspace, text_vars={"z": '["a"]'}))
    assert bench.take_calls() == ["init"]
    assert await planned_outputs(bench, bench.run(bench.workspace(echoing(z=""), vars={"z": ["a"]}))) == {"z": ["a"]}


async def test_a_broken_variable_file_is_not_quoted(bench):
    (var_file := bench.root / "x.tfvars").write_text('text = "SECRET" oops')
    run = bench.run(bench.workspace(var_files=(var_file,)))
    with pytest.raises(RunEnded, match=r"x\.tfvars line 1") as failure:
        await bench.plan(run)
    assert "SECRET" not in run.log + failure.value.reason


async def test_sensitive_outputs_cost_a_call_only_when_they_must_be_revealed(bench):
    run = bench.run(bench.workspace('output "key" {\nvalue = "SECRET-out"\nsensitive = true\n}'))
    await bench.apply(run)
    bench.take_calls()
    assert (await bench.backend.outputs(run, reveal=False))["key"].withheld
    assert await bench.backend.outputs(run, reveal=True) == {"key": Output("SECRET-out", True)}
    assert bench.take_calls() == ["output"]
    assert "SECRET" not in run.log


async def test_an_ephemeral_variable_is_given_again_to_the_apply(either):
    code = 'variable "key" { ephemeral = true }\nresource "terraform_data" "a" {}'
    run = either.run(either.workspace(code, vars={"key": "value"}))
    await either.apply(run)
    assert "Apply complete!" in run.log


@pytest.mark.extended
@pytest.mark.parametrize("release", ["tofu-1.11.5", "tofu-1.9.1"])
async def test_encrypted_state_and_plans(bench, release):
    bench.use(engine_binary(release))
    code = """
    variable "phrase" { sensitive = true }
    terraform {
      encryption {
        key_provider "pbkdf2" "a" {
          passphrase = var.phrase
          iterations = 200000
        }
        method "aes_gcm" "a" { keys = key_provider.pbkdf2.a }
        state { method = method.aes_gcm.a }
        plan { method = method.aes_gcm.a }
      }
    }
    output "a" { value = 1 }
    """
    workspace = bench.workspace(code, vars={"phrase": "sixteen characters or more"})
    await bench.apply(bench.run(workspace))
    assert not (await bench.plan(run := bench.run(workspace))).has_changes
    assert await bench.backend.outputs(run, reveal=False) == {"a": Output(1)}


def test_credentials_are_known_by_their_names():
    secret = ["AWS_SECRET_ACCESS_KEY", "DD_API_KEY", "IC_APIKEY", "STATE_PASSPHRASE", "TF_TOKEN_app_terraform_io"]
    assert credentials_in({name: name for name in [*secret, "AWS_REGION", "workspace_key_prefix"]}) == secret
