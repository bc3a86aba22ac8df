"""planwave as people install it. Nothing is downloaded: a scratch environment borrows this one's dependencies."""

import itertools
import json
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from tests.support.modules import fleet_file, module
from tests.team.fleets import s3_backend

pytestmark = pytest.mark.extended

ROOT = Path(__file__).parents[2]
OFFLINE = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]


def succeed(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """A copy of the project in which somebody has run the example."""
    copy = tmp_path / "source"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__", "build", "dist"))
    shutil.copy(ROOT / ".gitignore", copy)
    (copy / "examples/fleet/stacks/network/terraform.tfstate").write_text("{}")
    return copy


@pytest.fixture
def python(tmp_path, monkeypatch):
    """A folder named in a .pth file has its own .pth files ignored, so the editable planwave stays out of sight."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    prefix = tmp_path / "environment"
    venv.create(prefix, symlinks=True)
    (packages,) = prefix.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return prefix / "bin" / "python"


def assert_it_plans_applies_and_rolls_back(python, command, engine, team, bucket):
    """Each step is in a fresh clone, so all that it knows of the others is in the bucket."""
    where = succeed(python, "-c", "import flows; print(flows.__file__)", cwd=team.origin)
    assert where.startswith(str(python.parents[1]))
    fleet_file(team.origin, ["app"], record=bucket.url, tofu={"binary": str(engine)})
    numbers = itertools.count()

    def push(value):
        module(team.origin / "app", value=value, extra=s3_backend(bucket, "app"))
        return team.push()

    def step(*arguments):
        with team.clone(f"job-{next(numbers)}", shares=False).active() as clone:
            (row,) = json.loads(succeed(*command, *arguments, "--json", cwd=clone.folder))["workspaces"]
        return row["outcome"], row["commit"]

    def outputs():
        return json.loads(bucket.ask("GET", f"/{bucket.name}/states/app").data)["outputs"]

    one = push("one")
    assert step("apply", "--auto-approve", "--report", page := team.origin.with_name("r.html")) == ("applied", one)
    assert "terraform_data.main" in page.read_text()
    before, two = outputs(), push("two")
    assert step("plan", "--report", review := page.with_name("review.json")) == ("planned", two)
    assert step("apply", "--approve-from", review) == ("applied", two)
    assert outputs() != before
    assert step("rollback", "--auto-approve") == ("applied", one)
    assert outputs() == before


@pytest.mark.usefixtures("planwave")
def test_a_wheel(source, python, tofu, team, bucket, tmp_path):
    succeed(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=source)
    (wheel,) = source.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    packages = {name.split("/")[0] for name in names if ".dist-info/" not in name}
    assert packages == {"blocks", "flows", "planwave", "tasks"}
    assert {"planwave/example_fleet/mixed.yaml", "planwave/report/report.html.jinja", "flows/py.typed"} <= set(names)
    assert [name for name in names if "tfstate" in name] == []

    succeed(python, "-m", "pip", "install", *OFFLINE, "--ignore-installed", wheel, cwd=tmp_path)

    script = python.with_name("planwave")
    assert_it_plans_applies_and_rolls_back(python, [script], tofu, team, bucket)
    (example,) = python.parents[1].glob("lib/*/site-packages/planwave/example_fleet")
    assert "valid" in succeed(script, "validate", example, cwd=tmp_path)


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
@pytest.mark.usefixtures("planwave")
def test_a_git_url(source, python, terraform, team, bucket, tmp_path):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "--message", "Everything"]):
        succeed(*git, *arguments, cwd=source)

    succeed(python, "-m", "pip", "install", *OFFLINE, "--ignore-installed", f"git+{source.as_uri()}", cwd=tmp_path)

    assert_it_plans_applies_and_rolls_back(python, [python, "-m", "flows"], terraform, team, bucket)
