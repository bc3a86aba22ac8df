"""`serve`: a fleet's deployments and schedules, and a Prefect server if none is configured."""

import asyncio
import os
import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import flows
from flows.cli.run_flow import tell
from flows.runtime.served_root import ServedRoot
from flows.server import Api, Server, configured_api_url, prefect_api, tune_client
from flows.server.api import client_pointed_at
from flows.server.default_settings import RUNNER_SETTINGS, unless_set_by_user
from flows.server.discovery import find_published
from flows.server.process import without_credentials
from planwave.errors import BadInput, PlanwaveError
from planwave.fleet_file.load import Fleet, load_fleet
from planwave.options import Options
from planwave.vocabulary import Operation

_HOST, _PORT = "127.0.0.1", 4200


def serve(location: Path, organization: str | None, name: str, host: str | None, port: int | None) -> None:
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise BadInput("--name takes letters, digits, dots, dashes and underscores, such as --name production.")
    fleet = load_fleet(location.absolute(), organization=organization)
    served = ServedRoot(fleet.root, organization)
    served.confine(Options(operation=Operation.PLAN, fleet=fleet.location))
    tune_client()
    os.environ.update(unless_set_by_user(RUNNER_SETTINGS) | served.environment)
    if os.environ.get("PLANWAVE_HOME"):
        os.environ["PLANWAVE_HOME"] = str(fleet.home)
    if os.environ.get("PLANWAVE_RECORD") and fleet.home.record and fleet.home.record.folder:
        os.environ["PLANWAVE_RECORD"] = str(fleet.home.record)
    with _api_to_serve_on(host, port) as (api, server):
        asyncio.run(_serve(fleet, served, name, api, server))
    tell("Stopped.")


@contextmanager
def _api_to_serve_on(host: str | None, port: int | None) -> Iterator[tuple[Api, Server | None]]:
    wants_own = host is not None or port is not None
    if (url := configured_api_url()) and wants_own:
        raise BadInput(
            f"--host and --port are for planwave's own server, but PREFECT_API_URL is {without_credentials(url)}. "
            "Drop them, or unset it (`prefect config view` shows where it is set)."
        )
    if url or (find_published() and not wants_own):
        with prefect_api() as api:
            yield api, None
        return
    server = Server(host or _HOST, _PORT if port is None else port, publish=True)
    with server, client_pointed_at(server.address):
        tell("Starting a Prefect server. The first start sets up its database, and takes longer.")
        tell(f"The server's log: {server.log_path}")
        yield Api("serve", server.address, server), server


async def _serve(fleet: Fleet, served: ServedRoot, name: str, api: Api, server: Server | None) -> None:
    from flows.service.deployments import deployments_for, describe_schedule
    from flows.service.runner import DeploymentRunner

    deployments, service = deployments_for(fleet, served, name), DeploymentRunner(tell)
    await api.ready()
    closing, cancelling = asyncio.Event(), asyncio.Event()
    _stop_on_signals(closing, cancelling)
    await service.register(deployments)
    # A flow's process looks in its current folder first, where a user's `tasks.py` would hide our package.
    os.chdir(Path(flows.__file__).resolve().parent.parent)
    tell(f"Serving {fleet.location} as {', '.join(deployment.full_name for deployment in deployments)}.")
    for schedule in fleet.schedules:
        tell(f"Scheduled: {describe_schedule(schedule)}")
    print(f"Prefect's API: {without_credentials(api.url)}", flush=True)
    if api.ui_url:
        print(f"Open {api.ui_url}/deployments", flush=True)
    watching = server and asyncio.create_task(_close_when_it_ends(server, closing))
    await service.run(closing=closing, cancelling=cancelling)
    if server and watching and watching.done():
        raise PlanwaveError(f"The Prefect server stopped. Its log, {server.log_path}, ends:\n{server.log_tail()}")


def _stop_on_signals(closing: asyncio.Event, cancelling: asyncio.Event) -> None:
    def on_signal() -> None:
        closing.set()
        cancelling.set()
        tell("Stopping. Running rollouts are cancelled, and get 30s to end their runs.")

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if not (number is signal.SIGHUP and signal.getsignal(number) is signal.SIG_IGN):  # nohup
            asyncio.get_running_loop().add_signal_handler(number, on_signal)


async def _close_when_it_ends(server: Server, closing: asyncio.Event) -> None:
    await server.ended()
    closing.set()
    tell("The Prefect server has stopped. Waiting for running rollouts to end; Ctrl-C cancels them.")
