"""What may move, what a command names, and what the pin excuses. No engine runs."""

import json
import os

import pytest

from planwave.checks.rules.edits import FileChange, is_declared, is_edit
from planwave.modules.fetched import installed_modules, may_move, module_name, note_installed_modules, open_providers
from planwave.modules.named_files import files_named_by
from tests.planwave.modules.test_sources import ALWAYS, names, sources_of


@pytest.mark.parametrize(
    ("source", "version", "moves"),
    [
        ("../lib", None, False),
        ("git::https://example.invalid/a.git", None, True),
        ("git::https://example.invalid/a.git//vpc?ref=main", None, True),
        ("git::https://example.invalid/a.git?ref=v1", None, True),
        ("git::https://example.invalid/a.git?ref=release-1.2.3", None, True),
        ("git::https://example.invalid/a.git?ref=${var.ref}", None, True),
        ("git::https://example.invalid/a.git?depth=1&ref=v1.2.3", None, False),
        ("git::https://example.invalid/a.git?ref=vpc/v1.2.3-rc.1", None, False),
        ("git@example.invalid:a.git?ref=51d4629", None, False),
        ("acme/vpc/aws", None, True),
        ("acme/vpc/aws", "~> 5.1.0", True),
        ("acme/vpc/aws", "= 5.1.0", False),
        ("tfr:///acme/vpc/aws?version=5.1.0", None, False),
        ("https://example.invalid/vpc.zip", None, True),
        ("https://example.invalid/vpc-1.2.3.zip", None, False),
    ],
)
def test_which_modules_may_move(source, version, moves):
    assert may_move(source, version) is moves


def test_a_modules_name_has_no_credentials():
    source = "git::https://me:p@ss@example.invalid/a.git//vpc?sshkey=c2VjcmV0&ref=main"
    assert module_name(source) == "module git::https://example.invalid/a.git?ref=main"


@pytest.mark.parametrize(
    ("required", "locked", "is_open"),
    [
        ("", "", True),
        ("", "hashicorp/random", False),
        ('random = { source = "acme/dice", version = "~> 3.0" }', "hashicorp/random", True),
        ('random = { source = "acme/dice", version = "~> 3.0" }', "acme/dice", False),
        ('random = { source = "acme/dice", version = "3.0.1", configuration_aliases = [random.a] }', "", False),
    ],
)
def test_a_provider_may_move_unless_something_fixes_it(tmp_path, required, locked, is_open):
    code = f'terraform {{\n required_providers {{\n {required}\n }}\n}}\nresource "random_pet" "a" {{}}\n'
    (tmp_path / "main.tf").write_text(code)
    (tmp_path / ".terraform.lock.hcl").write_text(f'provider "example.invalid/{locked}" {{\n version = "3.0.1"\n}}')
    assert bool(open_providers([tmp_path], tmp_path)) is is_open


def test_installed_modules_go_by_version_or_by_what_init_left(tmp_path):
    calls = {"ranged": {"source": "acme/vpc/aws", "version": "~> 5.0"}, "zipped": {"source": "https://a.invalid/a.zip"}}
    (tmp_path / "main.tf.json").write_text(json.dumps({"module": calls}))
    records = [
        {"Key": "ranged", "Source": "acme/vpc/aws", "Version": "5.1.0", "Dir": "data/modules/ranged"},
        {"Key": "zipped", "Source": "https://a.invalid/a.zip", "Dir": "data/modules/zipped"},
        {"Key": "removed", "Source": "acme/old/aws", "Version": "1.0.0", "Dir": "data/modules/removed"},
    ]
    (zipped := tmp_path / "data/modules/zipped").mkdir(parents=True)
    (zipped.parent / "modules.json").write_text(json.dumps({"Modules": records}))
    empty = installed_modules(tmp_path, tmp_path / "data")
    (zipped / "run.sh").write_text("true")
    note_installed_modules(tmp_path, tmp_path / "data")
    first = installed_modules(tmp_path, tmp_path / "data")
    (zipped / "built.zip").touch()

    assert (len(first), first["module acme/vpc/aws (~> 5.0)"]) == (2, "5.1.0")
    assert empty != first == installed_modules(tmp_path, tmp_path / "data")


TREE = {
    "bin/go.sh": '. "$(dirname "$0")/lib"\ncat ../data/b.json >> ../out/log # don\'t',
    "bin/lib": "true",
    "bin/tool.py": "import helper\nopen('../out/log', 'a')",
    "bin/helper.py": "",
    "bin/my job": "#!/bin/sh",
    "data/a.json": "",
    "data/b.json": "",
    "out/log": "",
    "app/main.tf": "",
}


@pytest.mark.parametrize(
    ("command", "scripts", "others"),
    [
        ("sh ../bin/go.sh", "bin/go.sh,bin/lib", "data/b.json"),
        ("sh -c 'X=1 python3 ../bin/tool.py'", "bin/tool.py,bin/helper.py", ""),
        ('"../bin/my job" --config=../data/a.json', "bin/my job", "data/a.json"),
        ("cp ../data/a.json ../out/log; date | tee -a ../out/log 2>../out/log", "", "data/a.json"),
        ("zip -r x.zip ../data ..", "", "data/a.json,data/b.json"),
        ("psql < ../data/a.json", "", "data/a.json"),
        ("echo * $HOME/* /etc/hostname", "", ""),
    ],
)
def test_what_a_command_names(tmp_path, command, scripts, others):
    for name, text in TREE.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    found = files_named_by([command], [tmp_path / "app"])
    assert [{os.path.relpath(path, tmp_path) for path in paths} for paths in (found.scripts, found.others)] == [
        set(filter(None, wanted.split(","))) for wanted in (scripts, others)
    ]


@pytest.mark.parametrize(
    "code",
    [
        'module "m" {\n source = "acme/iam/aws"\n policy = "${path.module}/../policies/${var.env}.json"\n}',
        'locals { p = "../policies/dev.json" }\nmodule "m" {\n source = "acme/iam/aws"\n policy = local.p\n}',
        'resource "a" "b" {\n build { files = ["../policies/dev.json"] }\n}',
        'data "external" "a" { program = ["sh", "../policies/${var.env}.json"] }',
    ],
)
def test_a_path_that_is_handed_to_other_code_counts(tmp_path, code):
    assert names(sources_of(tmp_path, code), tmp_path) == ALWAYS | {"policies/dev.json"}


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ("", True),
        ("is_new", True),
        ("is_ignored", True),
        ("is_declared is_tracked", False),
        ("unread", True),
        ("unread is_new", False),
        ("unread is_new is_tracked", True),
        ("unread is_ignored", False),
    ],
)
def test_what_counts_as_an_edit(facts, expected):
    given = dict.fromkeys(facts.split(), True)
    assert is_edit(FileChange(is_read=not given.pop("unread", False), **given)) is expected


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [("/a/out", True), ("/a/**/*.zip", True), ("/a/out/**", True), ("/a/*.zip", False), ("/b/out/x.zip", False)],
)
def test_a_declared_pattern_is_anchored(pattern, matches):
    assert is_declared("/a/out/x.zip", [pattern]) is matches
