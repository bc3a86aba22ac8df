"""What must work alike with every release of both engines."""

import pytest

from planwave.errors import RunEnded
from planwave.vocabulary import Output
from tests.planwave.tofu.settings.test_variables import echoing
from tests.support.engines import engine_binary
from tests.support.marks import first_then_extended

CHILD = 'output "name" { value = "%s" }'


def write(workspace, files):
    for name, text in files.items():
        (workspace.spec.path / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace.spec.path / name).write_text(text)


async def stored(bench, workspace):
    """The outputs as the engine reads them from the state."""
    outputs = await bench.backend.outputs(bench.run(workspace), reveal=True)
    return {name: output.value for name, output in outputs.items()}


async def test_every_source_overrides_the_automatic_ones_through_every_command(each, monkeypatch):
    names = [f"{ours}_{theirs}" for ours in ("file", "vars", "input", "flag") for theirs in ("tfvars", "auto", "env")]

    def assignments(part, value):
        return "".join(f'{name} = "{value}"\n' for name in [*names, f"undeclared_{part}"] if part in name)

    def given(source, value):
        return {name: value for name in names if name.startswith(source)}

    (var_file := each.root / "x.tfvars").write_text(assignments("file", "large"))
    code = echoing(**dict.fromkeys(names, "")) + 'terraform {\nbackend "local" {}\n}\nresource "terraform_data" "a" {}'
    workspace = each.workspace(code, vars=given("vars", "large"), var_files=(var_file,), workspace="staging")
    write(
        workspace, {"terraform.tfvars": assignments("tfvars", "small"), "a.auto.tfvars": assignments("auto", "small")}
    )
    for name in names[2::3]:
        monkeypatch.setenv(f"TF_VAR_{name}", "small")
    run = each.run(workspace, inputs=given("input", Output("large")), text_vars=given("flag", "large"))
    assert await each.backend.is_empty(run)
    await each.apply(run)
    assert await stored(each, workspace) == dict.fromkeys(names, "large")
    assert not await each.backend.is_empty(run)
    assert (await each.backend.resource_graph(workspace)).nodes == ("terraform_data.a",)


@pytest.mark.parametrize("release", first_then_extended("tofu-1.11.5", "terraform-1.10.3", "terraform-1.15.5"))
async def test_an_overridden_ephemeral_variable_reaches_the_apply(bench, release):
    bench.use(engine_binary(release))
    workspace = bench.workspace("""
    variable "key" { ephemeral = true }
    resource "terraform_data" "a" {
      provisioner "local-exec" { command = "printf ${var.key} > seen" }
    }
    """)
    write(workspace, {"terraform.tfvars": 'key = "small"'})
    await bench.apply(bench.run(workspace, text_vars={"key": "large"}))
    assert (workspace.spec.path / "seen").read_text() == "large"


@pytest.mark.parametrize("release", first_then_extended("tofu-1.11.5", "tofu-1.9.1", "terraform-1.15.5"))
async def test_a_variable_in_the_source_of_a_childs_child(bench, release):
    bench.use(engine_binary(release))
    variable = 'variable "which" {\ntype = string\n%s\n}\n' % ("const = true" if "terraform" in release else "")
    rest = 'output "name" { value = module.m.name }\n'
    root = 'module "m" {\nsource = "./child"\nwhich = var.which\n}\nterraform {\nbackend "local" {}\n}\n'
    for which in "ab":
        workspace = bench.workspace(variable + root + rest, vars={"which": which}, workspace="staging")
        child = variable + 'module "m" { source = "./${var.which}" }\n' + rest
        write(workspace, {"child/main.tf": child, "child/a/main.tf": CHILD % "a", "child/b/main.tf": CHILD % "b"})
        await bench.apply(run := bench.run(workspace))
        assert await stored(bench, workspace) == {"name": which}
    assert await bench.backend.is_empty(run)
    assert (await bench.backend.resource_graph(workspace)).nodes == ()


@pytest.mark.parametrize("release", first_then_extended("tofu-1.11.5", "tofu-1.9.1"))
async def test_a_variable_in_a_providers_for_each(bench, release, with_providers):
    bench.use(engine_binary(release))
    code = """
    variable "regions" { type = set(string) }
    provider "random" {
      alias    = "by_region"
      for_each = var.regions
    }
    resource "random_pet" "a" { provider = random.by_region["north"] }
    """
    assert (await bench.apply(bench.run(bench.workspace(code), text_vars={"regions": '["north"]'}))).counts.add == 1


@pytest.mark.parametrize("release", first_then_extended("tofu-1.11.5", "tofu-1.9.1"))
async def test_a_variable_in_the_backend(bench, release):
    bench.use(engine_binary(release))
    code = echoing(env="") + 'terraform {\nbackend "local" { path = "${var.env}.tfstate" }\n}'
    await bench.apply(bench.run(workspace := bench.workspace(code, vars={"env": "dev"})))
    assert await stored(bench, workspace) == {"env": "dev"}
    assert [path.name for path in workspace.spec.path.glob("*.tfstate")] == ["dev.tfstate"]


async def test_broken_code_gets_the_engines_own_diagnostic_once(each):
    with pytest.raises(
        RunEnded, match=r"Unclosed configuration block: There is no closing .*main.tf line 1"
    ) as failure:
        await each.plan(each.run(each.workspace('variable "z" {\ntype = list(string)'), text_vars={"z": '["a"]'}))
    assert not failure.value.retryable


async def test_a_lock_file_that_blocks_a_new_constraint_is_not_tried_again(each, with_providers):
    code = 'terraform {\nrequired_providers {\nrandom = { version = "%s" }\n}\n}'
    await each.plan(each.run(each.workspace(code % ">= 3.0")))
    with pytest.raises(RunEnded, match=r"does not match.* --upgrade") as failure:
        await each.plan(each.run(each.workspace(code % "< 3.0")))
    assert not failure.value.retryable
