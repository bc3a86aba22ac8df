"""The whole command behind a proxy that enforces the limits of Prefect Cloud's Starter plan."""

import time
from collections.abc import Iterator

from benchmarks.figures import Figure, require
from benchmarks.rig import Rig
from flows.server.cloud_limits import LIMITS_VARIABLE, STARTER
from planwave.exit_codes import EXIT_FAILED
from planwave.simulator import Settings, Simulator
from tests.support import prefect_api
from tests.support.limited_api import LimitedApi
from tests.support.samples.talkative_fleet import add_talkative_fleet, errors_in, task_states

_PATIENCE = 60


def cloud(rig: Rig) -> Iterator[Figure]:
    """200 simulated workspaces, 100 at once, behind the rate limits of Prefect Cloud's Starter plan."""
    count = 5 if rig.is_small else 200
    folder = rig.folder / "organization"
    folder.mkdir()
    settings = Settings(slots=100, requests_per_second=1000)
    with Simulator(settings, keep_requests=False) as simulator, LimitedApi(rig.api, *STARTER) as proxy:
        errors, states = add_talkative_fleet(simulator, count)
        env = {"TFE_ADDRESS": simulator.address, "TFE_TOKEN": simulator.token}
        env |= {"PREFECT_API_URL": proxy.url, LIMITS_VARIABLE: "starter"}
        flags = ("--organization", simulator.organization, "--all", "--concurrency", settings.slots)
        flags += ("--retries", 0, "--max-failures", count, "--auto-approve", "--json")
        timed = rig.planwave(folder, "apply", *flags, env=env, code=EXIT_FAILED)
    require("outcomes", dict(timed.outcomes), {"applied": count - states["FAILED"], "failed": states["FAILED"]})
    (flow_run,) = prefect_api.flow_runs(rig.api, name=timed.report["rollout_id"])
    deadline = time.monotonic() + _PATIENCE
    while (recorded := task_states(rig.api, flow_run["id"])) != states and time.monotonic() < deadline:
        time.sleep(1)
    require("task runs in Prefect", recorded, states)
    require("error lines missing in Prefect", errors - errors_in(prefect_api.logs(rig.api, flow_run["id"])), set())
    yield Figure("Time", timed.seconds, "s", None, f"all {4 * count} task runs and {len(errors)} error lines recorded")
    for label, window in {"requests": proxy.requests, "log records and events": proxy.records}.items():
        yield Figure(f"The most {label} in a minute", window.peak, "", window.most, f"{window.total} in all")
    yield Figure("Refused by the proxy", proxy.refused.total(), "", 0, ", ".join(proxy.refused))
