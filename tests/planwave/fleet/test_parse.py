import json
import os

import pytest

from planwave.modules.config_file import MAX_FILE_BYTES, configuration_files
from planwave.modules.fingerprint import sources_digest
from planwave.modules.module_reader import parse, variable_defaults
from planwave.specs.module import Variable

MODULE = """
terraform {
  backend "s3" {
    bucket = "b\\"$${x}"
    key    = "${var.env}/k"
  }
}
variable "env" { type = list(string) }
variable "token" {
  default   = null
  sensitive = true
}
output "url" { value = 1 }
module "vpc" {
  source  = "acme/vpc/aws"
  version = "1.2.3"
}
"""
READER = 'data "terraform_remote_state" "n" {\n backend = "local"\n config = { path = "${path.module}/s" }\n}\n'


def test_reads_declarations(write):
    module = parse(write({"main.tf": MODULE}))
    assert module.variables == {"env": Variable(type="list(string)"), "token": Variable(required=False, sensitive=True)}
    assert module.outputs == {"url": False}
    assert (module.backend.config, module.backend.computed) == ({"bucket": 'b"${x}'}, ("key",))
    assert module.module_sources == {"vpc": "acme/vpc/aws 1.2.3"}


def test_which_backend_settings_are_literal_stays_as_released(write):
    """State identities depend on it."""
    settings = 'a = -1\nb = ("x")\nc = <<E\nx\nE\nd = "${"x"}"\ne = { k = ["$${x}", null] }\nf {\ng = 1.5\n}'
    backend = parse(write({"main.tf": f'terraform {{\nbackend "s3" {{\n{settings}\n}}\n}}'})).backend
    assert backend.config == {"a": -1, "e": {"k": ["$${x}", None]}, "f": [{"g": 1.5}]}
    assert backend.computed == ("b", "c", "d")


def test_windows_file_reads_the_same(write):
    root = write({"main.tf": MODULE})
    clean = parse(root)
    (root / "main.tf").write_bytes(MODULE.replace("\n", "\r\n").encode("utf-8-sig"))
    assert parse(root).model_dump(exclude={"seconds"}) == clean.model_dump(exclude={"seconds"})


def test_which_files_count():
    names = ["a_override.tf", "x.tf", "x.tofu", "x.tf.json", "y.tf.json", "y.tofu.json", ".h.tf", "x.tf~", "v.tfvars"]
    assert configuration_files(names) == ["x.tofu", "x.tf.json", "y.tofu.json", "a_override.tf"]


def test_a_json_override_is_laid_on_top(write):
    override = {"variable": {"env": {"default": []}}, "terraform": {"backend": {"local": {"path": "p"}}}}
    module = parse(write({"main.tf": MODULE, "a_override.tf.json": json.dumps(override)}))
    assert module.variables["env"] == Variable(required=False, type="list(string)")
    assert (module.backend.backend, module.backend.config) == ("local", {"path": "p"})


@pytest.mark.parametrize(
    ("expression", "outputs"),
    [
        ('"${R.outputs.a}-${R.outputs["b"]}"', ("a", "b")),
        ("[for x in R[0].outputs.list : x]", ("list",)),
        ("<<-E\n ${R.outputs.a}\n E", ("a",)),
        ("R.outputs", None),
        ("R.outputs[var.key]", None),
        ("1 # R.outputs.a", ()),
    ],
)
def test_outputs_that_a_reference_reads(write, expression, outputs):
    use = "locals {\n x = " + expression.replace("R", "data.terraform_remote_state.n") + "\n}\n"
    assert parse(write({"a.tf": READER, "b.tf": use})).references[0].outputs == outputs


