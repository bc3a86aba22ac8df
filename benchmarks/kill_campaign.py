"""Kills rollouts with SIGKILL at seeded instants, resumes them, and counts the applies from outside.

    python -m benchmarks.kill_campaign [--kills 200] [--seed 1] [--lanes 2] [--binary PATH] [--no-prefect]

Each victim runs the real command line on a real Prefect server, forked from a process that has done the imports.
With --no-prefect it runs the same rollout with no flow around it, which makes a kill far cheaper.
After some kills the shared module is edited, or the check between the waves starts to fail.
An instant is a number of new log lines and then a delay, so that kills spread over the rollout at any machine speed.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Protocol

from flows.server import Server
from flows.server.default_settings import CLIENT_SETTINGS
from planwave.fleet_file.home import Home
from planwave.record.leases import lease_holders
from planwave.record.migration import open_record
from planwave.record.rollouts import journals
from planwave.simulator import Script, Settings, Simulator
from tests.support.forks import Forked

# Every plan replaces it, so a second apply cannot pass for "no changes".
SHARED_MODULE = """resource "terraform_data" "main" {
  triggers_replace = timestamp()
  provisioner "local-exec" { command = "echo $(basename $PWD) VERSION | tee -a applies >> ../events" }
}
"""
ROOT_MODULE = 'module "shared" { source = "../shared" }\n'
# It takes a moment, so that kills land in it.
CHECK = 'ran=$(tail -n 1 first/applies); sleep 0.2; test ! -e outage && echo "passed ${ran#* }" >> events'
EDIT_CHANCE = OUTAGE_CHANCE = 0.15
CONSENT = ("--auto-approve", "--allow-deletes")
PATIENCE = 240.0
MOST_LINES, LONGEST_DELAY = 12, 0.2  # each rollout is then killed several times, and so is its recovery

Instant = tuple[int, float]


class Victim(Protocol):
    def poll(self) -> int | None: ...

    def kill(self) -> None: ...


Launch = Callable[[Path, Sequence[str]], Victim]


@dataclass
class Tally:
    kills: int = 0
    rollouts: int = 0
    edits: int = 0
    failed_checks: int = 0
    caught_in: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(**{name: value + getattr(other, name) for name, value in vars(self).items()})


class Round:
    """One rollout of two chains, local then remote and remote then local, in two waves, killed until it ends."""

    def __init__(self, folder: Path, simulator: Simulator, launch: Launch, flags: Sequence[str] = ()) -> None:
        self._folder, self._simulator, self._launch, self._flags = folder, simulator, launch, flags
        self._local, self._remote = ["first", "second"], [f"{folder.name}-first", f"{folder.name}-second"]
        self._chance, self._version, self._failed_checks = random.Random(folder.name), 0, 0
        for name in (*self._local, "shared"):
            (folder / name).mkdir(parents=True)
            (folder / name / "main.tf").write_text(ROOT_MODULE)
        self._edit()
        (folder / "events").touch()
        for name in self._remote:
            simulator.add_workspace(name, Script(converges=False))
        workspaces = [
            {"name": "first", "path": "first"},
            {"hcp": self._remote[0]},
            {"name": "second", "path": "second", "depends_on": [self._remote[0]]},
            {"hcp": self._remote[1], "depends_on": ["first"]},
        ]
        waves = self._chance.choice([[1], [{"select": ["first", self._remote[0]]}]])
        rollout = {"waves": waves, "check": ["sh", "-c", CHECK]}
        fleet = {"hcp": {"organization": simulator.organization}, "rollout": rollout, "workspaces": workspaces}
        (folder / "planwave.yaml").write_text(json.dumps(fleet))

    def play(self, instants: Iterator[Instant], tally: Tally) -> None:
        """Once the instants run out, the command is left alone."""
        while True:
            begun, logged = bool(journals(Home(self._folder / ".planwave"))), self._lines_logged()
            victim = self._launch(self._folder, ["resume", *CONSENT] if begun else ["apply", *CONSENT, *self._flags])
            lines, delay = next(instants, (0, PATIENCE))
            _wait(victim, PATIENCE, partial(self._has_reached, logged + lines))
            if _wait(victim, delay) is None:
                victim.kill()
            code, outage = _wait(victim, PATIENCE), self._folder / "outage"
            reports = [each.report() for each in journals(Home(self._folder / ".planwave"))]
            if code == 1 and outage.exists() and "the check" in (reports[0].reason or ""):
                tally.failed_checks += 1
                self._failed_checks += 1
                outage.unlink()
                continue
            if code != -9:
                break
            tally.kills += 1
            tally.caught_in.update(self._phases())
            tally.caught_in.update("check" for each in reports for last in each.checks[-1:] if not last.finished_at)
            if self._chance.random() < EDIT_CHANCE and all(report.status != "succeeded" for report in reports):
                tally.edits += 1
                self._edit()
            if self._chance.random() < OUTAGE_CHANCE:
                outage.touch()
        tally.rollouts += 1
        tally.problems += [f"{self._folder}: {problem}" for problem in self._problems(code)]

    def _phases(self) -> Iterator[str]:
        """A row's phase is written only every second, but a confirmation at once."""
        for journal in journals(Home(self._folder / ".planwave")):
            for run in map(journal.record, journal.header().workspaces):
                yield f"{run.row.backend} {'applying' if run.attempt and run.attempt.confirmed else run.row.phase}"

    def _edit(self) -> None:
        self._version += 1
        draft = self._folder / "draft"  # an engine that outlived the kill may be reading the module
        draft.write_text(SHARED_MODULE.replace("VERSION", f"v{self._version}"))
        draft.replace(self._folder / "shared" / "main.tf")

    def _has_reached(self, lines: int) -> bool:
        """Until it owns the rollout, a process has changed nothing that a kill could spoil."""
        return self._lines_logged() >= lines and any(
            each.is_alive for each in journals(Home(self._folder / ".planwave"))
        )

    def _lines_logged(self) -> int:
        return sum(log.read_bytes().count(b"\n") for log in self._folder.glob(".planwave/rollouts/*/workspaces/*/log"))

    def _problems(self, code: int | None) -> Iterator[str]:
        if code != 0:
            yield f"the last command exited with {code}"
        events = (self._folder / "events").read_text().splitlines()
        for name in self._local:
            applies = [event for event in events if event.startswith(name)]
            if len(set(applies)) != len(applies) or applies[-1:] != [f"{name} v{self._version}"]:
                yield f"the last version is v{self._version}, and {name} has these applies: {applies}"
        for place, event in enumerate(events):
            if event.startswith("second") and event.replace("second", "passed") not in events[:place]:
                yield f"{event} came before the check had passed on that version"
        for name in self._remote:
            statuses = [run.status for run in self._simulator.runs(name)]
            # A check that fails ends the plans that are under way, and so does one that `resume` finds due.
            log = journals(Home(self._folder / ".planwave"))[0].files(name).log
            may_end = self._failed_checks + (log.read_text().count("unchecked") if log.exists() else 0)
            ended = [status for status in statuses[:may_end] if status in ("discarded", "canceled")]
            if statuses != [*ended, "applied"]:
                yield f"{name} has these runs: {statuses}"
        for row in journals(Home(self._folder / ".planwave"))[0].report().workspaces:
            if row.outcome != "applied":
                yield f"{row.name} is reported as {row.outcome}: {row.reason}"
        record = open_record(Home(self._folder / ".planwave"))
        holders, damaged = lease_holders(record)
        for left in (*record.home.folder.glob("rollouts/*/workspaces/*/run-*"), *holders, *damaged):
            yield f"{left} was left behind"
        for name in (*self._local, *self._remote):
            if not any(apply.outcome == "applied" for apply in record.applies(name)):
                yield f"the history of {name} lacks its apply"


