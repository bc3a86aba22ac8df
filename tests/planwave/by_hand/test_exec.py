"""`planwave exec`, with real engines."""

import asyncio
import json
import os
import pty
import signal
import subprocess
import sys

import pytest

from planwave.by_hand.arguments import EngineArguments
from planwave.fleet_file.home import Home
from planwave.record.maintenance import release
from planwave.states.errored_state import set_aside_errored_state
from tests.planwave.tofu.state_server import BACKEND
from tests.recovery.site import HELD_LOCK
from tests.support import engines
from tests.support.cli import COMMAND
from tests.support.marks import first_then_extended
from tests.support.modules import fleet_file, module
from tests.support.samples.unsaved_states import paste
from tests.support.waiting import eventually, wait_until

SIZED = 'variable "size" {}\noutput "seen" { value = "${var.size} ${var.net} ${terraform.workspace}" }'


def roll_out(site, number=1, **flags):
    return asyncio.run(site.rollout(number, retries=0, **flags).run())


@pytest.fixture
def pair(site):
    module(site.folder / "net", extra='output "name" { value = "main" }')
    module(site.folder / "app", inputs=["net"], extra=SIZED)
    app = {"name": "app", "path": "app", "workspace": "eu", "vars": {"size": "small"}, "inputs": {"net": "net.name"}}
    fleet_file(site.folder, ["net", app])


@pytest.mark.parametrize(
    "release", first_then_extended(("opentofu", "1.11.5"), ("terraform", "1.5.7"), ("terraform", "1.15.5")), ids=str
)
def test_each_subcommand_gets_what_it_accepts_and_the_users_value_wins(pair, command, release):
    binary = engines.install(*release) / "bin" / release[0].removeprefix("open")

    def run(name, *words):
        return command("exec", name, "--binary", str(binary), "--", *words)

    refused = run("app", "apply", "-auto-approve")
    assert (refused.code, "-var net=VALUE" in refused.stderr) == (1, True), refused
    assert run("net", "apply", "-auto-approve").code == 0
    assert run("app", "plan", "-detailed-exitcode", "-var", "size=large", "-out=saved").code == 2
    assert run("app", "apply", "saved").code == 0
    assert run("app", "output", "-raw", "seen").stdout == "large main eu"
    assert run("net", "destroy", "-auto-approve").code == 0
    listed = run("app", "state", "list")
    assert (listed.code, listed.stdout, "has no value" in listed.stderr) == (0, "terraform_data.main\n", True), listed
    assert run("app", "state", "rm", "terraform_data.main").code == 0


@pytest.mark.extended
def test_a_change_by_hand_is_looked_at_again_and_an_emptied_state_is_not_held(site, command):
    states = site.state_server()
    module(site.folder / "app", extra=BACKEND)
    fleet_file(site.folder, [{"name": "app", "path": "app", "backend_config": states.config()}])
    roll_out(site)
    assert command("exec", "app", "--", "state", "pull").json["resources"]
    assert roll_out(site, 2, changed=True).outcomes == {}
    assert command("exec", "app", "--", "state", "rm", "terraform_data.main").code == 0
    states.states.clear()  # With no lineage left to go by, only our record says that this was meant.
    assert roll_out(site, 3, changed=True).outcomes == {"app": "applied"}
    states.states.clear()
    assert command("exec", "app", "--", "destroy", "-auto-approve").code == 0
    states.states.clear()
    assert roll_out(site, 4).outcomes == {"app": "held"}


@pytest.mark.extended
def test_the_offered_commands_work_when_pasted(site, command, tmp_path, monkeypatch):
    states = site.state_server(lock=HELD_LOCK)
    config = states.config()
    module(site.folder / "my app", extra=BACKEND)
    entry = {"name": "my app", "path": "my app", "env": {"TF_HTTP_ADDRESS": config.pop("address")}}
    fleet_file(site.folder, [entry | {"backend_config": config}])
    monkeypatch.chdir(tmp_path)
    unlock = roll_out(site).rows["my app"].reason.partition("unlock with: ")[2]
    assert unlock.startswith("planwave exec 'my app' --fleet ")
    paste(unlock, typed="yes\n")
    assert states.lock is None

    states.refuses_writes = True
    reason = roll_out(site, 2).rows["my app"].reason
    states.refuses_writes = False
    for push in (reason.partition("push it: ")[2], roll_out(site, 3).rows["my app"].reason.partition("with: ")[2]):
        states.states.clear()
        assert push.startswith("planwave exec")
        paste(push.partition(". Then")[0])
        assert json.loads(states.states["/app"])["resources"]
    assert roll_out(site, 4).outcomes == {"my app": "failed"}  # until a person releases it
    assert release(Home(site.home), site.journal.header().workspaces[0]) and set_aside_errored_state(
        site.folder / "my app"
    )
    assert roll_out(site, 5).outcomes == {"my app": "no_changes"}


