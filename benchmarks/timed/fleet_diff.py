"""The time and the memory that merging a large fleet's plans takes."""

import multiprocessing
import random
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

from benchmarks.figures import Figure, require
from benchmarks.rig import Rig
from planwave.fleet_diff.changes import WorkspaceChanges
from planwave.fleet_diff.patterns import labels_of
from planwave.fleet_file.home import Home
from planwave.model.report import Report, Row, Status
from planwave.plan.values import ResourceDiff, ValueChange
from planwave.record.rollouts import Journal
from planwave.report.markdown import render_markdown
from planwave.system.files import write_private
from planwave.vocabulary import Operation, Outcome
from planwave.workspace import Workspace

_RESOURCES = 10
_ODD = '"0.0.0.0/0"'


def merge(rig: Rig) -> Iterator[Figure]:
    """5,000 plans of 100 values each, read from the journal, merged and written as Markdown."""
    names = [f"apps/app-{number}" for number in range(50 if rig.is_small else 5000)]
    with tempfile.TemporaryDirectory() as home:
        journal, dice = Journal(Home(Path(home)), "20260101-100000-abcdef"), random.Random(1)
        for name in names:
            write_private(journal.files(name).changes, _plan(name, dice, is_odd=name == names[17]).encode())
        # A fresh process, so that its peak of memory is the merge's.
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
            seconds, cpu_seconds, megabytes, outliers = pool.submit(_measure, journal, names).result()
    require("the outliers", outliers, [((names[17],), f"ingress[0].cidr_blocks[] = {_ODD}")])
    yield Figure(f"merge {len(names):,} plans", seconds, "s", 10, f"{cpu_seconds:.2f} s of CPU")
    yield Figure("more memory at the peak", megabytes, "MB", 300)


def _plan(name: str, dice: random.Random, *, is_odd: bool) -> WorkspaceChanges:
    """Each resource has six values that all share, two patterns, one of three sizes, and an id."""
    short, env = name.rpartition("/")[2], dice.choice(("dev", "staging", "prod"))
    resources = []
    for number in range(_RESOURCES):
        cidr = _ODD if is_odd and number == 3 else '"10.1.0.0/16"'
        values = (
            *(ValueChange((f"setting_{index}",), '"old"', '"new"') for index in range(5)),
            ValueChange(("ingress", 0, "cidr_blocks", 0), None, cidr),
            ValueChange(("name",), None, f'"fw-{short}-{number}"'),
            ValueChange(("tags", "env"), None, f'"{env}"'),
            ValueChange(("size",), "1", str(dice.choice((2, 4, 8)))),
            ValueChange(("id",), f'"sg-{dice.getrandbits(64):x}"', "(known after apply)"),
        )
        resources.append(ResourceDiff(f'aws_security_group.g{number}["{short}"]', "update", (), values))
    return WorkspaceChanges(labels_of(Workspace(name, "tofu", name, matrix={"env": env})), tuple(resources))


def _measure(journal: Journal, names: list[str]) -> tuple[float, float, float, list[tuple[tuple[str, ...], str]]]:
    rows = [Row(name=name, backend="tofu", outcome=Outcome.PLANNED, shape="one") for name in names]
    report = Report(rollout_id=journal.id, operation=Operation.PLAN, status=Status.SUCCEEDED, workspaces=rows)
    began, cpu, memory = time.monotonic(), time.process_time(), psutil.Process().memory_info().rss
    diff = journal.fleet_diff(rows)
    render_markdown(report, diff)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    outliers = [(outlier.names, outlier.text) for outlier in diff.outliers]
    return time.monotonic() - began, time.process_time() - cpu, (peak - memory) / 1e6, outliers
