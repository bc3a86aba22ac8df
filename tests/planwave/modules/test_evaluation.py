import json
import os
import subprocess

import pytest

from planwave.hcl.values import UNKNOWN, to_json
from planwave.modules.evaluation import evaluate_module
from planwave.modules.known_values import known_values
from planwave.modules.module_reader import parse
from planwave.workspace import OutputRef, TofuSpec, Workspace


def reader(path, extra=""):
    return f'data "terraform_remote_state" "n" {{\n{extra}\nbackend = "local"\nconfig = {{ path = {path} }}\n}}\n'


def paths(evaluated):
    return {
        reference.address.replace("data.terraform_remote_state.", ""): reference.location.config.get("path")
        for reference in evaluated.references
    }


@pytest.fixture
def module_of(tmp_path):
    def write(main, files=None):
        for name, text in {"main.tf": main, **(files or {})}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return parse(tmp_path)

    return write


ROOT = """
variable "env" {}
variable "child" { default = "lib" }
locals { regions = { eu = { zones = 2 }, us = { zones = 0 } } }
module "each" {
  source   = "./${var.child}"
  for_each = local.regions
  settings = { name = "${var.env}-${each.key}", zones = each.value.zones }
}
module "none" {
  source   = "./lib"
  count    = var.env == "dev" ? 0 : 1
  settings = { name = "none" }
}
module "once" {
  source   = "./lib"
  settings = null
}
"""
CHILD = """
variable "settings" {
  type     = object({ name = string, zones = optional(number, 1) })
  default  = { name = "fallback" }
  nullable = false
}
output "id" { value = data.terraform_remote_state.n[*].outputs.id }
""" + reader('"${path.module}/${var.settings.name}-${count.index}.tfstate"', "count = var.settings.zones")


def test_each_instance_reads_the_state_that_the_engine_reads(module_of, tofu, tmp_path):
    root = ROOT + reader('"${abspath(path.root)}/${each.key}-${terraform.workspace}"', 'for_each = toset(["a"])')
    evaluated = evaluate_module(module_of(root, {"lib/main.tf": CHILD}), None, {"env": "dev"})
    state = {"version": 4, "serial": 1, "lineage": "x", "outputs": {"id": {"value": "1", "type": "string"}}}
    for reference in evaluated.references:
        (tmp_path / reference.location.config["path"]).write_text(json.dumps(state))
    for command in (["init"], ["apply", "-auto-approve", "-var=env=dev"], ["show", "-json"]):
        shown = subprocess.run([tofu, *command], cwd=tmp_path, check=True, capture_output=True).stdout
    top = json.loads(shown)["values"]["root_module"]
    resources = [resource for module in (top, *top["child_modules"]) for resource in module["resources"]]
    assert len(resources) == 4
    assert {reference.address: reference.location.config for reference in evaluated.references} == {
        resource["address"]: resource["values"]["config"] for resource in resources
    }
    assert evaluated.references[-1].outputs == ("id",) and evaluated.gaps == ()


def test_an_unknown_count_gives_one_instance(module_of):
    evaluated = evaluate_module(module_of(ROOT, {"lib/main.tf": CHILD}), None, {"env": UNKNOWN})
    assert paths(evaluated) == {
        'module.each["eu"].n[0]': None,
        'module.each["eu"].n[1]': None,
        "module.none[*].n[0]": "lib/none-0.tfstate",
        "module.once.n[0]": "lib/fallback-0.tfstate",
    }
    assert evaluated.references[0].location.computed == ("path",)


def test_backend_and_tfe_outputs_keep_their_known_settings(module_of):
    main = """
    terraform {
      backend "s3" {
        bucket = "b"
        key    = "${local.env}/k"
        region = var.region
      }
    }
    variable "region" {}
    locals { env = "overridden" }
    data "tfe_outputs" "t" {
      organization = "acme"
      workspace    = "net-${local.env}"
    }
    """
    override = json.dumps({"locals": {"env": "${upper(terraform.workspace)}"}})
    evaluated = evaluate_module(module_of(main, {"override.tf.json": override}), "eu", {})
    assert (evaluated.backend.config, evaluated.backend.computed) == ({"bucket": "b", "key": "EU/k"}, ("region",))
    assert evaluated.references[0].location.config == {"organization": "acme", "workspaces": {"name": "net-EU"}}


