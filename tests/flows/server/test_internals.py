"""What a client assumes of Prefect's internals. A failure after an upgrade means that Prefect changed."""

import asyncio
import json
import logging
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from uuid import uuid4

import httpx
import psutil
import pytest
from prefect import flow, get_run_logger, task
from prefect.client.orchestration import PrefectClient, get_client
from prefect.deployments.runner import RunnerDeployment
from prefect.events import emit_event
from prefect.events.clients import AssertingEventsClient
from prefect.events.worker import EventsWorker
from prefect.settings import (
    PREFECT_CLIENT_METRICS_ENABLED,
    PREFECT_CLIENT_METRICS_PORT,
    PREFECT_LOGGING_TO_API_BATCH_INTERVAL,
    PREFECT_RUNNER_POLL_FREQUENCY,
    get_current_settings,
    temporary_settings,
)
from prefect.states import Failed
from prefect.types.entrypoint import EntrypointType
from pydantic import SecretStr

from blocks import OpenTofu
from flows.runtime.run_log import entries_about
from flows.server import internals
from flows.service.runner import DeploymentRunner
from tests.flows.server.gated_flow import gated
from tests.support import prefect_api as stored
from tests.support.waiting import eventually

REPOSITORY = Path(__file__).parents[3]


@pytest.mark.extended
def test_prefect_reads_the_environment_exactly_when_it_counts_as_loaded():
    script = """
import os
from flows.server.internals import flush_client, is_prefect_loaded
flush_client()
assert not is_prefect_loaded()
os.environ["PREFECT_API_URL"] = "http://127.0.0.1:1/early"
from prefect import flow
assert is_prefect_loaded()
os.environ["PREFECT_API_URL"] = "http://127.0.0.1:1/late"
from prefect.settings import get_current_settings
print(get_current_settings().api.url)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, cwd=REPOSITORY).endswith("/early\n")


async def test_a_flow_that_raised_is_told_from_one_that_returned_a_failure(in_prefect):
    @flow
    async def ends(raises):
        if raises:
            raise ValueError("a bug")
        return Failed(message="1 failed")

    assert internals.ended_by_exception(await ends(True, return_state=True))
    assert not internals.ended_by_exception(await ends(False, return_state=True))


@pytest.fixture
def slow_events(monkeypatch):
    """The events that Prefect's worker has sent, slowly enough for a backlog to form."""
    sent = []

    async def emit(self, event):
        await asyncio.sleep(0.05)
        sent.append(event.event)

    internals.flush_client()
    worker = EventsWorker.instance(AssertingEventsClient)
    monkeypatch.setattr(AssertingEventsClient, "emit", emit)
    monkeypatch.setattr(EventsWorker, "instance", lambda: worker)
    return sent


async def test_a_flush_waits_for_events_even_on_a_running_loop(in_prefect, slow_events):
    for _ in range(5):
        emit_event("queued", {"prefect.resource.id": "test"})
    internals.flush_client()
    assert slow_events == ["queued"] * 5


async def test_a_flush_sends_the_logs_that_wait_for_their_batch(in_prefect):
    @flow
    async def gives_its_logger():
        return get_run_logger()

    logger = await gives_its_logger()
    with temporary_settings({PREFECT_LOGGING_TO_API_BATCH_INTERVAL: 600}):
        logger.warning("held back")
    internals.flush_client()
    assert "held back" in stored.log_text(in_prefect, logger.extra["flow_run_id"])


@pytest.mark.parametrize(("silenced", "warnings"), [(False, 1), (True, 0)])
def test_the_backlog_warning_is_silenced(in_prefect, slow_events, monkeypatch, caplog, silenced, warnings):
    logger = logging.getLogger("EventsWorker")
    monkeypatch.setattr(logger, "filters", [])
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    monkeypatch.setattr(logger, "propagate", False)
    if silenced:
        internals.silence_backlog_warning()
    for _ in range(10):
        emit_event("queued", {"prefect.resource.id": "test"})
    internals.flush_client()
    assert min(1, sum(record.name == logger.name for record in caplog.records)) == warnings


async def test_the_server_hides_each_variable_of_a_block(in_prefect):
    """`blocks/opentofu.py` amends the schema that Prefect's `schema_extra` writes."""
    name = f"hidden-{uuid4().hex}"
    block_id = await OpenTofu(env={"KEY": SecretStr("a-secret")}).save(name)
    shown = stored.call(in_prefect, "GET", f"/block_documents/{block_id}")["data"]
    assert list(shown["env"]) == ["KEY"]
    assert "a-secret" not in json.dumps(shown)
    assert (await OpenTofu.aload(name)).env["KEY"].get_secret_value() == "a-secret"


