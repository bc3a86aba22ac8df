"""The real command, a real engine and a real Prefect server."""

import json
import logging
import os
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from tests.support import prefect_api as api
from tests.support.modules import blocked_until, fleet_file, module
from tests.support.waiting import wait_until

STEPS = ["create", "await_plan", "confirm", "await_apply"]


def flow_run_of(server, rollout_id):
    return wait_until(lambda: api.flow_runs(server, name=rollout_id), "the flow run")[0]["id"]


def task_runs_of(server, flow_run_id):
    return {each["name"]: each for each in api.task_runs(server, flow_run_id)}


def task_logs(server, flow_run_id, name):
    task = wait_until(lambda: task_runs_of(server, flow_run_id).get(name), f"the task run {name!r}")
    return api.logs(server, flow_run_id, task_run_id=task["id"])


def level_of(server, flow_run_id, name, text):
    def found():
        return [record for record in task_logs(server, flow_run_id, name) if text in record["message"]]

    return wait_until(found, f"{text!r} under {name!r}")[0]["level"]


def in_two_parts(gates, name):
    """A shell command that prints, waits for the file NAME-1, prints again, and waits for NAME-2."""
    parts = (blocked_until(gates / f"{name}-{part}", say=f"{name}-says-$((0+{part}))") for part in (1, 2))
    return " && ".join(f"({part})" for part in parts)


def watch_it_climb(planwave, gates, name, phase):
    """Leaves the command blocked at its second gate."""
    sizes = []
    for part, listed in ((1, False), (2, True)):
        wait_until(lambda part=part: f"{name}-says-{part}" in planwave.log("app"), f"line {part} of the {name}")

        def row(listed=listed):
            status = planwave("status", "--json", *["--all"] * listed).json
            report = status["rollouts"][0] if listed else status
            row = next(row for row in report["workspaces"] if row["name"] == "app")
            # The log is written at once, and the rest of the row a moment later.
            is_current = row["phase"] == phase and row["last_output_at"]
            return row["log_bytes"] > max(sizes, default=0) and is_current and row

        now = wait_until(row, f"log_bytes to climb while it is {phase}")
        assert not now["is_finished"]
        sizes.append(now["log_bytes"])
        (gates / f"{name}-1").touch()


@pytest.mark.extended
def test_a_fleets_life_can_be_watched_as_it_happens(planwave, fleet, prefect_api, tofu, tmp_path):
    gates, order = tmp_path, tmp_path / "order"
    module(fleet / "network", run=f"echo +network >> {order}", on_destroy=f"echo -network >> {order}")
    module(
        fleet / "app",
        run=f"echo +app >> {order}; {in_two_parts(gates, 'apply')}",
        on_destroy=f"{in_two_parts(gates, 'destroy')}; echo -app >> {order}",
    )
    fleet_file(fleet, [{"name": "app", "path": "app", "depends_on": ["network"]}, "network"])
    # No built-in resource can pause a plan, so a wrapper does.
    slow = tmp_path / "slow-tofu"
    pause = f'case "$1 $PWD" in "plan "*/app) {in_two_parts(gates, "plan")};; esac'
    slow.write_text(f'#!/bin/sh\n{pause}\nexec "{tofu}" "$@"\n')
    slow.chmod(0o755)

    applying = planwave.start("apply", "--auto-approve", "--json", "--binary", slow)
    flow_run = flow_run_of(prefect_api, planwave.journal().id)
    watch_it_climb(planwave, gates, "plan", "planning")
    following = planwave.start("logs", "app", "--follow")
    wait_until(lambda: "plan-says-2" in (tmp_path / f"{planwave.started.index(following)}.out").read_text())
    (gates / "plan-2").touch()
    watch_it_climb(planwave, gates, "apply", "applying")
    assert level_of(prefect_api, flow_run, "await_apply app", "apply-says-2") == logging.INFO
    assert planwave.row("app").phase == "applying" and following.process.poll() is None
    (gates / "apply-2").touch()

    applied = applying.wait()
    assert (applied.code, applied.outcomes) == (0, {"network": "applied", "app": "applied"}), applied
    assert {"parse", "init", "plan", "apply"} <= applied.rows["app"]["timings"].keys()
    assert applied.rows["app"]["resource_times"].keys() == {"terraform_data.main"}
    assert following.wait().stdout == planwave.log("app")
    expected = {f"{step} {name}": "COMPLETED" for step in STEPS for name in ("network", "app")}
    wait_until(lambda: {n: t["state_type"] for n, t in task_runs_of(prefect_api, flow_run).items()} == expected)

    again = planwave("apply", "--auto-approve", "--json")
    assert (again.code, again.outcomes) == (0, {"network": "no_changes", "app": "no_changes"}), again
    assert again.rows["app"]["outputs"] == applied.rows["app"]["outputs"]

    destroying = planwave.start("destroy", "--auto-approve", "--json")
    watch_it_climb(planwave, gates, "destroy", "applying")
    (gates / "destroy-2").touch()
    destroyed = destroying.wait()
    assert (destroyed.code, destroyed.outcomes) == (0, {"network": "applied", "app": "applied"}), destroyed
    assert order.read_text().split() == ["+network", "+app", "-app", "-network"]


