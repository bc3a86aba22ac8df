"""The commands that run no plan, and bad input to those that do."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from flows.cli.app import run
from tests.support.cli import COMMAND, Result
from tests.support.modules import fleet_file, module


@pytest.fixture
def command(fleet, tofu, monkeypatch, capsys):
    """The command line, in this process, where it is much cheaper."""
    monkeypatch.chdir(fleet)
    monkeypatch.setenv("PATH", f"{tofu.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PREFECT_API_URL", os.environ["TFE_ADDRESS"])  # a closed port: nothing may get that far
    return lambda *arguments: Result(run(arguments), *capsys.readouterr())


@pytest.fixture
def two(fleet):
    module(fleet / "network", extra='resource "terraform_data" "route" { input = terraform_data.main.id }')
    module(fleet / "app", inputs=["network_id"])
    app = {"name": "app", "path": "app", "inputs": {"network_id": "network.id"}, "tags": ["prod"]}
    fleet_file(fleet, [app, "network"])


def assert_refused(result, fleet, cause):
    assert result.code == 3, result
    assert cause in "\n".join(result.json["errors"]) and cause in result.stderr
    assert not list(fleet.rglob("*.tfstate")) and not (fleet / ".planwave" / "rollouts").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("apply --auto-aprove", "--auto-aprove"),
        ("aply", "aply"),
        ("apply", "--auto-approve"),
        ("destroy", "--auto-approve"),
        ("plan --auto-approve", "--auto-approve"),
        ("plan nowhere", "nowhere"),
        ("plan --select nothing-*", "nothing-*"),
        ("plan --tag staging", "staging"),
        ("plan --exclude *", "--exclude"),
        ("plan --workspaces-from absent.txt", "absent.txt"),
        ("plan --concurrency 0", "--concurrency"),
        ("plan --concurrency many", "--concurrency"),
        ("plan --retries -1", "--retries"),
        ("plan --plan-timeout soon", "--plan-timeout"),
        ("plan --waves 1,half", "half"),
        ("plan --max-failures 120%", "120%"),
        ("plan --backoff-min 1m --backoff-max 1s", "--backoff-min"),
        ("plan --var region", "NAME=VALUE"),
        ("plan --var regoin=eu", "regoin"),
        ("plan --binary ./no-such-tofu", "no-such-tofu"),
        ("plan --tofu-version newest!", "newest!"),
        ("plan --message caf\udce9", "--message"),
        ("plan --report report.pdf", ".html"),
        ("apply --approve-from absent.json", "absent.json"),
        ("apply --manual-confirm", "--manual-confirm"),
        ("apply --auto-approve --allow-deletes --no-wait", "--no-wait"),
        ("graph --workspace absent", "absent"),
        ("graph --format png", "png"),
        ("status", "rollout"),
    ],
)
def test_bad_flags(command, fleet, two, arguments, cause):
    assert_refused(command(*arguments.split(), "--json"), fleet, cause)


@pytest.mark.parametrize("name", ["plan", "validate"])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("workspaces: [", "planwave.yaml"),
        ("", "workspaces"),
        ("workspaces: [{name: a, path: app, depend_on: []}]", "depend_on"),
        ("workspaces: [{name: a, path: absent}]", "absent"),
        ("workspaces: [{name: a, path: app, depends_on: [absent]}]", "absent"),
        ("workspaces: [{name: a, path: app, var_files: [absent.tfvars]}]", "absent.tfvars"),
        ("workspaces: [{name: a, path: app, depends_on: [b]}, {name: b, path: network, depends_on: [a]}]", "cycle"),
        ("workspaces: [{name: a, path: app}, {name: b, path: app}]", "state"),
        ("workspaces: [{name: twin, path: app}, {name: twin, path: network}]", "twin"),
        ("workspaces: [{discover: 'services/*'}]", "services/*"),
        ("workspaces: [{hcp: billing}]", "organization"),
    ],
)
def test_bad_fleet_files(command, fleet, two, name, text, cause):
    (fleet / "planwave.yaml").write_text(text)
    assert_refused(command(name, "--json"), fleet, cause)


def test_a_folder_without_modules(command, fleet):
    assert_refused(command("plan", "--json"), fleet, "root module")


@pytest.mark.skipif(sys.platform == "darwin", reason="its file system refuses such a name")
def test_a_folder_whose_name_is_not_text(command, fleet):
    module(fleet / os.fsdecode(b"caf\xe9"))
    assert_refused(command("plan", "--json"), fleet, "Rename it")


def test_a_graph_is_utf8_in_any_locale(fleet):
    module(fleet / "réseau")
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run([*COMMAND, "graph"], cwd=fleet, env=ascii_only, capture_output=True)
    assert "réseau".encode() in done.stdout, done.stderr


def test_validate_names_a_module_that_cannot_be_parsed(command, fleet, two):
    assert command("validate").code == 0
    (fleet / "app" / "broken.tf").write_text('resource "terraform_data" {{')
    assert_refused(command("validate", "--json"), fleet, "broken.tf")


def test_list_gives_the_order_and_the_waves(command, two):
    rows = command("list", "--waves", "1,100%", "--json").json["workspaces"]
    assert [(row["name"], row["wave"], row["outcome"]) for row in rows] == [("network", 1, None), ("app", 2, None)]
    assert list(command("list", "--tag", "prod", "--json").rows) == ["app"]
    assert list(command("list", "--tag", "prod", "--with-upstream", "--json").rows) == ["network", "app"]


def test_graph_draws_the_fleet_or_one_workspace(command, two):
    assert command("graph").stdout.startswith("flowchart")
    assert '"network" -> "app" [label="inputs"]' in command("graph", "--format", "dot").stdout
    resources = command("graph", "--workspace", "network", "--format", "dot")
    assert '"terraform_data.main" -> "terraform_data.route"' in resources.stdout, resources
    assert command("graph", "--workspace", "app", "--json").json["nodes"] == ["terraform_data.main"]


def test_help_says_what_each_flag_takes(command):
    text = command("apply", "--help").stdout
    assert all(words in text for words in ("--select GLOB", "--concurrency N", "--plan-timeout DURATION"))
    assert " STR" not in text


LOOK_AROUND = """
import sys
from flows.cli.app import run

