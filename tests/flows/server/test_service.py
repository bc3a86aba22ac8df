"""What keeps `serve` working from one start to the next, with its parts in the test's own process."""

import asyncio
import os
import signal
import subprocess
import time
from uuid import UUID, uuid4

import httpx
import pytest
from prefect.client.orchestration import PrefectClient, get_client
from prefect.settings import PREFECT_RUNNER_POLL_FREQUENCY, temporary_settings

from flows.pool.work_pool import WorkPool
from flows.runtime.heartbeat import HOME_LABEL, PID_LABEL, _machine, home_label
from flows.runtime.served_root import ServedRoot
from flows.server import log_file
from flows.service import runner
from flows.service.abandoned_runs import AbandonedRuns
from flows.service.deployments import deployments_for
from flows.service.history import prune_flow_runs
from flows.service.runner import DeploymentRunner
from planwave.errors import PlanwaveError
from planwave.fleet_file.home import Home
from planwave.fleet_file.load import load_fleet
from tests.support import prefect_api as stored
from tests.support.modules import fleet_file, module
from tests.support.waiting import eventually

NIGHTLY = {"operation": "drift", "name": "nightly", "cron": "0 3 1 1 *"}
WEEKLY = {"operation": "drift", "name": "weekly", "interval": "7d"}


class Service:
    """Each `start` is what a new `serve` does before it polls."""

    def __init__(self, api, fleet):
        self.api, self.fleet, self.name, self.said = api, fleet, f"n{uuid4().hex}", []
        module(fleet / "app")

    async def start(self, *schedules, organization=None):
        fleet_file(self.fleet, ["app"], schedules=list(schedules))
        deployments = deployments_for(load_fleet(self.fleet), ServedRoot(self.fleet, organization), self.name)
        with temporary_settings({PREFECT_RUNNER_POLL_FREQUENCY: 1}):
            service = DeploymentRunner(self.said.append)
        await service.register([each for each in deployments if each.name == "drift"])
        return service

    @property
    def deployment(self):
        return stored.call(self.api, "GET", f"/deployments/name/{self.name}/drift")

    @property
    def schedules(self):
        return {each["slug"]: each for each in self.deployment["schedules"]}

    def call(self, method, path, body=None):
        return stored.call(self.api, method, f"/deployments/{self.deployment['id']}{path}", body)

    def add_schedule(self, slug):
        self.call("POST", "/schedules", [{"schedule": {"cron": "0 6 1 1 *"}, "slug": slug}])


@pytest.fixture
def service(in_prefect, fleet):
    previous = signal.getsignal(signal.SIGTERM)
    yield Service(in_prefect, fleet)
    signal.signal(signal.SIGTERM, previous)


def process_labels(pid, seen=None):
    return {PID_LABEL: pid, "planwave.machine": _machine(), "planwave.seen-at": seen or time.time()}


def dead_pid():
    with subprocess.Popen(["true"]) as process:
        return process.pid


async def test_a_restart_keeps_the_uis_schedules_and_follows_the_fleet_file(service):
    await service.start(WEEKLY, NIGHTLY)
    service.add_schedule(None)
    service.add_schedule("6-am")
    service.call("PATCH", f"/schedules/{service.schedules['2-nightly']['id']}", {"active": False})
    before = service.schedules

    await service.start(WEEKLY, NIGHTLY | {"cron": "0 4 1 1 *"})
    after = service.schedules
    nightly = after.pop("2-nightly")
    assert (nightly["schedule"]["cron"], nightly["active"]) == ("0 4 1 1 *", False)
    assert after == {slug: before[slug] for slug in (None, "6-am", "1-weekly")}

    await service.start()
    assert set(service.schedules) == {None, "6-am"}
    assert sum(line.startswith("Removed the schedule") for line in service.said) == 2

    service.call("POST", "/pause_deployment")
    await service.start(organization="another")
    assert [each["active"] for each in service.schedules.values()] == [False, False]


@pytest.mark.extended
async def test_a_deployment_that_lists_no_schedules_loses_only_numbered_ones(service):
    await service.start(NIGHTLY)
    service.call("PATCH", "", {"description": "As an earlier release left it."})
    service.add_schedule("mine")
    await service.start(WEEKLY)
    assert set(service.schedules) == {"mine", "1-weekly"}


