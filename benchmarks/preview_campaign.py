"""Reviews seeded chains, disturbs some, applies them from the review, and judges the states that result.

    python -m benchmarks.preview_campaign [--seeds 300] [--first 0] [--lanes 2]
    python -m benchmarks.preview_campaign --replay SEED

It fails if anything unseen is applied, a secret is shown, or under 95% of the undisturbed previews approve their plan.
The files of a case that fails, or is replayed, are kept.
"""

import argparse
import asyncio
import multiprocessing
import os
import shutil
import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.differential_campaign import surroundings
from tests.differential.chains.cases import make_case
from tests.differential.chains.trial import PROVIDERS, Finding, try_case
from tests.support.engines import mirror_config
from tests.support.units import terragrunt_binary

_LEAST_APPROVED = 0.95
_UNDISTURBED = "nothing"


def _try(seed: int, scratch: Path) -> Finding:
    try:
        finding: Finding = asyncio.run(try_case(make_case(seed), scratch / str(seed)))
    except Exception:  # a crash is one more failure, and the campaign goes on
        finding = Finding(faults=[traceback.format_exc()])
    return finding


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=300, help="how many chains to run")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--replay", type=int, nargs="+", metavar="SEED", help="run these alone, and describe them")
    parser.add_argument("--lanes", type=int, default=2, help="how many chains run at once")
    given = parser.parse_args()
    seeds = given.replay or range(given.first, given.first + given.seeds)
    scratch, counts = Path(tempfile.mkdtemp(prefix="planwave-previews-")).resolve(), Counter[tuple[str, str]]()
    mirror_config(PROVIDERS)
    terragrunt_binary()
    os.environ.update(GOGC="400", GOMAXPROCS="1")  # the engines then need less CPU
    with (
        surroundings(scratch, needs_prefect=False),
        ProcessPoolExecutor(given.lanes, multiprocessing.get_context("spawn")) as lanes,
    ):
        for seed, finding in zip(seeds, lanes.map(partial(_try, scratch=scratch), seeds), strict=True):
            case = make_case(seed)
            found = {"chains": 1, "held": bool(finding.objections), "failed": bool(finding.faults)}
            found |= {"previews": finding.previews, "approved": finding.approved}
            counts.update({(case.disturbance or _UNDISTURBED, column): each for column, each in found.items()})
            if given.replay or finding.faults or (finding.objections and not case.disturbance):
                print(f"Seed {seed}, in {scratch / str(seed)}: {', '.join(sorted(case.kinds))}")
                print(*(f"FAULT {each}" for each in finding.faults), *finding.objections, "", sep="\n", flush=True)
            else:
                shutil.rmtree(scratch / str(seed))
    columns = ("chains", "held", "failed", "previews", "approved")
    print(f"{'changed after the review':<28}", *columns, sep="  ")
    for kind in sorted({kind for kind, _ in counts}):
        print(f"{kind:<28}", *(f"{counts[kind, column]:>{len(column)}}" for column in columns), sep="  ")
    failures = sum(count for (_, column), count in counts.items() if column == "failed")
    previews, approved = counts[_UNDISTURBED, "previews"], counts[_UNDISTURBED, "approved"]
    print(f"Undisturbed, {approved} of {previews} previews approved their plan.")
    print(f"{failures} of {len(seeds)} chains failed, in {sum(os.times()[:4]):.0f} CPU seconds.")
    if not any(scratch.iterdir()):
        scratch.rmdir()
    return bool(failures or approved < _LEAST_APPROVED * previews)


if __name__ == "__main__":
    sys.exit(main())
