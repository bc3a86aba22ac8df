"""The whole command against the HCP Terraform simulator, which runs in this process."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from benchmarks.figures import Figure, require
from benchmarks.rig import Rig, Timed
from planwave.simulator import Script, Settings, Simulator

_SLOTS = 100
_NO_LIMIT_IN_PRACTICE = 1000  # requests a second; the client follows the rate that a server announces


@dataclass(frozen=True)
class _Rollout:
    timed: Timed
    counters: dict[str, Any]
    task_runs: int


def hcp(rig: Rig) -> Iterator[Figure]:
    """1,000 simulated workspaces, 100 slots, 15 s plans, 30 s applies, the documented rate limits."""
    count, slots, plan, apply = (10, 5, 1, 2) if rig.is_small else (1000, _SLOTS, 15, 30)
    rollout = _roll_out(rig, count, Settings(slots=slots, plan_seconds=plan, apply_seconds=apply))
    timed, counters, bound = rollout.timed, rollout.counters, count / slots * (plan + apply)
    routes = ", ".join(f"{route} {n / count:.2f}" for route, n in counters["requests_by_route"].items() if n > 9)
    yield Figure("Time, of the bound", timed.seconds / bound, "", 1.25, f"{timed.seconds:.0f} s against {bound:.0f} s")
    yield Figure("API requests a workspace", counters["api_requests"] / count, "", 12, routes)
    yield Figure("Log and plan downloads a workspace", counters["archive_requests"] / count)
    yield Figure("Answers of 429", counters["rate_limited"], "", 0)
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


def _roll_out(rig: Rig, count: int, settings: Settings) -> _Rollout:
    folder = rig.folder / f"organization-{count}"
    folder.mkdir()
    with Simulator(settings, keep_requests=False) as simulator:
        for number in range(count):
            simulator.add_workspace(f"w{number:05}", Script(outputs={"number": number}))
        flags = ("--organization", simulator.organization, "--all", "--concurrency", settings.slots)
        timed = rig.apply(folder, *flags, env={"TFE_ADDRESS": simulator.address, "TFE_TOKEN": simulator.token})
        counters = simulator.counters()
    require("runs in the simulator", counters["runs_by_status"], {"applied": count})
    require("the most applies in a workspace", counters["most_applies_in_a_workspace"], 1)
    require("workspaces with a log", sum(row["log_bytes"] > 0 for row in timed.report["workspaces"]), count)
    return _Rollout(timed, counters, rig.verify(timed, applied=count))
