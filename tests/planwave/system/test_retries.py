import asyncio
import time

import pytest

from planwave.system.retries import polled, retried


def answering(*answers):
    left = list(answers)

    async def call():
        if isinstance(answer := left.pop(0), BaseException):
            raise answer
        return answer

    return lambda: call()


async def test_a_fault_is_retried_once_for_each_pause():
    assert await retried(answering(OSError(), OSError(), "ok"), OSError, (0, 0)) == "ok"
    with pytest.raises(OSError, match="second"):
        await retried(answering(OSError(), OSError("second"), "ok"), OSError, (0,))


@pytest.mark.parametrize("error", [ValueError, asyncio.CancelledError])
async def test_other_errors_and_cancellation_pass_at_once(error):
    with pytest.raises(error):
        await retried(answering(error(), "ok"), OSError, (0,))
    with pytest.raises(error):
        await polled(answering(error(), "ok"), bool, first_pause=0)


async def test_polling_ends_with_the_awaited_answer_or_the_one_at_the_deadline():
    assert await polled(answering(0, 0, 7), bool, first_pause=0) == 7
    assert await polled(answering(0, 0, 0), bool, first_pause=3600, deadline=time.monotonic() + 0.2) == 0
    assert await polled(answering("", 7), bool, first_pause=3600, deadline=0) == ""