def test_follows_local_children_even_in_a_loop(write):
    root = write(
        {"app/main.tf": 'module "m" { source = "../lib" }', "lib/main.tf": READER + 'module "x" { source = "../app" }'}
    )
    module = parse(root / "app")
    assert module.local_modules == (root / "lib",)
    assert module.references[0].address == "module.m.data.terraform_remote_state.n"
    assert module.references[0].location.config == {"path": "../lib/s"}


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("bad.tf", b'\nx = = "hunter2"', "line 2"),
        ("bad.tf", b"\xff\xfe", "not UTF-8"),
        ("bad.tf", b" " * (MAX_FILE_BYTES + 1), "larger than"),
        ("bad.tf.json", b"[1]", "syntax"),
        ("bad.tf.json", b"[" * 200_000, "nested"),
    ],
    ids=["syntax", "encoding", "size", "shape", "depth"],
)
def test_a_bad_file_is_a_problem_and_the_rest_is_read(write, name, content, problem):
    root = write({"main.tf": MODULE})
    (root / name).write_bytes(content)
    module = parse(root)
    (found,) = module.problems
    assert found.startswith(name) and problem in found and "hunter2" not in found
    assert "env" in module.variables


def test_parsing_writes_nothing_to_the_cache(write, monkeypatch):
    root = write({"main.tf": MODULE})
    monkeypatch.setenv("XDG_CACHE_HOME", str(root / "cache"))
    assert parse(root).outputs == {"url": False}
    assert variable_defaults(root) == {"token": None}
    assert not (root / "cache").exists()


def test_defaults_come_from_both_syntaxes_and_from_overrides(write):
    native = 'variable "a" { default = 1 }\nvariable "b" { default = { k = ["x", 1e3] } }\nvariable "c" {}'
    override = {"variable": {"a": {"default": "${not.a.template}"}}}
    root = write({"main.tf": native, "override.tf.json": json.dumps(override), "broken.tf": "{"})
    assert variable_defaults(root) == {"a": "${not.a.template}", "b": {"k": ["x", 1000]}}


def test_json_may_repeat_a_key_and_be_a_list(write):
    text = '[{"output": {"a": {"value": 1}}, "output": {"b": {"value": 1}}}, {"output": {"c": {"value": 1}}}]'
    assert list(parse(write({"main.tf.json": text})).outputs) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("added", "needs_init"),
    [
        ('resource "terraform_data" "a" {}', False),
        ('variable "v" {}', False),
        ('resource "random_pet" "a" {}', True),
        ('module "n" { source = "acme/x/aws" }', True),
        ('terraform {\n required_providers {\n a = { source = "x/a" }\n }\n}', True),
        ("not parsable", True),
    ],
)
def test_init_fingerprint_follows_a_child(write, added, needs_init):
    root = write({"main.tf": 'module "m" { source = "./m" }', "m/main.tf": ""})
    before = parse(root).init_fingerprint
    assert (parse(write({"m/more.tf": added})).init_fingerprint != before) == needs_init


@pytest.mark.parametrize(
    ("file", "counts"),
    [
        *((name, True) for name in ("app/x.tfvars", "app/templates/a.tpl", "app/.env", "lib/run.sh")),
        *((name, False) for name in ("app/terraform.tfstate", "app/terraform.tfstate.d/eu/x", "app/own.json")),
        *((name, False) for name in ("app/.terraform.lock.hcl", "app/.planwave/x", "app/nested/main.tf", "other/x")),
    ],
)
def test_which_files_change_the_digest(write, file, counts):
    main = 'terraform {\n backend "local" { path = "own.json" }\n}\nmodule "m" { source = "../lib" }'
    app = write({"app/main.tf": main, "lib/main.tf": ""}) / "app"
    before = sources_digest(parse(app))
    write({file: ""})
    assert (sources_digest(parse(app)) != before) == counts


def test_digest_follows_links_and_survives_loops_and_pipes(write):
    root = write({"app/main.tf": "", "shared/a.tpl": "1"})
    (root / "app/loop").symlink_to(root / "app")
    (root / "app/shared").symlink_to(root / "shared")
    os.mkfifo(root / "app/pipe")
    before = sources_digest(parse(root / "app"))
    write({"shared/a.tpl": "2"})
    assert sources_digest(parse(root / "app")) != before
