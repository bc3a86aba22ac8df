"""Turns SIGINT, SIGTERM and SIGHUP into a request to stop."""

import asyncio
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from planwave.rollout.stopping.stop import HURRIED_SECONDS, Stop
from planwave.system import interrupts


@contextmanager
def stopping_on_signals(
    stop: Stop, say: Callable[[str], None], explain_sigterm: Callable[[], str | None] = lambda: None
) -> Iterator[None]:
    """A handler only takes note. If it raised, a second signal would cut the first one's clean-up short.

    `explain_sigterm` may know a better reason for the stop than the signal's name.
    """
    loop = asyncio.get_running_loop()

    def on_signal(number: signal.Signals) -> None:
        # Whoever sends SIGTERM follows it with SIGKILL; a person at the terminal can wait, unless they insist.
        hurry = number is not signal.SIGINT or stop.interrupts_applies
        reason = explain_sigterm() if number is signal.SIGTERM else None
        if number is signal.SIGTERM and not stop.interrupts_applies:
            stop.interrupt_at = time.monotonic() + interrupts.WAIT_SECONDS_AFTER_SIGTERM
        if hurry:
            why = reason or number.name
            say(f"Stopping ({why}). Runs get {HURRIED_SECONDS:.0f}s at most; none is interrupted twice.")
        else:
            say("Stopping. Each run is interrupted once, then waited for. Press Ctrl-C again to wait less.")
        stop.cancel(reason or f"cancelled by {number.name}", hurry=hurry)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if number is signal.SIGHUP and signal.getsignal(number) is signal.SIG_IGN:
                    continue  # nohup
                previous = signal.signal(
                    number, lambda got, _: loop.call_soon_threadsafe(on_signal, signal.Signals(got))
                )
                stack.callback(signal.signal, number, previous)
        yield
