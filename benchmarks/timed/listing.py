"""How long `list` takes to read a large tree of real code for the first time."""

import compileall
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.figures import Figure, require, spread
from benchmarks.rig import Rig, time_command

_FIRST_RELEASE = "49d5d71"
_LEAST_FILES = 1000
_REPOSITORY = Path(__file__).parents[2]


def listing(rig: Rig) -> Iterator[Figure]:
    """A cold `list` of the tree given with --tree, beside the first release's. No engine runs."""
    if rig.tree is None:
        print("  Not measured: pass --tree FOLDER, with 1,000 .tf files or more.")
        return
    files = sum(1 for _ in rig.tree.rglob("*.tf"))
    require(f"{_LEAST_FILES} .tf files or more in the tree", files >= _LEAST_FILES or rig.is_small, True)
    (release := rig.folder / "release").mkdir()
    archive = subprocess.check_output(["git", "archive", _FIRST_RELEASE], cwd=_REPOSITORY)
    subprocess.run(["tar", "x"], input=archive, cwd=release, check=True)
    compileall.compile_dir(release, quiet=1)
    seconds: dict[Path, list[float]] = {_REPOSITORY: [], release: []}
    for number in range(rig.repeats):
        for code, times in seconds.items():
            cold = str(rig.folder / f"cold-{code.name}-{number}")
            env = {"PYTHONPATH": str(code), "XDG_CACHE_HOME": cold, "PLANWAVE_HOME": cold}
            run = time_command([sys.executable, "-P", "-m", "flows", "list", "--json"], rig.tree, env)
            require(f"workspaces listed by the code in {code}", bool(run.report["workspaces"]), True)
            times.append(run.seconds)
    ours, theirs = seconds.values()
    detail = f"{spread(ours)} against {spread(theirs)}; {files:,} .tf files"
    yield Figure(f"Of the time of {_FIRST_RELEASE}", median(ours) / median(theirs), "", 0.2, detail)
