"""What a stop does to the work that comes before a rollout's flow."""

import asyncio

import pytest

from planwave.rollout.stopping.stop import Stop, Stopped, unless_stopped


async def turns():
    for _ in range(10):
        await asyncio.sleep(0)
    return "loaded"


async def test_a_halt_lets_the_work_finish_so_that_the_report_can_follow():
    stop = Stop()
    asyncio.get_running_loop().call_soon(stop.halt, "the check failed")
    assert await unless_stopped(stop, turns()) == "loaded"


async def test_a_cancel_after_a_halt_still_cuts_it_short():
    async def halted_then_cancelled():
        stop.halt("the check failed")
        await turns()
        stop.cancel("asked to")
        await asyncio.Event().wait()

    stop = Stop()
    with pytest.raises(Stopped):
        await unless_stopped(stop, halted_then_cancelled())
