"""One real `planwave serve` for all tests in a process, with its own server and a simulated HCP Terraform."""

import json
import os
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import psutil
import pytest

from planwave.fleet_file.home import Home
from planwave.record.rollouts import journals
from planwave.simulator import Settings, Simulator
from tests.support import prefect_api as stored
from tests.support.cli import Planwave
from tests.support.modules import fleet_file, module
from tests.support.waiting import wait_until

FINAL = ("COMPLETED", "FAILED", "CANCELLED", "CRASHED")
_SHARED = pytest.StashKey["Serving"]()


def call(*request):
    """After the 503 of a busy SQLite, the server closes the connection on which the request is repeated."""
    for _ in range(10):
        with suppress(httpx.ReadError, httpx.RemoteProtocolError):
            return stored.call(*request)
    return stored.call(*request)


class Run:
    def __init__(self, api, run_id):
        self.api, self.id = api, run_id

    @property
    def now(self):
        return stored.flow_run(self.api, self.id)

    @property
    def log(self):
        return stored.log_text(self.api, self.id)

    @property
    def history(self):
        return [state["type"] for state in call(self.api, "GET", f"/flow_run_states/?flow_run_id={self.id}")]

    @property
    def artifacts(self):
        return {found["key"].removeprefix("planwave-"): found for found in stored.artifacts(self.api, self.id)}

    def end(self):
        """Its final state's type and message."""
        state = wait_until(lambda: (now := self.now)["state_type"] in FINAL and now["state"], "the run to end")
        return state["type"], state["message"]

    def question(self, *, after=None):
        """The dialog's text and its fields, once the run asks something other than `after`."""

        def asked():
            state = self.now["state"]
            assert state["type"] not in FINAL, state["message"]
            details = state["state_details"]
            if state["type"] != "PAUSED" or details["pause_key"] == (after and after["key"]):
                return None
            found = call(self.api, "POST", f"/flow_runs/{self.id}/input/filter", {"prefix": "", "limit": 200})
            values = {item["key"]: json.loads(item["value"]) for item in found}
            keys = details["run_input_keyset"]
            if keys["schema"] not in values:
                return None
            fields = values[keys["schema"]]["properties"]
            return {"key": details["pause_key"], "text": values[keys["description"]], **fields}

        return wait_until(asked, "a question")

    def answer(self, question, **reply):
        body = {"run_input": {"question": question["key"], **reply}}
        return call(self.api, "POST", f"/flow_runs/{self.id}/resume", body)["status"]

    def events(self):
        wanted = {"event": {"prefix": ["planwave."]}, "related": {"id": [f"prefect.flow-run.{self.id}"]}}
        return call(self.api, "POST", "/events/filter", {"filter": wanted})["events"]

    def process(self):
        return psutil.Process(wait_until(lambda: self.now["labels"].get("planwave.pid"), "the run's process"))


class Serving:
    def __init__(self, scratch, tofu, stack):
        self.root = scratch / "served"
        self.simulator = stack.enter_context(Simulator(Settings(plan_seconds=0.1, apply_seconds=0.1)))
        self.env = {
            "PATH": f"{tofu.parent}{os.pathsep}{os.environ['PATH']}",
            "PREFECT_API_URL": None,
            "PREFECT_HOME": stored.with_a_database(scratch / "prefect"),
            "XDG_CACHE_HOME": str(scratch / "cache"),
            "TFE_ADDRESS": self.simulator.address,
            "TFE_TOKEN": self.simulator.token,
        }
        module(self.root / "main")
        fleet_file(self.root, ["main"])
        command = Planwave(self.root, scratch)
        stack.callback(command.stop_all)
        self.started = command.start("serve", "--port", 0, env=self.env)
        self.api, self.ui = addresses_of(self.started)

    def deployment(self, name):
        return call(self.api, "GET", f"/deployments/name/{name if '/' in name else f'planwave/{name}'}")

    def run(self, deployment, *, body=None, **parameters):
        path = f"/deployments/{self.deployment(deployment)['id']}/create_flow_run"
        return Run(self.api, call(self.api, "POST", path, {"parameters": parameters, **(body or {})})["id"])

    def execute(self, run):
        """Starts the run's process as a worker would, with the served folder as its own."""
        env = os.environ | self.env | {"PREFECT_API_URL": self.api, "PREFECT__FLOW_RUN_ID": run.id}
        return subprocess.Popen([sys.executable, "-m", "prefect.engine"], cwd=self.root, env=env)

    def runs_of(self, deployment):
        wanted = {"id": {"any_": [self.deployment(deployment)["id"]]}}
        return stored.rows(self.api, "flow_runs", deployments=wanted, sort="EXPECTED_START_TIME_ASC")

    def hcp_fleet(self, folder, *entries):
        entries = [{"hcp": entry} if isinstance(entry, str) else entry for entry in entries]
        return fleet_file(folder, entries, hcp={"organization": Settings().organization})


def addresses_of(started):
    """The API's and the UI's, as `serve` prints them."""

    def printed():
        assert started.process.poll() is None, started.stderr
        return re.search(r"API: (\S+)\nOpen (\S+)/deployments\n", started._stdout.read_text())

    return wait_until(printed, "serve to start", 240).groups()


def latest_report(folder):
    return journals(Home(folder / ".planwave"))[0].report()


def outcomes(folder):
    return {row.name: row.outcome for row in latest_report(folder).workspaces}


@pytest.fixture
def served(request, tofu):
    # A session fixture that two conftest files import would be set up twice.
    config = request.config
    if _SHARED not in config.stash:
        stack = ExitStack()
        config.add_cleanup(stack.close)
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))).resolve()
        config.stash[_SHARED] = Serving(scratch, tofu, stack)
    return config.stash[_SHARED]


@pytest.fixture
def folder(served):
    """For a fleet of the test's own, beneath the served root. Its name is the `fleet` parameter."""
    return Path(tempfile.mkdtemp(prefix="fleet-", dir=served.root))
