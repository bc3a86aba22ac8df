"""Asks a person at the terminal, without holding up the event loop."""

import asyncio
import os
import stat
import sys
import termios
from collections.abc import Sequence
from contextlib import suppress

from rich.console import Console

from planwave.fleet_diff.lines import shape_lines
from planwave.fleet_diff.shapes import ShapeGroup, group_by_shape
from planwave.report.answers import ShowDiff, UnclearAnswer, interpret
from planwave.report.console import console_for, make_console, unread_bytes
from planwave.report.facts.questions import question_sections
from planwave.report.facts.sections import origin_section, policy_sections, setting_section
from planwave.report.facts.summary import brief_counts, delete_warning
from planwave.report.live import View
from planwave.report.streams import terminal_on_stdin
from planwave.report.terminal import (
    Line,
    merged_diffs,
    note_lines,
    outlier_section,
    print_lines,
    styled_diff,
    table_lines,
)
from planwave.ui import Answer, Question
from planwave.vocabulary import Operation
from planwave.wording.text import count, one_line, safe_lines, some

_STDIN, _STDERR = 0, 2
_POLL_SECONDS = 0.02
_SCREEN_LINES = 24
_CHOICES = {
    "all, none": "every plan above, or none of them; plans that you leave out are held",
    "shape 1 2": "these shapes",
    "only NAME...": "these workspaces; * matches",
    "always 1": "this shape with the values that you approve, now and for the rest of the rollout",
    "… except NAME": "leave these out, as in `all except NAME` or `always 1 except outliers`",
    "diff 1|NAME": "show a full diff first",
}


def can_prompt() -> bool:
    if sys.stdin is None or not os.isatty(_STDIN):
        return False
    try:
        return os.tcgetpgrp(_STDIN) == os.getpgrp()  # reading would suspend a background job
    except OSError:
        return True  # not our controlling terminal, so no job control applies


async def confirm(text: str) -> bool:
    """No, unless the person says yes."""
    console = await _prompt_console()
    while True:
        reply = (await _ask(f"{text} [y/N]", console)).lower()
        if reply in ("y", "yes", "n", "no", ""):
            return reply.startswith("y")
        print_lines([["Answer yes or no."]], console)


class TerminalApprover:
    def __init__(self, view: View) -> None:
        self._view = view

    async def ask(self, question: Question) -> Answer:
        shapes = group_by_shape(question.rows)
        with self._view.paused():
            console = await _prompt_console()
            warnings = [line for each in policy_sections(question.rows) for line in note_lines(each)]
            origins = list(note_lines(origin_section(question.rows), whole=True))
            origins = [[], *origins] if origins else []
            print_lines([*_overview(question, shapes), *warnings, *origins, [], *_choice_lines(shapes)], console)
            while True:
                try:
                    answer = await _show_and_ask(question, shapes, console)
                except UnclearAnswer as problem:
                    print_lines([[(str(problem), "yellow")], *_choice_lines(shapes)], console)
                    continue
                if answer is not None:
                    held = len(question.rows) - len(answer.approved.union(question.previews))
                    print_lines([[f"{len(answer.approved):,} approved, {held:,} held."], []], console)
                    return answer


async def _show_and_ask(question: Question, shapes: Sequence[ShapeGroup], console: Console) -> Answer | None:
    total = len(question.rows)
    is_destroy = question.operation is Operation.DESTROY
    if is_destroy:
        reply = await _ask(f"Destroy {count(total, 'workspace')}? Type {total} for all [none]:", console)
        if reply == str(total):
            return Answer(frozenset(row.name for row in question.rows))
    else:
        reply = await _ask(f"Apply {count(total, 'plan')}? [none]:", console)
    meaning = interpret(reply, question.rows, shapes, question.fleet_diff.odd_names)
    if isinstance(meaning, ShowDiff):
        print_lines(_diff_lines(question, meaning), console)
        return None
    if is_destroy and meaning.approved:
        number = len(meaning.approved)
        print_lines(
            [[(f"This destroys {count(number, 'workspace')}: {some(sorted(meaning.approved))}", "red")]], console
        )
        typed = await _ask("Type the number of workspaces to destroy:", console)
        if not typed:
            return Answer()
        if typed != str(number):
            raise UnclearAnswer(f"That is not {number}, so nothing is approved yet.")
    return meaning