@pytest.mark.extended
async def test_a_flow_run_outlives_failed_polls_and_the_runners_stop(in_prefect, tmp_path, monkeypatch):
    said, failures, real_poll = [], [], PrefectClient.get_scheduled_flow_runs_for_deployments
    refused = httpx.Response(401, request=httpx.Request("POST", in_prefect))

    async def poll(self, *args, **kwargs):
        if failures:
            raise failures.pop()
        return await real_poll(self, *args, **kwargs)

    monkeypatch.setattr(PrefectClient, "get_scheduled_flow_runs_for_deployments", poll)
    monkeypatch.chdir(REPOSITORY)
    with temporary_settings({PREFECT_RUNNER_POLL_FREQUENCY: 1}):
        runner = DeploymentRunner(said.append)
    deployment = RunnerDeployment.from_flow(gated, uuid4().hex, entrypoint_type=EntrypointType.MODULE_PATH)
    await runner.register([deployment])
    async with get_client() as client:
        deployment_id = (await client.read_deployment_by_name(deployment.full_name)).id
        run = await client.create_flow_run_from_deployment(deployment_id, parameters={"folder": str(tmp_path)})
    closing, loop = asyncio.Event(), asyncio.get_running_loop()
    previous = signal.getsignal(signal.SIGTERM)
    loop.add_signal_handler(signal.SIGTERM, closing.set)
    running = asyncio.create_task(runner.run(closing=closing, cancelling=asyncio.Event()))
    try:
        await eventually((tmp_path / "pid").exists, "the flow to start")
        flow_processes = [child.pid for child in psutil.Process().children() if internals.is_flow_process(child)]
        assert flow_processes == [int((tmp_path / "pid").read_text())]

        failures += [httpx.HTTPStatusError("", request=refused.request, response=refused)]
        failures += [httpx.ConnectError("")] * 3
        await eventually(lambda: not failures or running.done(), "four failed polls")
        await eventually(lambda: len(said) > 1 or running.done(), "a poll that works")
        assert said == [
            "Prefect does not answer (ConnectError). Rollouts go on; trying again.",
            "Prefect answers again.",
        ]

        os.kill(os.getpid(), signal.SIGTERM)
        await eventually(lambda: stored.call(in_prefect, "GET", f"/deployments/{deployment_id}")["paused"], "the pause")
        assert not running.done()
    finally:
        (tmp_path / "go").touch()
        closing.set()
        await running
        loop.remove_signal_handler(signal.SIGTERM)
        signal.signal(signal.SIGTERM, previous)
    assert stored.flow_run(in_prefect, run.id)["state_type"] == "COMPLETED"


async def test_the_runner_leaves_the_metrics_port_and_its_setting_to_flow_runs(in_prefect):
    seen = []

    async def note_setting(poll):
        seen.append(get_current_settings().client.metrics.enabled)
        return []

    previous = signal.getsignal(signal.SIGTERM)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        metrics = {PREFECT_CLIENT_METRICS_ENABLED: True, PREFECT_CLIENT_METRICS_PORT: taken.getsockname()[1]}
        with temporary_settings(metrics):
            try:
                await internals.embedded_runner("test", note_setting).start(run_once=True)
            finally:
                signal.signal(signal.SIGTERM, previous)
    assert seen == [True]


async def test_prefects_own_entries_about_a_task_can_be_edited(in_prefect):
    @task
    async def fails():
        raise ValueError("a bug")

    @flow
    async def around():
        with entries_about("app"):
            await fails(return_state=True)

    state = await around(return_state=True)
    internals.flush_client()
    (entry,) = [each for each in stored.logs(in_prefect, state.state_details.flow_run_id) if each["task_run_id"]]
    assert entry["message"].startswith("app: Task run failed")


def test_a_flow_with_another_body_records_its_parameters_and_leaves_the_original_alone(in_prefect):
    @flow
    def public(fleet: Path, select: list[str]):
        return "public"

    state = internals.with_body(public, lambda fleet, select: "other")(Path("stacks"), ("a",), return_state=True)
    with get_client(sync_client=True) as client:
        recorded = client.read_flow_run(state.state_details.flow_run_id).parameters
    assert (state.result(), recorded) == ("other", {"fleet": "stacks", "select": ["a"]})
    assert (public.fn(None, None), public.should_validate_parameters) == ("public", True)
