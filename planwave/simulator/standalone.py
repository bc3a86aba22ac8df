"""A plausible organization, served until interrupted."""

import math
import re
import shlex
import signal
import threading

from planwave.simulator.script import Change, Script
from planwave.simulator.settings import Settings
from planwave.simulator.simulator import Simulator
from planwave.simulator.web.app import COUNTERS_PATH

_SERVICES = ("network", "database", "queue", "api", "web")
_ENVIRONMENTS = ("dev", "staging", "prod")
_DEFAULTS = Settings()


def populate(simulator: Simulator, count: int) -> None:
    """Names run `network-dev-001`, `database-dev-001`, and so on. Every run can apply; production has checks."""
    for index in range(count):
        group, service = index // len(_SERVICES), _SERVICES[index % len(_SERVICES)]
        environment = _ENVIRONMENTS[group % len(_ENVIRONMENTS)]
        name = f"{service}-{environment}-{group // len(_ENVIRONMENTS) + 1:03}"
        script = Script(
            changes=(
                Change(f"terraform_data.{service}", "update", {"input": "1.4.0"}, {"input": "1.5.0"}),
                Change("terraform_data.alarm", after={"input": "latency"}, unknown=("id",)),
            ),
            outputs={"endpoint": f"{name}.example.com"},
            cost="finished" if environment == "prod" else None,
            policy="pass" if environment == "prod" else None,
        )
        project = "applications" if service in ("api", "web") else "platform"
        simulator.add_workspace(name, script, tags=(service, environment, f"env={environment}"), project=project)


def simulate(
    *,
    port: int = 0,
    workspaces: int = 30,
    slots: int = _DEFAULTS.slots,
    plan_seconds: float = 2.0,
    apply_seconds: float = 3.0,
    organization: str = _DEFAULTS.organization,
    token: str = _DEFAULTS.token,
) -> None:
    """Serve until SIGINT or SIGTERM. Raises ValueError, with a message for the user, on bad input or a busy port."""
    if workspaces < 0 or slots < 1:
        raise ValueError("The simulator needs 0 or more workspaces and at least 1 slot.")
    if not all(math.isfinite(seconds) and seconds >= 0 for seconds in (plan_seconds, apply_seconds)):
        raise ValueError("Plan and apply times must be 0 or more seconds.")
    if not re.fullmatch(r"[\w-]+", organization, re.ASCII):
        raise ValueError(f"{organization!r} is not an organization name. Use letters, digits, '-' and '_'.")
    if not re.fullmatch(r"[!-~]+", token):
        raise ValueError("The token must be printable ASCII without spaces.")
    settings = Settings(organization, token, slots=slots, plan_seconds=plan_seconds, apply_seconds=apply_seconds)
    simulator = Simulator(settings, port=port, keep_requests=False)
    populate(simulator, workspaces)
    stop = threading.Event()
    previous = {number: signal.signal(number, lambda *_: stop.set()) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with simulator:
            print(
                f"# Simulated HCP Terraform at {simulator.address}: {workspaces} workspaces, {slots} slots.\n"
                f"# Counters are at {simulator.address}{COUNTERS_PATH}. Stop with Ctrl-C.\n"
                f"export TFE_ADDRESS={simulator.address}\n"
                f"export TFE_ORGANIZATION={organization}\n"
                f"export TFE_TOKEN={shlex.quote(token)}",
                flush=True,
            )
            # With a timeout, because a signal that lands on the server's thread does not wake this one.
            while not stop.wait(0.2):
                pass
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
