"""Everything that a client process assumes of Prefect beyond its documentation. The server's share is in main.py.

Each assumption has a test in tests/flows/server/test_internals.py, or with its feature in test_service.py there and in
tests/flows/runtime/test_service_runs.py or tests/recovery/test_stopping.py. Prefect is imported inside functions, since
a command sets its environment first.
"""

import logging
import sys
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    import psutil
    from prefect import Flow
    from prefect.client.schemas.objects import FlowRun, State
    from prefect.deployments.runner import RunnerDeployment
    from prefect.runner import Runner

FLUSH_LIMIT = 300

Poll = Callable[[], Awaitable[list["FlowRun"]]]
LogFilter = Callable[[logging.LogRecord], bool]


def is_prefect_loaded() -> bool:
    """If so, Prefect has read its settings, and no longer looks at the environment."""
    return "prefect.context" in sys.modules


def ended_by_exception(state: "State[Any]") -> bool:
    """Only the message tells a flow that raised from one that returned a failed state."""
    return str(state.message).startswith("Flow run encountered")


def is_flow_process(process: "psutil.Process") -> bool:
    """Whether a child of Prefect's runner executes a flow run."""
    return "prefect.engine" in process.cmdline()


def embedded_runner(name: str, around_poll: Callable[[Poll], Awaitable[list["FlowRun"]]]) -> "Runner":
    """A runner that leaves signals and cancelling to its caller, and makes each poll through `around_poll`.

    Only public methods are replaced, on our own runner and client. What is assumed is how Prefect calls them.
    """
    from prefect.context import AsyncClientContext
    from prefect.runner import Runner
    from prefect.settings import PREFECT_CLIENT_METRICS_ENABLED, PREFECT_RUNNER_SERVER_ENABLE, temporary_settings

    starting = ExitStack()

    class EmbeddedRunner(Runner):
        async def start(self, run_once: bool = False, webserver: bool | None = None) -> None:
            with AsyncClientContext() as shared, starting:
                poll = shared.client.get_scheduled_flow_runs_for_deployments
                shared.client.get_scheduled_flow_runs_for_deployments = (  # type: ignore[method-assign]
                    lambda *args, **kwargs: around_poll(partial(poll, *args, **kwargs))  # type: ignore[assignment]
                )
                async with shared.client:  # The runner takes the context's client only if it is open.
                    # `start` would open ports for these, and the flow's process needs the one for metrics.
                    starting.enter_context(
                        temporary_settings({PREFECT_RUNNER_SERVER_ENABLE: False, PREFECT_CLIENT_METRICS_ENABLED: False})
                    )
                    await super().start(run_once, webserver)

        async def __aenter__(self) -> Self:
            starting.close()  # Flow runs inherit the user's own settings.
            return await super().__aenter__()

        def handle_sigterm(self, *args: Any, **kwargs: Any) -> None:
            """`start` installs this. A handler that was added to the event loop still hears the signal."""

        async def cancel_all(self) -> None:
            """`astop` calls this. With nothing cancelled, `start` returns when the flow runs have ended."""

    return EmbeddedRunner(name=name, prefetch_seconds=0, pause_on_shutdown=False)


def without_schedules(deployment: "RunnerDeployment") -> "RunnerDeployment":
    """Registering this leaves the stored schedules alone. Even an empty list would replace them."""
    bare = deployment.model_copy(update={"schedules": None})
    bare.model_fields_set.discard("schedules")
    return bare


def with_body(flow: "Flow[..., Any]", body: Callable[..., Any]) -> "Flow[..., Any]":
    """The same flow around another function, whose parameters are only recorded.

    `with_options` would build their schema again, and Prefect would import FastAPI only to encode them.
    """
    from pydantic_core import to_jsonable_python

    other = copy(flow)
    other.fn, other.should_validate_parameters = body, False
    other.serialize_parameters = to_jsonable_python  # type: ignore[method-assign, assignment]
    return other


def keep_sigterm_handler() -> None:
    """For the rest of the process. Prefect's own handler raises wherever the main thread happens to be."""
    from prefect import flow_engine

    flow_engine.capture_sigterm = nullcontext  # type: ignore[attr-defined, assignment]


def ignore_suspension() -> None:
    """Lets the current flow run reach its final state after the UI's Pause. Prefect would leave it Suspended."""
    from prefect.context import FlowRunContext

    if context := FlowRunContext.get():
        context.flow_run_suspension_request.raise_if_requested = lambda: None  # type: ignore[method-assign]


def filter_run_logs(of_flows: LogFilter, of_tasks: LogFilter) -> None:
    """The filters run where the entry is made, and before it is sent. Adding one twice does nothing."""
    logging.getLogger("prefect.flow_runs").addFilter(of_flows)
    logging.getLogger("prefect.task_runs").addFilter(of_tasks)


def is_final_state_message(record: logging.LogRecord) -> bool:
    return str(record.msg).startswith("Finished in state ")


def flush_client() -> None:
    """Sends the logs and events that Prefect's client still holds."""
    if "prefect.events.worker" not in sys.modules:
        return
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    # On a thread that runs an event loop, `drain_all` would return a coroutine instead of waiting.
    with ThreadPoolExecutor() as threads:
        for flushed in [threads.submit(worker.drain_all, FLUSH_LIMIT) for worker in (EventsWorker, APILogWorker)]:
            flushed.result()


def silence_backlog_warning() -> None:
    """Prefect warns at nearly every exit, about a queue of events that is empty a few milliseconds later."""
    logging.getLogger("EventsWorker").addFilter(_is_not_about_backlog)


def _is_not_about_backlog(record: logging.LogRecord) -> bool:
    return not record.getMessage().startswith("Still processing items")