@pytest.mark.extended
def test_failures_retries_timeouts_and_warnings(planwave, fleet, prefect_api):
    module(fleet / "flaky", run="test -e tried || { touch tried; echo first-try-$((1+1)); false; }")
    module(fleet / "broken", run="echo out-of-quota; false")
    module(fleet / "unset", inputs=["region"])
    module(fleet / "behind")
    module(fleet / "hangs", run=blocked_until(fleet / "never"))
    module(
        fleet / "warned",
        extra='check "size" {\nassert {\ncondition = path.module == ""\nerror_message = "too-small"\n}\n}',
    )
    members = [
        "flaky",
        {"name": "broken", "path": "broken", "retries": 0},
        "unset",
        {"name": "behind", "path": "behind", "depends_on": ["broken"]},
        "warned",
        {"name": "hangs", "path": "hangs", "apply_timeout": "2s"},
    ]
    fleet_file(fleet, members)

    result = planwave("apply", "--auto-approve", "--backoff-min", "0", "--backoff-max", "0", "--json")

    assert result.code == 1, result
    assert {name: (row["outcome"], row["attempts"]) for name, row in result.rows.items()} == {
        "flaky": ("applied", 2),
        "broken": ("failed", 1),
        "unset": ("failed", 1),
        "behind": ("skipped", 0),
        "warned": ("applied", 1),
        "hangs": ("failed", 1),
    }
    for name, cause in {
        "broken": "out-of-quota",
        "unset": "region",
        "behind": "broken",
        "hangs": "apply timeout",
    }.items():
        assert cause in result.rows[name]["reason"]
    flow_run = flow_run_of(prefect_api, result.json["rollout_id"])
    assert api.flow_run(prefect_api, flow_run)["state_type"] == "FAILED"
    assert level_of(prefect_api, flow_run, "await_plan warned", "too-small") == logging.WARNING
    assert level_of(prefect_api, flow_run, "await_apply broken", "local-exec provisioner error") == logging.ERROR
    assert level_of(prefect_api, flow_run, "await_plan flaky (attempt 2)", "Plan:") == logging.INFO

    # A failure beats changes, and changes beat a clean plan.
    assert planwave("plan", "--detailed-exitcode").code == 1
    assert planwave("plan", "--detailed-exitcode", "--exclude", "unset").code == 2


def command_lines_beneath(process):
    lines = []
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            lines.append(child.cmdline())
    return lines


