"""The manual's examples work, and it leaves no command or flag out."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from flows.cli.app import make_app
from flows.cli.engine_arguments import pack
from planwave.fleet_file.load import load_fleet
from tests.support.modules import module

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.MULTILINE | re.DOTALL)


def save_named_files(page, folder):
    """A block that begins with `# some/path.ext` is that file."""
    for block in blocks(page, r"\w+"):
        if named := re.match(r"# ([\w/]+\.\w+)\n", block):
            (folder / named[1]).parent.mkdir(exist_ok=True)
            (folder / named[1]).write_text(block)


def test_the_first_rollout_prints_what_the_page_says(planwave, fleet):
    save_named_files("first-rollout.md", fleet)
    steps = re.findall(r"^\$ planwave (.*)\n([^$]*)", "".join(blocks("first-rollout.md", "console")), re.MULTILINE)
    assert steps
    for command, shown in steps:
        result = planwave(*shlex.split(command))
        assert result.code == 0, result
        assert shown.strip() in result.stdout


@pytest.mark.extended
def test_the_python_examples_run(planwave, fleet):
    module(fleet / "app")
    save_named_files("python.md", fleet)

    released = subprocess.run([sys.executable, "release.py"], cwd=fleet, capture_output=True, text=True, check=True)
    assert "Applied ['app']" in released.stdout
    (fleet / "app" / "terraform.tfstate").unlink()
    subprocess.run([sys.executable, "apply_one.py"], cwd=fleet, capture_output=True, check=True)
    assert (fleet / "app" / "terraform.tfstate").exists()


def test_every_command_line_parses():
    app = make_app()
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.replace("\\\n", "").splitlines()]
    commands = [found[1] for line in lines if (found := re.match(r"(?:\w+=\S+ )*planwave ([^|>&]*)", line))]
    assert len(commands) > 10
    for command in commands:
        app.parse_args(pack(shlex.split(command, comments=True)), exit_on_error=False)


def test_every_fleet_file_loads(tmp_path):
    examples = [block for page in PAGES for block in blocks(page, "yaml") if re.search("^workspaces:", block, re.M)]
    assert len(examples) > 3
    (tmp_path / "regions").mkdir()
    (tmp_path / "regions" / "eu.tfvars").touch()  # a matrix takes values from these files' names
    for example in examples:
        (tmp_path / "planwave.yaml").write_text(example)
        assert load_fleet(tmp_path).entries


def test_every_command_and_flag_is_documented():
    app, page = make_app(), (ROOT / "docs" / "commands.md").read_text()
    for command in (name for name in app if not name.startswith("-")):
        assert f"| `{command}" in page
        arguments = app[command].assemble_argument_collection(default_parameter=app.default_parameter)
        names = {name for argument in arguments for name in argument.names}
        flags = {name for name in names if name.startswith("--") and name != "--id"}
        assert flags
        # `pack` passes that hidden one in place of what follows `--`.
        assert {flag for flag in flags - {"--engine-arguments"} if not re.search(rf"{flag}[` ]", page)} == set()


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
