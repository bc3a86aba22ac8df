"""What a Prefect server has stored, read over plain HTTP. `api` is its URL; rows are the API's own JSON.

Task runs and logs arrive a moment after the fact: wrap a read in `wait_until`.
"""

import asyncio
import fcntl
import shutil
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import httpx

from flows.server import Server
from tests.support import engines
from tests.support.waiting import wait_until

PAGE = 200


def with_a_database(home):
    """Migrating a new one takes longer than a server's start, so PREFECT_HOME gets a copy of one that is kept."""
    kept = engines.CACHE / f"test-database-{version('prefect')}"
    kept.mkdir(parents=True, exist_ok=True)
    with (kept / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (kept / "done").exists():
            with Server(private=True, settings={"PREFECT_HOME": str(kept)}) as server, ThreadPoolExecutor() as thread:
                thread.submit(asyncio.run, server.ready()).result()
            (kept / "done").touch()
    home.mkdir(parents=True, exist_ok=True)
    for file in () if (home / "prefect.db").exists() else kept.glob("prefect.db*"):
        shutil.copy(file, home)
    return str(home)


def call(api, method, path, body=None):
    with httpx.Client(trust_env=False, timeout=60, verify=False) as client:  # Plain HTTP: skip loading certificates.

        def answered():
            # The server closes a connection after a 503, so none is reused.
            response = client.request(method, f"{api}{path}", json=body, headers={"Connection": "close"})
            return response.status_code != 503 and response  # 503 is a busy SQLite.

        response = wait_until(answered, f"an answer to {path}").raise_for_status()
    return response.json() if response.content else None


def rows(api, kind, **query):
    found = []
    while True:
        page = call(api, "POST", f"/{kind}/filter", {**query, "limit": PAGE, "offset": len(found)})
        found += page
        if len(page) < PAGE:
            return found


def flow_runs(api, *, name=None, tag=None):
    """Newest first. `name` matches any part of the run's name."""
    wanted = ({"name": {"like_": name}} if name else {}) | ({"tags": {"all_": [tag]}} if tag else {})
    return rows(api, "flow_runs", flow_runs=wanted, sort="EXPECTED_START_TIME_DESC")


def flow_run(api, flow_run_id):
    return call(api, "GET", f"/flow_runs/{flow_run_id}")


def task_runs(api, flow_run_id):
    return rows(api, "task_runs", flow_runs={"id": _is(flow_run_id)}, sort="EXPECTED_START_TIME_ASC")


def logs(api, flow_run_id, *, task_run_id=None):
    """Oldest first; those of the run's tasks are included."""
    wanted = {"flow_run_id": _is(flow_run_id)} | ({"task_run_id": _is(task_run_id)} if task_run_id else {})
    return rows(api, "logs", logs=wanted, sort="TIMESTAMP_ASC")


def log_text(api, flow_run_id, *, task_run_id=None):
    return "\n".join(record["message"] for record in logs(api, flow_run_id, task_run_id=task_run_id))


def artifacts(api, flow_run_id):
    return rows(api, "artifacts", artifacts={"flow_run_id": _is(flow_run_id)})


def set_state(api, flow_run_id, state_type, *, force=True):
    """`state_type` is such as "CANCELLING", which is what the UI's Cancel button sets."""
    return call(api, "POST", f"/flow_runs/{flow_run_id}/set_state", {"state": {"type": state_type}, "force": force})


def _is(identifier):
    return {"any_": [str(identifier)]}
