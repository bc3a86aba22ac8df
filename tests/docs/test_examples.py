"""The manual's examples are run, or read by the product. docs/contributing.md has the conventions."""

import ast
import json
import re
import shlex
import subprocess
import sys
from functools import cache

import jsonschema
import pytest
from ruamel.yaml import YAML

from flows.cli.app import make_app
from flows.cli.arguments import options_from, overrides_from
from flows.cli.engine_arguments import pack
from planwave.fleet_file.load import load_fleet
from planwave.fleet_file.schema import json_schema
from planwave.hcl.syntax import parse_file
from tests.docs.pages import BLOCKS, ROOT, blocks_of, code_spans_of, each_block, each_page
from tests.docs.reference import flags_by_command
from tests.support.modules import module

app = cache(make_app)
flags = cache(flags_by_command)


def is_fleet_file(block):
    return block.language == "yaml" and not block.is_excerpt and (block.name or "planwave.yaml").endswith("wave.yaml")


def is_program(block):
    return block.language == "python" and (block.name or block.text.startswith("from planwave.simulator"))


def test_each_block_names_a_language_and_each_kind_is_met():
    languages = {block.language for block in BLOCKS}
    assert {"sh", "console", "yaml", "python", "hcl"} <= languages
    assert languages <= {"sh", "console", "yaml", "python", "hcl", "json", "text", "ini"}
    assert any(map(is_fleet_file, BLOCKS)) and any(map(is_program, BLOCKS))


def steps_of(block):
    """Each command with the output that is shown, and its exit code."""
    found = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)(?:\$ echo \$\?\n(\d+)\n)?", block.text.replace("\\\n", ""), re.M)
    return [(command, shown, int(code or 0)) for command, shown, code in found]


@pytest.mark.parametrize(
    "page", sorted({block.page for block in BLOCKS if block.language == "console"}), ids=lambda page: page.name
)
def test_a_session_prints_what_its_page_says(planwave, fleet, monkeypatch, page):
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "Reader")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "reader@example.com")

    def run(command):
        program, *words = shlex.split(command, comments=True)
        if program == "planwave":
            result = planwave(*words)
            return result.code, result.stderr + result.stdout
        if program == "export":
            monkeypatch.setenv(*words[0].split("=", 1))
            return 0, ""
        result = subprocess.run(["bash", "-c", command], cwd=fleet, capture_output=True, text=True, check=False)
        return result.returncode, result.stderr + result.stdout

    for block in blocks_of(page):
        block.save(fleet)
        for command, shown, expected in steps_of(block) if block.language == "console" else ():
            code, printed = run(command)
            assert code == expected, f"$ {command}\n{printed}"
            rest = printed
            for piece in filter(None, map(str.strip, re.split(r"\n|\.\.\.", shown))):
                assert piece in rest, f"$ {command}\n{printed}"
                rest = rest.partition(piece)[2]


@each_block(lambda block: block.language == "sh")
def test_command_lines_parse(block):
    subprocess.run(["bash", "-n"], input=block.text, text=True, check=True)
    for command in re.findall(
        r"(?:^|&& |\$\()\s*(?:\w+=\S+ )*planwave ([^|>&\n)]*)", block.text.replace("\\\n", ""), re.M
    ):
        _, given, _ = app().parse_args(pack(shlex.split(command, comments=True)), exit_on_error=False)
        values = given.arguments.get("options") or {}
        options_from(values)
        overrides_from(values)


@each_page
def test_commands_and_flags_in_the_prose_exist(page):
    general = {"--help", "--version", "--install-completion", "--"}
    everything = general.union(*flags().values())
    unknown = []
    for span in code_spans_of(page):
        first, *words = span.removeprefix("planwave ").partition(" -- ")[0].split()
        used = {word.partition("=")[0].rstrip(",") for word in (first, *words) if word.startswith("--")}
        if first in flags():
            unknown += [span] * bool(used - general - flags()[first].keys())
        elif span.startswith("planwave ") and first.isalpha() and first.islower():
            unknown.append(span)
        elif first.startswith("--") and "terragrunt" not in page.name:  # that page names Terragrunt's flags too
            unknown += [span] * bool(used - everything)
    assert unknown == []


@each_block(is_fleet_file)
def test_fleet_files_load_and_fit_the_schema(block, tmp_path):
    text = block.text if re.search("^workspaces:", block.text, re.M) else f"{block.text}workspaces: [{{path: app}}]\n"
    for pattern in re.findall(r"\bfiles: \"([^\"]+)\"", text):  # a matrix takes its values from these files' names
        path = tmp_path / re.sub(r"\*|\{\w+\}", "eu", pattern).replace("eu/", "eu/any" if pattern[-1] == "/" else "eu/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (tmp_path / "planwave.yaml").write_text(text)
    assert load_fleet(tmp_path).entries
    jsonschema.validate(YAML(typ="safe").load(text), json_schema())


@each_block(lambda block: block.language in ("hcl", "json", "yaml", "python") and not is_fleet_file(block))
def test_other_code_parses(block):
    def resolve_imports(text):
        imports = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Import | ast.ImportFrom)]
        exec("\n".join(map(ast.unparse, imports)), {})

    {"hcl": parse_file, "json": json.loads, "yaml": YAML().load, "python": resolve_imports}[block.language](block.text)


@pytest.mark.extended
@each_block(is_program)
def test_programs_run(planwave, fleet, block):
    module(fleet / "app")
    for each in blocks_of(block.page):
        each.save(fleet)
    program = [block.name] if block.name else ["-c", block.text]
    result = subprocess.run([sys.executable, *program], cwd=fleet, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr[-4000:]
    if "apply" in block.text and block.name and "simulator" not in block.text:
        assert list(fleet.glob("*/terraform.tfstate"))


def test_excerpts_are_in_their_files():
    for block in (block for block in BLOCKS if block.is_excerpt):
        whole = (ROOT / block.name).read_text()
        assert [line for line in block.text.splitlines()[1:] if line.strip(" .#") not in whole] == []
