"""Simulated HCP Terraform workspaces that test a Prefect API's limits: one floods its log, and every fifth fails."""

import re
from collections import Counter

from planwave.simulator import Script
from tests.support import prefect_api as stored

FLOOD_LINES, ERRORS_IN_FLOOD = 6000, 12
_ERROR = re.compile(r"fault [\w-]+$", re.MULTILINE)


def add_talkative_fleet(simulator, count):
    """Returns the error lines that the applies will print, and the states in which the task runs will end."""
    errors = [f"fault flood-{number}" for number in range(ERRORS_IN_FLOOD)]
    # Three bytes a character, so that a record cut by characters would be too large.
    flood = [f"line {number} {'語' * 60}" for number in range(FLOOD_LINES)]
    for number, error in enumerate(errors):
        flood.insert(number * FLOOD_LINES // ERRORS_IN_FLOOD + 1, f"Error: {error}")
    simulator.add_workspace("w000", Script(apply_log=flood))
    failing = range(1, count, 5)
    for number in range(1, count):
        script = Script(
            apply_log=[f"step {step}" for step in range(20)],
            fail_applies=int(number in failing),
            error=f"fault w{number:03}",
        )
        simulator.add_workspace(f"w{number:03}", script)
    errors += [f"fault w{number:03}" for number in failing]
    return set(errors), {"COMPLETED": 4 * count - len(failing), "FAILED": len(failing)}


def task_states(api, flow_run_id):
    return dict(Counter(task["state_type"] for task in stored.task_runs(api, flow_run_id)))


def errors_in(records):
    """Those that the engine printed, under their task runs."""
    texts = [record["message"] for record in records if record["task_run_id"] and ": Failed: " not in record["message"]]
    return set(_ERROR.findall("\n".join(texts)))