def test_a_sensitive_value_is_in_no_log_artifact_report_or_process_list(planwave, fleet, prefect_api, mirror, tmp_path):
    gate, given = tmp_path / "gate", "given-on-the-command-line"
    (fleet / "database").mkdir()
    (fleet / "database" / "main.tf").write_text(
        'variable "key" { sensitive = true }\n'
        'resource "terraform_data" "key" { input = var.key }\n'
        'resource "random_password" "main" {\nlength = 24\nspecial = false\n}\n'
        'output "password" {\nvalue = random_password.main.result\nsensitive = true\n}\n'
    )
    leak = 'resource "local_file" "secret" {\nfilename = "secret"\ncontent = "is ${var.password}\\n"\n}\n'
    run = f"cat ${{local_file.secret.filename}}; ({blocked_until(gate, say='waits-$((1+1))')}); false"
    module(fleet / "app", inputs=["password"], run=run, extra=leak)
    fleet_file(fleet, ["database", {"name": "app", "path": "app", "inputs": {"password": "database.password"}}])
    flags = ["--auto-approve", "--retries", "0", "--var", f"key={given}", "--json", "--report", tmp_path / "r.html"]

    applying = planwave.start("apply", *flags, env={"TF_CLI_CONFIG_FILE": str(mirror)})
    wait_until(lambda: "waits-2" in planwave.log("app") or applying.process.poll() is not None)
    children = command_lines_beneath(applying.process)
    gate.touch()
    result = applying.wait()

    assert result.outcomes == {"database": "applied", "app": "failed"}, result
    assert result.rows["database"]["outputs"] == {"password": "(sensitive)"}
    assert "is (sensitive)" in planwave.log("app")
    assert any("apply" in line for line in children)
    flow_run = flow_run_of(prefect_api, result.json["rollout_id"])
    level_of(prefect_api, flow_run, "await_apply app", "local-exec provisioner error")
    places = {
        "the terminal": result.stdout + result.stderr,
        "the report": (tmp_path / "r.html").read_text(),
        "the logs": planwave.log("database") + planwave.log("app"),
        "the process list": children,
        "Prefect's logs": api.log_text(prefect_api, flow_run),
        "Prefect's artifacts": api.artifacts(prefect_api, flow_run),
        "Prefect's runs": [api.flow_run(prefect_api, flow_run), api.task_runs(prefect_api, flow_run)],
    }
    password = (fleet / "app" / "secret").read_text().split()[1]
    assert [place for place, text in places.items() if password in str(text) or given in str(text)] == []


def test_with_nothing_set_up_a_private_server_keeps_everything(planwave, fleet, terraform):
    """Also: Terraform as the engine, a folder with no fleet file, and names beyond ASCII in the C locale."""
    names = ["réseau", "東京/app"]
    for name in names:
        module(fleet / name, run="seq -f 'line-%g-é' 300")
    plain = {"PREFECT_API_URL": None, "LC_ALL": "C", "PYTHONUTF8": None}

    result = planwave("apply", "--auto-approve", "--json", "--binary", terraform, env=plain)

    assert (result.code, result.outcomes) == (0, dict.fromkeys(names, "applied")), result
    assert "Terraform" in result.stderr
    assert "line-300-é" in planwave("logs", names[1], env=plain).stdout
    assert names[0] in planwave("status", env=plain).stdout
    with closing(sqlite3.connect(Path(os.environ["PREFECT_HOME"], "prefect.db"))) as database:
        query = "SELECT id, state_type FROM flow_run WHERE name LIKE ?"
        ((flow_run, state),) = database.execute(query, [f"%{result.json['rollout_id']}%"])
        tasks = dict(database.execute("SELECT name, state_type FROM task_run WHERE flow_run_id = ?", [flow_run]))
        logged = "\n".join(
            text for (text,) in database.execute("SELECT message FROM log WHERE flow_run_id = ?", [flow_run])
        )
    assert state == "COMPLETED"
    assert tasks == {f"{step} {name}": "COMPLETED" for step in STEPS for name in names}
    assert [number for number in range(1, 301) if logged.count(f"line-{number}-é") != 2] == []


OWN_FLOW = """
import asyncio, json
from prefect import flow
from flows import RolloutFailed, rollout
from planwave.errors import BadInput

@flow
async def release():
    seen = {"returned": (await rollout("apply", select=["good"], auto_approve=True)).workspaces[0].outcome}
    try:
        await rollout("apply", auto_approve=True, retries=0)
    except RolloutFailed as failure:
        seen["raised"] = {row.name: row.outcome for row in failure.report.workspaces}
    try:
        await rollout("apply")
    except BadInput as error:
        seen["refused"] = "--auto-approve" in str(error)
    return seen

print(json.dumps(asyncio.run(release())))
"""


def test_a_users_own_flow_calls_rollout(planwave, fleet):
    module(fleet / "good")
    module(fleet / "bad", run="false")

    done = subprocess.run([sys.executable, "-c", OWN_FLOW], cwd=fleet, capture_output=True, text=True, timeout=240)

    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {
        "returned": "applied",
        "raised": {"bad": "failed", "good": "no_changes"},
        "refused": True,
    }
