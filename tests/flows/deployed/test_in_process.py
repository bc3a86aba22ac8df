"""Tasks, artifacts and events in the test's own process, over a scripted backend and a real Prefect server."""

import asyncio
import time
from dataclasses import replace
from functools import partial
from itertools import pairwise
from types import SimpleNamespace

import httpx
import pytest
from prefect import flow
from prefect.client.orchestration import PrefectClient

from flows.runtime.approval import UiApprover
from flows.runtime.live_overview import LiveOverview
from flows.runtime.publisher import Publisher
from flows.runtime.supervisor import current_flow_run
from planwave.errors import RunEnded, TransientError
from planwave.model.report import Report, Row
from planwave.rollout.hooks import Steps
from planwave.rollout.stopping.stop import Stop
from planwave.ui import Observer, Question
from planwave.vocabulary import Operation, Outcome
from tasks import log_cap
from tasks.artifacts import RunArtifacts
from tasks.logs import capped_logs
from tasks.steps import await_apply, await_plan, confirm, create, run_task
from tests.flows.deployed.serving import Run
from tests.support import prefect_api as stored
from tests.support.rollouts import Rollout, workspace
from tests.support.scripted import Script, ScriptedBackend
from tests.support.waiting import eventually

AS_TASKS = Steps(*(partial(run_task, task) for task in (create, await_plan, confirm, await_apply)))


async def run_in_a_flow(api, work):
    @flow(name="in-process", persist_result=False)
    async def around():
        await work()

    state = await around(return_state=True)
    await state.aresult()
    return Run(api, state.state_details.flow_run_id)


async def test_prefect_retries_a_transient_error_within_one_task_run(in_prefect, tmp_path):
    class Flaky(ScriptedBackend):
        faults = 1

        async def confirm(self, run):
            if self.faults:
                self.faults -= 1
                raise TransientError("the service answered 502")
            await super().confirm(run)

    backend = Flaky()
    rollout = Rollout(tmp_path, backend, [workspace("app")])
    rollout.hooks = replace(rollout.hooks, steps=AS_TASKS)
    run = await run_in_a_flow(in_prefect, rollout.run)

    assert (rollout.outcomes, backend.names("create")) == ({"app": "applied"}, ["app"])

    def confirms():
        tasks = stored.task_runs(in_prefect, run.id)
        return [task for task in tasks if task["name"] == "confirm app" and task["state_type"] == "COMPLETED"]

    (task,) = await eventually(confirms)
    assert task["run_count"] == 2
    await eventually(lambda: "the service answered 502" in stored.log_text(in_prefect, run.id, task_run_id=task["id"]))


async def test_a_workspace_has_one_log_cap_and_its_last_attempt_sends_the_end(in_prefect, tmp_path, monkeypatch):
    monkeypatch.setattr(log_cap, "START_CHARACTERS", 1)
    backend = ScriptedBackend(app=Script(apply_error=RunEnded("quota exceeded", retryable=True)))
    rollout = Rollout(tmp_path, backend, [workspace("app")], retries=1)
    rollout.hooks = replace(rollout.hooks, steps=AS_TASKS)

    async def capped():
        with capped_logs():
            await rollout.run()

    run = await run_in_a_flow(in_prefect, capped)

    await eventually(lambda: run.log.count("Failed: quota exceeded") == 2)
    records = stored.logs(in_prefect, run.id)
    (end,) = [record for record in records if "plan of app" in record["message"]]
    assert end["message"].count("apply of app") == 2
    last_failure = [record for record in records if "Failed: quota exceeded" in record["message"]][-1]
    assert end["task_run_id"] == last_failure["task_run_id"]


class NeverCreates(ScriptedBackend):
    def __init__(self):
        super().__init__()
        self.calls = []

    async def create(self, run):
        self.calls.append(time.monotonic())
        raise TransientError("the service answered 502")


async def test_a_tasks_retries_wait_for_the_configured_backoff(in_prefect, tmp_path):
    backend = NeverCreates()
    rollout = Rollout(tmp_path, backend, [workspace("app")], retries=0, backoff_min=0.3, backoff_max=0.3)
    rollout.hooks = replace(rollout.hooks, steps=AS_TASKS)
    await run_in_a_flow(in_prefect, rollout.run)

    assert (rollout.outcomes, len(backend.calls)) == ({"app": "failed"}, 5)
    assert all(later - earlier >= 0.3 for earlier, later in pairwise(backend.calls))


async def test_a_stop_cuts_a_tasks_backoff_short(in_prefect, tmp_path):
    backend = NeverCreates()
    rollout = Rollout(tmp_path, backend, [workspace("app")], backoff_min="1h", backoff_max="1h")
    rollout.hooks = replace(rollout.hooks, steps=AS_TASKS)

    async def work():
        running = rollout.start()
        await eventually(lambda: backend.calls)
        rollout.stop.cancel("cancelled by SIGINT")
        await running

    await run_in_a_flow(in_prefect, work)
    assert (rollout.outcomes, len(backend.calls)) == ({"app": "cancelled"}, 1)


