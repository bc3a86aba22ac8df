"""See that a flow's task runs are stored before its server stops."""

import time
from collections.abc import Mapping

from flows.server.discovery import Address

PATIENCE = 15  # Seconds without one more task run being recorded.
FINAL_STATES = ["COMPLETED", "FAILED", "CANCELLED", "CRASHED"]


def wait_for_task_runs(address: Address, expected: Mapping[str, int]) -> int:
    """Waits for as long as the count keeps rising. Returns how many task runs were not seen in a final state."""
    import httpx

    missing = total = sum(expected.values())
    query = {"flow_runs": {"id": {"any_": list(expected)}}, "task_runs": {"state": {"type": {"any_": FINAL_STATES}}}}
    user, _, password = (address.auth or "").partition(":")
    deadline = time.monotonic() + PATIENCE
    with httpx.Client(auth=(user, password), trust_env=False, verify=False, timeout=PATIENCE) as client:
        while missing > 0 and time.monotonic() < deadline:
            try:
                response = client.post(f"{address.api_url}/task_runs/count", json=query)
            except httpx.TransportError:
                break
            if response.is_success and total - response.json() < missing:
                missing, deadline = total - response.json(), time.monotonic() + PATIENCE
            if missing > 0:
                time.sleep(0.02 if total < 1000 else 0.5)
    return max(missing, 0)
