"""A command's first plans run before its flow does. Real OpenTofu; the flow's side is played by plain hooks."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from flows.runtime.head_start import HeadStart
from flows.runtime.prepare import load, prepare
from planwave.errors import RunEnded, TransientError
from planwave.model import Phase
from planwave.options import Options, Overrides
from planwave.rollout.context import Hooks, Steps
from planwave.rollout.stop import Stop
from planwave.tofu.backend import TofuBackend
from planwave.ui import Observer
from tests.support.modules import fleet_file, module
from tests.support.waiting import eventually


class Flow(Observer):
    """Runs each step as a task does, with a log of its own, and retries it after a transient error."""

    def __init__(self):
        self.tasks, self.heard = [], []
        self.hooks = Hooks(Steps(*map(self._task, Steps._fields)), self.heard.extend, self)

    def started(self, report):
        self.report = report

    def _task(self, step):
        async def run(attempt):
            lines = []
            with attempt.recorder.forwarding_to(lines.extend):
                try:
                    await getattr(attempt, step)()
                except TransientError:
                    await getattr(attempt, step)()
            outcome = attempt.result and attempt.result.outcome
            self.tasks.append((attempt.label, step, outcome, "\n".join(line.text for line in lines)))

        return run

    def steps_of(self, name):
        return [(step, outcome) for label, step, outcome, _ in self.tasks if label == name]

    def log_of(self, name, step):
        return next(log for label, each, _, log in self.tasks if (label, each) == (name, step))


class Terminal(Observer):
    rows = ()

    def started(self, report):
        self.rows = report.workspaces

    async def until_planned(self, name):
        def is_planned():
            return any(row.name == name and row.timeline and row.phase is Phase.WAITING for row in self.rows)

        await eventually(is_planned, f"the plan of {name}")


@pytest.fixture
def begin(fleet, tofu):
    @asynccontextmanager
    async def begin(**flags):
        options = Options(fleet=fleet, **({"operation": "apply", "auto_approve": True} | flags))
        async with prepare(load(options, Overrides(binary=str(tofu)))) as prepared:
            head_start = HeadStart(prepared, terminal := Terminal(), None, Stop())
            await head_start.let_plans_start()
            yield head_start, terminal

    return begin


async def test_a_plan_is_made_early_and_applied_only_in_the_flow_which_gets_every_step_and_line(fleet, begin):
    module(fleet / "a")
    module(fleet / "b", inputs=["id"])
    module(fleet / "broken", extra='output "wrong" { value = var.missing }')
    fleet_file(fleet, ["a", {"name": "b", "path": "b", "inputs": {"id": "a.id"}}, "broken"])
    flow = Flow()
    async with begin() as (head_start, terminal):
        await terminal.until_planned("a")
        assert not head_start.journal.files("a").read().attempt.confirmed
        report = await head_start.join("the-id", "http://127.0.0.1/the-run", flow.hooks)
    assert {row.name: row.outcome for row in report.workspaces} == {"a": "applied", "b": "applied", "broken": "failed"}
    all_four = [("create", None), ("await_plan", None), ("confirm", None), ("await_apply", "applied")]
    assert flow.steps_of("a") == flow.steps_of("b") == all_four
    assert flow.steps_of("broken") == [("create", None), ("await_plan", "failed")]
    assert "Initializing" in flow.log_of("a", "create") and "Plan: 1 to add" not in flow.log_of("a", "create")
    assert "Plan: 1 to add" in flow.log_of("a", "await_plan")
    sent = "".join(f"{log}\n" for label, _, _, log in flow.tasks if label == "a" and log)
    assert sent == head_start.journal.files("a").log.read_text()
    assert flow.heard[0].text.startswith(f"Starting rollout {report.rollout_id}")
    assert flow.report is report and report.flow_run_url == "http://127.0.0.1/the-run"
    header = head_start.journal.header()
    assert (header.flow_run_id, header.flow_run_url) == ("the-id", "http://127.0.0.1/the-run")


async def test_without_a_flow_nothing_is_applied_and_no_run_is_left(fleet, begin):
    fleet_file(fleet, [module(fleet / name).name for name in "ab"])
    async with begin(concurrency=1) as (head_start, terminal):
        await terminal.until_planned("a")
        report = await head_start.cancel_unless_joined()
    assert (report.status, {row.outcome for row in report.workspaces}) == ("cancelled", {"cancelled"})
    assert not list(fleet.glob("*/terraform.tfstate")) and not list(head_start.journal.folder.rglob("run-*"))


async def test_a_plan_that_is_all_a_workspace_needs_makes_room_for_the_next(fleet, begin):
    fleet_file(fleet, [module(fleet / name).name for name in "ab"])
    flow = Flow()
    async with begin(operation="plan", auto_approve=False, concurrency=1) as (head_start, terminal):
        await terminal.until_planned("b")
        await head_start.join("the-id", None, flow.hooks)
    assert flow.steps_of("a") == flow.steps_of("b") == [("create", None), ("await_plan", "planned")]


async def test_no_room_is_made_after_a_failure_that_the_budget_has_yet_to_count(fleet, begin, monkeypatch):
    fleet_file(fleet, [module(fleet / name).name for name in "abc"])
    real = TofuBackend.create

    async def fail_in_a(self, run):
        if run.workspace.name == "a":
            raise RunEnded("broken")
        await real(self, run)

    monkeypatch.setattr(TofuBackend, "create", fail_in_a)
    async with begin(operation="plan", auto_approve=False, concurrency=2, max_failures=0) as (head_start, terminal):
        await terminal.until_planned("b")
        report = await head_start.join("the-id", None, Flow().hooks)
    assert {row.name: row.outcome for row in report.workspaces} == {"a": "failed", "b": "planned", "c": "skipped"}


async def test_the_first_plans_leave_a_core_to_prefect_and_the_rest_start_once_it_is_there(fleet, begin, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 3)
    monkeypatch.setattr("flows.runtime.head_start._SECONDS_BETWEEN_STARTS", 3600)
    fleet_file(fleet, [module(fleet / name).name for name in "abcd"])
    async with begin(concurrency=4) as (head_start, terminal):
        await terminal.until_planned("b")
        assert [row.attempts for row in terminal.rows] == [1, 1, 0, 0]
        report = await head_start.join("the-id", None, Flow().hooks)
    assert [row.outcome for row in report.workspaces] == ["applied"] * 4


async def test_the_wait_for_prefect_does_not_count_as_planning(fleet, begin):
    fleet_file(fleet, [module(fleet / "a").name])
    async with begin() as (head_start, terminal):
        await terminal.until_planned("a")
        (row,) = terminal.rows
        planned = row.timings["plan"]
        report = await head_start.join("the-id", None, Flow().hooks)
    assert report.status == "succeeded" and 0 < planned == row.timings["plan"]


async def test_a_transient_error_before_the_flow_is_retried_by_its_task(fleet, begin, monkeypatch):
    fleet_file(fleet, [module(fleet / "a").name])
    real, failed = TofuBackend.create, asyncio.Event()

    async def fail_once(self, run):
        if not failed.is_set():
            failed.set()
            raise TransientError("try again")
        await real(self, run)

    monkeypatch.setattr(TofuBackend, "create", fail_once)
    flow = Flow()
    async with begin(backoff_min=0.01, backoff_max=0.01) as (head_start, _):
        await failed.wait()
        await head_start.join("the-id", None, flow.hooks)
    assert flow.steps_of("a") == [("create", None), ("await_plan", None), ("confirm", None), ("await_apply", "applied")]
