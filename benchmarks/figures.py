"""What a benchmark finds, and how that is printed."""

import os
import platform
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil


class WorkNotDone(Exception):
    """A time means nothing unless the work behind it happened."""


def require(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise WorkNotDone(f"{what}: expected {expected}, found {found}")


@dataclass(frozen=True)
class Figure:
    label: str
    value: float
    unit: str = ""
    at_most: float | None = None
    detail: str = ""

    @property
    def is_missed(self) -> bool:
        return self.at_most is not None and self.value > self.at_most

    def __str__(self) -> str:
        verdict = "" if self.at_most is None else f"{'MISSED' if self.is_missed else 'met'}: {self.at_most:g}"
        return f"  {self.label:<46}{self.value:>8.2f} {self.unit:<3} {verdict:<13}{self.detail}".rstrip()


def spread(seconds: Sequence[float]) -> str:
    median = f"{statistics.median(seconds):.2f} s"
    return f"{median} ({min(seconds):.2f}-{max(seconds):.2f}, {len(seconds)} runs)" if len(seconds) > 1 else median


def hardware() -> str:
    facts = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", facts.read_text()) if facts.exists() else None
    return (
        f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, load {os.getloadavg()[0]:.1f}"
    )
