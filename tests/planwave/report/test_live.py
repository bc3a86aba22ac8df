import logging
import os
import re
import subprocess
import sys
import threading

import pytest

from planwave.report.live import Verbosity, watch
from planwave.vocabulary import LogLine, Outcome, Phase
from tests.support.samples.reports import make_report, make_row
from tests.support.waiting import eventually

COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def play(view):
    good, bad = make_row("good", phase=Phase.PLANNING), make_row("bad", Outcome.FAILED, reason="boom")
    view.started(make_report(good, bad))
    view.changed(good)
    view.changed(good)
    view.logged(good, [LogLine("one\ntwo"), LogLine("detail", logging.DEBUG)])
    view.said(LogLine("a remark"))
    view.said(LogLine("a warning", logging.WARNING))
    view.changed(bad)


NORMAL = ["Rollout r-7f3a: apply, 2 workspaces", "[good] planning", "[good] one", "[good] two"]
TROUBLE = ["a warning", "[bad] failed: boom"]


@pytest.mark.parametrize(
    ("verbosity", "lines"),
    [
        (Verbosity.QUIET, TROUBLE),
        (Verbosity.NORMAL, [*NORMAL, "a remark", *TROUBLE]),
        (Verbosity.VERBOSE, [*NORMAL, "[good] detail", "a remark", *TROUBLE]),
    ],
)
def test_plain_lines(capsys, verbosity, lines):
    with watch(verbosity) as view:
        play(view)
    assert capsys.readouterr() == ("", "\n".join(lines) + "\n")


def test_what_happens_during_a_prompt_is_shown_after_it(capsys):
    with watch(Verbosity.NORMAL) as view:
        with view.paused():
            view.said(LogLine("meanwhile"))
            assert capsys.readouterr().err == ""
        assert capsys.readouterr().err == "meanwhile\n"


async def test_the_live_view_fits_the_screen_with_attention_first(attach_terminal):
    terminal = attach_terminal()
    rows = [make_row(f"app-{index}", phase=Phase.APPLYING) for index in range(5000)]
    rows[-1].needs_attention, rows[-1].waiting_for = True, "a lock held by a person"
    threads = threading.active_count()
    with watch(Verbosity.NORMAL) as view:
        view.logged(rows[0], [LogLine("older"), LogLine("[red]Still creating..."), LogLine("")])
        view.logged(rows[0], [LogLine("Waiting for a slot that it now has"), LogLine("╵")])
        view.started(make_report(*rows))
        await eventually(lambda: "and 4,993 more" in terminal.screen())
        assert threading.active_count() <= threads
    lines = COLOUR.sub("", terminal.screen()).splitlines()
    first = next(index for index, line in enumerate(lines) if "app-" in line)
    assert "0/5,000" in lines[first - 2]
    assert re.fullmatch(r"! app-4999 +applying +Waiting for a lock held by a person", lines[first])
    assert re.fullmatch(r"  app-0 +applying +\[red\]Still creating\.\.\.", lines[first + 1])
    assert "older" not in terminal.screen()


async def test_the_live_view_comes_back_after_a_prompt(attach_terminal):
    terminal = attach_terminal()
    row = make_row("app", phase=Phase.PLANNING)
    with watch(Verbosity.NORMAL) as view:
        view.started(make_report(row))
        with view.paused():
            row.phase = Phase.APPLYING
        await eventually(lambda: "1 applying" in terminal.screen())


@pytest.mark.parametrize("verbosity", [Verbosity.NORMAL, Verbosity.VERBOSE])
async def test_failures_scroll_and_no_color_is_honoured(attach_terminal, monkeypatch, verbosity):
    terminal = attach_terminal()
    monkeypatch.setenv("NO_COLOR", "1")
    with watch(verbosity) as view:
        play(view)
    await eventually(lambda: "[bad] failed: boom" in terminal.screen())
    assert ("[good] one" in terminal.screen()) == (verbosity is Verbosity.VERBOSE)
    assert not COLOUR.search(terminal.screen())


async def test_a_hang_up_raises_nothing(attach_terminal):
    terminal = attach_terminal()
    with watch(Verbosity.VERBOSE) as view:
        terminal.hang_up()
        play(view)
    assert os.path.samestat(os.fstat(terminal.stream.fileno()), os.stat(os.devnull))  # noqa: PTH116


def test_a_closed_pipe_changes_neither_the_work_nor_the_exit_status():
    script = """
from planwave.vocabulary import LogLine
from planwave.report.live import watch
with watch() as view:
    view.said(LogLine("to nobody"))
print("cleaned up")
"""
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=writer, text=True)
    os.close(writer)
    assert (result.returncode, result.stdout) == (0, "cleaned up\n")
