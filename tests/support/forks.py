"""A function that runs in a process forked from one that has done the imports."""

import multiprocessing
import threading
from collections.abc import Callable
from multiprocessing.connection import wait

# Starting a process polls all the others, and of two threads that read one exit status, the second gets 255.
_ONE_AT_A_TIME = threading.Lock()


class Forked:
    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self._process = multiprocessing.get_context("forkserver").Process(target=function, args=arguments)
        with _ONE_AT_A_TIME:
            self._process.start()
        self.pid = self._process.pid

    def poll(self) -> int | None:
        with _ONE_AT_A_TIME:
            return self._process.exitcode

    def wait(self) -> int | None:
        wait([self._process.sentinel])
        return self.poll()

    def kill(self) -> None:
        self._process.kill()
