"""How fast, and how soon, an apply's output reaches the journal and Prefect."""

import json
import re
import shlex
import sys
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from benchmarks.figures import Figure, require
from benchmarks.rig import Rig, Timed
from tests.support import prefect_api

_NUMBERED = re.compile(r": line (\d+) of the flood$", re.MULTILINE)
_STAMPED = re.compile(r": printed at (\d+\.\d+)$", re.MULTILINE)
# The pauses vary, so that the lines fall on every part of each batching interval.
_STAMPER = """
import random, sys, time
for _ in range(int(sys.argv[1])):
    time.sleep(random.uniform(0.05, 1.0))
    print("printed at", time.time(), flush=True)
"""


def logs(rig: Rig) -> Iterator[Figure]:
    """200,000 lines from one apply, beside 20,000."""
    few, many = (200, 2000) if rig.is_small else (20_000, 200_000)
    (small, _), (large, seconds) = _flood(rig, few), _flood(rig, many)
    yield Figure("Until all are read back from Prefect", seconds, "s", 20, f"the command took {large.seconds:.1f} s")
    detail = f"{large.peak_megabytes:.0f} MB against {small.peak_megabytes:.0f} MB"
    yield Figure(f"Peak memory, of that at {few} lines", large.peak_megabytes / small.peak_megabytes, "", 1.25, detail)


def latency(rig: Rig) -> Iterator[Figure]:
    """From a provisioner's print until Prefect's API returns the line, asked every 50 ms."""
    count = 3 if rig.is_small else 30
    fleet = _fleet(rig.folder / "stamps", f"{shlex.quote(sys.executable)} stamper.py {count}")
    (fleet / "stamper.py").write_text(_STAMPER)
    delays: dict[str, float] = {}
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(rig.apply, fleet)
        while True:
            is_last_look = running.done()
            records = prefect_api.call(rig.api, "POST", "/logs/filter", {"sort": "TIMESTAMP_DESC", "limit": 20})
            for stamp in _STAMPED.findall("\n".join(record["message"] for record in records)):
                delays.setdefault(stamp, time.time() - float(stamp))
            if is_last_look:
                break
            time.sleep(0.05)
    rig.verify(running.result(), applied=1)
    require("lines seen in Prefect", len(delays), count)
    yield Figure(
        f"The slowest of {count} lines", max(delays.values()), "s", 1, f"median {median(delays.values()):.2f} s"
    )


def _flood(rig: Rig, count: int) -> tuple[Timed, float]:
    fleet = _fleet(rig.folder / f"flood-{count}", f"seq -f 'line %.0f of the flood' {count}")
    started = time.monotonic()
    rollout = rig.apply(fleet)
    records = prefect_api.logs(rig.api, rig.flow_run_of(rollout))
    seconds = time.monotonic() - started
    rig.verify(rollout, applied=1)
    _require_all("Prefect", count, (record["message"] for record in records if record["task_run_id"]))
    _require_all("the journal", count, [rig.planwave(fleet, "logs", "loud").stdout])
    return rollout, seconds


def _require_all(where: str, count: int, texts: Iterable[str]) -> None:
    numbers = [int(number) for text in texts for number in _NUMBERED.findall(text)]
    require(f"lines, and distinct lines, in {where}", (len(numbers), len(set(numbers))), (count, count))


def _fleet(folder: Path, command: str) -> Path:
    folder.mkdir()
    provisioner = f'provisioner "local-exec" {{ command = {json.dumps(command)} }}'
    (folder / "main.tf").write_text(f'resource "terraform_data" "r" {{\n  {provisioner}\n}}\n')
    (folder / "planwave.yaml").write_text("workspaces: [{name: loud, path: .}]")
    return folder
