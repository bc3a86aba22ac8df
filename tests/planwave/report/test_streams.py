import errno
import math
import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from planwave.report.live import watch
from planwave.report.streams import MOST_UNREAD, Progress
from planwave.vocabulary import LogLine
from tests.support.samples.reports import make_row

LINE = b"x" * 1023 + b"\n"


@pytest.mark.parametrize("is_blocking", [True, False])
def test_progress_never_waits_and_keeps_only_so_much_for_a_late_reader(is_blocking):
    reader, writer = os.pipe()
    os.set_blocking(writer, is_blocking)
    progress = Progress(writer)
    for _ in range(2 * MOST_UNREAD // len(LINE)):
        progress.write(LINE)
    progress.wait_for_reader(0.01)
    assert 0 < progress.unread <= MOST_UNREAD + len(LINE)

    with os.fdopen(reader, "rb") as pipe, ThreadPoolExecutor() as thread:
        reading = thread.submit(pipe.read)
        progress.wait_for_reader(math.inf)
        os.close(writer)
        shown = reading.result()
    assert shown.count(LINE) * len(LINE) == len(shown) >= MOST_UNREAD


def test_after_an_error_nothing_is_kept():
    reader, writer = os.pipe()
    os.close(reader)
    progress = Progress(writer)
    for _ in range(2):
        progress.write(LINE)
        progress.wait_for_reader(math.inf)
    assert (progress.error.errno, progress.unread) == (errno.EPIPE, 0)
    os.close(writer)


def test_an_open_prompt_holds_back_only_so_much_and_keeps_what_the_journal_lacks(capsys):
    total = 5000
    with watch() as view, view.paused():
        for _ in range(total):
            view.logged(make_row("app", None), [LogLine("x" * 1000)])
        view.said(LogLine("Stopping."))
    shown = capsys.readouterr().err
    (left_out,) = re.findall(r"Left out ([\d,]+) lines", shown)
    assert shown.count("[app] x") + int(left_out.replace(",", "")) == total
    assert "Stopping." in shown
