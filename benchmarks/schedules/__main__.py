"""Runs seeded schedules in which three clones share a record, and judges them by what the engines really did.

    python -m benchmarks.schedules [--schedules 1000] [--seed 1] [--lanes 8] [--break lease|fence|rule|commits]

Jobs apply, resume and release. They are killed, suspended or cut off from the bucket at a seeded request, and their
clocks are up to a day wrong. Each is a process with planwave's own code; the bucket, engine and check are scripted.
A seed fixes the jobs and the odds, and not the order in which the system runs them. So a problem's log is kept.
"""

import argparse
import json
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.schedules.fleets import LAYOUTS, Repository
from benchmarks.schedules.job import BREAKS, warm_up
from benchmarks.schedules.schedule import Schedule


def _play(seed: int, scratch: Path, repository: Repository) -> tuple[Counter[str], list[str]]:
    schedule = Schedule(seed, scratch / str(seed), repository)
    schedule.play()
    if problems := list(dict.fromkeys(schedule.oracle.problems)):
        (scratch / f"{seed}.log").write_text("\n".join(schedule.lines))
        print(f"{scratch / f'{seed}.log'}: {problems[0]}", file=sys.stderr)
    os.chdir(scratch)
    shutil.rmtree(scratch / str(seed), ignore_errors=True)
    return schedule.oracle.counts, [f"seed {seed}: {problem}" for problem in problems]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--schedules", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1, help="of the first schedule")
    parser.add_argument("--lanes", type=int, default=8, help="how many schedules run at once")
    parser.add_argument("--break", dest="broken", choices=BREAKS, help="take a safeguard out, and stop once that shows")
    given = parser.parse_args()
    for name in [name for name in os.environ if name.startswith(("TF_", "TFE_", "GIT_", "PLANWAVE_"))]:
        del os.environ[name]
    os.environ.update(GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM="1")
    began, scratch = time.monotonic(), Path(tempfile.mkdtemp(prefix="planwave-schedules-")).resolve()
    repositories = [Repository(scratch / layout, layout) for layout in LAYOUTS]
    warm_up(scratch / repositories[0].layout / "work", given.broken)
    counts, problems = Counter[str](), list[str]()
    with ProcessPoolExecutor(given.lanes, multiprocessing.get_context("fork")) as lanes:
        seeds = range(given.seed, given.seed + given.schedules)
        for played in [lanes.submit(_play, seed, scratch, repositories[seed % len(LAYOUTS)]) for seed in seeds]:
            counts += played.result()[0] + Counter(schedules=1)
            problems += played.result()[1]
            if given.broken and any(BREAKS[given.broken][2] in each for each in problems):
                lanes.shutdown(cancel_futures=True)
                break
    seconds = {"seconds": round(time.monotonic() - began), "cpu_seconds": round(sum(os.times()[:4]))}
    print(json.dumps({"seed": given.seed, **seconds, **dict(sorted(counts.items())), "problems": problems}, indent=1))
    if not problems:
        shutil.rmtree(scratch)
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