@pytest.mark.extended
async def test_a_start_marks_crashed_the_runs_whose_process_is_gone(service):
    await service.start()
    cases = {
        "asking": ({"type": "PAUSED"}, process_labels(dead_pid()), "CRASHED"),
        "cancelling": ({"type": "CANCELLING"}, process_labels(dead_pid()), "CRASHED"),
        "id reused after a reboot": ({"type": "RUNNING"}, process_labels(os.getpid(), seen=1.0), "CRASHED"),
        "alive": ({"type": "PAUSED"}, process_labels(os.getpid()), "PAUSED"),
        "suspended": ({"type": "PAUSED", "name": "Suspended"}, process_labels(dead_pid()), "PAUSED"),
        "elsewhere": ({"type": "RUNNING"}, process_labels(dead_pid()) | {"planwave.machine": "other"}, "RUNNING"),
    }
    ids = {}
    for name, (state, labels, _) in cases.items():
        ids[name] = service.call("POST", "/create_flow_run", {"name": name})["id"]
        stored.call(service.api, "PATCH", f"/flow_runs/{ids[name]}/labels", labels)
        stored.set_state(service.api, ids[name], "RUNNING")
        stored.call(service.api, "POST", f"/flow_runs/{ids[name]}/set_state", {"state": state, "force": True})

    closing, restarted = asyncio.Event(), await service.start()
    running = asyncio.create_task(restarted.run(closing=closing, cancelling=asyncio.Event()))
    try:
        await eventually(lambda: sum("Crashed" in line for line in service.said) >= 3, "the sweep", 60)
    finally:
        closing.set()
        await running
    states = {name: stored.flow_run(service.api, ids[name])["state_type"] for name in cases}
    assert states == {name: expected for name, (*_, expected) in cases.items()}


async def test_an_answer_after_the_start_does_not_hide_a_dead_process_but_a_retry_gets_time(service):
    await service.start()
    ids = {name: service.call("POST", "/create_flow_run", {"name": name})["id"] for name in ("answered", "retried")}

    def pass_through(name, *states):
        for state in states:
            body = {"state": {"type": state}, "force": True}
            stored.call(service.api, "POST", f"/flow_runs/{ids[name]}/set_state", body)

    for name, run_id in ids.items():
        stored.call(service.api, "PATCH", f"/flow_runs/{run_id}/labels", process_labels(dead_pid()))
        pass_through(name, "PENDING", "RUNNING", "PAUSED")
    abandoned = AbandonedRuns([UUID(service.deployment["id"])], service.said.append)
    pass_through("answered", "RUNNING")
    pass_through("retried", "CRASHED", "SCHEDULED", "PENDING", "RUNNING")

    await abandoned._sweep()
    assert [stored.flow_run(service.api, run_id)["state_type"] for run_id in ids.values()] == ["CRASHED", "RUNNING"]


async def test_a_poll_that_hangs_is_repeated_and_one_that_keeps_failing_ends_serve(service, monkeypatch):
    faults = iter([None, None])

    async def poll(*_, **__):
        if next(faults, "refuse") is None:
            await asyncio.Event().wait()
        httpx.Response(401, request=httpx.Request("POST", service.api)).raise_for_status()

    monkeypatch.setattr(PrefectClient, "get_scheduled_flow_runs_for_deployments", poll)
    monkeypatch.setattr(runner, "_POLL_LIMIT_SECONDS", 0.01)
    monkeypatch.setattr(runner, "_FAILING_SECONDS", 0)
    with pytest.raises(PlanwaveError, match="keeps failing with HTTP 401"):
        await (await service.start()).run(closing=asyncio.Event(), cancelling=asyncio.Event())
    assert sum("does not answer (TimeoutError)" in line for line in service.said) == 2
    assert service.deployment["paused"]


@pytest.mark.parametrize(
    ("fault", "complaint"), [(None, "failed with TypeError"), (asyncio.CancelledError, "stopped polling")]
)
async def test_a_polling_task_that_dies_ends_serve_with_the_cause(service, monkeypatch, fault, complaint):
    async def poll(*_, **__):
        if fault:
            raise fault

    monkeypatch.setattr(PrefectClient, "get_scheduled_flow_runs_for_deployments", poll)
    with pytest.raises(PlanwaveError, match=complaint):
        await (await service.start()).run(closing=asyncio.Event(), cancelling=asyncio.Event())