def _overview(question: Question, shapes: Sequence[ShapeGroup]) -> list[Line]:
    rows: list[Line] = []
    for number, group in enumerate(shapes, 1):
        style = "red" if group.is_destructive else ""
        change = f"[{delete_warning(group)}] {group.describe()}" if group.is_destructive else group.describe()
        rows.append([str(number), f"{len(group.rows):,}", brief_counts(group.rows[0].changes), (change, style)])
        rows.append(["", "", "", (f"in {some(group.names)}", "dim")])
    if shapeless := [row.name for row in question.rows if not row.shape]:
        rows.append(["-", f"{len(shapeless):,}", "", f"shape not known, in {some(shapeless)}"])
    title = f"{count(len(question.rows), 'plan')} to approve, in {count(len(shapes), 'shape')}"
    outliers, diffs = outlier_section(question.fleet_diff), merged_diffs(shapes, question.fleet_diff, to_approve=True)
    table = table_lines(("SHAPE", "PLANS", "EACH", "CHANGE"), rows)
    # The outliers may have scrolled away by the time that the question is on the screen.
    reminder = outliers if len(diffs) + len(table) > _SCREEN_LINES else []
    settings = list(note_lines(setting_section(question.rows), whole=True))
    again = [
        line
        for each in question_sections(question)
        for line in note_lines(each, whole=len(each.notes) <= _SCREEN_LINES)
    ]
    sections = [
        line for section in (outliers, diffs, table, settings, reminder, again) if section for line in ([], *section)
    ]
    return [[], [(title, "bold")], *sections[1:]]


def _choice_lines(shapes: Sequence[ShapeGroup]) -> list[Line]:
    can_extend = any(group.can_approve_in_advance for group in shapes)
    lines: list[Line] = [
        [(f"  {choice:<14}", "bold"), meaning]
        for choice, meaning in _CHOICES.items()
        if can_extend or not choice.startswith("always")
    ]
    if len(shapes) > 1:
        lines.append([("  Join answers with a semicolon, as in `shape 1; only NAME`.", "dim")])
    return lines


def _diff_lines(question: Question, wanted: ShowDiff) -> list[Line]:
    merged = question.fleet_diff.shapes.get(wanted.rows[0].shape or "")
    if merged and len(wanted.rows) > 1 and set(merged.names) == {row.name for row in wanted.rows}:
        whole = shape_lines(merged, wide=True, every_value=True)
        return [[], [(f"Plans of {some(merged.names)}", "bold")], *styled_diff(whole), []]
    first, *others = (row.name for row in wanted.rows)
    diff = safe_lines(question.diff(first) or "No diff could be read for this plan.")
    lines: list[Line] = [[], [(f"Plan of {first}", "bold")]]
    lines += styled_diff(diff)
    if others:
        lines.append([(f"Not shown, and their values may differ: {', '.join(others)}", "dim")])
    return [*lines, []]


async def _prompt_console() -> Console:
    """Once all earlier output has been read, so that the question is next on the screen."""
    # With `2>file`, unlike `| tee`, nobody would see the question.
    is_unseen = os.isatty(_STDIN) and not os.isatty(_STDERR) and not stat.S_ISFIFO(os.fstat(_STDERR).st_mode)
    console = console_for(terminal_on_stdin()) if is_unseen else make_console(stderr=True)
    while unread_bytes(console):
        await asyncio.sleep(_POLL_SECONDS)
    with suppress(termios.error):
        termios.tcflush(_STDIN, termios.TCIFLUSH)  # what was typed before the question is no answer to it
    return console


async def _ask(prompt: str, console: Console) -> str:
    """The reply; empty at the end of input."""
    console.print(one_line(prompt), style="bold", end="")
    console.print(" ", end="")
    reply = None
    try:
        reply = await _read_line()
    finally:
        if reply is None:
            console.print()
    return reply or ""


async def _read_line() -> str | None:
    loop = asyncio.get_running_loop()
    line: asyncio.Future[str | None] = loop.create_future()
    typed = bytearray()

    def read() -> None:
        if line.done():
            return
        try:
            byte = os.read(_STDIN, 1)  # one at a time, so that the next line stays for the next prompt
        except BlockingIOError:
            return
        except OSError:
            byte = b""  # the terminal is gone
        if not byte:
            line.set_result(None)
        elif byte in b"\r\n":
            line.set_result(typed.decode(errors="replace").strip())
        else:
            typed.extend(byte)

    try:
        loop.add_reader(_STDIN, read)
    except OSError:
        return None  # closed, or a file: nobody is there
    try:
        return await line
    finally:
        loop.remove_reader(_STDIN)
