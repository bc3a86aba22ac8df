"""Shows a rollout on stderr as it goes: a live view on a terminal, plain lines elsewhere."""

import asyncio
import heapq
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.live import Live
from rich.text import Text

from planwave.model.report import Report, Row
from planwave.report.console import STYLES, make_console, unread_bytes
from planwave.report.facts.summary import brief_counts, count_shown_states, in_words, shown_state, state_of
from planwave.report.terminal import Line, fit, print_lines, state_counts
from planwave.ui import Observer
from planwave.vocabulary import LogLine, Operation, Outcome, Phase
from planwave.wording.durations import format_duration
from planwave.wording.text import count, one_line, safe_lines

_SECONDS_BETWEEN_FRAMES = 0.25
_ROWS_A_SECOND = 10_000  # each frame goes through all rows
_MOST_UNREAD = 2 << 20  # bytes, beyond which lines that the journal has are left out
_BAR_WIDTH = 24
_WAITING = "Waiting for "


class Verbosity(IntEnum):
    QUIET = 0
    NORMAL = 1
    VERBOSE = 2


class View(Observer):
    """Plain lines, each prefixed by its workspace."""

    def __init__(self, console: Console, verbosity: Verbosity) -> None:
        self._console = console
        self._verbosity = verbosity
        self._pending: list[Line] = []
        self._pending_size = 0
        self._lines_left_out = 0
        self._pauses = 0
        self._last_told: dict[str, str] = {}
        self._operation = Operation.APPLY

    def started(self, report: Report) -> None:
        self._operation = report.operation
        if self._verbosity > Verbosity.QUIET:
            size = count(len(report.workspaces), "workspace")
            what = f"rollback of {report.rollback_of}" if report.rollback_of else report.operation
            work = f": {what}, {size}" if report.workspaces else ""
            self._show([[(f"Rollout {report.rollout_id}{work}", "bold")]])

    def changed(self, row: Row) -> None:
        news = _describe(row, self._operation)
        if self._last_told.get(row.name) != news and self._is_worth_telling(row):
            style = "bold yellow" if row.needs_attention else STYLES.get(state_of(row), "")
            self._show_if_read([[f"[{row.name}] ", (line, style)] for line in safe_lines(news) if line.strip()])
        self._last_told[row.name] = news

    def logged(self, row: Row, lines: Sequence[LogLine]) -> None:
        if self._verbosity > Verbosity.QUIET:
            prefix = f"[{one_line(row.name)}] "
            wanted = (line for line in lines if self._is_wanted(line))
            shown: list[Line] = [
                [(prefix + text, _style_of(line))] for line in wanted for text in safe_lines(line.text)
            ]
            self._show_if_read(shown)

    def said(self, line: LogLine) -> None:
        if self._is_wanted(line):
            self._show([[(text, _style_of(line))] for text in safe_lines(line.text)])

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leaves the terminal to a prompt. What happens meanwhile is shown afterwards."""
        self._clear()
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            self._flush()

    def close(self) -> None:
        self._note_the_gap()
        self._clear()

    def _is_wanted(self, line: LogLine) -> bool:
        return line.level >= (logging.WARNING, logging.INFO, logging.NOTSET)[self._verbosity]

    def _is_worth_telling(self, row: Row) -> bool:
        if _failed_or_needs_attention(row) or self._verbosity is Verbosity.VERBOSE:
            return True
        is_between_steps = row.outcome is None and row.phase in (Phase.WAITING, Phase.DONE)
        return self._verbosity is Verbosity.NORMAL and not is_between_steps

    def _show_if_read(self, lines: Sequence[Line]) -> None:
        """For what the journal has too. A gap lasts until the reader has made real progress, so that gaps are few."""
        limit = _MOST_UNREAD // 2 if self._lines_left_out else _MOST_UNREAD
        if self._pending_size + unread_bytes(self._console) > limit:
            self._lines_left_out += len(lines)
        elif lines:
            self._note_the_gap()
            self._pending_size += sum(map(_length, lines))
            self._show(lines)

    def _note_the_gap(self) -> None:
        if self._lines_left_out:
            left_out, self._lines_left_out = count(self._lines_left_out, "line"), 0
            where = "`planwave logs WORKSPACE` and `planwave status` have what is missing."
            self._show([[(f"Left out {left_out} while the output was held up. {where}", "yellow")]])

    def _show(self, lines: Sequence[Line]) -> None:
        self._pending += lines
        self._flush()

    def _flush(self) -> None:
        if self._pending and not self._pauses:
            lines, self._pending, self._pending_size = self._pending, [], 0
            print_lines(lines, self._console)

    def _clear(self) -> None:
        """Writes what is due and takes anything temporary off the screen."""
        self._flush()


class LiveView(View):
    """Drawn by a timer on the event loop, which also changes the rows: no thread ever sees one half-changed."""

    def __init__(self, console: Console, verbosity: Verbosity) -> None:
        super().__init__(console, verbosity)
        self._live: Live | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._last_lines: dict[str, str] = {}

    def started(self, report: Report) -> None:
        self.close()
        super().started(report)
        self._draw(report, time.monotonic())

    def logged(self, row: Row, lines: Sequence[LogLine]) -> None:
        for line in reversed(lines):
            text = line.text.strip().rpartition("\n")[2]
            if self._is_wanted(line) and _is_worth_showing(text):
                self._last_lines[row.name] = text
                break
        if self._verbosity is Verbosity.VERBOSE:
            super().logged(row, lines)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        super().close()

    def _is_worth_telling(self, row: Row) -> bool:
        return _failed_or_needs_attention(row) or self._verbosity is Verbosity.VERBOSE

    def _show(self, lines: Sequence[Line]) -> None:
        self._pending += lines
        if self._timer is None:  # otherwise they go out together, with the next frame
            self._flush()

    def _clear(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None
        super()._clear()

    def _draw(self, report: Report, began: float) -> None:
        pause = max(_SECONDS_BETWEEN_FRAMES, len(report.workspaces) / _ROWS_A_SECOND)
        self._timer = asyncio.get_running_loop().call_later(pause, self._draw, report, began)
        if self._pauses or unread_bytes(self._console):  # frames would pile up behind a stopped terminal
            return
        self._flush()
        if self._live is None:
            self._live = Live(
                console=self._console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
            )
            self._live.start()
            self._console.show_cursor()  # a kill would leave it hidden for good
        width, height = self._console.size
        lines = [
            self._progress(report, time.monotonic() - began),
            state_counts(count_shown_states(report)),
            *self._active_lines(report, width, max(height - 5, 1)),
        ]
        frame = [Text.assemble(*line) for line in lines]
        for text in frame:
            text.truncate(width - 1, overflow="ellipsis")
        self._live.update(Text("\n").join(frame), refresh=True)

    def _progress(self, report: Report, elapsed: float) -> Line:
        rows = report.workspaces
        done = sum(row.outcome is not None for row in rows)
        filled = _BAR_WIDTH * done // max(len(rows), 1)
        full, empty = "━─" if self._console.encoding.startswith("utf") else "#-"
        last_wave = max((row.wave for row in rows), default=1)
        wave = min((row.wave for row in rows if row.outcome is None), default=last_wave)
        return [
            (f"{report.operation.capitalize()} ", "bold"),
            (full * filled, "cyan"),
            (empty * (_BAR_WIDTH - filled), "dim"),
            f" {done:,}/{len(rows):,}  {format_duration(int(elapsed))}",
            f"  wave {wave} of {last_wave}" if last_wave > 1 else "",
        ]

    def _active_lines(self, report: Report, width: int, room: int) -> Iterator[Line]:
        unfinished = [row for row in report.workspaces if row.outcome is None]
        active = [row for row in unfinished if row.phase is not Phase.WAITING or row.needs_attention]
        # With nothing at work, as in a soak, show what the rest are waiting for.
        active = active or [row for row in unfinished if row.waiting_for]
        shown = heapq.nsmallest(
            room, active, key=lambda row: (not row.needs_attention, row.phase is Phase.AWAITING_APPROVAL)
        )
        names = [fit(one_line(row.name), width // 3) for row in shown]
        name_width = max(map(cell_len, names), default=0)
        phase_width = max((len(shown_state(row, self._operation)) for row in shown), default=0)
        for row, name in zip(shown, names, strict=True):
            spent = (
                format_duration(max(int(time.time() - row.timeline[-1].start.timestamp()), 0)) if row.timeline else ""
            )
            note = _WAITING + row.waiting_for if row.waiting_for else self._last_lines.get(row.name, "")
            yield [
                ("! " if row.needs_attention else "  ", "bold yellow"),
                set_cell_size(name, name_width + 2),
                (in_words(shown_state(row, self._operation)).ljust(phase_width), STYLES.get(row.phase, "")),
                f" {spent:>6}  ",
                (one_line(note[: 4 * width]), "yellow" if row.needs_attention else "dim"),
            ]
        if len(active) > len(shown):
            yield [(f"  and {len(active) - len(shown):,} more", "dim")]


@contextmanager
def watch(verbosity: Verbosity = Verbosity.NORMAL) -> Iterator[View]:
    """Call the view's `started` on the event loop that runs the rollout."""
    console = make_console(stderr=True)
    is_live = console.is_terminal and not console.is_dumb_terminal and verbosity > Verbosity.QUIET
    view = (LiveView if is_live else View)(console, verbosity)
    try:
        yield view
    finally:
        view.close()


def _length(line: Line) -> int:
    return sum(len(cell if isinstance(cell, str) else cell[0]) for cell in line)


def _is_worth_showing(text: str) -> bool:
    """A wait is shown from the row, for as long as it lasts. The edge of the engine's boxes says nothing."""
    return not text.startswith(_WAITING) and any(map(str.isalnum, text))


def _failed_or_needs_attention(row: Row) -> bool:
    return row.outcome.is_failure if row.outcome else row.needs_attention


def _describe(row: Row, operation: Operation) -> str:
    state = in_words(shown_state(row, operation))
    if row.outcome is None:
        state += ", needs attention" if row.needs_attention else ""
        detail = row.waiting_for
    else:
        detail = row.reason or (brief_counts(row.changes) if row.outcome in (Outcome.APPLIED, Outcome.PLANNED) else "")
    return f"{state}: {detail}" if detail else state


def _style_of(line: LogLine) -> str:
    return "red" if line.level >= logging.ERROR else "yellow" if line.level >= logging.WARNING else ""
