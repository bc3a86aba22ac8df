"""The real command, when its output is stuck, is lost, or cannot be encoded."""

import json
import os
import pty
import re
import select
import signal
import subprocess
import termios
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.support.cli import COMMAND
from tests.support.modules import blocked_until, fleet_file, module
from tests.support.waiting import wait_until

APPLY = ("apply", "--auto-approve", "--retries", "0")
ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
needs_dev_full = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start(planwave, fleet, stack):
    def start(*arguments, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **env):
        streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
        process = subprocess.Popen([*COMMAND, *arguments], cwd=fleet, env=os.environ | env, **streams)
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    return start


@pytest.fixture
def full_pipe(stack):
    reader, writer = os.pipe()
    stack.callback(os.close, reader)
    stack.callback(os.close, writer)
    os.set_blocking(writer, False)
    with suppress(BlockingIOError):
        while True:
            os.write(writer, b"\n" * 4096)
    os.set_blocking(writer, True)
    return reader, writer


@pytest.fixture
def closed_pipe(stack):
    reader, writer = os.pipe()
    os.close(reader)
    stack.callback(os.close, writer)
    return writer


@pytest.fixture
def stopped_terminal(stack):
    keyboard, device = pty.openpty()
    stack.callback(os.close, keyboard)
    stack.callback(os.close, device)
    assert termios.tcgetattr(device)[0] & termios.IXON
    os.write(keyboard, b"\x13")  # Ctrl-S
    wait_until(lambda: not select.select([], [device], [], 0)[1], "the terminal to stop")
    return keyboard, {"stdin": device, "stdout": device, "stderr": device, "TERM": "xterm"}


@pytest.fixture
def endless_apply(fleet, tmp_path):
    module(fleet / "app", run=blocked_until(tmp_path / "gate"))
    yield
    (tmp_path / "gate").touch()


def wait_for_the_apply(planwave):
    wait_until(lambda: "): blocked" in planwave.log("app"), "the apply to begin")


def exit_code_once_read(process, reader):
    while process.poll() is None:
        if select.select([reader], [], [], 0.1)[0]:
            os.read(reader, 1 << 16)
    return process.returncode


@pytest.mark.extended
def test_a_timeout_ends_the_rollout_while_nobody_reads(start, planwave, fleet, endless_apply, full_pipe):
    reader, writer = full_pipe
    process = start(*APPLY, "--apply-timeout", "2s", "--report", "report.md", stdout=writer, stderr=writer)
    wait_until((fleet / "report.md").exists, "the rollout to end unread")
    assert planwave.row("app").reason.startswith("apply timeout")
    assert exit_code_once_read(process, reader) == 1


@pytest.mark.extended
def test_cancel_ends_the_rollout_while_nobody_reads_stdout(start, planwave, endless_apply, full_pipe):
    reader, writer = full_pipe
    process = start(*APPLY, "--json", stdout=writer)
    wait_for_the_apply(planwave)
    assert planwave("cancel").code == 0
    assert exit_code_once_read(process, reader) == 130


@pytest.mark.extended
def test_sigterm_ends_the_command_while_nobody_reads_stderr_or_its_logging(start, planwave, endless_apply, full_pipe):
    noisy = {"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "DEBUG", "PREFECT_LOGGING_LEVEL": "DEBUG"}
    process = start(*APPLY, "--json", stdout=subprocess.PIPE, stderr=full_pipe[1], **noisy)
    wait_for_the_apply(planwave)
    process.send_signal(signal.SIGTERM)
    assert json.loads(process.communicate(timeout=100)[0])["status"] == "cancelled"
    assert process.returncode == 130


@pytest.mark.extended
def test_sigterm_ends_a_prompt_on_a_terminal_stopped_with_ctrl_s(start, planwave, endless_apply, stopped_terminal):
    keyboard, terminal = stopped_terminal
    process = start("apply", **terminal)
    wait_until(lambda: planwave.row("app").phase == "awaiting_approval", "the plan")
    process.send_signal(signal.SIGTERM)
    wait_until(lambda: planwave.journal().header().status == "cancelled", "the rollout to end unread")
    os.write(keyboard, b"\x11")  # Ctrl-Q
    assert exit_code_once_read(process, keyboard) == 130
    assert "blocked" not in planwave.log("app")


@pytest.mark.extended
def test_a_late_reader_is_told_how_many_lines_only_the_journal_has(start, planwave, fleet):
    total = 6000
    module(fleet / "app", run=f"seq -f 'line-%g-{'x' * 1000}' {total}")
    process = start(*APPLY, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    wait_until(lambda: planwave.journal().header().status == "succeeded", "the rollout to end unread")
    shown = process.communicate(timeout=100)[0].decode()

    def numbered(text):
        return len(re.findall(r"line-\d+-x", text))

    (left_out,) = re.findall(r"Left out ([\d,]+) lines", shown)
    assert process.returncode == 0 and "1 applied" in shown
    assert numbered(shown) < numbered(planwave.log("app")) == total
    # The rest of what was left out is the end of the apply.
    assert 0 <= numbered(shown) + int(left_out.replace(",", "")) - total < 20


@pytest.mark.extended
@needs_dev_full
def test_a_result_that_cannot_be_written_is_a_failure(start, fleet, stack, closed_pipe):
    module(fleet / "app")
    full = os.open("/dev/full", os.O_WRONLY)
    stack.callback(os.close, full)
    for command in (["plan", "--json"], ["status"], ["logs", "app"], ["graph"], ["--help"]):
        process = start(*command, stdout=full, stderr=subprocess.PIPE)
        said = process.communicate(timeout=100)[1].decode()
        assert process.returncode == 1 and "could not write to stdout: No space left" in said, (command, said)
        assert "Traceback" not in said
    assert start("status", "--json", stdout=closed_pipe).wait(100) == 1
    assert start("logs", "app", stdout=closed_pipe).wait(100) == 0  # as with `| head`


def test_a_closed_pipe_hides_no_failure(start, fleet, closed_pipe):
    module(fleet / "app", run="exit 1")
    assert start(*APPLY, stdout=closed_pipe, stderr=closed_pipe).wait(100) == 1
    assert start("status", "no-such-rollout", "--json", stdout=closed_pipe, stderr=closed_pipe).wait(100) == 3


@pytest.mark.parametrize("entry", [{"path": "réseau"}, {"discover": "*"}])
def test_a_path_that_an_ascii_locale_cannot_spell_gets_a_message(planwave, fleet, entry):
    module(fleet / "réseau")
    fleet_file(fleet, [entry])
    result = planwave("plan", env=ASCII)
    assert result.code == 3 and "UTF-8 locale" in result.stderr and "Traceback" not in result.stderr, result
    assert not (fleet / ".planwave" / "rollouts").exists()


@pytest.mark.extended
def test_an_accented_name_is_printed_under_an_ascii_locale(planwave, fleet):
    module(fleet / "app", run="echo Orléans")
    fleet_file(fleet, [{"path": "app", "name": "réseau"}])
    assert planwave(*APPLY, "--report", "report.md", env=ASCII).code == 0
    assert "réseau" in (fleet / "report.md").read_text()
    assert r"Orl\xe9ans" in planwave("logs", "réseau", env={"PYTHONIOENCODING": "ascii"}).stdout
