import asyncio
import os

import pytest

from planwave.fleet_diff.shapes import group_by_shape
from planwave.plan import Detail
from planwave.report.answers import UnclearAnswer, interpret
from planwave.report.live import Verbosity, watch
from planwave.report.prompt import TerminalApprover, can_prompt, confirm
from planwave.ui import Answer, Question
from planwave.vocabulary import Operation
from tests.support.samples.reports import DROP_DATABASE, NEW_QUEUE, RETAG, make_row
from tests.support.waiting import eventually

# As shapes: 1 deletes, 2 has counts only, 3 is the common one.
ROWS = (
    make_row("app*", None, RETAG),
    make_row("app eu", None, RETAG),
    make_row("blind", None, NEW_QUEUE, detail=Detail.COUNTS),
    make_row("db", None, DROP_DATABASE),
)
APPS = frozenset({"app*", "app eu"})
EVERYTHING = Answer(APPS | {"blind", "db"})
RETAGS = frozenset({ROWS[0].shape})


def only(*names):
    return Answer(frozenset(names))


@pytest.mark.parametrize(
    ("line", "answer"),
    [
        *((word, EVERYTHING) for word in ("all", "yes", "Y")),
        *((word, Answer()) for word in ("", "none", "No", ";")),
        ("shape 1,2", only("db", "blind")),
        ("only db, 'app eu'", only("db", "app eu")),
        ("only app*", only("app*")),
        ("only a*", Answer(APPS)),
        ("always 3", Answer(APPS, RETAGS)),
        ("always 3; only db", Answer(APPS | {"db"}, RETAGS)),
    ],
)
def test_answers(line, answer):
    assert interpret(line, ROWS, group_by_shape(ROWS)) == answer


@pytest.mark.parametrize(
    ("line", "why"),
    [
        *((line, "not one of") for line in ("1", "yes but not db", "all; none", "diff 1; all", "only", "yess")),
        ("shape", "which shapes"),
        ("shape 0", "no shape 0"),
        ("shape 1 4", "no shape 4"),
        ("only db nobody", "nobody"),
        ("only ,", "belongs to ,"),
        ("only 'db", "quote"),
        ("diff", "Name one"),
        ("always 1", "deletes always ask"),
        ("always 3 2", "only its counts"),
    ],
)
def test_unclear_answers(line, why):
    with pytest.raises(UnclearAnswer, match=why):
        interpret(line, ROWS, group_by_shape(ROWS))


async def ask(operation=Operation.APPLY):
    question = Question(operation, ROWS, lambda name: f"+ the diff of {name}\x1b[2J", "key", 60)
    with watch(Verbosity.NORMAL) as view:
        return await TerminalApprover(view).ask(question)


async def converse(terminal, asking, *replies):
    """Types each reply once its prompt is on the screen."""
    task = asyncio.create_task(asking)
    for turn, reply in enumerate(replies, 1):
        await eventually(lambda turn=turn: sum(map(terminal.screen().count, ("[none]:", "destroy:", "[y/N]"))) >= turn)
        terminal.type(reply)
    await eventually(lambda: terminal.screen() and task.done())
    return task.result()


async def test_a_diff_and_an_unclear_answer_lead_back_to_the_question(attach_terminal):
    terminal = attach_terminal()
    assert await converse(terminal, ask(), "diff 3\n", "diff db\n", "maybe\n", "always 3\n") == Answer(APPS, RETAGS)
    screen = terminal.screen()
    assert screen.index("aws_db_instance") < screen.index("counts only") < screen.index("aws_iam_role")
    assert "the diff of app*" in screen
    assert "the diff of db" in screen
    assert "\x1b[2J" not in screen


@pytest.mark.parametrize("keys", ["\n", "\x04", "yes\x04\x04"])
async def test_silence_and_the_end_of_input_approve_nothing(attach_terminal, keys):
    assert await converse(attach_terminal(), ask(), keys) == Answer()


async def test_what_was_typed_before_the_question_is_no_answer(attach_terminal):
    terminal = attach_terminal()
    terminal.type("yes\n")
    await eventually(lambda: "yes" in terminal.screen())
    assert await converse(terminal, ask(), "only db\n") == only("db")


@pytest.mark.parametrize(
    ("replies", "answer"),
    [
        (["4\n"], EVERYTHING),
        (["yes\n", "4\n"], EVERYTHING),
        (["yes\n", "yes\n", "\n"], Answer()),
        (["yes\n", "\x04"], Answer()),
        (["3\n", "\n"], Answer()),
        (["shape 3\n", "4\n", "shape 3\n", "2\n"], Answer(APPS)),
    ],
)
async def test_destroy_needs_the_number(attach_terminal, replies, answer):
    assert await converse(attach_terminal(), ask(Operation.DESTROY), *replies) == answer


async def test_a_cancelled_question_leaves_no_reader_and_no_half_answer(attach_terminal):
    terminal = attach_terminal()
    task = asyncio.create_task(ask())
    await eventually(lambda: "[none]:" in terminal.screen())
    terminal.type("yes")
    await eventually(lambda: "yes" in terminal.screen())
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not asyncio.get_running_loop().remove_reader(0)
    assert await converse(terminal, confirm("End them?"), "", "\n") is False


async def test_a_hang_up_approves_nothing(attach_terminal):
    terminal = attach_terminal()
    task = asyncio.create_task(ask())
    await eventually(lambda: "[none]:" in terminal.screen())
    terminal.hang_up()
    assert await task == Answer()


@pytest.mark.parametrize(("replies", "agreed"), [(["y\n"], True), (["yep\n", "no\n"], False), (["\x04"], False)])
async def test_confirm(attach_terminal, replies, agreed):
    assert await converse(attach_terminal(), confirm("End 2 runs?"), *replies) is agreed


async def test_only_a_terminal_can_be_asked(attach_terminal):
    attach_terminal()
    assert can_prompt()
    with open(os.devnull) as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    assert not can_prompt()
    assert await confirm("End them?") is False
