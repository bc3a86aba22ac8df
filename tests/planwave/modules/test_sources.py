"""Which files are a workspace's sources. No engine runs."""

import json
import os
from pathlib import PurePath

import pytest

from planwave.modules.module_reader import parse
from planwave.modules.sources import read_sources
from planwave.workspace import EnvCommand, TofuSpec, Workspace

FILES = (
    "app/.config/a.json app/envs/dev.tfvars app/envs/prod.tfvars app/terraform.tfvars app/terraform.tfstate "
    "app/.terraform/x app/run.log policies/dev.json policies/prod.json policies/deep/x.txt scripts/go.sh lib/main.tf"
)
ALWAYS = {"app/main.tf", "app/.config/a.json", "app/envs/dev.tfvars", "app/terraform.tfvars"}
POLICIES = {"policies/dev.json", "policies/prod.json"}


def sources_of(root, code, files=None, engine="tofu 1.11.5", **spec):
    texts = dict.fromkeys(FILES.split(), "") | {"app/main.tf": f'variable "env" {{}}\n{code}\n'} | (files or {})
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    described = TofuSpec(root / "app", var_files=(root / "app/envs/dev.tfvars",), **spec)
    workspace = Workspace("app", "tofu", "state", described, vars={"env": "dev"})
    return read_sources(workspace, parse(root / "app"), engine=engine, text_vars={}, data=root / "data")


def names(sources, root):
    return {os.path.relpath(path, root) for path in sources.files if path.startswith(str(root))}


def value(expression):
    return f'output "o" {{ value = {expression} }}'


def provisioner(*lines):
    return 'resource "a" "b" {\n provisioner "local-exec" {\n' + "\n".join(lines) + "\n}\n}"


@pytest.mark.parametrize(
    ("code", "more"),
    [
        ("", set()),
        (value('file("${path.module}/../policies/prod.json")'), {"policies/prod.json"}),
        (value('templatefile("../policies/${var.env}.json", {})'), {"policies/dev.json"}),
        (value('filesha256("../policies/${terraform_data.a.id}.json")'), POLICIES),
        (value('fileset("${path.root}/../policies", "**/*.txt")'), {"policies/deep/x.txt"}),
        (value('file("envs/prod.tfvars")'), {"app/envs/prod.tfvars"}),
        (value('fileexists("../absent")'), set()),
        ('locals { p = "../policies/${data.a.b.c}.json" }\n' + value("file(local.p)"), POLICIES),
        ('data "archive_file" "a" { source_dir = "../policies/deep" }', {"policies/deep/x.txt"}),
        ('resource "a" "b" {\n provisioner "local-exec" { command = "sh ../scripts/go.sh x" }\n}', {"scripts/go.sh"}),
        (provisioner('working_dir = "${path.module}/../scripts"', 'command = "sh go.sh"'), {"scripts/go.sh"}),
        (provisioner('command = "cd ../scripts && ./go.sh"'), {"scripts/go.sh"}),
        (provisioner('command = "date; ../policies/deep/x.txt"'), {"policies/deep/x.txt"}),
        ('module "m" { source = "../${var.env == "dev" ? "lib" : "x"}" }', {"lib/main.tf"}),
    ],
)
def test_the_files_that_the_code_reads(tmp_path, code, more):
    sources = sources_of(tmp_path, code)
    assert (names(sources, tmp_path), sources.gaps) == (ALWAYS | more, ())


def test_a_child_reads_with_its_own_arguments_and_in_json(tmp_path):
    child = {"variable": {"n": {}}, "output": {"o": {"value": '${file("${path.module}/../policies/${var.n}.json")}'}}}
    call = 'module "m" {\n source = "../lib"\n n = "prod"\n}'
    sources = sources_of(tmp_path, call, {"lib/more.tf.json": json.dumps(child)})
    assert names(sources, tmp_path) - ALWAYS == {"lib/main.tf", "lib/more.tf.json", "policies/prod.json"}


def test_where_credentials_come_from_is_part_of_the_entry(tmp_path):
    commands = [{"env_command": EnvCommand(("./assume-role.sh", role), tmp_path)} for role in ("dev", "prod")]
    entries = [{}, {"from_env": {"ROLE": "DEV"}}, {"from_env": {"ROLE": "PROD"}}, *commands]
    assert len({sources_of(tmp_path, "", **entry).settings["entry in the fleet file"] for entry in entries}) == 5


def test_a_template_reads_further_files(tmp_path):
    code = value('templatefile("../a.tpl", {})')
    templates = {"a.tpl": '${templatefile("../b.tpl", {})}', "b.tpl": '${file("../policies/dev.json")} ${x}'}
    sources = sources_of(tmp_path, code, templates)
    assert (names(sources, tmp_path) - ALWAYS, sources.gaps) == ({*templates, "policies/dev.json"}, ())
    unknown = sources_of(tmp_path, code, {"a.tpl": '${file(given)} ${templatefile("../a.tpl", {})}'})
    assert unknown.gaps == ("../a.tpl, file(): its path is not known",)


def test_watch_adds_files(tmp_path):
    assert names(sources_of(tmp_path, "", watch=(f"{tmp_path}/**/*.json",)), tmp_path) == ALWAYS | POLICIES


def test_a_path_that_cannot_be_known_is_named(tmp_path):
    assert sources_of(tmp_path, value("file(data.a.b.path)")).gaps == ("main.tf, file(): its path is not known",)


def test_what_it_writes_is_no_source(tmp_path):
    code = 'resource "local_file" "a" { filename = "${path.module}/${var.env}.txt" }'
    sources = sources_of(tmp_path, code, {"app/dev.txt": "made"})
    assert names(sources, tmp_path) == ALWAYS
    assert any(map(PurePath(tmp_path / "app/dev.txt").match, sources.writes))


def test_the_digest_is_the_same_in_a_clone_and_follows_the_engine(tmp_path):
    def digest(clone, **given):
        return sources_of(tmp_path / clone, value('file("../policies/dev.json")'), **given).digest(
            tmp_path / clone / "app"
        )

    assert digest("one") == digest("two") != digest("two", engine="tofu 1.9.1")
