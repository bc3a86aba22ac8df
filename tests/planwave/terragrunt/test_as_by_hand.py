"""A unit gets what `terragrunt apply` or `destroy` would give it, never what is meant for a plan alone."""

import json

import pytest

from planwave.errors import BadInput
from planwave.specs.unit import RenderedUnit, UnitSpec
from planwave.terragrunt.planned_files import hook_problem
from tests.support.modules import module
from tests.support.units import by_hand, hook, rolled, unit

READER = "../../modules//reader"
BY_COMMAND = 'get_terraform_command() == "apply" ? "real" : "stand-in"'


def got(fleet, name):
    return json.loads((fleet / "states" / f"{name}.tfstate").read_text())["outputs"]["got"]["value"]


def extra(name, commands, settings):
    return f'extra_arguments "{name}" {{\ncommands = {json.dumps(commands)}\n{settings}\n}}\n'


def generate(path, contents, settings='if_exists = "overwrite"'):
    return f'generate "it" {{\npath = "{path}"\ncontents = "{contents}"\n{settings}\n}}\n'


@pytest.mark.extended
async def test_what_depends_on_the_command_is_evaluated_for_the_apply(fleet, live):
    ran = fleet / "ran"
    hooks = hook("before", ["apply"], f"echo ran >> {ran}") + hook(
        "error", ["init"], f"echo error >> {ran}", 'on_errors = [".*"]'
    )
    module(fleet / "modules" / "stand-in", extra='output "got" { value = "stand-in" }')
    module(fleet / "modules" / "real", extra='output "got" { value = "real" }')
    only_for_plan = 'if_exists = "skip"\ndisable = get_terraform_command() != "plan"'
    unit(live / "input", READER, f"inputs = {{ up = {BY_COMMAND} }}", terraform=hooks)
    unit(live / "null", READER, 'inputs = { up = get_terraform_cli_args()[0] == "plan" ? null : "real" }')
    unit(live / "generated", READER, generate("up.auto.tfvars", f'up = \\"${{{BY_COMMAND}}}\\"'))
    unit(live / "left", READER, generate("up.auto.tfvars", "up = 1", only_for_plan) + 'inputs = { up = "real" }')
    unit(live / "source", f"../../modules//${{{BY_COMMAND}}}")

    planned = await rolled(fleet, "plan", select=["live/input"])
    assert planned.outcomes == {"live/input": "planned"} and not ran.exists()
    assert "stand-in" not in planned.rows["live/input"].model_dump_json()
    done = await rolled(fleet)

    assert set(done.outcomes.values()) == {"applied"}, [row.reason for row in done.rows.values()]
    assert {got(fleet, name.removeprefix("live/")) for name in done.outcomes} == {"real"}
    assert ran.read_text() == "ran\n"
    assert (await rolled(fleet, select=["live/source"])).outcomes == {"live/source": "no_changes"}


@pytest.mark.extended
async def test_the_extra_arguments_of_the_apply_count_and_not_those_of_the_plan(fleet, live):
    (live / "real.tfvars").write_text('up = "real"')
    file = 'required_var_files = ["${get_terragrunt_dir()}/../real.tfvars"]'
    overruled = extra("z", ["plan", "apply"], 'arguments = ["-var", "up=first"]')
    unit(live / "apply", READER, terraform=overruled + extra("a", ["apply"], f'arguments = ["-auto-approve"]\n{file}'))
    for_plan = extra("a", ["plan"], 'arguments = ["-var=up=stand-in", "-target=terraform_data.none"]')
    unit(live / "plan", READER, 'inputs = { up = "real" }', terraform=for_plan)
    variables = extra("a", ["init", "plan"], 'env_vars = { TF_VAR_up = "stand-in" }')
    unit(live / "env", READER, terraform=variables + extra("b", ["apply"], 'env_vars = { TF_VAR_up = "real" }'))
    unit(live / "input", READER, 'inputs = { up = "real" }', terraform=variables)

    done = await rolled(fleet)

    assert set(done.outcomes.values()) == {"applied"}, [row.reason for row in done.rows.values()]
    assert {got(fleet, name.removeprefix("live/")) for name in done.outcomes} == {"real"}


