"""The places where a flow plugs into a rollout."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from operator import methodcaller
from typing import NamedTuple

from planwave.model.backend import LogStream
from planwave.rollout.attempt.steps import Attempt
from planwave.rollout.attempt.workspace_lock import ConcurrencyLeases
from planwave.rollout.stopping.stop import Stop
from planwave.ui import Approver, Observer
from planwave.vocabulary import LogLine

Step = Callable[[Attempt], Awaitable[None]]


class Steps(NamedTuple):
    """How the four steps are run, in their order. A flow gives each a Prefect task."""

    create: Step = methodcaller("create")
    await_plan: Step = methodcaller("await_plan")
    confirm: Step = methodcaller("confirm")
    await_apply: Step = methodcaller("await_apply")


def _ignore(lines: Sequence[LogLine]) -> None: ...


@dataclass(frozen=True)
class Hooks:
    steps: Steps = field(default_factory=Steps)
    log: LogStream = _ignore  # the rollout's own log
    observer: Observer = field(default_factory=Observer)
    approver: Approver | None = None
    leases: ConcurrencyLeases | None = None
    stop: Stop = field(default_factory=Stop)

    def log_about(self, name: str) -> LogStream:
        """For what is said of a workspace between its steps."""

        def write(lines: Sequence[LogLine]) -> None:
            self.log([LogLine(f"{name}: {line.text}", line.level) for line in lines])

        return write

    def say(self, text: str, level: int = logging.INFO) -> None:
        line = LogLine(text, level)
        self.log([line])
        self.observer.said(line)