@pytest.mark.extended
async def test_exec_and_a_rollout_keep_out_of_each_others_way(site):
    site.applying("app")
    rollout = site.rollout(1).start()
    await eventually(lambda: site.is_blocked("app"))
    words = [*COMMAND, "exec", "app", "--fleet", str(site.folder), "--", "console"]
    refused = await asyncio.to_thread(subprocess.run, words, capture_output=True, text=True, input="")
    assert (refused.returncode, "is working on app" in refused.stderr) == (3, True)
    site.gate.touch()
    await rollout

    console = await asyncio.create_subprocess_exec(*words, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    await eventually(lambda: any("console" in engine.cmdline() for engine in site.engines()))
    rollout = site.rollout(2).start()
    await eventually(lambda: "planwave exec" in (site.rows()["app"].waiting_for or ""))
    assert (await console.communicate(b"6 * 7\n"))[0] == b"42\n"
    assert (await rollout).outcomes == {"app": "applied"}


COUNTING_ENGINE = """
import pathlib, signal, sys
if sys.argv[1] != "console":
    sys.exit(print('{"terraform_version": "1.11.5"}' if "-json" in sys.argv else "OpenTofu v1.11.5"))
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
while True:
    with pathlib.Path("heard").open("a", buffering=1) as heard:
        number = signal.sigwait([signal.SIGINT, signal.SIGTERM])
        print(number.name, file=heard)
    if number == signal.SIGTERM:
        sys.exit(7)
"""
WITH_TERMINAL = "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY); os.execv(sys.argv[1], sys.argv[1:])"


@pytest.mark.extended
@pytest.mark.parametrize("how", ["terminal", "process", "group"])
def test_the_engine_hears_each_interrupt_once(site, tmp_path, how):
    site.local("app")
    engine, heard = tmp_path / "tofu", site.folder / "app" / "heard"
    engine.write_text(f"#!{sys.executable}{COUNTING_ENGINE}")
    engine.chmod(0o700)
    keyboard, terminal = pty.openpty()
    words = [*COMMAND, "exec", "app", "--binary", str(engine), "--", "console"]
    words = [sys.executable, "-c", WITH_TERMINAL, *words] if how == "terminal" else words
    with subprocess.Popen(words, cwd=site.folder, stdin=terminal, start_new_session=True) as process:
        wait_until(lambda: heard.exists() or process.poll() is not None)
        for count in (1, 2):
            if how == "terminal":
                os.write(keyboard, b"\x03")
            else:
                (os.killpg if how == "group" else os.kill)(process.pid, signal.SIGINT)
            wait_until(lambda count=count: len(heard.read_text().split()) >= count)
        process.terminate()
    os.close(keyboard)
    os.close(terminal)
    assert (process.returncode, heard.read_text().split()) == (7, ["SIGINT", "SIGINT", "SIGTERM"])
    assert list(site.home.glob("scratch/*")) == []


def test_a_selection_runs_in_turn_and_a_destroy_in_reverse(pair, command):
    assert command("exec", "--all", "--", "apply", "-auto-approve").code == 0
    listed = command("exec", "--select", "*", "--", "state", "list")
    assert listed.stdout == "net: terraform_data.main\napp: terraform_data.main\n"
    failed = command("exec", "--all", "--json", "--", "state", "rm", "terraform_data.other")
    assert (failed.code, [row["exit_code"] for row in failed.rows.values()]) == (1, [1, None])
    destroyed = command("exec", "--all", "--json", "--", "destroy", "-auto-approve")
    assert [(name, "1 destroyed" in row["stdout"]) for name, row in destroyed.rows.items()] == [
        ("app", True),
        ("net", True),
    ]


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("app", "after `--`"),
        ("-- state list", "Name a workspace"),
        ("app --tag x -- show", "not both"),
        ("ap -- show", "'app'"),
        ("app -- tofu show", "Leave out `tofu`"),
        ("app -- -chdir=.. show", "Leave out -chdir"),
        ("app -- workspace select other", "another state"),
        ("billing -- show", "HCP Terraform runs billing"),
    ],
)
def test_bad_input(site, command, words, advice):
    site.local("app")
    site.remote("billing")
    result = command("exec", *words.split())
    assert (result.code, advice in result.stderr) == (3, True), result


@pytest.mark.parametrize(
    ("words", "is_saved"),
    [("apply", False), ("apply -var a=b", False), ("apply -var=a=b p", True), ("apply -auto-approve p", True)],
)
def test_a_saved_plan_is_told_from_a_flags_value(words, is_saved):
    assert EngineArguments(tuple(words.split())).applies_saved_plan is is_saved


@pytest.mark.extended
def test_prefect_is_not_imported(site):
    site.local("app")
    code = "import sys; from flows.cli.app import run; run(['exec', 'app', '--', 'show']); run(['outputs'])"
    words = [sys.executable, "-c", f"{code}; sys.exit('prefect' in sys.modules)"]
    done = subprocess.run(words, cwd=site.folder, capture_output=True, text=True, check=True)
    assert "app:\n  (no outputs)" in done.stdout


def test_credentials_from_a_command_reach_the_state(site, command):
    states = site.state_server()
    module(site.folder / "app", extra=BACKEND)
    login = ["echo", json.dumps({"TF_HTTP_ADDRESS": states.config()["address"]})]
    fleet_file(site.folder, [{"name": "app", "path": "app", "env_command": login}])
    assert command("exec", "app", "--", "apply", "-auto-approve").code == 0
    stored = json.loads(states.states["/app"])["outputs"]["id"]["value"]
    assert command("outputs", "--json").rows["app"]["outputs"] == {"id": stored}