@pytest.mark.extended
async def test_a_destroy_gets_the_arguments_of_a_destroy(fleet, live):
    module(fleet / "modules" / "base", extra='resource "terraform_data" "kept" {}')
    only_main = extra("a", ["destroy"], 'arguments = ["-target=terraform_data.main"]')
    net = unit(live / "net", "../../modules//base", terraform=only_main)
    assert by_hand(net, "--", "apply", "-auto-approve").returncode == 0

    assert (await rolled(fleet, "destroy")).outcomes == {"live/net": "applied"}

    assert [each["name"] for each in json.loads((fleet / "states" / "net.tfstate").read_text())["resources"]] == [
        "kept"
    ]


@pytest.mark.extended
async def test_a_plan_that_a_hook_outdates_is_made_again_and_a_new_time_outdates_none(fleet, live):
    (fleet / "write").write_text("echo 'up = \"real\"' > hook.auto.$1")
    unit(
        live / "late",
        READER,
        'inputs = { up = "old" }',
        terraform=hook("before", ["apply"], f"sh {fleet}/write tfvars"),
    )
    each_time = hook("before", ["plan", "apply"], "echo up = $$ > hook.auto.tfvars")
    unit(live / "noisy", READER, generate("time.tf", "# ${uuid()}") + "inputs = { up = uuid() }", terraform=each_time)

    first = await rolled(fleet)
    assert first.outcomes == {"live/late": "failed", "live/noisy": "applied"}
    assert "hook.auto.tfvars" in first.rows["live/late"].reason and not (fleet / "states" / "late.tfstate").exists()

    assert (await rolled(fleet, select=["live/late"])).outcomes == {"live/late": "applied"}
    assert got(fleet, "late") == "real"


@pytest.mark.parametrize(
    "terraform",
    [
        extra("a", ["plan", "apply"], 'arguments = ["-var=up=${local.up}"]'),
        hook("before", ["apply"], "echo up = 1 > hook.auto.tfvars"),
    ],
    ids=["arguments", "hook"],
)
async def test_what_no_plan_can_show_is_refused_before_anything_starts(fleet, live, calls, terraform):
    unit(live / "app", READER, f"locals {{ up = {BY_COMMAND} }}", terraform=terraform)

    with pytest.raises(BadInput, match=r"live/app: .*`commands = "):
        await rolled(fleet)

    assert "run app" not in calls()


@pytest.mark.parametrize(
    ("commands", "script", "command", "is_refused"),
    [
        ("apply", "sops -d secrets > secrets.auto.tfvars.json", "apply", True),
        ("apply", "cp ../prod.tfvars terraform.tfvars", "apply", True),
        ("destroy", "cat > extra.tf <<EOF", "destroy", True),
        ("plan", "echo up = 1 > a.auto.tfvars", "apply", True),
        ("plan apply", "echo up = 1 > a.auto.tfvars", "destroy", False),
        ("destroy", "echo up = 1 > a.auto.tfvars", "apply", False),
        ("plan", "tflint --var-file terraform.tfvars > lint.tfplan", "apply", False),
        ("apply", "# no a.auto.tfvars\ncp main.tf /backup/", "apply", False),
    ],
)
def test_which_hooks_would_give_the_plan_other_files(tmp_path, commands, script, command, is_refused):
    (tmp_path / "hook.sh").write_text(script)
    hooks = {"it": {"commands": commands.split(), "execute": ["sh", "hook.sh"]}}
    rendered = RenderedUnit("", "", document={"terraform": {"before_hook": hooks}})
    assert bool(hook_problem(UnitSpec(config_files=(tmp_path / "terragrunt.hcl",)), rendered, command)) == is_refused


@pytest.mark.extended
async def test_whoever_cannot_prepare_an_apply_may_plan_but_not_with_a_stand_in(fleet, live):
    denied = 'locals { login = get_terraform_command() == "apply" ? run_cmd("false") : "" }\n'
    unit(live / "same", READER, denied + "inputs = { up = 1 }")
    unit(live / "other", READER, denied + f"inputs = {{ up = {BY_COMMAND} }}")

    assert (await rolled(fleet, "plan")).outcomes == {"live/same": "planned", "live/other": "failed"}
