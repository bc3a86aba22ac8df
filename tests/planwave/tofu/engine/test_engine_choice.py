import os
import subprocess

import pytest

from planwave.errors import BadInput
from planwave.modules.module_reader import parse
from planwave.options import Options, Overrides
from planwave.specs.backend_settings import EngineSettings
from planwave.tofu.engine import program as engine
from planwave.tofu.engine.choice import EngineChooser
from planwave.tofu.engine.required_version import unmet_requirements
from planwave.workspace import TofuSpec
from tests.support.engines import install

TOFU, TERRAFORM, LOCK = ".opentofu-version", ".terraform-version", "app/.terraform.lock.hcl"


def locked_by(name):
    return f'# This file is maintained automatically by "{name} init".\n'


def requiring(constraint):
    return f'terraform {{\n  required_version = "{constraint}"\n}}\n'


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.fixture
def choose(tmp_path, monkeypatch):
    """With OpenTofu 1.10.2 and Terraform 1.6.6 on PATH, and a channel that has every version but 1.7.7."""
    for name, answer in (("tofu", "OpenTofu v1.10.2"), ("terraform", "Terraform v1.6.6")):
        write(tmp_path, {f"path/{name}": f"#!/bin/sh\necho {answer}\n"})
        (tmp_path / "path" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "path"))

    async def install_package(name, version, cache):
        if version == "1.7.7":
            raise BadInput("Could not install it.")
        return tmp_path / f"{name}-{version}"

    monkeypatch.setattr(engine, "install_package", install_package)

    async def chosen(files, fleet=None, own=None, **flags):
        write(tmp_path, {"app/main.tf": "", **files})
        chooser = EngineChooser(EngineSettings(version=fleet), Overrides(**flags), tmp_path)
        spec = TofuSpec(tmp_path / "app", engine=own and EngineSettings(version=own))
        path = (await chooser.program_for(spec)).path
        return os.path.relpath(path, tmp_path).replace("/bin/", "/"), " ".join(chooser.notes_on(spec))

    return chosen


@pytest.mark.parametrize(
    ("files", "settings", "program", "note"),
    [
        ({}, {}, "path/tofu", ""),
        ({TOFU: "1.9.1\n"}, {}, "opentofu-1.9.1/tofu", ""),
        ({TOFU: "# ours\r\nv1.10.2\r\n"}, {}, "path/tofu", ""),
        ({TERRAFORM: "1.6.6"}, {}, "path/terraform", ""),
        ({TERRAFORM: "1.9.8", TOFU: "1.9.1"}, {}, "opentofu-1.9.1/tofu", ""),
        ({f"app/{TERRAFORM}": "1.9.8", TOFU: "1.9.1"}, {}, "terraform-1.9.8/terraform", ""),
        ({TERRAFORM: "1.9.8", TOFU: "1.9.1", LOCK: locked_by("terraform")}, {}, "terraform-1.9.8/terraform", ""),
        ({TERRAFORM: "1.9.8", LOCK: locked_by("tofu")}, {}, "path/tofu", "is ignored"),
        ({TOFU: "1.9.1", LOCK: locked_by("terraform")}, {}, "path/terraform", "is ignored"),
        ({TERRAFORM: "latest:^1.6"}, {}, "path/terraform", "only a version manager can look up"),
        ({TOFU: "~> 1.10.0"}, {}, "path/tofu", ""),
        ({TOFU: "min-required", "app/main.tf": requiring(">= 1.9.1, < 2")}, {}, "opentofu-1.9.1/tofu", ""),
        ({TOFU: "latest"}, {"fleet": "1.8.0"}, "opentofu-1.8.0/tofu", ""),
        ({}, {"fleet": "1.8.0", "own": "terraform-1.9.8"}, "terraform-1.9.8/terraform", ""),
        ({}, {"own": "1.9.1", "binary": "terraform"}, "path/terraform", ""),
        ({}, {"own": "1.9.1", "tofu_version": "1.8.0"}, "opentofu-1.8.0/tofu", ""),
    ],
)
async def test_the_order_of_choosing(choose, files, settings, program, note):
    chosen, notes = await choose(files, **settings)
    assert chosen == program
    assert note in notes if note else not notes


@pytest.mark.parametrize(
    ("text", "why"),
    [("1.7.7", "Could not install"), ("newest", "not a version"), ("min-required", "lowest"), ("< 1.6", "meets that")],
)
async def test_a_version_file_that_cannot_be_honoured_is_named_with_the_fix(choose, text, why):
    with pytest.raises(BadInput, match=rf"\.terraform-version asks for Terraform.*{why}.*`tofu` in the fleet file"):
        await choose({TERRAFORM: text})


@pytest.mark.parametrize(
    "files",
    [
        *({"main.tf": requiring(each)} for each in ("~> 1", "~> 1.5", "~> 1.9.0", "~> 1.11.6", "1.11", "!= 1.11.5")),
        {"main.tf": requiring(">=1.9, <1.12")},
        {"main.tf": requiring("< 1"), "a_override.tf": requiring("> 1")},
        {"main.tf": requiring("< 1"), "main.tofu": requiring("> 1")},
        {"main.tf.json": '{"terraform": {"required_version": "< 1"}}'},
        {"main.tf": 'module "m" { source = "./child" }', "child/main.tf": requiring("< 1")},
    ],
    ids=str,
)
def test_requirements_are_judged_as_the_engine_judges_them(tmp_path, tofu, files):
    write(tmp_path, files)
    init = subprocess.run([tofu, "init", "-no-color"], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert bool(unmet_requirements(parse(tmp_path), "tofu", (1, 11, 5))) == ("Core version" in init.stderr)


async def test_each_workspace_runs_its_own_engine_and_a_requirement_is_checked_first(bench):
    install("terraform", "1.5.7")
    code = requiring("< 1.6") + 'resource "terraform_data" "a" {}'
    old = bench.workspace(code, "old", engine=EngineSettings(version="terraform-1.5.7"))
    [problem] = await bench.backend.preflight([old, bench.workspace(code, "new")], Options(operation="plan"))
    assert problem.startswith(f'new: {bench.root}/new/main.tf has required_version = "< 1.6", which OpenTofu 1.11.5')
    await bench.apply(bench.run(old))
    assert '"terraform_version": "1.5.7"' in (old.folder / "terraform.tfstate").read_text()
    assert bench.take_calls() == []