commands = ["--help", "status", "status --all", "logs cluster", "list", "validate", "graph"]
codes = [run(command.split()) for command in commands]
sys.exit(0 if codes == [0] * len(commands) and "prefect" not in sys.modules else f"{codes} {'prefect' in sys.modules}")
"""


def test_the_demo_applies_a_mixed_fleet_and_looking_at_it_needs_no_prefect(planwave, tmp_path):
    result = planwave("demo", "--json", env={"TMPDIR": str(tmp_path)})

    assert result.code == 0 and set(result.outcomes.values()) == {"applied"}, result
    simulated = [name for name, row in result.rows.items() if row["backend"] == "hcp"]
    assert len(result.rows) - len(simulated) >= 12
    assert f"{', '.join(sorted(simulated))} are simulated" in result.stderr
    assert "was rolled back" in result.stderr and len(result.stderr.splitlines()) < 80, result.stderr

    (folder,) = tmp_path.glob("planwave-demo-*/fleet")
    looked = subprocess.run([sys.executable, "-c", LOOK_AROUND], cwd=folder, capture_output=True, text=True)
    assert looked.returncode == 0, looked.stderr


@pytest.mark.extended
def test_a_users_own_tasks_module_is_named_and_spares_the_console_script(planwave, fleet):
    module(fleet / "app")
    (fleet / "tasks.py").write_text("raise SystemExit('these tasks are not for planwave')")

    assert_refused(planwave("plan", "--json"), fleet, str(fleet / "tasks.py"))

    script = Path(sys.executable).with_name("planwave")
    done = subprocess.run([script, "plan", "--json"], cwd=fleet, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["workspaces"][0]["outcome"] == "planned"
