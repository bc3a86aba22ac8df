"""What a command costs when it has next to nothing to do."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from statistics import median

from benchmarks import graphs
from benchmarks.figures import Figure, require, spread
from benchmarks.rig import Rig, Timed


def startup(rig: Rig) -> Iterator[Figure]:
    """One unchanged module, and the commands that need no Prefect."""
    fleet = graphs.write_fleet(rig.folder / "one", graphs.layered(1, 1))
    rig.verify(rig.apply(fleet), applied=1)
    runs = []
    for _ in range(rig.repeats):
        runs.append(rig.apply(fleet))
        rig.verify(runs[-1], no_changes=1)
    yield _figure("With a server running", runs, 4)

    home = rig.folder / "private"
    first, *runs = [
        rig.apply(fleet, env={"PREFECT_API_URL": "", "PREFECT_HOME": str(home)}) for _ in range(1 + rig.repeats)
    ]
    require("outcomes", [dict(run.outcomes) for run in runs], [{"no_changes": 1}] * rig.repeats)
    with closing(sqlite3.connect(home / "prefect.db")) as database:
        (recorded,) = database.execute("SELECT count(*) FROM task_run WHERE state_type = 'COMPLETED'").fetchone()
    require("completed task runs in the private server's database", recorded, 2 * (1 + rig.repeats))
    yield _figure("With the private server", runs, 9)
    yield _figure("Its first start, which makes the database", [first], None)

    for argument, expected in (("--help", "apply"), ("status", "m0")):
        runs = [rig.planwave(fleet, argument) for _ in range(rig.repeats)]
        require(f"{expected!r} in what {argument} prints", all(expected in run.stdout for run in runs), True)
        yield _figure(f"planwave {argument}", runs, 0.7)


def _figure(label: str, runs: list[Timed], at_most: float | None) -> Figure:
    seconds = [run.seconds for run in runs]
    return Figure(label, median(seconds), "s", at_most, spread(seconds))
