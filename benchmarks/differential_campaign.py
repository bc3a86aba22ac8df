"""Runs seeded modules by hand and through planwave, on five engines, and compares their states and outputs.

    python -m benchmarks.differential_campaign [--seeds 500] [--first 0] [--lanes 2] [--command COMMAND] [--units]
    python -m benchmarks.differential_campaign --replay SEED

A seed decides the whole case, its engine included. With --units it is a tree of Terragrunt units.
Both copies of a case that fails, or is replayed, are kept.
"""

import argparse
import asyncio
import importlib
import multiprocessing
import os
import shlex
import shutil
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from flows.server import Server
from flows.server.default_settings import CLIENT_SETTINGS
from tests.differential.engines import ENGINES
from tests.differential.trial import Finding, Verdict
from tests.support.engines import install, mirror_config

_LINES_SHOWN = 6  # of a failure, unless it is replayed
_NOT_INHERITED = ("TF_", "TFE_", "TOFU_", "TG_", "TERRAGRUNT_", "PREFECT_", "PLANWAVE_")


@contextmanager
def surroundings(scratch: Path, *, needs_prefect: bool) -> Iterator[None]:
    """All on loopback, and none of the user's."""
    for engine in ENGINES:
        install(engine.package, engine.version)
    for name in [name for name in os.environ if name.startswith(_NOT_INHERITED)]:
        del os.environ[name]
    os.environ.update(CLIENT_SETTINGS, PREFECT_HOME=str(scratch / "prefect"), CHECKPOINT_DISABLE="1")
    os.environ.update(TF_CLI_CONFIG_FILE=str(mirror_config()), TFE_ADDRESS="http://127.0.0.1:9")
    if not needs_prefect:
        yield
        return
    with Server(settings={"PREFECT_SERVER_UI_ENABLED": "false"}) as server:
        asyncio.run(server.ready())
        os.environ["PREFECT_API_URL"] = server.api_url
        yield


def _try(seed: int, package: str, scratch: Path, command: Sequence[str] | None, keep: bool) -> Finding:
    try:
        finding: Finding = importlib.import_module(f"{package}.trial").try_seed(seed, scratch / str(seed), command)
    except Exception:  # a crash is one more failure, and the campaign goes on
        finding = Finding(Verdict.FAILED, traceback.format_exc())
    if finding.passes and not keep:
        shutil.rmtree(scratch / str(seed))
    return finding


def _print_counts(counts: Counter[tuple[str, Verdict]]) -> None:
    print(f"{'engine':<18}", *Verdict, sep="  ")
    for name in [*map(str, ENGINES), "all"]:
        print(f"{name:<18}", *(f"{counts[name, verdict]:>{len(verdict)}}" for verdict in Verdict), sep="  ")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=500, help="how many cases to run")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--replay", type=int, metavar="SEED", help="run this case alone, and describe it")
    parser.add_argument("--lanes", type=int, default=2, help="how many cases run at once")
    parser.add_argument("--command", type=shlex.split, help="a planwave to run, in place of this one in-process")
    parser.add_argument("--units", action="store_true", help="compare trees of units with plain Terragrunt")
    given = parser.parse_args()
    package = "tests.differential.units" if given.units else "tests.differential"
    make_case = importlib.import_module(f"{package}.cases").make_case
    is_replay = given.replay is not None
    seeds = [given.replay] if is_replay else range(given.first, given.first + given.seeds)
    began, scratch = time.monotonic(), Path(tempfile.mkdtemp(prefix="planwave-differential-"))
    counts, causes, failures = Counter[tuple[str, Verdict]](), Counter[str](), 0
    with (
        surroundings(scratch, needs_prefect=bool(given.command)),
        ProcessPoolExecutor(given.lanes, multiprocessing.get_context("spawn")) as lanes,
    ):
        findings = lanes.map(
            partial(_try, package=package, scratch=scratch, command=given.command, keep=is_replay), seeds
        )
        for seed, finding in zip(seeds, findings, strict=True):
            case = make_case(seed)
            counts.update([(str(case.engine), finding.verdict), ("all", finding.verdict)])
            causes.update([finding.cause] * (finding.verdict is Verdict.REFUSED))
            failures += not finding.passes
            if is_replay or not finding.passes:
                print(f"Seed {seed}, {case.engine}: {finding.verdict}. The copies are in {scratch / str(seed)}.")
                lines = finding.detail.splitlines()
                shown = [", ".join(sorted(case.kinds)), *lines] if is_replay else lines[:_LINES_SHOWN]
                print(*shown, "", sep="\n", flush=True)
    _print_counts(counts)
    print("Refused because:", *(f"{count:>5}  {cause}" for cause, count in causes.most_common()), sep="\n")
    print(f"{failures} of {len(seeds)} cases failed, in {time.monotonic() - began:.0f} s.")
    if not failures and not is_replay:
        shutil.rmtree(scratch)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