def test_a_computed_source_is_followed_even_with_no_instance(module_of, tmp_path):
    call = 'variable "f" {}\nmodule "m" {\nsource = "./${var.f}"\ncount = 0\nf = "b"\n}\n'
    module = module_of(call, {"a/main.tf": call + reader('"p"'), "a/b/main.tf": 'variable "f" {}'})
    evaluated = evaluate_module(module, None, {"f": "a"})
    assert (evaluated.local_modules, evaluated.references) == ((tmp_path / "a", tmp_path / "a/b"), ())
    assert evaluate_module(module, None, {}).gaps == ("module.m: its source is not known",)
    assert evaluate_module(module, None, {"f": "."}).gaps == ("module.m: it calls itself",)
    assert evaluate_module(module, None, {"f": "absent"}).gaps == ("module.m: a file of it was not read",)


@pytest.mark.parametrize(
    "files",
    [
        {"a.tf": 'variable "v" { sensitive = true }\nlocals { p = var.v }'},
        {"a.tf": 'locals {\np = "a${local.q}"\nq = local.p\n}'},
        {"a.tf": 'locals { p = "a" }', "override.tf": "{"},
        {
            "a.tf": "locals {\np = local.p0\n"
            + "".join(f"p{n} = local.p{n + 1}\n" for n in range(2000))
            + "p2000 = 1\n}"
        },
    ],
    ids=["secret", "cycle", "unread file", "depth"],
)
def test_what_must_stay_unknown(module_of, files):
    assert paths(evaluate_module(module_of(reader("local.p"), files), None, {"v": "hunter2"})) == {"n": None}


def test_instances_are_bounded(module_of):
    module = module_of('module "m" {\nsource = "./a"\ncount = 1000\n}', {"a/main.tf": reader('"p"', "count = 1000")})
    assert "more than 10,000 instances" in evaluate_module(module, None, {}).gaps[0]


def test_values_follow_the_engines_precedence(module_of, tofu, tmp_path):
    names = "abcdefg"
    main = "".join(f'variable "{name}" {{\ntype = list(string)\ndefault = ["default"]\n}}\n' for name in names)
    files = {}
    for first, file in enumerate(["terraform.tfvars", "a.auto.tfvars.json", "b.auto.tfvars", "given.tfvars"], 2):
        native = "".join(f'{name} = ["{file}"]\n' for name in names[first:])
        files[file] = json.dumps({name: [file] for name in names[first:]}) if file.endswith("json") else native
    environment = {f"TF_VAR_{name}": '["environment"]' for name in names[1:]}
    workspace = Workspace("w", "tofu", "w", TofuSpec(tmp_path, var_files=(tmp_path / "given.tfvars",)))
    values = known_values(module_of(main, files), workspace, environment=environment, text_vars={"g": '["flag"]'})
    answer = subprocess.check_output(
        [tofu, "console", "-var-file=given.tfvars", '-var=g=["flag"]'],
        input=f"jsonencode({{ {', '.join(f'{name} = var.{name}' for name in names)} }})",
        cwd=tmp_path,
        env=os.environ | environment,
        text=True,
    )
    assert to_json(values) == json.loads(json.loads(answer))
    assert len({value[0] for value in values.values()}) == len(names)


def test_inputs_and_what_an_unread_var_file_may_set_are_unknown(module_of, tmp_path):
    module = module_of("".join(f'variable "{name}" {{ default = 0 }}\n' for name in "abcd"), {"terraform.tfvars": "{"})
    inputs = dict.fromkeys("cd", OutputRef("net", "id"))
    workspace = Workspace("w", "tofu", "w", TofuSpec(tmp_path), vars=dict.fromkeys("bcdx", 1), inputs=inputs)
    values = known_values(module, workspace, environment={}, text_vars={"d": "[1]"})
    assert values == {"a": UNKNOWN, "b": 1, "c": UNKNOWN, "d": "[1]"}
