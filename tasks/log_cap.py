"""Bounds what one workspace sends to Prefect, over all its steps and attempts. The journal has every line."""

import logging
from collections import deque

from planwave.vocabulary import LogLine
from planwave.wording.text import clip, count

START_CHARACTERS, START_CHARACTERS_UNDER_LIMITS, END_CHARACTERS = 20_000_000, 100_000, 15_000
_NEW_RECORD_CHARACTERS = 1000  # a change of level starts a record, and records are what is counted
_NOTICE = "This log is long, so only warnings and errors follow until the workspace ends. `planwave logs` has it all."


class LogCap:
    """Lets through the start and every error at once, and keeps the end until it is asked for."""

    def __init__(self) -> None:
        self._level = logging.INFO
        self._spent = self._end_size = self._left_out = 0
        self._end: deque[str] = deque()
        self._has_said_so = False

    def begin_step(self) -> None:
        """Each step has a log of its own, which must say why it is short."""
        self._has_said_so = False

    def admit(self, line: LogLine, *, is_limited: bool) -> list[LogLine]:
        if line.level >= logging.ERROR:
            return [line]
        start = START_CHARACTERS_UNDER_LIMITS if is_limited else START_CHARACTERS
        if self._spent < start * (2 if line.level >= logging.WARNING else 1):
            self._spent += len(line.text) + 1 + (_NEW_RECORD_CHARACTERS if line.level != self._level else 0)
            self._level = line.level
            return [LogLine(clip(line.text, start), line.level)]
        self._end.append(clip(line.text, END_CHARACTERS - 1))
        self._end_size += len(self._end[-1]) + 1
        while self._end_size > END_CHARACTERS:
            self._end_size -= len(self._end.popleft()) + 1
            self._left_out += 1
        had_said_so, self._has_said_so = self._has_said_so, True
        return [] if had_said_so else [LogLine(_NOTICE)]

    def take_end(self) -> list[LogLine]:
        gap = [f"({count(self._left_out, 'line')} left out. The log ends:)"] if self._left_out else []
        lines = [LogLine(text) for text in (*gap, *self._end)]
        self._end.clear()
        self._end_size = self._left_out = 0
        return lines