async def test_five_thousand_workspaces_make_few_small_artifacts_and_events(in_prefect):
    rows = [Row(name=f"app-{n}", backend="hcp", url=f"https://tfe.example.com/runs/{n}") for n in range(5000)]
    report = Report(rollout_id="20260101-100000-abcdef", operation="drift", status="failed", workspaces=rows)

    async def work():
        async with Publisher(Observer(), Stop(), current_flow_run()) as publisher:
            publisher.started(report)
            for needs_attention in (True, True, False):
                rows[1].needs_attention = needs_attention
                publisher.changed(rows[1])
            for row in rows:
                row.outcome, row.is_finished = Outcome.FAILED if row is rows[0] else Outcome.PLANNED, True
                publisher.changed(row)
            publisher.events.finished(report)

    run = await run_in_a_flow(in_prefect, work)
    assert set(run.artifacts) == {"overview", "summary", "failures", "links", "progress"}
    assert all(len(str(artifact["data"])) < 200_000 for artifact in run.artifacts.values())
    events = await eventually(lambda: len(found := run.events()) >= 4 and found)
    assert sorted(event["event"].removeprefix("planwave.") for event in events) == [
        "rollout.drift-found",
        "rollout.finished",
        "workspace.failed",
        "workspace.needs-attention",
    ]


async def test_the_overview_changes_in_place_when_due_even_if_an_answer_is_lost(in_prefect, monkeypatch):
    row = Row(name="app", backend="tofu")
    report = Report(rollout_id="r", operation="apply", status="running", workspaces=[row])
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr("flows.runtime.live_overview.time", clock)
    create_artifact, seen = PrefectClient.create_artifact, []

    async def lose_the_answer(client, artifact):
        await create_artifact(client, artifact)
        raise httpx.ReadTimeout("busy")

    async def work():
        run_id = current_flow_run().id
        overview = LiveOverview(RunArtifacts(run_id), run_id, can_retry_in_ui=True)
        for clock.now, outcome in ((0, None), (10, Outcome.FAILED), (19, Outcome.APPLIED), (20, Outcome.APPLIED)):
            row.outcome = outcome
            overview.changed(row)
            await overview.refresh(report)
            (artifact,) = stored.artifacts(in_prefect, run_id)
            seen.append(artifact["data"].split("**")[1])
        clock.now = 60
        await overview.refresh(report)
        assert stored.artifacts(in_prefect, run_id) == [artifact]

    monkeypatch.setattr(PrefectClient, "create_artifact", lose_the_answer)
    await run_in_a_flow(in_prefect, work)
    assert seen == ["1 waiting.", "1 failed.", "1 failed.", "1 applied."]


@pytest.mark.extended
async def test_artifacts_that_are_never_answered_hold_up_no_rollout(in_prefect, tmp_path, monkeypatch):
    asked = asyncio.Event()

    async def never_answer(*_, **__):
        asked.set()
        await asyncio.Event().wait()

    monkeypatch.setattr(PrefectClient, "create_artifact", never_answer)
    stop = Stop()
    backend = ScriptedBackend(app=Script(holds={"apply": asked}))
    rollout = Rollout(tmp_path, backend, [workspace("app")])

    async def work():
        async with Publisher(Observer(), stop, current_flow_run()) as publisher:
            rollout.hooks = replace(rollout.hooks, observer=publisher)
            await rollout.run()
            stop.cancel("no more patience")

    run = await run_in_a_flow(in_prefect, work)
    assert (rollout.outcomes, run.now["state_type"], run.artifacts) == ({"app": "applied"}, "COMPLETED", {})


async def test_a_question_is_withdrawn_once_a_busy_server_answers_again(in_prefect, monkeypatch):
    question = Question(Operation.APPLY, (Row(name="app", backend="tofu"),), lambda name: name, "plans", 60)
    refused = asyncio.Event()

    async def busy(*_, **__):
        refused.set()
        raise httpx.ReadTimeout("busy")

    async def work():
        flow_run_id = current_flow_run().id
        approver, run = UiApprover(flow_run_id, lambda _: None, lambda _: None), Run(in_prefect, flow_run_id)
        asking = asyncio.create_task(approver.ask(question))
        await asyncio.to_thread(run.question)
        with monkeypatch.context() as patch:
            patch.setattr(PrefectClient, "set_flow_run_state", busy)
            asking.cancel()
            await refused.wait()
        await eventually(lambda: run.now["state_type"] == "RUNNING")
        await approver.close()

    run = await run_in_a_flow(in_prefect, work)
    assert run.history[-3:] == ["PAUSED", "RUNNING", "COMPLETED"]