@pytest.mark.extended
async def test_runs_submitted_together_never_find_the_database_locked(service):
    await service.start()
    url = f"{service.api}/deployments/{service.deployment['id']}/create_flow_run"
    async with httpx.AsyncClient(trust_env=False, verify=False, timeout=120) as client:
        answers = await asyncio.gather(*(client.post(url, json={"name": f"run {n}"}) for n in range(6)))
    assert [answer.status_code for answer in answers] == [201] * 6
    runs = stored.rows(service.api, "flow_runs", deployments={"id": {"any_": [service.deployment["id"]]}})
    assert sorted(run["name"] for run in runs) == sorted(f"run {n}" for n in range(6))


@pytest.mark.extended
def test_the_servers_log_is_a_private_file_of_bounded_size(tmp_path, monkeypatch):
    path, stale = tmp_path / "server-4200.log", tmp_path / "server-50000.log"
    path.write_text("the last start")
    stale.touch()
    os.utime(stale, (0, 0))
    monkeypatch.setattr(log_file, "MOST_BYTES", 5)
    with log_file.open_log(path) as log:
        assert (tmp_path / "server-4200.log.1").read_text() == "the last start"
        os.write(log.fileno(), b"a long line")
        log_file.rotate_if_large(path)
        os.write(log.fileno(), b"more")
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {
        "server-4200.log": "more",
        "server-4200.log.1": "a long line",
    }
    assert path.stat().st_mode & 0o077 == 0


def stored_run(api, flow, state="COMPLETED", **fields):
    flow_id = stored.call(api, "POST", "/flows/", {"name": flow})["id"]
    return stored.call(api, "POST", "/flow_runs/", {"flow_id": flow_id, "state": {"type": state}, **fields})["id"]


async def test_queued_steps_share_their_polls(in_prefect, monkeypatch):
    ids = [stored_run(in_prefect, "steps", "SCHEDULED") for _ in range(3)]
    calls, read = [], PrefectClient.read_flow_runs
    monkeypatch.setattr(PrefectClient, "read_flow_runs", lambda *a, **k: calls.append(1) or read(*a, **k))
    async with get_client() as client:
        pool = WorkPool(client, "pool")
        states = await asyncio.gather(*map(pool.state_of, [*map(UUID, ids), *(uuid4() for _ in range(50))]))
    assert [state.name for state in states] == ["Scheduled"] * 3 + ["Cancelled"] * 50
    assert len(calls) <= 3


async def test_prune_removes_this_fleets_old_runs_and_nobody_elses(in_prefect, fleet):
    home, old, kept = fleet / ".planwave", "20260101-100000-0d0d0d", "20260101-100000-0e0e0e"
    (home / "record" / "rollouts").mkdir(parents=True)
    (home / "record" / "rollouts" / f"{kept}.json").touch()
    ours = process_labels(os.getpid()) | {HOME_LABEL: home_label(home)}

    def run(flow="planwave", state="COMPLETED", **fields):
        return stored_run(in_prefect, flow, state, **fields)

    going = {
        "rollout": run(name=f"apply {old}", labels=ours),
        "its step": run("planwave-errand", tags=[f"rollout:{old}"]),
        "cleanup": run("planwave-cleanup", labels=ours),
        "killed": run(state="RUNNING", labels=ours | {PID_LABEL: dead_pid()}),
        "of an earlier release": run(labels=process_labels(1), parameters={"fleet": str(fleet)}),
    }
    staying = {
        "alive": run(state="RUNNING", labels=ours),
        "still in the journal": run(name=f"apply {kept}", labels=ours),
        "another fleet's": run(labels=ours | {HOME_LABEL: home_label(fleet.parent)}),
        "a user's, named alike": run(name=f"apply {old}", tags=[f"rollout:{old}"], parameters={"fleet": str(fleet)}),
    }
    for run_id in (going["rollout"], staying["a user's, named alike"]):
        entry = {"name": "n", "level": 20, "message": "m", "timestamp": "2026-01-01T00:00:00Z", "flow_run_id": run_id}
        stored.call(in_prefect, "POST", "/logs/", [entry])
        stored.call(in_prefect, "POST", "/artifacts/", {"type": "markdown", "data": "x", "flow_run_id": run_id})

    assert await prune_flow_runs(Home(home), 3600, []) == 0
    assert await prune_flow_runs(Home(home), 0, [old]) == len(going)

    left = {each["id"] for each in stored.flow_runs(in_prefect)}
    assert {name for name, run_id in (going | staying).items() if run_id in left} == set(staying)
    for read in (stored.logs, stored.artifacts):
        assert [len(read(in_prefect, each)) for each in (going["rollout"], staying["a user's, named alike"])] == [0, 1]
