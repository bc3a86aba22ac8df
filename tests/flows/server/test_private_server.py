"""The private server, through a real command with a real flow."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import httpx
import psutil
import pytest

from flows.server import prefect_api
from flows.server.api import booting_ahead
from planwave.errors import BadInput
from tests.support.waiting import wait_until

COMMAND = Path(__file__).with_name("command.py")


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:

        def start(*arguments):
            errors = stack.enter_context((tmp_path / "stderr").open("a"))
            command = [sys.executable, COMMAND, *arguments]
            process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, start_new_session=True)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


def started(process):
    return json.loads(process.stdout.readline())


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def stored(facts):
    """Completed task runs, and the lines that they logged."""
    with closing(sqlite3.connect(Path(os.environ["PREFECT_HOME"], "prefect.db"))) as database:
        return tuple(
            database.execute(f"SELECT count(*) FROM {rows} AND flow_run_id = ?", [facts["flow_run"]]).fetchone()[0]
            for rows in ("task_run WHERE state_type = 'COMPLETED'", "log WHERE message LIKE 'line %'")
        )


@pytest.mark.extended
def test_ctrl_c_spares_the_server_and_everything_is_stored_at_exit(start):
    process = start("400", "--hold")
    facts = started(process)
    assert (facts["source"], facts["ui_url"]) == ("private", None)

    os.killpg(process.pid, signal.SIGINT)

    assert process.wait() == 0
    assert stored(facts) == (400, 400)
    [server] = facts["servers"]
    assert is_gone(server)


@pytest.mark.extended
def test_a_cancelled_job_keeps_its_server_until_the_command_ends(start):
    process = start("0", "--hold")
    facts = started(process)
    [server] = facts["servers"]

    os.kill(server, signal.SIGTERM)

    with pytest.raises(psutil.TimeoutExpired):
        psutil.Process(server).wait(1)
    assert httpx.get(f"{facts['url']}/health", trust_env=False, timeout=60).is_success
    process.send_signal(signal.SIGINT)
    assert process.wait() == 0 and is_gone(server)


@pytest.mark.extended
def test_the_server_needs_its_password_and_ends_when_the_command_is_killed(start):
    process = start("0", "--hold")
    facts = started(process)
    assert httpx.post(f"{facts['url']}/block_documents/filter", trust_env=False, timeout=60).status_code == 401
    [server] = facts["servers"]

    process.kill()

    wait_until(lambda: is_gone(server), "the server to end")


@pytest.mark.extended
def test_two_commands_share_a_very_first_start_behind_a_dead_proxy(start, tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "new"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("http_proxy", os.environ["TFE_ADDRESS"])
    processes = [start("5"), start("5")]
    facts = [started(process) for process in processes]

    assert [process.wait() for process in processes] == [0, 0]
    assert [stored(each) for each in facts] == [(5, 5), (5, 5)]


@pytest.mark.extended
async def test_a_server_that_cannot_start_is_reported_with_its_log(tmp_path, monkeypatch):
    (tmp_path / "prefect.db").write_text("Not a database. " * 100)
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path))
    with prefect_api() as api, pytest.raises(BadInput, match=r"(?s)set PREFECT_HOME.*file is not a database"):
        await api.ready()


def test_a_server_that_was_never_needed_ends_and_the_environment_is_restored():
    before, children = dict(os.environ), set(psutil.Process().children())
    with prefect_api() as api:
        assert os.environ["PREFECT_API_URL"] == api.url
        [server] = set(psutil.Process().children()) - children
    assert dict(os.environ) == before
    wait_until(lambda: is_gone(server.pid), "the server to end")


def test_a_server_that_boots_ahead_is_the_one_that_is_used():
    children = set(psutil.Process().children())
    with booting_ahead():
        [server] = set(psutil.Process().children()) - children
        with prefect_api() as api:
            assert api.source == "private" and set(psutil.Process().children()) - children == {server}
        wait_until(lambda: is_gone(server.pid), "the server to end")


def test_a_server_that_boots_ahead_ends_if_nobody_takes_it():
    children = set(psutil.Process().children())
    with booting_ahead():
        [server] = set(psutil.Process().children()) - children
    wait_until(lambda: is_gone(server.pid), "the server to end")
    with prefect_api():
        assert len(set(psutil.Process().children()) - children) == 1
