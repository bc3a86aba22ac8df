"""The whole command against the HCP Terraform simulator, which runs in this process."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from benchmarks.figures import Figure, require
from benchmarks.rig import Rig, Timed
from planwave.fleet_file.home import Home
from planwave.fleet_file.limits import MAX_WORKSPACES
from planwave.record.rollouts import Journal
from planwave.simulator import Script, Settings, Simulator

_SLOTS = 100
_NO_LIMIT_IN_PRACTICE = 1000  # requests a second; the client follows the rate that a server announces


@dataclass(frozen=True)
class _Rollout:
    timed: Timed
    counters: dict[str, Any]
    task_runs: int
    seconds_to_first_run: float


def hcp(rig: Rig) -> Iterator[Figure]:
    """1,000 simulated workspaces, 100 slots, 15 s plans, 30 s applies, the documented rate limits."""
    yield from _against_the_bound(rig, Settings(), ratio=1.22, requests=8)


def hcp_logs(rig: Rig) -> Iterator[Figure]:
    """As `hcp`, on a server that counts log reads toward its rate limit."""
    yield from _against_the_bound(rig, Settings(logs_count_toward_limit=True), ratio=1.3)


def hcp_unfiltered(rig: Rig) -> Iterator[Figure]:
    """As `hcp`, on a server that ignores both the status filter and the order of the workspace list."""
    yield from _against_the_bound(rig, Settings(ignores_filters=True, ignores_sort=True), ratio=1.25, requests=12)


def _against_the_bound(rig: Rig, server: Settings, *, ratio: float, requests: int | None = None) -> Iterator[Figure]:
    count, slots, plan, apply = (10, 5, 1, 2) if rig.is_small else (1000, _SLOTS, 15, 30)
    rollout = _roll_out(rig, count, replace(server, slots=slots, plan_seconds=plan, apply_seconds=apply))
    timed, counters, bound = rollout.timed, rollout.counters, count / slots * (plan + apply)
    routes = ", ".join(f"{route} {n / count:.2f}" for route, n in counters["requests_by_route"].items() if n > 9)
    yield Figure("Time, of the bound", timed.seconds / bound, "", ratio, f"{timed.seconds:.0f} s against {bound:.0f} s")
    yield Figure("Time to the first run", rollout.seconds_to_first_run, "s")
    yield Figure("API requests a workspace", counters["api_requests"] / count, "", requests, routes)
    yield Figure("Log and plan downloads a workspace", counters["archive_requests"] / count)
    # Only a 429 can tell that log reads count.
    yield Figure("Answers of 429", counters["rate_limited"], "", None if server.logs_count_toward_limit else 0)
    yield Figure("Peak memory", timed.peak_megabytes, "MB", None, f"{timed.cpu_seconds:.0f} s of CPU")


def scale(rig: Rig) -> Iterator[Figure]:
    """5,000 simulated workspaces beside 500, with runs of 0.2 s and the rate limit lifted."""
    few, many = (5, 20) if rig.is_small else (500, 5000)
    settings = Settings(slots=_SLOTS, requests_per_second=_NO_LIMIT_IN_PRACTICE)
    rollouts = {count: _roll_out(rig, count, settings) for count in (1, few, many)}
    # Start-up would flatter the larger fleet.
    start_up = rollouts[1].timed.cpu_seconds
    each = {count: (rollouts[count].timed.cpu_seconds - start_up) / (count - 1) * 1000 for count in (few, many)}
    small, large = rollouts[few], rollouts[many]
    yield Figure("Time", large.timed.seconds, "s", None, f"{large.task_runs} task runs, all recorded in Prefect")
    yield Figure("Peak memory", large.timed.peak_megabytes, "MB", 400, f"{small.timed.peak_megabytes:.0f} MB at {few}")
    detail = f"{each[many]:.1f} ms against {each[few]:.1f} ms, less {start_up:.1f} s for start-up"
    yield Figure(f"CPU a workspace, of that at {few}", each[many] / each[few], "", 1.3, detail)


def largest(rig: Rig) -> Iterator[Figure]:
    """20,000 simulated workspaces, the most that a fleet may have. As `scale`, but with a private Prefect server."""
    count = 120 if rig.is_small else MAX_WORKSPACES
    settings = Settings(slots=_SLOTS, requests_per_second=_NO_LIMIT_IN_PRACTICE)
    rollout = _roll_out(rig, count, settings, private_server=True)
    timed = rollout.timed
    yield Figure("Time", timed.seconds, "s", None, f"{rollout.task_runs} task runs, all recorded in Prefect")
    yield Figure("Peak memory", timed.peak_megabytes, "MB", 1000, f"{timed.cpu_seconds:.0f} s of CPU with the server's")


def _roll_out(rig: Rig, count: int, settings: Settings, *, private_server: bool = False) -> _Rollout:
    """A private server writes to the database of the rig's, which so shows what it had stored when it stopped."""
    folder = rig.folder / f"organization-{count}"
    folder.mkdir()
    with Simulator(settings, keep_requests=False) as simulator:
        for number in range(count):
            simulator.add_workspace(f"w{number:05}", Script(outputs={"number": number}))
        flags = ("--organization", simulator.organization, "--all", "--concurrency", settings.slots)
        env = {"TFE_ADDRESS": simulator.address, "TFE_TOKEN": simulator.token}
        started = time.time()
        timed = rig.apply(folder, *flags, env=env | ({"PREFECT_API_URL": ""} if private_server else {}))
        counters, first_run = simulator.counters(), simulator.runs()[0].created - started
    require("runs in the simulator", counters["runs_by_status"], {"applied": count})
    require("the most applies in a workspace", counters["most_applies_in_a_workspace"], 1)
    journal = Journal(Home(folder / ".planwave"), timed.report["rollout_id"])
    logs = (journal.files(row["name"]).log.read_text() for row in timed.report["workspaces"])
    require("logs read to their end", sum("Plan: " in log and "Apply complete!" in log for log in logs), count)
    return _Rollout(timed, counters, rig.verify(timed, applied=count), first_run)