def _wait(victim: Victim, seconds: float, unless: Callable[[], bool] = lambda: False) -> int | None:
    deadline = time.monotonic() + seconds
    while (code := victim.poll()) is None and time.monotonic() < deadline and not unless():
        time.sleep(0.02)
    return code


def seeded_instants(seed: int, tally: Tally, kills: int) -> Iterator[Instant]:
    chance = random.Random(seed)
    while tally.kills < kills:
        yield chance.randint(0, MOST_LINES), chance.uniform(0, LONGEST_DELAY)


def _command(folder: Path, arguments: Sequence[str]) -> None:
    from flows.cli.app import run

    _move_to(folder)
    sys.exit(run(arguments))


def _without_prefect(folder: Path, arguments: Sequence[str]) -> None:
    from benchmarks.bare_rollout import apply_or_resume

    _move_to(folder)
    binary = arguments[arguments.index("--binary") + 1] if "--binary" in arguments else None
    sys.exit(asyncio.run(apply_or_resume(folder, binary)))


def _move_to(folder: Path) -> None:
    os.setsid()
    os.chdir(folder)
    output = os.open("output", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    os.dup2(output, 1)
    os.dup2(output, 2)


@contextmanager
def _services(scratch: Path, *, with_prefect: bool) -> Iterator[Simulator]:
    """All on loopback, and none of the user's."""
    for name in [name for name in os.environ if name.startswith(("TF_", "TFE_", "PREFECT_", "PLANWAVE_"))]:
        del os.environ[name]
    os.environ.update(CLIENT_SETTINGS, PREFECT_HOME=str(scratch / "prefect"), CHECKPOINT_DISABLE="1")
    os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
    with Simulator(Settings.unlimited()) as simulator, ExitStack() as stack:
        if with_prefect:
            api = stack.enter_context(Server(settings={"PREFECT_SERVER_UI_ENABLED": "false"}))
            asyncio.run(api.ready())
            os.environ["PREFECT_API_URL"] = api.api_url
        os.environ.update(TFE_ADDRESS=simulator.address, TFE_TOKEN=simulator.token)
        yield simulator


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--lanes", type=int, default=2, help="how many rollouts run at once")
    parser.add_argument("--binary", help="the engine, if not the one that planwave would choose")
    parser.add_argument("--no-prefect", action="store_true", help="run each victim with no flow and no server")
    given = parser.parse_args()
    preloaded = "benchmarks.bare_rollout" if given.no_prefect else "benchmarks.preloaded"
    multiprocessing.set_forkserver_preload([preloaded, "flows.server", "planwave.simulator"])
    began = time.monotonic()
    # Kept if anything goes wrong.
    scratch = Path(tempfile.mkdtemp(prefix="planwave-kills-"))
    with _services(scratch, with_prefect=not given.no_prefect) as simulator:
        flags = ["--binary", given.binary] * bool(given.binary)
        launch = partial(Forked, _without_prefect if given.no_prefect else _command)
        make = partial(Round, simulator=simulator, launch=launch, flags=flags)

        def lane(number: int) -> Tally:
            tally, share = Tally(), len(range(number, given.kills, given.lanes))
            instants = seeded_instants(given.seed * 1000 + number, tally, share)
            while tally.kills < share:
                make(scratch / f"round-{given.seed}-{number}-{tally.rollouts}").play(instants, tally)
                print(f"lane {number}: {tally.kills} of {share} kills, problems: {tally.problems}", file=sys.stderr)
            return tally

        with ThreadPoolExecutor(given.lanes) as threads:
            tally = sum(threads.map(lane, range(given.lanes)), Tally())
    print(json.dumps({"seed": given.seed, "seconds": round(time.monotonic() - began), **vars(tally)}, indent=1))
    if not tally.problems:
        shutil.rmtree(scratch)
    return bool(tally.problems)


if __name__ == "__main__":
    sys.exit(main())
