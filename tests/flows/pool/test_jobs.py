"""Real runners and real OpenTofu. Prefect's part, starting a runner for each job, is played by `Launcher`."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from uuid import uuid4

import psutil
import pytest
from prefect.states import Crashed, Scheduled

from flows.pool.backend import PoolBackend
from planwave.errors import BadInput
from planwave.fleet.resolve import resolve
from planwave.fleet_file.load import load_fleet
from planwave.local.backend import LocalBackend
from planwave.local.job import WorkerJob
from planwave.local.main import Assignment, Exit
from planwave.model.backend import ApplyStatus, StopLevel
from planwave.options import Overrides, Selection
from planwave.rollout.run_handles import run_left_by
from planwave.specs.backend_settings import EngineSettings
from planwave.system import process
from planwave.vocabulary import Phase
from tests.support.modules import blocked_until, fleet_file, module
from tests.support.rollouts import Rollout
from tests.support.waiting import eventually


class Launcher:
    name = "tofu"

    def __init__(self, home, tofu):
        self.home, self.tofu = home, tofu
        self.trouble = None
        self.state = Scheduled()
        self.ignores = ()
        self.submitted, self.runners = [], {}

    async def problem(self):
        return self.trouble

    async def submit(self, job, run):
        self.submitted.append(job)
        if job.name not in self.ignores:
            self.runners[run.workspace.name, job.name] = self.launch(job)
        return uuid4()

    async def state_of(self, flow_run_id):
        return self.state

    async def withdraw(self, flow_run_id): ...

    def launch(self, job):
        engine = EngineSettings(binary=str(self.tofu))
        secrets = {"FROM_BLOCK": "a-secret-in-the-block"}
        assignment = Assignment(home=self.home, job=job, worker="one", engine=engine, secret_env=secrets)
        command = [sys.executable, "-m", "planwave.local.main"]
        runner = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
        with runner.stdin:
            runner.stdin.write(assignment.model_dump_json().encode())
        return runner


@pytest.fixture
def launcher(fleet, tofu, monkeypatch):
    # From here, the runners' process ids mean nothing, as on another machine.
    monkeypatch.setattr(process, "this_host", lambda: "another machine")
    launcher = Launcher(fleet / ".planwave", tofu)
    yield launcher
    for runner in launcher.runners.values():
        if runner.poll() is None:
            kill_with_children(runner)


@pytest.fixture
def rollout_of(fleet, launcher):
    async def make(entries, **flags):
        resolved = await resolve(load_fleet(fleet_file(fleet, entries)), Selection(), None)
        backend = PoolBackend(launcher.home, EngineSettings(), Overrides(), launcher)
        return Rollout(launcher.home, backend, list(resolved.workspaces.values()), **flags)

    return make


def kill_with_children(runner):
    for each in [psutil.Process(runner.pid), *psutil.Process(runner.pid).children(recursive=True)]:
        each.kill()
    runner.wait()


def log_of(rollout, name):
    log = rollout.journal.files(name).log
    return log.read_text() if log.exists() else ""


async def until_blocked(rollout, *names):
    await eventually(lambda: all("(local-exec): blocked" in log_of(rollout, name) for name in names), "the applies")


async def test_a_stop_is_delivered_where_the_engine_runs(rollout_of, fleet, tmp_path):
    never = blocked_until(tmp_path / "never")
    module(fleet / "app", run=f"echo got $FROM_BLOCK; {never}")
    module(fleet / "slow", run=never)
    module(fleet / "stray", run=never)
    slow = {"name": "slow", "path": "slow", "apply_timeout": 1}
    rollout = await rollout_of(["app", slow, "stray"], retries=0)
    running = rollout.start()
    await until_blocked(rollout, "app", "stray")
    await eventually(lambda: rollout.row("slow").is_finished, "the timeout")

    # As `cleanup`, or `cancel` on a dead rollout, does it: from the records alone, with no pool.
    header = rollout.journal.header()
    left = run_left_by(rollout.journal, header, next(entry for entry in header.workspaces if entry.name == "stray"))
    bystander = LocalBackend(rollout.journal.home.folder)
    assert await bystander.stop(left, StopLevel.DISCARD) is ApplyStatus.APPLYING
    assert await bystander.stop(left, StopLevel.INTERRUPT) is ApplyStatus.APPLYING
    await eventually(lambda: rollout.row("stray").is_finished, "the stray to end")
    rollout.stop.cancel("cancelled by the test")
    await running

    assert rollout.outcomes == {"app": "cancelled", "slow": "failed", "stray": "cancelled"}
    assert "apply timeout" in rollout.row("slow").reason
    assert "got (sensitive)" in log_of(rollout, "app")
    for name in ("app", "stray"):
        assert log_of(rollout, name).count("Interrupted the apply") == 1
        (resource,) = json.loads((fleet / name / "terraform.tfstate").read_text())["resources"]
        assert resource["instances"][0]["status"] == "tainted"


@pytest.mark.extended
async def test_an_apply_is_followed_without_its_runner_and_is_unknown_without_its_machine(
    rollout_of, launcher, fleet, tmp_path
):
    ledger, gate = tmp_path / "ledger", tmp_path / "gate"
    for name in ("lost", "orphan"):
        module(fleet / name, run=f"echo {name} >> {ledger}; {blocked_until(gate)}")
    rollout = await rollout_of(["lost", "orphan"])
    running = rollout.start()
    await until_blocked(rollout, "lost", "orphan")

    kill_with_children(launcher.runners["lost", "apply"])
    os.kill(launcher.runners["orphan", "apply"].pid, signal.SIGKILL)
    launcher.runners["orphan", "apply"].wait()
    gate.touch()
    await running

    assert rollout.outcomes == {"lost": "unknown", "orphan": "applied"}
    assert "Apply complete!" in log_of(rollout, "orphan")
    assert rollout.row("orphan").outputs["id"]
    again = await (await rollout_of(["lost", "orphan"], journal=rollout.journal)).run()
    assert again.outcomes == rollout.outcomes
    assert sorted(ledger.read_text().split()) == ["lost", "orphan"]


@pytest.mark.extended
async def test_a_worker_that_comes_after_the_rollout_has_left_applies_nothing(rollout_of, launcher, fleet):
    module(fleet / "app")
    launcher.ignores = ("apply",)
    rollout = await rollout_of(["app"], retries=0)
    running = rollout.start()
    await eventually(lambda: len(launcher.submitted) == 2, "the apply to be queued")
    launcher.trouble = "Work pool 'tofu' has no live worker."
    await eventually(lambda: rollout.row("app").needs_attention, "the wait to be flagged")
    assert rollout.phase("app") is Phase.QUEUED
    assert launcher.trouble in rollout.row("app").waiting_for
    job = launcher.submitted[-1]
    order = job.read_request()
    rollout.stop.cancel("cancelled by the test")
    await running

    job.write_request(order)  # as a rollout that was killed leaves it
    assert await asyncio.to_thread(launcher.launch(job).wait) == Exit.NOT_WANTED
    assert rollout.outcomes == {"app": "cancelled"}
    assert not (fleet / "app" / "terraform.tfstate").exists()


async def test_the_wait_for_a_worker_is_bounded_and_a_crashed_flow_run_is_reported(rollout_of, launcher, fleet):
    module(fleet / "app")
    launcher.ignores = ("plan",)
    waited = await (await rollout_of(["app"], queue_timeout=0.3)).run()
    assert waited.outcomes == {"app": "failed"}
    assert "queue timeout" in waited.row("app").reason
    assert "a worker in work pool 'tofu'" in waited.row("app").reason

    launcher.state = Crashed(message="No module named 'flows'")
    crashed = await (await rollout_of(["app"], retries=0)).run()
    assert crashed.outcomes == {"app": "failed"}
    assert "did not start the plan step. Crashed: No module named 'flows'" in crashed.row("app").reason


@pytest.mark.extended
async def test_states_are_read_on_workers(rollout_of, launcher, fleet):
    module(fleet / "base")
    module(fleet / "app", inputs=["a"], extra='output "a" { value = var.a }')
    entries = ["base", {"name": "app", "path": "app", "inputs": {"a": "base.id"}}]

    nothing = await (await rollout_of(entries, selected=["app"], operation="destroy", retries=0)).run()
    assert nothing.outcomes == {"app": "no_changes"}
    assert [job.name.partition("-")[0] for job in launcher.submitted] == ["outputs", "is_empty"]

    base = await (await rollout_of(entries, selected=["base"])).run()
    app = await (await rollout_of(entries, selected=["app"])).run()
    assert app.row("app").outputs["a"] == base.row("base").outputs["id"]
    assert not list(launcher.home.rglob("errands"))


@pytest.mark.parametrize(
    ("rollout", "run", "name"),
    [
        ("../..", "run-1", "plan"),
        ("20260101-100000-abc", "../../..", "plan"),
        ("20260101-100000-abc", "/etc", "plan"),
        ("20260101-100000-abc", "run-1", ".."),
        ("20260101-100000-abc", "", "plan"),
    ],
)
def test_parameters_cannot_lead_out_of_the_records(tmp_path, rollout, run, name):
    with pytest.raises(BadInput, match="name no job"):
        WorkerJob.named(tmp_path, rollout, "app", run, name)
    assert (
        WorkerJob.named(tmp_path, "20260101-100000-abc", "../../../..", "run-1", "plan")
        .folder.resolve()
        .is_relative_to(tmp_path.resolve() / "rollouts" / "20260101-100000-abc")
    )
